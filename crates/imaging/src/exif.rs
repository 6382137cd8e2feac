//! Reads integer tags from the TIFF structure that EXIF and MPF metadata share.

use image::metadata::Orientation;

const ORIENTATION_TAG: u16 = 0x0112;

/// The orientation in an EXIF payload. Viewers show an image with invalid EXIF data as stored.
pub fn read_orientation(mut exif: &[u8]) -> Orientation {
    // JPEG's identifier is often copied into WebP and PNG chunks, and sometimes repeated.
    while let Some(rest) = exif.strip_prefix(b"Exif\0").and_then(|rest| rest.get(1..)) {
        exif = rest;
    }
    convert_orientation(read_integer_tag(exif, ORIENTATION_TAG))
}

/// Converts the value of an orientation tag. An absent or invalid value means no transform.
pub fn convert_orientation(value: Option<u32>) -> Orientation {
    let orientation = value.and_then(|value| Orientation::from_exif(value.try_into().ok()?));
    orientation.unwrap_or(Orientation::NoTransforms)
}

/// The value of `tag` in the first directory. Writers use any integer type, whatever the standard
/// prescribes for the tag.
pub fn read_integer_tag(tiff: &[u8], tag: u16) -> Option<u32> {
    let order = ByteOrder::from_header(tiff)?;
    let directory = tiff.get(order.read(tiff.get(4..8)?) as usize..)?;
    let (count, entries) = directory.split_at_checked(2)?;
    let mut entries = entries.as_chunks::<12>().0.iter().take(order.read(count) as usize);
    let entry = entries.find(|entry| order.read(&entry[..2]) == u64::from(tag))?;
    order.read_scalar(&entry[2..4], &entry[8..])?.try_into().ok()
}

#[derive(Clone, Copy, PartialEq)]
pub enum ByteOrder {
    LittleEndian,
    BigEndian,
}

impl ByteOrder {
    pub fn from_header(tiff: &[u8]) -> Option<Self> {
        match tiff.first_chunk()? {
            b"II" => Some(Self::LittleEndian),
            b"MM" => Some(Self::BigEndian),
            _ => None,
        }
    }

    /// Reads an unsigned integer of up to 8 bytes.
    pub fn read(self, bytes: &[u8]) -> u64 {
        let append = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        match self {
            Self::LittleEndian => bytes.iter().rev().fold(0, append),
            Self::BigEndian => bytes.iter().fold(0, append),
        }
    }

    /// Encodes `value` in `byte_count` bytes.
    pub fn write(self, value: u64, byte_count: usize) -> Vec<u8> {
        let mut bytes = value.to_le_bytes()[..byte_count].to_vec();
        if self == Self::BigEndian {
            bytes.reverse();
        }
        bytes
    }

    /// Reads the inline value of a directory entry whose field type is an integer type.
    pub fn read_scalar(self, field_type: &[u8], value: &[u8]) -> Option<u64> {
        let byte_count = match self.read(field_type) {
            1 | 6 => 1,
            3 | 8 => 2,
            4 | 9 => 4,
            16 => 8,
            _ => return None,
        };
        Some(self.read(value.get(..byte_count)?))
    }
}
