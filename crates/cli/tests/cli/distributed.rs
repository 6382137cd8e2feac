//! Several processes on one run, started as `torchrun` and Slurm start them.

use std::path::PathBuf;
use std::process::{Child, Stdio};

use passant_nn::ModelFile;

use crate::{Outcome, TINY, TestDirectory};

const TORCHRUN: [&str; 2] = ["WORLD_SIZE", "RANK"];
const SLURM: [&str; 2] = ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID"];

/// Two processes on loopback, each with its own command line.
fn start_processes(
    directory: &TestDirectory,
    [size, rank]: [&str; 2],
    lines: [&str; 2],
) -> [Child; 2] {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    [0, 1].map(|index| {
        let mut command = directory.command(lines[index]);
        command.envs([(size, "2"), ("MASTER_ADDR", "127.0.0.1")]);
        command.env(rank, index.to_string()).env("MASTER_PORT", port.to_string());
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    })
}

fn wait_for_exit(child: Child) -> Outcome {
    child.wait_with_output().unwrap().into()
}

/// The local addresses of the TCP sockets on which `child` listens, in the kernel's hexadecimal.
fn list_listening_addresses(child: &Child) -> Vec<String> {
    let process = PathBuf::from(format!("/proc/{}", child.id()));
    let descriptors = process.join("fd").read_dir().unwrap().flatten();
    let targets: Vec<_> = descriptors.flat_map(|entry| entry.path().read_link()).collect();
    let tables = ["net/tcp", "net/tcp6"]
        .map(|name| std::fs::read_to_string(process.join(name)).unwrap_or_default());
    let rows = tables.iter().flat_map(|table| table.lines().skip(1));
    rows.filter_map(|row| {
        let fields: Vec<_> = row.split_whitespace().collect();
        let is_listener =
            fields[3] == "0A" && targets.contains(&format!("socket:[{}]", fields[9]).into());
        is_listener.then(|| fields[1].split(':').next().unwrap().into())
    })
    .collect()
}

fn compute_max_difference(directory: &TestDirectory, runs: [&str; 2]) -> f64 {
    let [a, b] = runs.map(|run| {
        ModelFile::read(&directory.path(run).join("model.safetensors")).unwrap().tensors
    });
    a.iter()
        .map(|(name, tensor)| (tensor - &b[name]).abs().max().double_value(&[]))
        .fold(0.0, f64::max)
}

#[test]
fn two_processes_match_one_at_the_same_batch_even_with_unknown_labels_and_a_teacher() {
    let directory = TestDirectory::with_labelled_images(30);
    directory.write("ages.csv", directory.text("ages.csv").replace("60,F", ",F"));
    let recipe = "epochs = 2, batch_size = 7, optimiser = 'sgd', rate = 0.02, freeze_statistics = true, refit_epochs = 1, average_epochs = 1";
    directory.write("run.toml", format!("{TINY}teacher = 'scgnet-lite'\nrecipe = {{ {recipe} }}"));
    directory.run("train run.toml --out one").assert_exit_code(0);
    directory.run("train run.toml --out other --batch-size 4").assert_exit_code(0);
    let [main_process, worker] =
        start_processes(&directory, TORCHRUN, ["train run.toml --out two"; 2])
            .map(|child| wait_for_exit(child).assert_exit_code(0));
    assert!(main_process.out.contains("model.safetensors") && worker.out.is_empty());
    assert!(
        compute_max_difference(&directory, ["one", "two"]) < 1e-5
            && compute_max_difference(&directory, ["one", "other"]) > 1e-3
    );

    let lines = ["train run.toml --out three", "train run.toml --out three --seed 1"];
    for child in start_processes(&directory, TORCHRUN, lines) {
        wait_for_exit(child).assert_exit_code(2).assert_stderr_contains("recipes or data differ");
    }
}

#[test]
fn a_local_job_listens_on_loopback_and_resumes_after_a_worker_is_killed() {
    let directory = TestDirectory::with_labelled_images(24);
    directory.write("run.toml", format!("{TINY}recipe = {{ epochs = 40, batch_size = 8 }}"));
    let lines = ["train run.toml --out run"; 2];
    let [main_process, mut worker] = start_processes(&directory, SLURM, lines);
    while !std::fs::read_to_string(directory.path("run/log.jsonl"))
        .is_ok_and(|log| log.matches("epoch").count() > 1)
    {
        assert!(worker.try_wait().unwrap().is_none(), "{}", wait_for_exit(main_process).err);
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    // The store and Gloo, both on 127.0.0.1. Both processes are stopped before this is asserted.
    let addresses = list_listening_addresses(&main_process);
    worker.kill().unwrap();
    wait_for_exit(worker);
    wait_for_exit(main_process)
        .assert_exit_code(1)
        .assert_stderr_contains("distributed training failed");
    assert_eq!(addresses, ["0100007F"; 2]);
    let [main_process, _] = start_processes(&directory, SLURM, lines)
        .map(|child| wait_for_exit(child).assert_exit_code(0));
    main_process
        .assert_stderr_contains("resuming after step")
        .assert_stderr_contains("epoch 40/40");
}
