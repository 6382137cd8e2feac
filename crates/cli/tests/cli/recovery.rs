//! Training runs after an interruption, a kill, a full disk or a non-finite loss.
#![cfg(unix)]

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::{TINY, TestDirectory, send_signal};

fn create_directory() -> TestDirectory {
    let directory = TestDirectory::with_labelled_images(24);
    directory.write(
        "run.toml",
        format!(
            "{TINY}[recipe]\nepochs = 20\nbatch_size = 1\nrefit_epochs = 2\naverage_epochs = 19\n"
        ),
    );
    directory
}

/// Starts a run, and returns when it has printed a line that starts with `prefix`.
fn start_run(directory: &TestDirectory, prefix: &str) -> Child {
    let mut child = directory
        .command("train run.toml --out run")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with(prefix)), "the run ended before `{prefix}`");
    child
}

/// The values in a log, without the times.
fn read_log(directory: &TestDirectory, run: &str) -> Vec<serde_json::Value> {
    let select_values = |line| {
        let record: serde_json::Value = serde_json::from_str(line).unwrap();
        serde_json::json!([
            record["step"],
            record["train"]["loss"],
            record["train"]["epoch_loss"],
            record["validation"]
        ])
    };
    directory.text(&format!("{run}/log.jsonl")).lines().map(select_values).collect()
}

#[test]
fn a_run_that_is_interrupted_and_killed_ends_exactly_as_an_uninterrupted_one() {
    let directory = create_directory();
    directory.run("train run.toml --out uninterrupted").assert_exit_code(0);

    let mut child = start_run(&directory, "epoch 1/");
    send_signal(&child, "STOP");
    directory
        .run("train run.toml --out run")
        .assert_exit_code(2)
        .assert_stderr_contains("another process");
    send_signal(&child, "INT");
    send_signal(&child, "CONT");
    assert_eq!(child.wait().unwrap().code(), Some(130));
    directory
        .run("train run.toml --out run --seed 5")
        .assert_exit_code(2)
        .assert_stderr_contains("`recipe.seed` is 0, not 5");

    for (prefix, delay) in [("resuming", 0), ("epoch", 0), ("epoch", 3), ("epoch", 11)] {
        let mut child = start_run(&directory, prefix);
        std::thread::sleep(std::time::Duration::from_millis(delay));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    directory
        .run("train run.toml --out run")
        .assert_exit_code(0)
        .assert_stderr_contains("resuming");
    assert!(
        directory.read("run/model.safetensors")
            == directory.read("uninterrupted/model.safetensors")
    );
    assert_eq!(read_log(&directory, "run"), read_log(&directory, "uninterrupted"));
    directory
        .run("train run.toml --out run")
        .assert_exit_code(2)
        .assert_stderr_contains("finished run");
}

#[test]
fn a_full_disk_leaves_the_checkpoint_intact() {
    let directory = create_directory();
    let mut child = start_run(&directory, "epoch 1/");
    child.kill().unwrap();
    child.wait().unwrap();
    let before = directory.read("run/checkpoint.safetensors");

    let outcome = directory.run_with_file_size_limit("train run.toml --out run", 16);
    outcome.assert_exit_code(1).assert_stderr_contains("checkpoint.safetensors");
    assert!(directory.read("run/checkpoint.safetensors") == before);
    assert!(!directory.path("run/checkpoint.safetensors.partial").exists());

    directory.write("ages.csv", directory.text("ages.csv").replacen(",15,", ",16,", 1));
    directory
        .run("train run.toml --out run")
        .assert_exit_code(2)
        .assert_stderr_contains("`data.hash`");
}

#[test]
fn a_non_finite_loss_stops_the_run_and_keeps_a_finite_checkpoint() {
    let directory = create_directory();
    directory.write("run.toml", directory.text("run.toml") + "rate = 1e30");
    directory
        .run("train run.toml --out run")
        .assert_exit_code(1)
        .assert_stderr_contains("is not finite at step")
        .assert_stderr_contains("lower `rate`");
    let (tensors, _) =
        passant_nn::read_safetensors(&directory.read("run/checkpoint.safetensors")).unwrap();
    assert!(tensors.values().all(passant_nn::is_finite));
    assert!(!directory.path("run/model.safetensors").exists());
}
