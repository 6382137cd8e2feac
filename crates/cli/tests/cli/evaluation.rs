//! `eval` scores what `predict` prints.

use passant_imaging::{Filter, resize};
use passant_metrics::Subject;
use serde_json::{Value, json};

use crate::{TestDirectory, number, read_crate_file};

/// With `count` generated crops, and the manual's `person.jpg`, `face.jpg` and `photo.jpg`.
fn create_directory(count: u32) -> TestDirectory {
    let directory = TestDirectory::with_labelled_images(count);
    for name in ["person.jpg", "face.jpg", "photo.jpg"] {
        directory.write(name, read_crate_file(&format!("../../docs/pictures/{name}")));
    }
    directory
}

fn run_eval(directory: &TestDirectory, flags: &str) -> Value {
    directory.run(&format!("eval --format json {flags}")).json()
}

/// Writes each person's `present` to the table `name`, as a label for every attribute, with the
/// person's box if `with_boxes`. Returns the number of positive labels.
fn write_attribute_table(
    directory: &TestDirectory,
    name: &str,
    records: &[Value],
    with_boxes: bool,
) -> usize {
    let names = Vec::from_iter(records[0]["people"][0]["attributes"].as_object().unwrap().keys());
    let header = Vec::from_iter(names.iter().map(|name| name.as_str())).join(",");
    let mut table = format!("image,{}{header}\n", if with_boxes { "x0,y0,x1,y1," } else { "" });
    let mut positive_count = 0;
    for record in records {
        for person in record["people"].as_array().unwrap() {
            let present = person["present"].as_array().unwrap();
            let corners = person["box"].as_array().unwrap().iter().filter(|_| with_boxes);
            let labels =
                names.iter().map(|name| u8::from(present.contains(&json!(name))).to_string());
            let cells: Vec<_> = corners.map(Value::to_string).chain(labels).collect();
            table += &format!("{},{}\n", record["source"].as_str().unwrap(), cells.join(","));
            positive_count += present.len();
        }
    }
    directory.write(name, table);
    positive_count
}

#[test]
fn attributes_that_predict_prints_score_100_with_the_same_thresholds_only() {
    let directory = create_directory(4);
    let mut positive_counts = Vec::new();
    for set in ["f1", "balanced"] {
        let records =
            directory.run(&format!("predict --model rmfa-lite --crop person . --thresholds {set}"));
        let records = records.assert_exit_code(0).lines();
        positive_counts.push(write_attribute_table(
            &directory,
            &format!("{set}.csv"),
            &records,
            false,
        ));
    }
    assert!(positive_counts[0] < positive_counts[1], "{positive_counts:?}");
    let compute_accuracy =
        |flags| number(&run_eval(&directory, &format!("--model rmfa-lite {flags}"))["accuracy"]);
    assert_eq!(compute_accuracy("--data f1.csv"), 100.0);
    assert_eq!(compute_accuracy("--data balanced.csv --thresholds balanced"), 100.0);
    assert!(compute_accuracy("--data balanced.csv") < 100.0);
    // The network alone reports attributes that exclude each other.
    assert!(compute_accuracy("--data balanced.csv --thresholds balanced --raw") < 100.0);
}

#[test]
fn attributes_that_predict_prints_without_a_named_model_score_100_with_the_age_model() {
    let directory = create_directory(0);
    let records = directory.run("predict --crop person .").assert_exit_code(0).lines();
    write_attribute_table(&directory, "labels.csv", &records, false);
    let scores = run_eval(&directory, "--model rmfa-lite --with scgnet-lite --data labels.csv");
    assert_eq!(scores["accuracy"], 100.0);
}

#[test]
fn attributes_that_predict_prints_for_given_boxes_score_100() {
    let directory = create_directory(0);
    let rows = "photo.jpg,20,15,365,512\nphoto.jpg,380,0,500,400\nperson.jpg,2,2,60,150\n";
    directory.write("boxes.csv", format!("image,x0,y0,x1,y1\n{rows}"));
    let records = directory.run("predict --boxes boxes.csv photo.jpg person.jpg");
    write_attribute_table(&directory, "labels.csv", &records.assert_exit_code(0).lines(), true);
    let scores = run_eval(&directory, "--model rmfa-lite --data labels.csv --report report");
    assert_eq!([&scores["images"], &scores["accuracy"]].map(number), [3.0, 100.0]);
    assert!(!directory.text("report/index.html").contains(">NaN"));
}

#[test]
fn ages_and_genders_that_predict_prints_have_no_error() {
    let directory = create_directory(3);
    let mut table = "image,age,gender\n".to_owned();
    for record in directory.run("predict --crop face .").assert_exit_code(0).lines() {
        let (source, person) = (record["source"].as_str().unwrap(), &record["people"][0]);
        let gender = person["gender"]["label"].as_str().unwrap();
        table += &format!("{source},{},{gender}\n", person["age"]["years"]);
    }
    directory.write("labels.csv", table);
    let scores = run_eval(&directory, "--model scgnet-lite --data labels.csv");
    assert_eq!([&scores["mae"], &scores["gender_accuracy"]].map(number), [0.0, 100.0]);
    assert_eq!(scores["raw"], false);
}

#[test]
fn boxes_that_predict_prints_score_100_at_every_iou() {
    let directory = create_directory(0);
    let photo = passant::open(directory.path("photo.jpg")).unwrap();
    resize(&photo, 150, 150, Filter::Bilinear).save(directory.path("small.png")).unwrap();
    let mut table = "image,kind,x0,y0,x1,y1\n".to_owned();
    for record in directory.run("predict photo.jpg small.png").assert_exit_code(0).lines() {
        for person in record["people"].as_array().unwrap() {
            for (subject, key) in Subject::ALL.into_iter().zip(["box", "face"]) {
                let Some(corners) = person[key].as_array() else { continue };
                let corners = Vec::from_iter(corners.iter().map(Value::to_string)).join(",");
                let source = record["source"].as_str().unwrap();
                table += &format!("{source},{},{corners}\n", subject.name());
            }
        }
    }
    directory.write("labels.csv", table);
    let scores = run_eval(&directory, "--model detector-lite --data labels.csv --report report");
    for name in ["recall", "precision", "ap50", "coco_ap", "coco_ap75"] {
        for subject in Subject::ALL {
            assert_eq!(scores[format!("{}_{name}", subject.name())], 100.0, "{name}: {scores}");
        }
    }
    assert_eq!([&scores["person_recall_from_48px"], &scores["face_recall_from_20px"]], [100.0; 2]);
    assert!(directory.text("report/index.html").contains("person_coco_ap75"));
}

#[test]
fn labels_of_one_class_give_only_the_recall() {
    let directory = TestDirectory::with_labelled_images(2);
    directory.write("hats.csv", "image,hat\n0.png,1\n1.png,1\n");
    let outcome = directory.run("eval --model rmfa-lite --data hats.csv --format json");
    let scores =
        outcome.assert_stderr_contains("for lack of a positive or a negative label: hat").json();
    for name in ["mA", "accuracy", "precision", "f1", "sample_f1", "macro_f1"] {
        assert!(scores.get(name).is_none(), "{scores}");
    }
    assert!(scores["per_attribute_recall"]["hat"].is_number());
    assert!(scores["per_attribute_precision"]["hat"].is_null());
}

#[test]
fn a_model_file_with_one_threshold_set_uses_it_under_either_name() {
    let directory = create_directory(0);
    let mut file = passant::AnyModel::open("rmfa-lite", passant::Device::Cpu).unwrap().to_file();
    file.spec.as_object_mut().unwrap().remove("balanced_thresholds");
    directory.write("one.safetensors", file.to_bytes(passant_nn::Storage::F16));
    let [f1, balanced] = ["f1", "balanced"].map(|set| {
        let flags = format!("--crop person person.jpg --model one.safetensors --thresholds {set}");
        directory.run(&format!("predict {flags}")).json()
    });
    assert_eq!(f1, balanced);
}

/// Trains a small attribute model for one epoch on six images, with `validation_labels` for two more.
fn train_attribute_model(validation_labels: [u8; 2]) -> (TestDirectory, crate::Outcome) {
    let directory = TestDirectory::with_labelled_images(8);
    let mut table = "image,split,hat\n".to_owned();
    for (index, label) in [0, 1, 0, 1, 0, 1].into_iter().chain(validation_labels).enumerate() {
        table += &format!("{index}.png,{},{label}\n", if index < 6 { "train" } else { "val" });
    }
    directory.write("hats.csv", table);
    directory.write(
        "run.toml",
        "preset = 'rmfa-lite'\ninit = 'scratch'\ninput = { width = 32, height = 48 }",
    );
    let outcome =
        directory.run("train run.toml --data hats.csv --epochs 1 --out run").assert_exit_code(0);
    (directory, outcome)
}

#[test]
fn train_stores_both_threshold_sets_and_the_scores_of_eval_raw() {
    let (directory, outcome) = train_attribute_model([0, 1]);
    assert!(outcome.out.contains("raw outputs: mA"), "{}", outcome.out);
    let card = directory.run("models run --format json").json();
    assert_eq!(card["spec"]["balanced_thresholds"].as_array().unwrap().len(), 1);
    let scores = run_eval(&directory, "--model run --data hats.csv --raw");
    assert_eq!([&scores["split"], &scores["raw"]], [&json!("validation"), &json!(true)]);
    for name in ["mA", "sample_f1"] {
        assert_eq!(scores[name], card["measurements"][0]["scores"][name]);
    }
}

#[test]
fn train_prints_no_score_and_tunes_no_threshold_on_validation_labels_of_one_class() {
    let (directory, outcome) = train_attribute_model([0, 0]);
    let printed = outcome.out + &outcome.err;
    assert!(!printed.contains("f1") && !printed.contains("(best)"), "{printed}");
    let card = directory.run("models run --format json").json();
    assert_eq!(card["spec"]["attributes"][0]["threshold"], 0.5);
}
