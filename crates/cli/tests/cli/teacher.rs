//! Distillation from a teacher model.

use crate::{TINY, TestDirectory, number};

const RECIPE: &str =
    "recipe = { epochs = 25, batch_size = 8, rate = 0.01, optimiser = 'muon', refit_epochs = 24 }";

/// A directory with a trained `teacher`, and a `student.toml` whose labels all have the age 15. The
/// directory `crops` has images of both ages.
fn create_teacher_fixture() -> TestDirectory {
    let directory = TestDirectory::with_labelled_images(32);
    directory.write("teacher.toml", format!("{TINY}{RECIPE}"));
    directory.run("train teacher.toml --out teacher").assert_exit_code(0);
    directory
        .write("young.csv", "image,age,gender\n0.png,15,F\n1.png,15,M\n4.png,15,F\n5.png,15,M\n");
    (8..32).for_each(|i| {
        directory.write(&format!("crops/{i}.png"), directory.read(&format!("{i}.png")))
    });
    directory.write("crops/notes.txt", "not an image");
    let data = "[{ path = 'crops', unlabelled = true }, { path = 'young.csv' }]";
    directory.write("student.toml", TINY.replace(r#"[{ path = "ages.csv" }]"#, data) + RECIPE);
    directory
}

#[test]
fn a_student_learns_from_unlabelled_crops_what_its_labels_never_show() {
    let directory = create_teacher_fixture();
    let measure_mae = |run| {
        number(
            &directory.run(&format!("eval --model {run} --data ages.csv --format json")).json()["mae"],
        )
    };
    directory
        .run("train student.toml --teacher teacher --out student")
        .assert_exit_code(0)
        .assert_stderr_contains("processed 0 of 28");
    directory.run("train student.toml --data young.csv --out alone").assert_exit_code(0);
    assert!(
        measure_mae("student") < 8.0 && measure_mae("alone") > 16.0,
        "{} {}",
        measure_mae("student"),
        measure_mae("alone")
    );
    assert!(
        directory.run("models student").assert_exit_code(0).out.contains("ages.csv"),
        "the teacher's terms apply to the student"
    );

    directory.write("again/lessons.safetensors", directory.read("student/lessons.safetensors"));
    let repeated_run =
        directory.run("train student.toml --teacher teacher --out again").assert_exit_code(0);
    assert!(!repeated_run.err.contains("processed"), "{}", repeated_run.err);
    assert!(
        directory.read("again/model.safetensors") == directory.read("student/model.safetensors")
    );

    // Cached soft targets are never reused for another image or teacher, or from a corrupt file.
    directory.write("crops/9.png", directory.read("7.png"));
    for (run, teacher, length, cached_count) in
        [("a", "teacher", usize::MAX, 27), ("b", "alone", usize::MAX, 0), ("c", "teacher", 99, 0)]
    {
        let mut cache = directory.read("student/lessons.safetensors");
        cache.truncate(length);
        directory.write(&format!("{run}/lessons.safetensors"), cache);
        directory
            .run(&format!("train student.toml --teacher {teacher} --out {run} --force"))
            .assert_exit_code(0)
            .assert_stderr_contains(&format!("processed {cached_count} of 28"));
    }
}

#[test]
fn a_live_teacher_with_another_input_size_distils_on_mixed_images() {
    let directory = create_teacher_fixture();
    let live = directory
        .text("student.toml")
        .replace("[8, 8]", "[16, 24]")
        .replace("recipe = {", "recipe = { live_teacher = true, mix = 0.5,");
    directory.write(
        "live.toml",
        live.replace("height = 32", "height = 48, mean = [0.2, 0.7, 0.4], std = [0.15, 0.3, 0.4]"),
    );
    directory.run("train live.toml --teacher teacher --out student").assert_exit_code(0);
    let scores = directory.run("eval --model student --data ages.csv --format json").json();
    assert!(number(&scores["mae"]) < 8.0 && scores["gender_accuracy"] == 100.0, "{scores}");
    assert!(!directory.path("student/lessons.safetensors").exists());

    directory.run("train live.toml --teacher teacher --out a --estimate").assert_exit_code(0);
    directory
        .run("train live.toml --data young.csv --out a")
        .assert_exit_code(2)
        .assert_stderr_contains("needs a teacher");
    directory.write("kept.toml", live.replace("live_teacher = true,", ""));
    directory
        .run("train kept.toml --teacher teacher --out b")
        .assert_exit_code(2)
        .assert_stderr_contains("0 without `live_teacher`");
}

#[test]
fn a_missing_or_incompatible_teacher_is_rejected() {
    let directory = TestDirectory::with_labelled_images(4);
    directory.write(
        "run.toml",
        TINY.replace("}]", "}, { path = 'attributes.csv', unlabelled = true }]"),
    );
    for file in ["begun/checkpoint", "validated/checkpoint", "validated/best"] {
        directory.write(&format!("{file}.safetensors"), "");
    }
    for (flags, message) in [
        ("", "needs a teacher"),
        (" --teacher rmfa-lite", "no output of the same name"),
        (
            " --teacher detector-lite",
            "distillation does not support detectors: teacher is detector-lite",
        ),
        (" --teacher nobody", "neither a model file"),
        (" --teacher .", "`.` is neither a model file, a finished run"),
        (" --teacher begun", "the run in begun is unfinished: resume it\n"),
        (" --teacher validated", "unfinished: resume it, or name its best.safetensors"),
    ] {
        directory
            .run(&format!("train run.toml --out run{flags}"))
            .assert_exit_code(2)
            .assert_stderr_contains(message);
    }
    assert!(!directory.path("run").exists());
}
