//! The record of which files Passant wrote.
//!
//! A file is stamped with the SHA-256 digest of its contents, so any later edit invalidates the
//! stamp. The stamp is an extended attribute or, on a file system without them (exFAT, NFSv3), an
//! empty file in `.passant` beside the output, named after the digest.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

const ATTRIBUTE_NAME: &str = "user.passant.sha256";
const STAMP_DIRECTORY: &str = ".passant";

/// The state of a hash of all the bytes of `reader`.
pub(super) fn hash_reader(reader: impl Read) -> io::Result<Sha256> {
    let (mut hasher, mut reader) = (Sha256::new(), BufReader::with_capacity(1 << 16, reader));
    while let buffer @ [_, ..] = reader.fill_buf()? {
        hasher.update(buffer);
        let length = buffer.len();
        reader.consume(length);
    }
    Ok(hasher)
}

/// The SHA-256 digest of the file at `path`, in hexadecimal.
pub(super) fn compute_file_digest(path: &Path) -> io::Result<String> {
    Ok(hex::encode(hash_reader(File::open(path)?)?.finalize()))
}

/// A short digest of the contents of all of `paths`, or `None` if there are none.
pub fn compute_combined_digest(paths: &[PathBuf]) -> io::Result<Option<String>> {
    let mut hasher = Sha256::new();
    for path in paths.iter().filter(|path| path.is_file()) {
        hasher.update(compute_file_digest(path)?);
    }
    Ok((!paths.is_empty()).then(|| hex::encode(&hasher.finalize()[..8])))
}

/// Whether Passant wrote the regular file at `path`, and it is unchanged since.
pub fn is_unmodified_output(path: &Path) -> bool {
    let attribute = xattr::get(path, ATTRIBUTE_NAME).ok().flatten();
    if attribute.is_none() && !path.with_file_name(STAMP_DIRECTORY).is_dir() {
        return false;
    }
    path.is_file()
        && compute_file_digest(path).is_ok_and(|digest| {
            attribute.as_deref() == Some(digest.as_bytes())
                || get_stamp_path(path, &digest).exists()
        })
}

/// Stamps the file at `path`, whose contents have `digest`.
pub(super) fn stamp_file(path: &Path, digest: &str) -> io::Result<()> {
    xattr::set(path, ATTRIBUTE_NAME, digest.as_bytes()).or_else(|_| create_stamp_file(path, digest))
}

fn get_stamp_path(path: &Path, digest: &str) -> PathBuf {
    path.with_file_name(STAMP_DIRECTORY).join(digest)
}

fn create_stamp_file(path: &Path, digest: &str) -> io::Result<()> {
    std::fs::create_dir_all(path.with_file_name(STAMP_DIRECTORY))?;
    File::options().create(true).append(true).open(get_stamp_path(path, digest)).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_of_equal_length_invalidates_either_kind_of_stamp() {
        for stamp in [stamp_file, create_stamp_file] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("results.csv");
            std::fs::write(&path, "age\n34\n").unwrap();
            assert!(!is_unmodified_output(&path));
            stamp(&path, &compute_file_digest(&path).unwrap()).unwrap();
            assert!(is_unmodified_output(&path));
            std::fs::write(&path, "age\n43\n").unwrap();
            assert!(!is_unmodified_output(&path));
        }
    }
}
