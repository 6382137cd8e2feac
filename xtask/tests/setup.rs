//! The error messages of the set-up.

use std::process::Command;

fn capture_setup_error(name: &str, value: &str) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_xtask"))
        .arg("libtorch")
        .env(name, value)
        .output()
        .unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_missing_compiler_gets_the_command_that_installs_one() {
    assert!(capture_setup_error("CXX", "no-such-compiler").contains("apt install g++"));
}

#[test]
fn a_user_supplied_libtorch_is_checked_and_never_replaced() {
    let directory = tempfile::tempdir().unwrap();
    assert!(
        capture_setup_error("LIBTORCH", directory.path().to_str().unwrap())
            .contains("no lib and include")
    );
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}
