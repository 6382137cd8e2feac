//! Maintenance tasks of the workspace. This crate does not link libtorch, so that it can fetch it.

mod check;
mod data;
mod dist;
mod libtorch;
mod prerequisites;
mod python;
mod repro;
mod weights;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// The model file in the directory of a finished run.
const MODEL_FILE: &str = "model.safetensors";

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Maintenance tasks of the Passant workspace")]
enum XtaskCommand {
    /// Set up, build and run `passant`: cargo xtask run -- predict photo.jpg
    Run {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Set up, then run every test; further arguments go to `cargo test`
    Test {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Fetch libtorch, after which plain cargo commands work
    Libtorch {
        /// With CUDA, which takes about 5 GB
        #[arg(long)]
        cuda: bool,
        /// Into this directory, outside the checkout, for LIBTORCH to name
        #[arg(long, value_name = "DIR")]
        to: Option<PathBuf>,
    },
    /// Write an archive with the program and libtorch into target/dist
    Dist,
    /// Install the program with its own libtorch, as PREFIX/bin/passant
    Install {
        /// [default: cargo's home]
        #[arg(long)]
        prefix: Option<PathBuf>,
    },
    /// Test each way to install and use Passant from outside the checkout
    Check {
        /// [default: all]
        checks: Vec<check::Check>,
    },
    /// Download a data set, or import a local copy, and verify it
    Data(data::Arguments),
    /// Rerun the papers' tables, and write our scores beside theirs
    Repro(repro::Arguments),
    /// Train the built-in models again
    Weights(weights::Arguments),
    /// Time Passant beside PyTorch, ONNX Runtime and OpenVINO; `-- --help` lists what can be chosen
    Bench {
        /// Restrict Passant, PyTorch and OpenVINO to AVX2
        #[arg(long)]
        avx2: bool,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Write the built-in detector's tables of boxes into $PASSANT_DATA/detector
    Label {
        /// YuNet's ONNX file with a free input size
        #[arg(long)]
        yunet: PathBuf,
        /// The directory that holds all data sets
        #[arg(long, env = "PASSANT_DATA")]
        root: PathBuf,
    },
}

fn main() -> ExitCode {
    run(XtaskCommand::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(command: XtaskCommand) -> Result<ExitCode> {
    match command {
        XtaskCommand::Run { arguments } => {
            exec_command(prepare_cargo_command("run", &["--bin", "passant", "--"])?.args(arguments))
        }
        // Tests run in parallel, so their threads must not spin on each other's cores.
        XtaskCommand::Test { arguments } => exec_command(
            prepare_cargo_command("test", &[])?.env("OMP_WAIT_POLICY", "passive").args(arguments),
        ),
        XtaskCommand::Bench { avx2, arguments } => {
            exec_command(&mut python::build_bench_command(avx2, &arguments)?)
        }
        XtaskCommand::Label { yunet, root } => {
            exec_command(&mut python::label_detector_data(&root, &yunet)?)
        }
        XtaskCommand::Weights(arguments) => weights::run(arguments).map(|()| ExitCode::SUCCESS),
        XtaskCommand::Data(arguments) => data::run(&arguments).map(|()| ExitCode::SUCCESS),
        XtaskCommand::Repro(arguments) => repro::run(arguments).map(|()| ExitCode::SUCCESS),
        XtaskCommand::Libtorch { cuda, to } => {
            print_path("libtorch is in", libtorch::fetch(cuda, to)?)
        }
        XtaskCommand::Dist => print_path("wrote", dist::write_archive()?),
        XtaskCommand::Install { prefix } => print_path("installed", dist::install(prefix)?),
        XtaskCommand::Check { checks } => check::run(&checks).map(|()| ExitCode::SUCCESS),
    }
}

fn print_path(message: &str, path: PathBuf) -> Result<ExitCode> {
    eprintln!("{message} {}", path.display());
    Ok(ExitCode::SUCCESS)
}

fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// A cargo command, after libtorch is set up. It runs in the caller's directory, so that relative
/// paths keep their meaning. Running and testing share the release profile, so the libtorch
/// bindings compile once.
fn prepare_cargo_command(subcommand: &str, flags: &[&str]) -> Result<Command> {
    libtorch::ensure_installed()?;
    let mut command = build_cargo_command();
    command.args([subcommand, "--release"]).args(flags);
    Ok(command)
}

fn build_cargo_command() -> Command {
    let mut command = Command::new(env!("CARGO"));
    // Cargo sets these for xtask. Build scripts that watch them would run again on every
    // switch between `cargo xtask` and plain `cargo`.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// Runs `command`, which must succeed. Its stdout goes to stderr, since stdout is for results.
fn run_command(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command
        .stdout(std::io::stderr())
        .status()
        .with_context(|| format!("could not start {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}

/// Cargo's target directory.
fn get_target_directory() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR")
        .map_or_else(|| workspace_root().join("target"), PathBuf::from)
}

/// Builds the `passant` command, and returns its path.
fn build_passant() -> Result<PathBuf> {
    run_command(&mut prepare_cargo_command("build", &["--bin", "passant"])?)?;
    Ok(std::path::absolute(get_target_directory().join("release/passant"))?)
}

/// Replaces this process with `command`, which then receives Ctrl-C and sets the exit code.
fn exec_command(command: &mut Command) -> Result<ExitCode> {
    let name = command.get_program().display().to_string();
    let result: std::io::Result<ExitCode> = cfg_select! {
        unix => { Err(std::os::unix::process::CommandExt::exec(command)) }
        _ => { command.status().map(|status| ExitCode::from(status.code().unwrap_or(1) as u8)) }
    };
    result.with_context(|| format!("could not start {name}"))
}
