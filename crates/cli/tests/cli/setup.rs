//! Thread counts in a container.

use std::process::Command;

use crate::{Outcome, TestDirectory};

/// A generated cgroup tree is mounted in a private namespace, so no real cgroup changes.
#[test]
fn the_thread_count_follows_the_cpu_quota() {
    let run_in_namespace = |script: &str| {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]);
        command
    };
    if !run_in_namespace("true").output().is_ok_and(|output| output.status.success()) {
        return eprintln!("skipped: this system does not allow mount namespaces");
    }
    let directory = TestDirectory::new();
    for line in std::fs::read_to_string("/proc/self/cgroup").unwrap().lines() {
        let group = line.splitn(3, ':').last().unwrap();
        // One CPU, in the files of cgroup v2 and v1.
        directory.write(&format!("cgroup{group}/cgroup.controllers"), "cpu\n");
        directory.write(&format!("cgroup{group}/cpu.max"), "100000 100000\n");
        directory.write(&format!("cgroup/cpu{group}/cpu.cfs_quota_us"), "100000\n");
        directory.write(&format!("cgroup/cpu{group}/cpu.cfs_period_us"), "100000\n");
    }
    let mut command = run_in_namespace(r#"mount --bind cgroup /sys/fs/cgroup && exec "$0" "$@""#);
    command.arg(env!("CARGO_BIN_EXE_passant"));
    let output = directory.prepare(command, "doctor").env_remove("OMP_NUM_THREADS").output();
    let report = Outcome::from(output.unwrap()).assert_exit_code(0).out;
    assert!(report.contains(", 1 threads"), "{report}");
}
