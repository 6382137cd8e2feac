//! Reading a text file.

use std::io::Read;
use std::path::Path;

use crate::error::{DataError, Result};

const DEFAULT_LIMIT_MIB: u64 = 256;

/// Reads a file of at most 256 MiB. A larger one is refused unread.
pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    read_bytes_with_limit(path, DEFAULT_LIMIT_MIB)
}

fn read_bytes_with_limit(path: &Path, limit_mib: u64) -> Result<Vec<u8>> {
    let limit = limit_mib << 20;
    let size_error = || DataError::file(path, format!("it is above the limit of {limit_mib} MiB"));
    let file = std::fs::File::open(path).map_err(DataError::io(path))?;
    let size = file.metadata().map_err(DataError::io(path))?.len();
    if size > limit {
        return Err(size_error());
    }
    // The metadata of a pipe has no size.
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(limit + 1).read_to_end(&mut bytes).map_err(DataError::io(path))?;
    if bytes.len() as u64 > limit { Err(size_error()) } else { Ok(bytes) }
}

/// Reads UTF-8, or UTF-16 with a byte order mark, and converts every line ending to `\n`. Other
/// encodings are an error that names the row, because guessing one would silently change names.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_with_limit(path, DEFAULT_LIMIT_MIB)
}

pub(crate) fn read_text_with_limit(path: &Path, limit_mib: u64) -> Result<String> {
    let (mut text, is_malformed) = {
        let bytes = read_bytes_with_limit(path, limit_mib)?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        (text.into_owned(), is_malformed)
    };
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    let replacement = is_malformed.then(|| text.find(char::REPLACEMENT_CHARACTER)).flatten();
    match text.find('\0').into_iter().chain(replacement).min() {
        Some(offset) => Err(DataError::row(
            path,
            text[..offset].matches('\n').count() + 1,
            "this is not UTF-8 text: save the file as UTF-8 (in a spreadsheet, as \"CSV UTF-8\")",
        )),
        None => Ok(text),
    }
}

/// The first 4 KiB of a file as text, for recognising its format.
pub(crate) fn read_text_prefix(path: &Path) -> Result<String> {
    let mut bytes = Vec::with_capacity(4096);
    let read = std::fs::File::open(path).and_then(|file| file.take(4096).read_to_end(&mut bytes));
    read.map_err(DataError::io(path))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace('\r', "\n"))
}
