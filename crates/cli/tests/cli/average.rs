//! Runs that average their weights.

use passant_nn::{Tensors, read_safetensors};

use crate::{TINY, TestDirectory};

/// Trains for two steps, one in each epoch. Returns the checkpoint's tensors and the model's.
fn run_training(directory: &TestDirectory, run: &str, recipe: &str) -> [Tensors; 2] {
    directory.write("run.toml", format!("{TINY}[recipe]\nepochs = 2\nbatch_size = 64\n{recipe}"));
    directory.run(&format!("train run.toml --out {run}")).assert_exit_code(0);
    ["checkpoint", "model"].map(|file| {
        read_safetensors(&directory.read(&format!("{run}/{file}.safetensors"))).unwrap().0
    })
}

#[test]
fn the_model_is_the_mean_of_the_steps_and_the_steps_are_unchanged() {
    let directory = TestDirectory::with_labelled_images(24);
    let [baseline_state, last_weights] = run_training(&directory, "plain", "refit_epochs = 1");
    let [averaged_state, averaged_weights] =
        run_training(&directory, "mean", "refit_epochs = 1\naverage_epochs = 2");
    let [_, single_step_weights] =
        run_training(&directory, "single", "refit_epochs = 1\naverage_epochs = 1");
    assert!(baseline_state.iter().all(|(name, tensor)| tensor == &averaged_state[name]));
    assert!(
        averaged_weights
            .iter()
            .all(|(name, tensor)| tensor == &averaged_state[&format!("average.{name}")])
    );
    assert_ne!(averaged_weights, last_weights);
    assert_eq!(single_step_weights, last_weights);
}

#[test]
fn validation_scores_the_mean() {
    let directory = TestDirectory::with_labelled_images(24);
    let errors = ["", "average_epochs = 2"].map(|recipe| {
        let run = format!("run{}", recipe.len());
        run_training(&directory, &run, &format!("rate = 0.02\n{recipe}"));
        let records = directory.text(&format!("{run}/log.jsonl"));
        let parse_mae = |line| {
            serde_json::from_str::<serde_json::Value>(line).unwrap()["validation"]["mae"].as_f64()
        };
        records.lines().filter_map(parse_mae).collect::<Vec<_>>()
    });
    assert_eq!(errors[0][0], errors[1][0]);
    assert_ne!(errors[0][1], errors[1][1]);
}
