//! Decides by content whether a file is a video.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::ffmpeg::contains_text;
use crate::{Frames, Options, Source, VideoError};

const PREFIX_BYTES: u64 = 4096;
/// After this many probes of one extension have found no video, its other files are not probed.
const MAX_FAILED_PROBES: u32 = 4;

const VIDEO_EXTENSIONS: [&str; 32] = [
    "mp4", "m4v", "mov", "mkv", "webm", "avi", "mpg", "mpeg", "mts", "m2ts", "wmv", "flv", "3gp",
    "ogv", "mjpeg", "mjpg", "h264", "h265", "264", "265", "hevc", "y4m", "asf", "mxf", "dv", "dav",
    "m2v", "vob", "ivf", "m3u8", "nut", "3g2",
];
const VIDEO_SIGNATURES: [&[u8]; 13] = [
    b"\x1a\x45\xdf\xa3",                 // Matroska, WebM
    b"\x30\x26\xb2\x75\x8e\x66\xcf\x11", // ASF
    b"\x06\x0e\x2b\x34\x02\x05\x01\x01", // MXF
    b"\0\0\x01\xba",                     // MPEG program stream
    b"\0\0\x01\xb3",                     // MPEG-1 and MPEG-2 video
    b"\x1f\x07\0\x3f",                   // DV, 525 lines
    b"\x1f\x07\0\xbf",                   // DV, 625 lines
    b"FLV\x01",
    b"DKIF",
    b"DHAV",
    b".RMF",
    b"YUV4MPEG2",
    b"nut/multimedia",
];
/// Archives, documents, arrays, audio, raw photos, executables and UTF-16 text.
const OTHER_SIGNATURES: [&[u8]; 25] = [
    b"PK\x03\x04",
    b"\x1f\x8b",
    b"\xfd7zXZ",
    b"\x28\xb5\x2f\xfd",
    b"7z\xbc\xaf",
    b"Rar!",
    b"%PDF",
    b"\xd0\xcf\x11\xe0",
    b"8BPS",
    b"SQLite format",
    b"\x93NUMPY",
    b"\x89HDF",
    b"MATLAB",
    b"PAR1",
    b"ID3",
    b"fLaC",
    b"II*\0",
    b"MM\0*",
    b"\x89PNG",
    b"\x7fELF",
    b"\0\x05\x16\x07",
    b"\0\0\0\x01Bud1",
    b"\xff\xfe",
    b"\xfe\xff",
    b"FORM",
];
/// MP4 brands of audio files and of Canon raw photos.
const OTHER_MP4_BRANDS: [&[u8]; 4] = [b"M4A ", b"M4B ", b"M4P ", b"crx "];

/// What the first bytes of a file show.
#[derive(Debug, PartialEq)]
pub(crate) enum Content {
    Empty,
    Text,
    /// An HLS playlist.
    Playlist,
    Video,
    /// A known binary format that is not video.
    Other,
    Unknown,
}

/// Finds the videos among many files, whatever their names.
///
/// Text and files with a known signature are classified from their first 4 KiB. ffmpeg probes the
/// rest, until four files with the same extension have turned out not to be video.
#[derive(Debug, Default)]
pub struct VideoClassifier {
    /// By extension.
    failed_probe_counts: HashMap<OsString, u32>,
}

impl VideoClassifier {
    /// Whether the regular file at `path` is a video. A damaged video counts, so that reading it
    /// reports the damage.
    pub fn is_video_file(&mut self, path: &Path) -> io::Result<bool> {
        Ok(match classify_prefix(&read_prefix(File::open(path)?)?) {
            Content::Video | Content::Playlist => true,
            Content::Text | Content::Other => false,
            Content::Empty => has_video_extension(path),
            Content::Unknown => has_video_extension(path) || self.probe_file(path),
        })
    }

    fn probe_file(&mut self, path: &Path) -> bool {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let failed_probe_count = self.failed_probe_counts.entry(extension).or_default();
        if *failed_probe_count >= MAX_FAILED_PROBES {
            return false;
        }
        // A second frame excludes the still formats that ffmpeg also decodes.
        let frames = Frames::open(Source::File(path.into()), Options::default());
        let is_video = frames.is_ok_and(|frames| {
            let results: Vec<_> = frames.take(2).collect();
            matches!(results[..], [Ok(_), Ok(_)] | [Err(VideoError::TooLarge(..))])
        });
        *failed_probe_count = if is_video { 0 } else { *failed_probe_count + 1 };
        is_video
    }
}

/// Whether `path` is named like a video. `.ts` is not, since it is more often TypeScript.
pub fn has_video_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    VIDEO_EXTENSIONS.iter().any(|expected| extension.eq_ignore_ascii_case(expected))
}

pub(crate) fn read_prefix(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut prefix = Vec::with_capacity(PREFIX_BYTES as usize);
    reader.take(PREFIX_BYTES).read_to_end(&mut prefix)?;
    Ok(prefix)
}

pub(crate) fn classify_prefix(prefix: &[u8]) -> Content {
    let has_signature = |signatures: &[&[u8]]| signatures.iter().any(|s| prefix.starts_with(s));
    let subtype = prefix.get(8..12).unwrap_or_default();
    // 0x1b starts a terminal escape sequence, and 0x1a ends a DOS text file.
    let is_text = prefix.iter().all(|byte| matches!(byte, b'\t'..=b'\r' | 0x1a | 0x1b | b' '..));
    if prefix.is_empty() {
        Content::Empty
    } else if prefix.starts_with(b"#EXTM3U") && contains_text(prefix, "#EXT-X-") {
        Content::Playlist
    } else if prefix.starts_with(b"YUV4MPEG2") || (is_text && is_manifest(prefix)) {
        Content::Video
    } else if is_text {
        Content::Text
    } else if has_signature(&OTHER_SIGNATURES) {
        Content::Other
    } else if crate::mp4::starts_with_box(prefix) {
        if OTHER_MP4_BRANDS.contains(&subtype) { Content::Other } else { Content::Video }
    } else if prefix.starts_with(b"RIFF") && subtype == b"WAVE" {
        Content::Other
    } else if has_signature(&VIDEO_SIGNATURES)
        || (prefix.starts_with(b"RIFF") && subtype == b"AVI ")
        || is_transport_stream(prefix)
        || is_annex_b(prefix)
    {
        Content::Video
    } else {
        Content::Unknown
    }
}

/// Whether text is a DASH manifest or an ffmpeg concat script.
fn is_manifest(prefix: &[u8]) -> bool {
    prefix.starts_with(b"ffconcat version")
        || (contains_text(prefix, "<MPD") && contains_text(prefix, "dash:profile"))
}

/// Whether the sync byte recurs at an MPEG-TS packet size. A recording may start inside a packet.
fn is_transport_stream(prefix: &[u8]) -> bool {
    const SYNC_BYTE: u8 = 0x47;
    [188, 192, 204].into_iter().filter(|size| prefix.len() >= 4 * size).any(|packet_bytes| {
        (0..packet_bytes).any(|offset| {
            // The second test excludes flat areas of uncompressed data.
            prefix[offset..].iter().step_by(packet_bytes).all(|&byte| byte == SYNC_BYTE)
                && prefix[offset + 1..=offset + 3] != [SYNC_BYTE; 3]
        })
    })
}

/// Whether `prefix` is raw H.264 or HEVC: it starts with a start code and has parameter sets.
fn is_annex_b(prefix: &[u8]) -> bool {
    let has_nal_unit = |mask: u8, header: u8| {
        prefix.windows(4).any(|bytes| bytes[..3] == [0, 0, 1] && bytes[3] & mask == header)
    };
    (prefix.starts_with(&[0, 0, 0, 1]) || prefix.starts_with(&[0, 0, 1]))
        && ((has_nal_unit(0x9f, 7) && has_nal_unit(0x9f, 8))
            || (has_nal_unit(0xff, 0x42) && has_nal_unit(0xff, 0x44)))
}
