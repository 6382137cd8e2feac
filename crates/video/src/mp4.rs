//! The box structure of MP4 and QuickTime files.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

/// A file from [`crate::Writer`] has four boxes at each level that is searched.
const MAX_SIBLING_BOXES: usize = 16;

/// Whether `prefix` starts with a box that can be the first of a movie.
pub(crate) fn starts_with_box(prefix: &[u8]) -> bool {
    const FIRST_BOXES: [&[u8]; 7] = [b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip", b"pnot"];
    prefix.get(4..8).is_some_and(|kind| FIRST_BOXES.contains(&kind))
}

/// The byte range of the payload of the first box of type `kind` in `range`.
pub(crate) fn find_box(
    file: &mut (impl Read + Seek),
    mut range: Range<u64>,
    kind: &[u8; 4],
) -> io::Result<Option<Range<u64>>> {
    for _ in 0..MAX_SIBLING_BOXES {
        let available_bytes = range.end - range.start;
        if available_bytes < 8 {
            break;
        }
        let (mut size, mut actual_kind, mut large_size) = ([0; 4], [0; 4], [0; 8]);
        file.seek(SeekFrom::Start(range.start))?;
        file.read_exact(&mut size)?;
        file.read_exact(&mut actual_kind)?;
        let (header_bytes, box_bytes) = match u32::from_be_bytes(size) {
            1 if available_bytes >= 16 => {
                file.read_exact(&mut large_size)?;
                (16, u64::from_be_bytes(large_size))
            }
            size => (8, u64::from(size)),
        };
        if !(header_bytes..=available_bytes).contains(&box_bytes) {
            break;
        }
        if actual_kind == *kind {
            return Ok(Some(range.start + header_bytes..range.start + box_bytes));
        }
        range.start += box_bytes;
    }
    Ok(None)
}
