//! `cargo xtask data`: downloads or imports a data set, and checks that it is complete.

mod catalogue;
mod download;
#[cfg(test)]
mod tests;
mod unpack;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use catalogue::Entry;

#[derive(clap::Args)]
pub struct Arguments {
    /// The data set
    #[arg(value_parser = clap::builder::PossibleValuesParser::new(catalogue::list_entries().iter().map(|e| e.name)))]
    name: String,
    /// An archive, file or directory that you already have; repeat it for several
    #[arg(long, value_name = "PATH")]
    from: Vec<PathBuf>,
    /// The directory that holds all data sets
    #[arg(long, env = "PASSANT_DATA")]
    root: PathBuf,
    /// Keep the set even if its counts or hashes are not the known ones
    #[arg(long)]
    unchecked: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let entry = catalogue::list_entries().into_iter().find(|entry| entry.name == arguments.name);
    let entry = entry.expect("the name was checked");
    eprintln!("{} is {}.", entry.name, entry.terms);
    println!("{}", install(&entry, arguments)?.display());
    Ok(())
}

/// Succeeds if the set `name` is in `root`, or if `may_fetch` and it can be downloaded. Otherwise
/// the error says how to get it.
pub fn require_dataset(name: &str, root: &Path, may_fetch: bool) -> Result<()> {
    if root.join(name).exists() {
        return Ok(());
    }
    let entry = catalogue::list_entries().into_iter().find(|entry| entry.name == name);
    let entry = entry.with_context(|| format!("`{name}` is not among the data sets"))?;
    ensure!(
        may_fetch || entry.manual_instructions.is_some(),
        "`cargo xtask data {name}` downloads its data"
    );
    let arguments =
        Arguments { name: name.into(), from: Vec::new(), root: root.into(), unchecked: false };
    if entry.manual_instructions.is_none() {
        eprintln!("fetching {name}, which is {}", entry.terms);
    }
    install(&entry, &arguments).map(drop)
}

/// The set is assembled in a staging directory and renamed last, so it is either complete or
/// absent. Downloads are kept until then, so that another attempt resumes them.
fn install(entry: &Entry, arguments: &Arguments) -> Result<PathBuf> {
    let Arguments { from, root, unchecked, .. } = arguments;
    let install_directory = root.join(entry.name);
    let check = |directory: &Path| match verify(entry, directory) {
        Err(error) if *unchecked => {
            eprintln!("warning: {error}");
            Ok(())
        }
        result => result,
    };
    if install_directory.exists() {
        ensure!(
            from.is_empty(),
            "{} already exists: move it away to replace it",
            install_directory.display()
        );
        check(&install_directory).with_context(|| {
            format!("{} exists, but is incomplete", install_directory.display())
        })?;
        return Ok(install_directory);
    }
    if let (Some(instructions), true) = (entry.manual_instructions, from.is_empty()) {
        bail!(
            "{0} cannot be downloaded by a program: {instructions}. Then run `cargo xtask data {0} --from PATH`",
            entry.name
        );
    }

    let work_directory = root.join(format!(".{}.partial", entry.name));
    let staging = work_directory.join("unpacked");
    fs::create_dir_all(&work_directory).with_context(|| root.display().to_string())?;
    let lock = fs::File::create(work_directory.join("lock"))?;
    ensure!(lock.try_lock().is_ok(), "another process is fetching {}", entry.name);
    if staging.exists() {
        fs::remove_dir_all(&staging)?;
    }
    fs::create_dir(&staging)?;
    for source in from {
        unpack::add_source(source, &staging).with_context(|| source.display().to_string())?;
    }
    for download in &entry.downloads {
        // The user's `--from` paths replace the archives, but a table that they lack is still
        // downloaded.
        let is_table = download.name.ends_with(".csv");
        if from.is_empty() || (is_table && find_file(&staging, download.name).is_none()) {
            let file = work_directory.join(download.name);
            download::fetch(&download.url, &file).with_context(|| download.url.clone())?;
            unpack::add_source(&file, &staging)
                .with_context(|| format!("{}: delete it to fetch it again", file.display()))?;
        }
    }
    check(&staging).context("nothing was installed; --unchecked keeps the set as it is")?;
    fs::rename(&staging, &install_directory)?;
    fs::remove_dir_all(&work_directory)?;
    Ok(install_directory)
}

fn list_files(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(directory).follow_links(true).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
}

fn find_file(directory: &Path, name: &str) -> Option<PathBuf> {
    list_files(directory).find(|file| file.ends_with(name))
}

fn verify(entry: &Entry, directory: &Path) -> Result<()> {
    for (name, expected) in entry.files {
        let file = find_file(directory, name).with_context(|| format!("{name} is missing"))?;
        let actual = hex::encode(Sha256::digest(fs::read(file)?));
        ensure!(
            expected.is_empty() || actual == *expected,
            "{name} has the SHA-256 {actual}, not {expected}"
        );
    }
    let is_image = |file: &PathBuf| {
        let extension = file.extension().unwrap_or_default();
        ["jpg", "jpeg", "png", "bmp"].iter().any(|known| extension.eq_ignore_ascii_case(known))
    };
    let image_count = list_files(directory).filter(is_image).count();
    ensure!(
        image_count >= entry.min_image_count,
        "there are {image_count} images, but {} has {}",
        entry.name,
        entry.min_image_count
    );
    Ok(())
}
