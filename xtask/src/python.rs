//! The tasks that run Python: the benchmark's other runtimes, and labelling.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{prepare_cargo_command, run_command, workspace_root};

/// Runs `script` in a virtual environment under `target/` that has the `requirements.txt` beside
/// it, or in the Python that `PASSANT_PYTHON` names.
pub fn build_script_command(script: &str) -> Result<Command> {
    let script = workspace_root().join(script);
    let directory = script.parent().expect("a script is in a directory");
    let python = match std::env::var_os("PASSANT_PYTHON") {
        Some(python) => python.into(),
        None => create_venv(directory)?,
    };
    let mut command = Command::new(python);
    command.arg("-B").arg(&script);
    Ok(command)
}

fn create_venv(directory: &Path) -> Result<PathBuf> {
    let venv_directory = crate::get_target_directory()
        .join("python")
        .join(directory.file_name().unwrap_or_default());
    let python = venv_directory.join("bin/python");
    if !python.exists() {
        run_command(Command::new("python3").args(["-m", "venv"]).arg(&venv_directory))?;
    }
    let install = ["-m", "pip", "install", "--quiet", "--requirement"];
    run_command(Command::new(&python).args(install).arg(directory.join("requirements.txt")))?;
    Ok(python)
}

/// `avx2` restricts every runtime to that instruction set.
pub fn build_bench_command(avx2: bool, arguments: &[OsString]) -> Result<Command> {
    let mut command = build_script_command("benches/peers/compare.py")?;
    command.arg("--passant").arg(crate::build_passant()?).args(arguments);
    if avx2 {
        command.env("ATEN_CPU_CAPABILITY", "avx2").env("ONEDNN_MAX_CPU_ISA", "AVX2");
        command.env("MKL_ENABLE_INSTRUCTIONS", "AVX2");
    }
    Ok(command)
}

/// Writes the detector's tables of boxes into `root`.
pub fn label_detector_data(root: &Path, yunet: &Path) -> Result<Command> {
    let mut command = build_script_command("xtask/label/detector_tables.py")?;
    command.arg(root).arg(yunet);
    Ok(command)
}

/// Writes the tables of people that `rmfa-lite` takes its unlabelled crops from.
pub fn label_people(root: &Path) -> Result<Command> {
    let detr = prepare_cargo_command(
        "run",
        &["--quiet", "--package", "passant-detect", "--example", "label", "--"],
    )?;
    let mut command = build_script_command("xtask/label/person_tables.py")?;
    command.arg(root).arg(detr.get_program()).args(detr.get_args());
    Ok(command)
}
