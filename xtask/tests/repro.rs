//! `cargo xtask repro`, as users run it.

use std::path::Path;
use std::process::Command;

/// Returns whether the command succeeded, its stdout and its stderr.
fn run_repro(directory: &Path, line: &str) -> (bool, String, String) {
    let xtask = Path::new(env!("CARGO_BIN_EXE_xtask"));
    let mut command = Command::new(xtask);
    command.arg("repro").args(line.split(' ')).current_dir(directory);
    command.envs([("OMP_NUM_THREADS", "1"), ("HF_HUB_OFFLINE", "1"), ("CUDA_VISIBLE_DEVICES", "")]);
    // The workspace's tests have built it already.
    let passant = xtask.with_file_name("passant");
    if passant.exists() {
        command.arg("--passant").arg(passant);
    }
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.success(), stdout, stderr)
}

#[test]
fn the_smoke_budget_runs_every_row_once_and_is_not_called_the_papers_protocol() {
    let directory = tempfile::tempdir().unwrap();
    let (succeeded, tables, stderr) = run_repro(directory.path(), "--budget smoke");
    assert!(succeeded && !tables.contains("not run"), "{tables}{stderr}");
    assert_eq!(tables.matches("not the paper's protocol").count(), 6);
    let row = tables.lines().find(|line| line.starts_with("| without FFM | 12 | ")).unwrap();
    assert!(row.contains(" (85.72) | ") && !row.contains("| -"), "{row}");
    let plot = std::fs::read_to_string(directory.path().join("runs/repro/smoke/rmfa-modules.svg"))
        .unwrap();
    assert!(plot.contains("without FFM"));

    let (_, second_tables, stderr) = run_repro(directory.path(), "rmfa --budget smoke");
    assert!(stderr.contains("0 runs are left") && tables.starts_with(&second_tables), "{stderr}");
}

#[test]
fn without_data_every_row_reports_how_to_get_it_and_nothing_is_fetched() {
    let directory = tempfile::tempdir().unwrap();
    let (succeeded, tables, stderr) = run_repro(directory.path(), "--budget paper --root data");
    assert!(!succeeded && stderr.contains("no row can be run"), "{stderr}");
    assert!(tables.contains("| PETA | not run | - (86.35) |"), "{tables}");
    assert!(
        tables.contains("`cargo xtask data peta` downloads") && tables.contains("rapdataset.com")
    );
    assert!(!directory.path().join("data").exists());
}
