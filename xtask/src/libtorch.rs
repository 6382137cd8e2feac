//! Installs libtorch from PyTorch's wheel: only its CPU part, or all of it with CUDA.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{prerequisites, workspace_root};

/// The version that the locked `tch` is built for.
const VERSION: &str = "2.16.0";

/// The Python whose wheel is downloaded. The installed one may be too old or too new to have a
/// wheel, and the C++ libraries are the same in all of them.
const WHEEL_PYTHON_VERSION: &str = "3.13";

/// On Linux `libtorch_cpu.so` links to these, at the versions that torch's metadata asks for.
/// They need no GPU or driver.
const LINUX_WHEELS: [&str; 2] = ["nvidia-cuda-runtime==13.2.86.*", "nvidia-cuda-cupti==13.2.86.*"];

/// Returns the directory of a usable libtorch, fetching one unless the user has named their own.
pub fn ensure_installed() -> Result<PathBuf> {
    prerequisites::require_cxx()?;
    let install_directory = workspace_root().join(".libtorch");
    let default_directory = install_directory.join("torch");
    let directory =
        std::env::var_os("LIBTORCH").map_or_else(|| default_directory.clone(), PathBuf::from);
    if directory == default_directory {
        install(&install_directory, VERSION, false, |wheels| download(wheels, VERSION, false))?;
    } else {
        ensure!(
            directory.join("lib").is_dir() && directory.join("include").is_dir(),
            "LIBTORCH is {}, which has no lib and include directories. Point it at libtorch \
             {VERSION}, or unset it to have one fetched",
            directory.display()
        );
    }
    Ok(directory)
}

/// Fetches libtorch into `directory`, or else for this checkout. Returns what `LIBTORCH` should name.
pub fn fetch(cuda: bool, directory: Option<PathBuf>) -> Result<PathBuf> {
    let install_directory = match directory {
        None if !cuda => return ensure_installed(),
        None => workspace_root().join(".libtorch"),
        // A directory of its own, since an older version there is replaced entirely.
        Some(directory) => std::path::absolute(directory)?.join("passant-libtorch"),
    };
    install(&install_directory, VERSION, cuda, |wheels| download(wheels, VERSION, cuda))?;
    Ok(install_directory.join("torch"))
}

/// Fetches another version, with all libraries that it depends on.
pub fn fetch_version(install_directory: &Path, version: &str) -> Result<PathBuf> {
    install(install_directory, version, true, |wheels| download(wheels, version, true))?;
    Ok(install_directory.join("torch"))
}

/// Fills `install_directory` from the wheels that `download` writes to a directory. All work
/// happens in a staging directory that is renamed last, so `install_directory` is either complete
/// or absent however the process ends.
fn install(
    install_directory: &Path,
    version: &str,
    cuda: bool,
    download: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let version_file = Path::new("torch/build-version");
    let with_cuda = format!("{version}+cuda");
    let expected_version = if cuda { &with_cuda } else { version };
    fs::create_dir_all(install_directory.parent().unwrap_or(install_directory))?;
    let lock = File::create(install_directory.with_extension("lock"))?;
    lock.lock()?;
    if fs::read_to_string(install_directory.join(version_file))
        .is_ok_and(|actual| actual == expected_version || actual == with_cuda)
    {
        return Ok(());
    }
    let staging = install_directory.with_extension("partial");
    if staging.exists() {
        fs::remove_dir_all(&staging)?;
    }
    let (wheels, unpacked) = (staging.join("wheels"), staging.join("unpacked"));
    let result = (|| {
        fs::create_dir_all(&wheels)?;
        download(&wheels)?;
        for wheel in fs::read_dir(&wheels)? {
            let wheel = wheel?.path();
            unpack(&wheel, &unpacked, cuda)
                .with_context(|| format!("unpacking {}", wheel.display()))?;
        }
        fs::write(unpacked.join(version_file), expected_version)?;
        if install_directory.exists() {
            fs::rename(install_directory, staging.join("outdated"))?;
        }
        Ok(fs::rename(&unpacked, install_directory)?)
    })();
    result.and(fs::remove_dir_all(&staging).map_err(Into::into))
}

fn build_download_command(wheels: &Path, version: &str, cuda: bool) -> Result<Command> {
    let mut pip = prerequisites::build_pip_command()?;
    pip.args(["download", "--only-binary=:all:", "--python-version", WHEEL_PYTHON_VERSION]);
    pip.arg("--dest").arg(wheels);
    pip.arg(format!("torch=={version}")).args((!cuda).then_some("--no-deps"));
    if cfg!(target_os = "linux") && !cuda {
        pip.args(LINUX_WHEELS);
    }
    Ok(pip)
}

fn download(wheels: &Path, version: &str, cuda: bool) -> Result<()> {
    let mut pip = build_download_command(wheels, version, cuda)?;
    eprintln!("Fetching libtorch {version}; this happens once.");
    // Standard output belongs to the results of `cargo xtask run`.
    let status = pip.stdout(std::io::stderr()).status()?;
    ensure!(status.success(), "pip could not download torch {version}; nothing was installed");
    Ok(())
}

fn unpack(wheel: &Path, destination: &Path, cuda: bool) -> Result<()> {
    let mut archive = zip::ZipArchive::new(File::open(wheel)?)?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let Some(name) = entry.enclosed_name() else { continue };
        if entry.is_file() && is_needed(&name, cuda) {
            let target = destination.join(name);
            fs::create_dir_all(target.parent().expect("a file has a directory"))?;
            std::io::copy(&mut entry, &mut File::create(target)?)?;
        }
    }
    Ok(())
}

fn is_needed(path: &Path, cuda: bool) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let contains_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    if path.starts_with("torch/lib") {
        !contains_any(&["python", "libshm"])
            && (cuda || !contains_any(&["cuda", "nvrtc", "nvshmem"]))
    } else if path.starts_with("nvidia") {
        contains_any(if cuda { &[".so"] } else { &["libcudart.so", "libcupti.so"] })
    } else {
        path.starts_with("torch/include")
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn write_wheel(directory: &Path) -> Result<()> {
        let mut wheel = zip::ZipWriter::new(File::create(directory.join("torch.whl"))?);
        for name in ["lib/libtorch_cpu.so", "lib/libtorch_cuda.so", "include/a.h", "nn/a.py"] {
            wheel.start_file(format!("torch/{name}"), zip::write::SimpleFileOptions::default())?;
            wheel.write_all(name.as_bytes())?;
        }
        wheel.finish()?;
        Ok(())
    }

    #[test]
    fn pip_downloads_a_wheel_that_the_installed_python_cannot_use() {
        let root = tempfile::tempdir().unwrap();
        let name = format!("torch-{VERSION}-cp313-none-any.whl");
        let mut wheel = zip::ZipWriter::new(File::create(root.path().join(&name)).unwrap());
        let metadata = format!(
            "Metadata-Version: 2.1\nName: torch\nVersion: {VERSION}\nRequires-Python: ==3.13.*\n"
        );
        for (file, text) in [("METADATA", &*metadata), ("WHEEL", "Wheel-Version: 1.0\n")] {
            let options = zip::write::SimpleFileOptions::default();
            wheel.start_file(format!("torch-{VERSION}.dist-info/{file}"), options).unwrap();
            wheel.write_all(text.as_bytes()).unwrap();
        }
        wheel.finish().unwrap();

        let wheels = root.path().join("wheels");
        let mut pip = build_download_command(&wheels, VERSION, true).unwrap();
        pip.args(["--no-index", "--disable-pip-version-check", "--find-links"]).arg(root.path());
        let output = pip.output().unwrap();
        assert!(wheels.join(name).exists(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    #[test]
    fn only_the_cpu_part_is_installed_and_only_once() {
        let root = tempfile::tempdir().unwrap();
        let install_directory = root.path().join(".libtorch");
        install(&install_directory, VERSION, false, write_wheel).unwrap();
        assert!(install_directory.join("torch/lib/libtorch_cpu.so").exists());
        assert!(install_directory.join("torch/include/a.h").exists());
        assert!(!install_directory.join("torch/lib/libtorch_cuda.so").exists());
        assert!(!install_directory.join("torch/nn").exists());
        install(&install_directory, VERSION, false, |_| panic!("downloaded again")).unwrap();

        // Asking for CUDA replaces it, and that then serves the CPU too.
        install(&install_directory, VERSION, true, write_wheel).unwrap();
        install(&install_directory, VERSION, false, |_| panic!("downloaded again")).unwrap();
        assert!(install_directory.join("torch/lib/libtorch_cuda.so").exists());
    }

    #[test]
    fn a_broken_download_leaves_nothing_and_the_next_try_succeeds() {
        let root = tempfile::tempdir().unwrap();
        let install_directory = root.path().join(".libtorch");
        let write_truncated_wheel =
            |directory: &Path| Ok(fs::write(directory.join("torch.whl"), b"PK\x03\x04")?);
        assert!(install(&install_directory, VERSION, false, write_truncated_wheel).is_err());
        assert!(
            !install_directory.exists() && !install_directory.with_extension("partial").exists()
        );

        // What a killed process leaves behind.
        let stale = install_directory.with_extension("partial").join("wheels");
        fs::create_dir_all(&stale).unwrap();
        fs::write(stale.join("stale.whl"), b"PK").unwrap();
        install(&install_directory, VERSION, false, write_wheel).unwrap();
        assert!(install_directory.join("torch/lib/libtorch_cpu.so").exists());
    }
}
