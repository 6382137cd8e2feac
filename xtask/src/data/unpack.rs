//! Unpacks or copies an archive, file or directory into a staging directory. Only regular files are
//! created, and never outside that directory.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

/// Images hardly compress and tables compress about twentyfold; a higher ratio indicates a
/// decompression bomb.
const MAX_EXPANSION_RATIO: u64 = 50;
const MIN_SIZE_LIMIT: u64 = 16 << 20;

pub fn add_source(source: &Path, staging: &Path) -> Result<()> {
    if !source.metadata()?.is_dir() {
        return add_file(
            source,
            Path::new(source.file_name().context("the path has no file name")?),
            staging,
        );
    }
    let contains_staging = staging.canonicalize()?.starts_with(source.canonicalize()?);
    ensure!(
        !contains_staging,
        "the data root is inside this directory: name the data set's own directory"
    );
    let entries = WalkDir::new(source).follow_links(true).min_depth(1).into_iter();
    for entry in
        entries.filter_entry(|entry| entry.depth() == 0 || !is_ignored(entry.file_name().as_ref()))
    {
        let entry = entry?;
        if entry.file_type().is_file() {
            add_file(entry.path(), entry.path().strip_prefix(source)?, staging)?;
        }
    }
    Ok(())
}

/// Copies a file. An archive, detected by its content, is unpacked at that location instead.
fn add_file(source: &Path, name: &Path, staging: &Path) -> Result<()> {
    let mut file = BufReader::new(File::open(source)?);
    let remaining_bytes = (source.metadata()?.len() * MAX_EXPANSION_RATIO).max(MIN_SIZE_LIMIT);
    let mut destination = Destination {
        directory: staging.join(name.parent().unwrap_or(Path::new(""))),
        remaining_bytes,
    };
    let header = file.fill_buf()?;
    let is_named_archive =
        ["zip", "gz", "tgz", "tar", "archive"].iter().any(|e| name.extension() == Some(e.as_ref()));
    if header.starts_with(b"PK") {
        unzip(file, &mut destination)
    } else if header.starts_with(b"\x1f\x8b") {
        untar(flate2::bufread::MultiGzDecoder::new(file), &mut destination)
    } else if header.get(257..262) == Some(b"ustar") {
        untar(file, &mut destination)
    } else {
        ensure!(
            !is_named_archive,
            "{} is not a zip or tar archive; it may be a saved login or quota page",
            name.display()
        );
        destination.write(Path::new(name.file_name().context("the path has no file name")?), file)
    }
}

fn unzip(file: BufReader<File>, destination: &mut Destination) -> Result<()> {
    let mut archive =
        zip::ZipArchive::new(file).context("the zip archive is corrupt or truncated")?;
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        if entry.is_file() {
            destination.write(&entry.enclosed_name().context(PATH_TRAVERSAL_MESSAGE)?, entry)?;
        }
    }
    Ok(())
}

fn untar(stream: impl Read, destination: &mut Destination) -> Result<()> {
    // The limit also bounds the names that the tar reader holds in memory.
    let mut archive = tar::Archive::new(stream.take(destination.remaining_bytes));
    for entry in archive.entries()? {
        let entry = entry.context("the tar archive is corrupt or truncated")?;
        if entry.header().entry_type().is_file() {
            let (name, length, remaining_bytes) =
                (entry.path()?.into_owned(), entry.size(), destination.remaining_bytes);
            ensure!(length <= remaining_bytes, SIZE_LIMIT_MESSAGE);
            destination.write(&name, entry)?;
            ensure!(
                is_ignored(&name) || remaining_bytes - destination.remaining_bytes == length,
                "the tar archive is truncated"
            );
        }
    }
    // gzip's checksum is at the very end.
    let mut remainder = archive.into_inner();
    std::io::copy(&mut remainder, &mut std::io::sink())
        .context("the archive is corrupt or truncated")?;
    ensure!(remainder.limit() > 0, SIZE_LIMIT_MESSAGE);
    Ok(())
}

const PATH_TRAVERSAL_MESSAGE: &str = "the archive names a path outside its own directory";
const SIZE_LIMIT_MESSAGE: &str = "the archive unpacks to more than 50 times its size";

fn is_ignored(name: &Path) -> bool {
    name.components().any(|part| {
        matches!(part, Component::Normal(part) if part == "__MACOSX" || part.as_encoded_bytes().starts_with(b"."))
    })
}

struct Destination {
    directory: PathBuf,
    /// Bytes that may still be written.
    remaining_bytes: u64,
}

impl Destination {
    fn write(&mut self, name: &Path, contents: impl Read) -> Result<()> {
        ensure!(
            name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
            PATH_TRAVERSAL_MESSAGE
        );
        if is_ignored(name) {
            return Ok(());
        }
        let path = self.directory.join(name);
        fs::create_dir_all(path.parent().context(PATH_TRAVERSAL_MESSAGE)?)?;
        let written =
            std::io::copy(&mut contents.take(self.remaining_bytes + 1), &mut File::create(path)?)?;
        self.remaining_bytes =
            self.remaining_bytes.checked_sub(written).context(SIZE_LIMIT_MESSAGE)?;
        Ok(())
    }
}
