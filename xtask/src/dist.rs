//! A relocatable distribution, as an archive or installed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{build_passant, get_target_directory, libtorch, workspace_root};

/// The directory of libraries beside `torch` in PyTorch's wheels. libtorch finds them by relative
/// paths.
const NVIDIA_DIRECTORY: &str = "nvidia";

fn get_package_name() -> String {
    use std::env::consts::{ARCH, OS};
    format!("passant-{}-{OS}-{ARCH}", env!("CARGO_PKG_VERSION"))
}

/// Each source file and its path in the distribution. The binary looks for `../lib/torch/lib`.
fn list_files() -> Result<Vec<(PathBuf, PathBuf)>> {
    ensure!(cfg!(target_os = "linux"), "only Linux has a relocatable build");
    let (program, torch) = (build_passant()?, libtorch::ensure_installed()?);
    let completions = get_target_directory().join("completions");
    fs::create_dir_all(&completions)?;
    for shell in ["bash", "fish", "zsh"] {
        let file = File::create(completions.join(format!("passant.{shell}")))?;
        let status = Command::new(&program).args(["completions", shell]).stdout(file).status()?;
        ensure!(status.success(), "passant could not write its completions");
    }
    let mut files = vec![(program, PathBuf::from("bin/passant"))];
    let documents = ["README.md", "NOTICE", "LICENSE-MIT", "LICENSE-APACHE", "docs"];
    let directories = [
        (torch.join("lib"), "lib/torch/lib".into()),
        (torch.with_file_name(NVIDIA_DIRECTORY), Path::new("lib").join(NVIDIA_DIRECTORY)),
        (completions, "share/completions".into()),
    ];
    for (source, destination) in documents
        .map(|name| (workspace_root().join(name), PathBuf::from(name)))
        .into_iter()
        .chain(directories)
    {
        for entry in walkdir::WalkDir::new(&source)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter(|_| source.exists())
        {
            let path = entry?.into_path();
            if path.is_file() {
                let destination_path = destination
                    .components()
                    .chain(path.strip_prefix(&source)?.components())
                    .collect();
                files.push((path, destination_path));
            }
        }
    }
    Ok(files)
}

/// Writes the archive, and returns its path.
pub fn write_archive() -> Result<PathBuf> {
    let (files, directory) = (list_files()?, get_target_directory().join("dist"));
    fs::create_dir_all(&directory)?;
    let path = directory.join(format!("{}.tar.gz", get_package_name()));
    let partial = path.with_added_extension("partial");
    let compressed =
        flate2::write::GzEncoder::new(File::create(&partial)?, flate2::Compression::new(3));
    let mut archive = tar::Builder::new(compressed);
    archive.mode(tar::HeaderMode::Deterministic);
    for (source, destination) in files {
        archive
            .append_path_with_name(&source, Path::new(&get_package_name()).join(destination))
            .with_context(|| source.display().to_string())?;
    }
    archive.into_inner()?.finish()?;
    fs::rename(partial, &path)?;
    Ok(path)
}

/// Copies the directory to `prefix/lib/passant`, and links `prefix/bin/passant` to it. Returns the link.
pub fn install(prefix: Option<PathBuf>) -> Result<PathBuf> {
    let prefix =
        prefix.or(std::env::var_os("CARGO_HOME").map(PathBuf::from)).context("pass --prefix")?;
    let (files, install_directory, link) =
        (list_files()?, prefix.join("lib/passant"), prefix.join("bin/passant"));
    let is_replaceable =
        !install_directory.exists() || install_directory.join("lib/torch").is_dir();
    ensure!(
        is_replaceable,
        "{} is not a Passant installation: choose another --prefix",
        install_directory.display()
    );
    let partial = install_directory.with_added_extension("partial");
    let _ = fs::remove_dir_all(&partial);
    for (source, destination) in files {
        let destination = partial.join(destination);
        fs::create_dir_all(destination.parent().expect("a file has a directory"))?;
        fs::copy(source, &destination).with_context(|| destination.display().to_string())?;
    }
    // Neither exists on the first install.
    let _ = (fs::remove_dir_all(&install_directory), fs::remove_file(&link));
    fs::rename(partial, &install_directory)?;
    fs::create_dir_all(prefix.join("bin"))?;
    #[cfg(unix)]
    std::os::unix::fs::symlink("../lib/passant/bin/passant", &link)?;
    Ok(link)
}
