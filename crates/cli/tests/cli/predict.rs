//! `predict`, `explain`, `models` and `doctor` with the built-in models.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::{Outcome, TestDirectory, number, read_crate_file};

/// With the README's two crops of one man in a dark coat.
fn create_directory() -> TestDirectory {
    let directory = TestDirectory::new();
    for name in ["person.jpg", "face.jpg"] {
        directory.write(name, read_crate_file(&format!("../../docs/pictures/{name}")));
    }
    directory
}

#[test]
fn a_person_gets_attributes_and_gender_and_a_face_gets_age_and_gender() {
    let lines = create_directory()
        .run("predict --model rmfa-lite --crop person person.jpg --crop face face.jpg")
        .assert_exit_code(0)
        .lines();
    let (body, face) = (&lines[0]["people"][0], &lines[1]["people"][0]);
    assert_eq!(body["box"], json!([0, 0, lines[0]["width"], lines[0]["height"]]));
    assert_eq!([&body["age"]["from"], &body["gender"]["from"]], ["body"; 2]);
    assert!(
        number(&body["attributes"]["upper_black"]) > number(&body["attributes"]["upper_green"])
    );
    let present = body["present"].as_array().unwrap();
    assert_eq!(present.iter().filter(|name| name.as_str().unwrap().starts_with("age_")).count(), 1);
    assert_eq!(present.contains(&json!("male")), body["gender"]["label"] == "male");
    assert!(
        [&body["face"], &face["box"], &face["attributes"], &face["present"]]
            .iter()
            .all(|v| v.is_null())
    );

    assert_eq!((&face["gender"]["label"], &face["age"]["from"]), (&json!("male"), &json!("face")));
    let [low, years, high] = ["low", "years", "high"].map(|key| number(&face["age"][key]));
    assert!(low < years && years < high, "{face}");
}

#[test]
fn the_built_in_models_see_a_grown_woman_in_the_manuals_photo() {
    let directory = TestDirectory::new();
    directory.write("photo.jpg", read_crate_file("../../docs/pictures/photo.jpg"));
    let person = &directory.run("predict photo.jpg").json()["people"][0];
    assert!((22.0..50.0).contains(&number(&person["age"]["years"])), "{person}");
    assert_eq!(person["gender"]["label"], "female");
}

#[test]
fn a_usage_error_says_what_to_pass_and_prints_no_result() {
    let directory = create_directory();
    for (line, remedy) in [
        ("predict --crop face --model detector-lite face.jpg", "leave --crop out"),
        ("predict face.jpg --crop face person.jpg --crop person", "put each before"),
        ("predict --crop face --model rmfa-lite face.jpg", "trained for --crop person"),
        (
            "predict --crop face --model nothing face.jpg",
            "neither a model file, a finished run nor a built-in",
        ),
        ("predict --crop face --model face.jpg face.jpg", "not a Passant model file"),
        ("predict --crop face --device cuda:7 face.jpg", "0 CUDA devices"),
        ("explain --crop person --attribute wings --out o person.jpg", "no attribute `wings`"),
    ] {
        assert_eq!(directory.run(line).assert_exit_code(2).assert_stderr_contains(remedy).out, "");
    }
}

#[test]
fn a_directory_is_read_in_order_and_one_bad_file_affects_no_other() {
    let directory = create_directory();
    let jpeg = directory.read("face.jpg");
    for name in ["in/b/ü 1.JPG", "in/a-jpeg.png", "in/.hidden.jpg", "in/.git/a.jpg"] {
        directory.write(name, &jpeg);
    }
    directory.write("in/a-cut.jpg", &jpeg[..jpeg.len() / 2]);
    directory.write("in/c.jpg", "");
    directory.write("in/notes.txt", "not an image");
    #[cfg(unix)]
    std::os::unix::fs::symlink(directory.path("in"), directory.path("in/b/loop")).unwrap();

    let lines = directory
        .run("predict --crop face in absent.jpg face.jpg")
        .assert_exit_code(1)
        .assert_stderr_contains("in/a-cut.jpg")
        .lines();
    let sources: Vec<_> = lines.iter().map(|line| line["source"].as_str().unwrap()).collect();
    assert_eq!(
        sources,
        ["in/a-cut.jpg", "in/a-jpeg.png", "in/b/ü 1.JPG", "in/c.jpg", "absent.jpg", "face.jpg"]
    );
    assert_eq!(lines[0], json!({"source": "in/a-cut.jpg", "error": "the JPEG data ends early"}));
    assert_eq!(lines[3]["error"], "the file is empty");
    assert_eq!(lines[1]["people"], lines[5]["people"]);

    let piped = directory
        .command("predict --crop face -")
        .stdin(std::fs::File::open(directory.path("face.jpg")).unwrap())
        .output();
    assert_eq!(Outcome::from(piped.unwrap()).json()["people"], lines[5]["people"]);
}

#[test]
fn the_batch_size_changes_no_result() {
    let directory = TestDirectory::with_labelled_images(7);
    for crop in ["person", "face"] {
        let [alone, together] = [1, 5].map(|size| {
            directory
                .run(&format!("predict --crop {crop} --batch-size {size} ."))
                .assert_exit_code(0)
                .lines()
        });
        assert_eq!(alone.len(), 7);
        for (a, b) in alone.iter().zip(&together) {
            let gap = |pointer| {
                [a, b]
                    .map(|line| line.pointer(pointer).map_or(0.0, number))
                    .into_iter()
                    .reduce(|a, b| (a - b).abs())
            };
            assert_eq!(a["people"][0]["present"], b["people"][0]["present"]);
            assert!(
                gap("/people/0/gender/female") < Some(0.0011)
                    && gap("/people/0/age/years") < Some(0.11)
            );
        }
    }
}

#[test]
fn csv_and_table_hold_the_same_facts_and_keep_names_as_text() {
    let directory = create_directory();
    directory.write("=cmd(),\u{1b}.jpg", directory.read("person.jpg"));
    let run = |format| {
        directory.run(&format!(
            "predict --format {format} --crop person =cmd(),\u{1b}.jpg absent --crop face face.jpg"
        ))
        .assert_exit_code(1)
    };
    let (lines, csv) = (run("jsonl").lines(), run("csv").out);
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!(rows[0]["source"], "'=cmd(),\u{1b}.jpg");
    assert_eq!(
        rows[0]["backpack"].parse(),
        Ok(number(&lines[0]["people"][0]["attributes"]["backpack"]))
    );
    assert_eq!(Value::from_iter(rows[0]["present"].split('|')), lines[0]["people"][0]["present"]);
    assert_eq!(
        (lines[1]["error"].as_str().unwrap(), ""),
        (&*rows[1]["error"], &*rows[1]["gender"])
    );
    assert_eq!(rows[2]["age"].parse(), Ok(number(&lines[2]["people"][0]["age"]["years"])));
    assert_eq!(rows[2]["backpack"], "");

    let table = run("table").out;
    assert!(
        table.lines().count() == 4 && table.contains("male") && !table.contains('\u{1b}'),
        "{table}"
    );
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    let (directory, (reader, writer)) = (create_directory(), std::io::pipe().unwrap());
    drop(reader);
    let output = directory
        .command("predict --crop face face.jpg")
        .stdout(writer)
        .stderr(Stdio::piped())
        .output();
    assert_eq!(Outcome::from(output.unwrap()).assert_exit_code(0).err, "");
}

#[test]
fn models_shows_terms_and_scores_and_doctor_shows_libtorch() {
    let directory = TestDirectory::new();
    let models = directory.run("models").assert_exit_code(0).out;
    for fact in [
        "PETA (terms: non-commercial",
        "FairFace (terms: CC BY 4.0)",
        "unseen people",
        "UTKFace, test",
        "mae",
    ] {
        assert!(models.contains(fact), "{models}");
    }
    let doctor = directory.run("doctor").assert_exit_code(0).out;
    assert!(
        doctor.contains(passant_sys::get_torch_version()) && doctor.contains("CUDA"),
        "{doctor}"
    );
}

#[test]
fn explain_draws_an_image_for_each_attribute_block_and_merge() {
    let directory = create_directory();
    let drawn = directory
        .run("explain --crop person --attribute hat --attribute shoes --out o person.jpg")
        .assert_exit_code(0)
        .out;
    assert_eq!(drawn, "o/person-hat.png\no/person-shoes.png\n");
    assert_ne!(directory.read("o/person-hat.png"), directory.read("o/person-shoes.png"));
    let drawn = directory.run("explain --crop face --out o face.jpg").assert_exit_code(0).out;
    assert_eq!(["attention", "spots"].map(|kind| drawn.matches(kind).count()), [4, 2]);
    assert_eq!(
        passant::open(directory.path("o/face-spots-2.png")).unwrap().dimensions(),
        (512, 512)
    );
}
