//! `--precision`, `bench` and `export`.

use passant_imaging::{Rgb, RgbImage};
use serde_json::Value;

use crate::{TestDirectory, number, read_crate_file};

/// Every number in `value`, in order.
pub fn collect_numbers(value: &Value) -> Vec<f64> {
    match value {
        Value::Object(fields) => fields.values().flat_map(collect_numbers).collect(),
        Value::Array(items) => items.iter().flat_map(collect_numbers).collect(),
        other => other.as_f64().into_iter().collect(),
    }
}

#[test]
fn every_precision_and_thread_count_agrees_on_real_black_white_and_saturated_images() {
    let directory = TestDirectory::new();
    for name in ["person.jpg", "face.jpg"] {
        directory.write(name, read_crate_file(&format!("../../docs/pictures/{name}")));
    }
    for (index, colour) in [[0; 3], [255; 3], [255, 0, 0], [0, 255, 255]].into_iter().enumerate() {
        RgbImage::from_pixel(64, 64, Rgb(colour))
            .save(directory.path(&format!("{index}.png")))
            .unwrap();
    }
    let stripes = RgbImage::from_fn(128, 128, |x, y| {
        Rgb([x, y, x + y].map(|coordinate| 255 * (coordinate % 2) as u8))
    });
    stripes.save(directory.path("stripes.png")).unwrap();
    let run = |flags: &str| {
        directory
            .run(&format!("predict --crop person . --crop face . {flags}"))
            .assert_exit_code(0)
            .lines()
    };
    let (expected, default) = (run("--precision libtorch"), run("--threads 1"));
    assert_eq!(default, run("--threads 3 --batch-size 2"));
    assert_eq!(
        default[5]["people"],
        directory.run("predict --crop person person.jpg --threads 3").json()["people"]
    );
    for (actual, tolerance) in [(run("--precision f32"), 0.002), (default, 0.02)] {
        for (actual, expected) in actual.iter().zip(&expected) {
            let [(actual_face, actual), (expected_face, expected)] =
                [actual, expected].map(|record| {
                    let mut record = record.clone();
                    (collect_numbers(&record["people"][0]["face"].take()), collect_numbers(&record))
                });
            // The corners of a detected face are rounded to whole pixels.
            assert_eq!(actual_face.len(), expected_face.len());
            assert!(actual_face.iter().zip(&expected_face).all(|(a, b)| (a - b).abs() <= 1.0));
            // Years have one decimal, and probabilities three.
            let is_close =
                |(a, b): (&f64, &f64)| (a - b).abs() <= if *b > 1.0 { 0.31 } else { tolerance };
            assert!(
                actual.len() == expected.len() && actual.iter().zip(&expected).all(is_close),
                "{actual:?} {expected:?}"
            );
        }
    }
}

#[test]
fn bench_reports_what_it_ran() {
    for mode in ["--precision f32", "--train"] {
        let line =
            format!("bench --model scgnet-lite --batch-size 2 --iterations 2 --format json {mode}");
        let actual = TestDirectory::new().run(&line).json();
        assert_eq!([&actual["batch_size"], &actual["iterations"]], [2, 2]);
        assert!(number(&actual["ms_per_image"]).is_finite());
    }
}

#[test]
fn an_export_names_its_outputs_and_never_replaces_a_model_file() {
    let directory = TestDirectory::new();
    directory.run("export --model scgnet-lite --out a.onnx").assert_exit_code(0);
    assert!(
        String::from_utf8_lossy(&directory.read("a.onnx"))
            .contains(r#""outputs":["years","female"]"#)
    );
    directory
        .run("export --model scgnet-lite --out a.bin")
        .assert_exit_code(2)
        .assert_stderr_contains("--format");
    directory
        .run("export --model scgnet-lite --format onnx --out a.safetensors")
        .assert_exit_code(2)
        .assert_stderr_contains("not a model file");
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn threads_spin_briefly_unless_the_user_chooses() {
    let choices = [
        (None, 2000),
        (Some(("GOMP_SPINCOUNT", "77")), 77),
        (Some(("OMP_WAIT_POLICY", "passive")), 0),
    ];
    for (choice, expected_spin_count) in choices {
        let directory = TestDirectory::new();
        let mut command = directory.command("--version");
        let output = command.env("OMP_DISPLAY_ENV", "verbose").envs(choice).output().unwrap();
        crate::Outcome::from(output)
            .assert_exit_code(0)
            .assert_stderr_contains(&format!("GOMP_SPINCOUNT = '{expected_spin_count}'"));
    }
}
