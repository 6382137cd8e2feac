//! CUDA. `cargo xtask test -- --ignored gpu` runs these.

use crate::speed::collect_numbers;
use crate::{Outcome, TINY, TestDirectory, number, read_crate_file};

impl TestDirectory {
    #[track_caller]
    fn run_on_gpu(&self, line: &str) -> Outcome {
        let mut command = self.command(&format!("{line} --device cuda"));
        Outcome::from(command.env_remove("CUDA_VISIBLE_DEVICES").output().unwrap())
            .assert_exit_code(0)
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_photo_is_described_as_on_the_cpu() {
    let directory = TestDirectory::new();
    directory.write("photo.jpg", read_crate_file("../../docs/pictures/photo.jpg"));
    let actual = collect_numbers(&directory.run_on_gpu("predict photo.jpg").json()["people"]);
    let expected =
        collect_numbers(&directory.run("predict photo.jpg --precision libtorch").json()["people"]);
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= if *b > 1.0 { 1.0 } else { 0.01 };
    assert!(actual.len() > 20 && actual.len() == expected.len(), "{actual:?} {expected:?}");
    assert!(actual.iter().zip(&expected).all(is_close), "{actual:?} {expected:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn every_optimiser_trains_a_model_that_the_cpu_can_use() {
    let directory = TestDirectory::with_labelled_images(32);
    let distillation_options = "live_teacher = true, mix = 0.5";
    for (optimiser, extra_options, flags) in [
        ("adamw", "", ""),
        ("sgd", "", " --teacher adamw"),
        ("muon", distillation_options, " --teacher adamw"),
    ] {
        let recipe = format!(
            "epochs = 25, batch_size = 8, rate = 0.01, optimiser = '{optimiser}', {extra_options}"
        );
        directory.write(
            "run.toml",
            format!("{}recipe = {{ {recipe} }}", TINY.replace("[8, 8]", "[16, 24]")),
        );
        directory.run_on_gpu(&format!("train run.toml --out {optimiser}{flags}"));
        let scores = directory
            .run(&format!("eval --model {optimiser} --data ages.csv --format json"))
            .json();
        assert!(number(&scores["mae"]) < 8.0, "{optimiser}: {scores}");
    }
}
