//! Tests each way to install and use Passant from outside the checkout. These checks take too long
//! for the test suite. Those that need a repository see only what is committed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::{
    build_cargo_command, build_passant, dist, get_target_directory, libtorch,
    prepare_cargo_command, python, run_command, workspace_root,
};

/// The oldest tch that the crates accept, and its libtorch.
const MIN_VERSIONS: [&str; 2] = ["0.24.0", "2.11.0"];
const MAX_PACKAGE_BYTES: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Check {
    /// Every crate packages, under 10 MB
    Packages,
    /// The docs build without libtorch
    Docs,
    /// A project that depends on one crate by git URL runs that crate's example
    Crates,
    /// `ops` passes its tests with the oldest tch
    OldTch,
    /// ONNX Runtime agrees with the exports, and the operators work from Python and from C++
    Clients,
    /// The archive predicts from another directory
    Dist,
    /// So does `cargo install --git`, after the clone is deleted
    CargoInstall,
}

pub fn run(selected: &[Check]) -> Result<()> {
    for &check in if selected.is_empty() { Check::value_variants() } else { selected } {
        let temporary_directory = tempfile::tempdir()?;
        let result = match check {
            Check::Packages => check_packages(),
            Check::Docs => check_docs(),
            Check::Crates => check_crates(temporary_directory.path()),
            Check::OldTch => check_old_tch(temporary_directory.path()),
            Check::Clients => check_clients(temporary_directory.path()),
            Check::Dist => check_archive(temporary_directory.path()),
            Check::CargoInstall => check_cargo_install(temporary_directory.path()),
        };
        result.with_context(|| format!("the check {check:?} failed"))?;
        println!("{check:?}: passed");
    }
    Ok(())
}

/// Cargo as a user would run it in `directory`, but with a target directory that is reused between
/// checks.
fn build_user_cargo_command(directory: &Path, line: &str) -> Command {
    let mut command = build_cargo_command();
    command
        .args(line.split(' '))
        .current_dir(directory)
        .env_remove("LIBTORCH")
        .env_remove("LD_LIBRARY_PATH");
    command.env("CARGO_TARGET_DIR", get_target_directory().join("check"));
    command
}

fn clone_repository(temporary_directory: &Path) -> Result<PathBuf> {
    run_command(
        Command::new("git")
            .args(["clone", "--quiet"])
            .arg(workspace_root())
            .arg(temporary_directory.join("clone")),
    )?;
    Ok(temporary_directory.join("clone"))
}

fn check_packages() -> Result<()> {
    let line = "package --quiet --workspace --exclude xtask --exclude passant-benches --no-verify --allow-dirty";
    run_command(&mut build_user_cargo_command(workspace_root(), line))?;
    for entry in get_target_directory().join("check/package").read_dir()? {
        let path = entry?.path();
        ensure!(path.metadata()?.len() < MAX_PACKAGE_BYTES, "{} is above 10 MB", path.display());
    }
    Ok(())
}

fn check_docs() -> Result<()> {
    let mut command = build_user_cargo_command(
        workspace_root(),
        "doc --quiet --no-deps --lib --workspace --features tch/doc-only",
    );
    run_command(command.env("LIBTORCH", "none").env("RUSTDOCFLAGS", "--deny warnings"))
}

fn check_crates(temporary_directory: &Path) -> Result<()> {
    let (clone, project, torch) = (
        clone_repository(temporary_directory)?,
        temporary_directory.join("project"),
        libtorch::ensure_installed()?,
    );
    fs::create_dir_all(project.join("src"))?;
    for entry in clone.join("crates").read_dir()? {
        let directory = entry?.path();
        let readme = fs::read_to_string(directory.join("README.md"))?;
        let Some(example) =
            readme.split("```rust\n").nth(1).and_then(|rest| rest.split("```").next())
        else {
            ensure!(
                !directory.join("src/lib.rs").exists(),
                "{} has no example",
                directory.display()
            );
            continue;
        };
        let name = readme.lines().next().unwrap_or_default().trim_start_matches("# ");
        let dependency = format!("{name} = {{ git = 'file://{}' }}", clone.display());
        let manifest = format!(
            "[package]\nname = 'project'\nedition = '2024'\n[dependencies]\n{dependency}\n"
        );
        fs::write(project.join("Cargo.toml"), manifest)?;
        // An example that needs a model of the user's is a function.
        let main = if example.contains("fn main") { "" } else { "fn main() {}" };
        fs::write(project.join("src/main.rs"), format!("#![allow(dead_code)]\n{example}{main}"))?;
        let mut command = build_user_cargo_command(&project, "run --quiet");
        if directory.join("build.rs").exists() {
            command.env("LIBTORCH", &torch).env("LD_LIBRARY_PATH", torch.join("lib"));
        }
        eprintln!("{name}");
        run_command(&mut command)?;
    }
    Ok(())
}

fn check_old_tch(temporary_directory: &Path) -> Result<()> {
    let ([tch, version], clone) = (MIN_VERSIONS, clone_repository(temporary_directory)?);
    let torch = libtorch::fetch_version(
        &get_target_directory().join("check").join(format!("libtorch-{version}")),
        version,
    )?;
    // The two must move together, which only a new resolution allows.
    let manifest = fs::read_to_string(clone.join("Cargo.toml"))?;
    fs::write(clone.join("Cargo.toml"), manifest.replace(">=0.24, <0.29", &format!("={tch}")))?;
    run_command(
        build_user_cargo_command(&clone, "test --quiet --package passant-ops")
            .env("LIBTORCH", torch),
    )
}

fn check_clients(temporary_directory: &Path) -> Result<()> {
    let (program, release_directory) = (build_passant()?, get_target_directory().join("release"));
    run_command(python::build_script_command("tests/clients/exports.py")?.arg(program))?;
    run_command(&mut prepare_cargo_command("build", &["--workspace", "--lib"])?)?;
    run_command(
        python::build_script_command("tests/clients/operators.py")?
            .arg(release_directory.join("libpassant_torch_ops.so")),
    )?;
    let mut configure = Command::new("cmake");
    configure
        .arg("-S")
        .arg(workspace_root().join("crates/torch-ops/examples/cmake"))
        .arg("-B")
        .arg(temporary_directory);
    for (name, directory) in
        [("LIBTORCH", libtorch::ensure_installed()?), ("PASSANT_LIB", release_directory)]
    {
        configure.arg(format!("-D{name}={}", directory.display()));
    }
    run_command(&mut configure)?;
    run_command(Command::new("cmake").arg("--build").arg(temporary_directory))?;
    run_command(Command::new(temporary_directory.join("example")).env_remove("LD_LIBRARY_PATH"))
}

/// Runs `program` in `temporary_directory` with no variable set, and checks that its libtorch is in `install_directory`.
fn check_prediction(
    program: &Path,
    temporary_directory: &Path,
    install_directory: &Path,
) -> Result<()> {
    fs::copy(
        workspace_root().join("docs/pictures/photo.jpg"),
        temporary_directory.join("photo.jpg"),
    )?;
    let mut command = Command::new(program);
    command.args(["predict", "photo.jpg"]).current_dir(temporary_directory).env_clear();
    let stdout = String::from_utf8(command.output()?.stdout)?;
    ensure!(stdout.contains(r#""from":"face""#), "`predict` detected no face: {stdout}");
    let libraries =
        String::from_utf8(command.env("LD_TRACE_LOADED_OBJECTS", "1").output()?.stdout)?;
    let is_torch_library = |line: &&str| {
        ["libtorch", "libc10", "libcu", "libgomp"].iter().any(|name| line.trim().starts_with(name))
    };
    let install_directory = install_directory.to_string_lossy();
    ensure!(
        libraries.lines().filter(is_torch_library).all(|line| line.contains(&*install_directory)),
        "expected libraries from {install_directory}, got {libraries}"
    );
    Ok(())
}

fn check_archive(temporary_directory: &Path) -> Result<()> {
    run_command(
        Command::new("tar")
            .args(["--strip-components=1", "-xf"])
            .arg(dist::write_archive()?)
            .current_dir(temporary_directory),
    )?;
    check_prediction(
        &temporary_directory.join("bin/passant"),
        temporary_directory,
        temporary_directory,
    )?;
    let prefix = temporary_directory.join("prefix");
    check_prediction(&dist::install(Some(prefix.clone()))?, temporary_directory, &prefix)
}

fn check_cargo_install(temporary_directory: &Path) -> Result<()> {
    let (clone, torch) = (clone_repository(temporary_directory)?, libtorch::ensure_installed()?);
    let mut command = build_user_cargo_command(
        temporary_directory,
        "install --quiet --locked --root . passant-cli --git",
    );
    run_command(command.arg(format!("file://{}", clone.display())).env("LIBTORCH", &torch))?;
    fs::remove_dir_all(clone)?;
    check_prediction(
        &temporary_directory.join("bin/passant"),
        temporary_directory,
        torch.parent().unwrap_or(&torch),
    )
}
