//! Path resolution and file identity.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use sha2::{Digest, Sha256};

/// The device and inode of a file, which all of its links share.
pub(super) type FileId = (u64, u64);

pub(super) fn get_file_id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

pub(super) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|actual| extensions.iter().any(|e| actual.eq_ignore_ascii_case(e)))
}

/// The canonical form of `path`, whose last components need not exist yet.
pub(super) fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    match path.canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        result => return result,
    }
    let path = std::path::absolute(path)?;
    let parent = path.parent().ok_or(ErrorKind::NotFound)?;
    if let Ok(link_target) = path.read_link() {
        return resolve_path(&parent.join(link_target));
    }
    let mut resolved = resolve_path(parent)?;
    match path.components().next_back() {
        Some(Component::ParentDir) => _ = resolved.pop(),
        component => resolved.extend(component),
    }
    // `missing/../name` does not exist, although `name` may.
    Ok(resolved.canonicalize().unwrap_or(resolved))
}

/// A hidden file beside `path` that belongs to it. The length of its name is fixed, so it is valid
/// for every valid `path`.
pub(super) fn get_hidden_sibling(path: &Path, extension: &str) -> PathBuf {
    let digest = Sha256::digest(path.file_name().unwrap_or_default().as_encoded_bytes());
    path.with_file_name(format!(".passant-{}.{extension}", hex::encode(&digest[..8])))
}

/// The first of `path.1`, `path.2` and so on that does not exist.
pub(super) fn find_unused_path(path: &Path) -> PathBuf {
    let mut candidates = (1..u64::MAX).map(|number| path.with_added_extension(number.to_string()));
    let unused_path = candidates.find(|candidate| candidate.symlink_metadata().is_err());
    unused_path.expect("a directory has fewer than 2^64 entries")
}
