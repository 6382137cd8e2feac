//! Identifies a file's format from its first bytes.

use std::path::Path;

use crate::ImageError;

/// The number of leading bytes that [`classify`] examines.
pub const PREFIX_BYTES: usize = 512;

const EXTENSIONS: [&str; 16] = [
    "jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "webp", "bmp", "tif", "tiff", "gif",
    "heic", "heif", "hif", "avif",
];

/// What the first bytes of a file indicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// An image whose header declares no animation. Further frames or pages may still follow,
    /// which [`FrameReader::has_next`](crate::FrameReader::has_next) reports.
    Still,
    /// An animated PNG or WebP, or multipart MJPEG.
    Frames,
    /// A video container or bitstream.
    Video,
    /// No known signature.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Jpeg,
    Png,
    WebP,
    Bmp,
    Gif,
    Tiff,
    Heif,
}

/// Classifies a file by its first [`PREFIX_BYTES`] bytes, or all of them if it is shorter.
pub fn classify(prefix: &[u8]) -> Content {
    match Format::identify(prefix) {
        Some(Format::Png) if contains(prefix, b"\0\0\0\x08acTL") => Content::Frames,
        Some(Format::WebP) if has_webp_animation_flag(prefix) => Content::Frames,
        Some(_) => Content::Still,
        None if is_multipart_jpeg(prefix) => Content::Frames,
        None if has_video_signature(prefix) => Content::Video,
        None => Content::Unknown,
    }
}

/// Whether `path` has the extension of an image format.
pub fn has_image_extension(path: &Path) -> bool {
    let Some(extension) = path.extension() else { return false };
    EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

pub(crate) fn contains(bytes: &[u8], pattern: &[u8]) -> bool {
    bytes.windows(pattern.len()).any(|window| window == pattern)
}

fn has_webp_animation_flag(prefix: &[u8]) -> bool {
    prefix.get(12..16) == Some(b"VP8X") && prefix.get(20).is_some_and(|flags| flags & 2 != 0)
}

/// The body of an HTTP `multipart/x-mixed-replace` response, as IP cameras send it.
fn is_multipart_jpeg(prefix: &[u8]) -> bool {
    prefix.trim_ascii_start().starts_with(b"--") && contains(prefix, b"\n\xFF\xD8\xFF")
}

/// MP4, Matroska, FLV, MPEG and H.264 streams, Y4M, AVI, and MPEG-TS with its 188-byte packets.
fn has_video_signature(prefix: &[u8]) -> bool {
    let signatures: [&[u8]; _] =
        [b"\x1a\x45\xdf\xa3", b"FLV\x01", b"\0\0\x01\xba", b"\0\0\0\x01", b"YUV4MPEG2"];
    signatures.iter().any(|signature| prefix.starts_with(signature))
        || prefix.get(4..8) == Some(b"ftyp")
        || prefix.get(8..12) == Some(b"AVI ")
        || [0, 188, 376].iter().all(|&offset| prefix.get(offset) == Some(&0x47))
}

impl Format {
    /// The number of leading bytes that [`Self::identify`] needs.
    pub const SIGNATURE_BYTES: usize = 18;

    pub fn identify(prefix: &[u8]) -> Option<Self> {
        let has =
            |offset: usize, text: &[u8]| prefix.get(offset..offset + text.len()) == Some(text);
        let heif_brands = [b"heic", b"heix", b"heim", b"heis", b"mif1", b"mif2", b"avif"];
        Some(match prefix {
            [0xFF, 0xD8, 0xFF, ..] => Self::Jpeg,
            [0x89, ..] if has(1, b"PNG\r\n\x1a\n") => Self::Png,
            [b'R', ..] if has(0, b"RIFF") && has(8, b"WEBP") => Self::WebP,
            // The size of the DIB header tells a bitmap from text that starts with "BM".
            [b'B', b'M', ..] if has(15, &[0; 3]) => Self::Bmp,
            [b'G', ..] if has(0, b"GIF87a") || has(0, b"GIF89a") => Self::Gif,
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Self::Tiff,
            _ if has(4, b"ftyp") && heif_brands.iter().any(|brand| has(8, *brand)) => Self::Heif,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Jpeg => "JPEG",
            Self::Png => "PNG",
            Self::WebP => "WebP",
            Self::Bmp => "BMP",
            Self::Gif => "GIF",
            Self::Tiff => "TIFF",
            Self::Heif => "HEIF",
        }
    }

    pub fn report_truncation(self) -> ImageError {
        ImageError::Truncated(self.name())
    }

    pub fn report_damage(self, cause: impl ToString) -> ImageError {
        ImageError::Damaged { format: self.name(), cause: cause.to_string().trim().into() }
    }

    pub fn report_unsupported(self, feature: impl ToString) -> ImageError {
        ImageError::Unsupported { format: self.name(), feature: feature.to_string() }
    }

    /// Converts an I/O error that a decoder returned. An unexpected end of file is a truncation.
    pub fn report_io_error(self, error: std::io::Error) -> ImageError {
        match error.kind() {
            std::io::ErrorKind::UnexpectedEof => self.report_truncation(),
            _ if error.raw_os_error().is_some() => error.into(),
            _ => self.report_damage(error),
        }
    }
}
