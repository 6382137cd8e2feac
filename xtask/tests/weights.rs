//! `cargo xtask weights`, with a script in place of hours of training.
#![cfg(unix)]

use std::assert_matches;
use std::process::Command;

/// `sh train CONFIG --out RUN ...` runs this. It fails if the config is not there.
const TRAIN_SCRIPT: &str = r#"set -e; test -f "$1"; mkdir -p "$3"; touch "$3/model.safetensors"; shift 2; echo "$*" >> calls"#;

#[test]
fn each_run_gets_the_model_before_it_and_none_is_repeated() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    std::fs::write(path("train"), TRAIN_SCRIPT).unwrap();
    let run_weights = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
        command.args("weights --root data --out r --passant sh".split(' '));
        let output = command.current_dir(directory.path()).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    assert_matches!(run_weights(), (false, stderr) if stderr.contains("cargo xtask data peta"));
    for set in ["peta", "utkface", "fairface", "detect", "detector"] {
        std::fs::create_dir_all(path("data").join(set)).unwrap();
    }
    for table in ["ccp", "voc", "cctv", "lspet"] {
        std::fs::write(path(&format!("data/detect/{table}.csv")), "").unwrap();
    }
    for table in ["coco", "voc", "widerperson", "widerface", "portraits"] {
        assert_matches!(run_weights(), (false, stderr) if stderr.contains("--yunet"));
        std::fs::write(path(&format!("data/detector/{table}.csv")), "").unwrap();
    }
    assert!(run_weights().0 && run_weights().0);
    assert_eq!(
        Vec::from_iter(std::fs::read_to_string(path("calls")).unwrap().lines()),
        [
            "r/rmfa-lite/teacher",
            "r/rmfa-lite/rmfa-lite --teacher r/rmfa-lite/teacher/model.safetensors",
            "r/scgnet-lite/start",
            "r/scgnet-lite/middle --init r/scgnet-lite/start/model.safetensors",
            "r/scgnet-lite/scgnet-lite --init r/scgnet-lite/middle/model.safetensors",
            "r/detector-lite/detector-lite",
        ]
    );
}
