//! JPEG: finds where an image ends, and decodes it.

use std::io::{BufRead, Read};

use image::metadata::Orientation;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::PendingFrame;
use super::byte_stream::{ByteStream, MAX_ENCODED_BYTES};
use crate::colour::ColourSpace;
use crate::content::Format::Jpeg;
use crate::render::{Samples, StoredImage};
use crate::{ImageError, exif};

const START_OF_IMAGE: u8 = 0xD8;
const END_OF_IMAGE: u8 = 0xD9;
const START_OF_SCAN: u8 = 0xDA;
const MPF_IMAGE_COUNT_TAG: u16 = 0xB001;

#[derive(Clone, Copy, Default)]
pub struct JpegHeader {
    pub size: Option<[u32; 2]>,
    /// `None` if there is no EXIF segment.
    pub orientation: Option<Orientation>,
    /// Whether there is any application or comment segment.
    pub has_metadata: bool,
    /// The number of further JPEG images that MPF or XMP metadata declares as parts of this file.
    pub auxiliary_count: u32,
}

/// The bytes of one image.
#[derive(Default)]
pub struct EncodedJpeg {
    pub header: JpegHeader,
    bytes: Vec<u8>,
    has_end_marker: bool,
    is_progressive: bool,
    /// For each component's identifier, a bit for each coefficient that no scan has completed.
    missing_coefficients: Vec<(u8, u64)>,
    /// The offset of the first marker after the final scan.
    scan_end: Option<usize>,
}

impl EncodedJpeg {
    /// Reads up to the end marker, the start of another image, or the end of the input. Segments
    /// are skipped by their length, because an EXIF thumbnail has markers of its own.
    pub fn read(stream: &mut ByteStream) -> Result<Self, ImageError> {
        Self::read_through(stream, END_OF_IMAGE)
    }

    /// Reads only the segments before the scan data.
    pub fn read_header(stream: &mut ByteStream) -> Result<Self, ImageError> {
        Self::read_through(stream, START_OF_SCAN)
    }

    fn read_through(stream: &mut ByteStream, last_marker: u8) -> Result<Self, ImageError> {
        let mut jpeg = Self::default();
        stream.append_to(&mut jpeg.bytes, 2)?;
        loop {
            let allowed_count = MAX_ENCODED_BYTES.saturating_sub(jpeg.bytes.len() as u64);
            if allowed_count == 0 {
                return Err(ImageError::TooManyBytes);
            }
            stream.take(allowed_count).read_until(0xFF, &mut jpeg.bytes)?;
            let Some(&marker) = stream.peek(1)?.first() else { return Ok(jpeg) };
            // A stuffed byte, a fill byte, or a marker without a payload.
            if matches!(marker, 0x00 | 0x01 | 0xFF | 0xD0..=0xD7) {
                continue;
            }
            if jpeg.has_all_scans() {
                jpeg.scan_end.get_or_insert(jpeg.bytes.len() - 1);
            }
            if marker == START_OF_IMAGE {
                jpeg.bytes.pop();
                stream.unread_byte(0xFF);
                return Ok(jpeg);
            }
            stream.append_to(&mut jpeg.bytes, 1)?;
            jpeg.has_end_marker = marker == END_OF_IMAGE;
            if jpeg.has_end_marker || marker == last_marker {
                return Ok(jpeg);
            }
            let Some(&length) = stream.peek(2)?.first_chunk() else { return Ok(jpeg) };
            let payload_start = jpeg.bytes.len() + 2;
            if !stream.append_to(&mut jpeg.bytes, u16::from_be_bytes(length).max(2).into())? {
                return Ok(jpeg);
            }
            jpeg.parse_segment(marker, payload_start);
        }
    }

    pub fn into_frame(self) -> Result<PendingFrame, ImageError> {
        let size = match self.header.size {
            // A height of 0 is given by a DNL marker after the first scan.
            Some([width, height]) => [width, height.max(1)],
            None if self.has_end_marker => return Err(Jpeg.report_damage("it has no frame header")),
            None => return Err(Jpeg.report_truncation()),
        };
        let orientation = self.header.orientation.unwrap_or(Orientation::NoTransforms);
        let decode = move || match self.has_end_marker {
            true => decode(&self.bytes),
            false => self.decode_unterminated(),
        };
        Ok(PendingFrame::new(Jpeg, size, decode)?.with_orientation(orientation))
    }

    fn parse_segment(&mut self, marker: u8, payload_start: usize) {
        let (header, payload) = (&mut self.header, &self.bytes[payload_start..]);
        header.has_metadata |= matches!(marker, 0xE0..=0xEF | 0xFE);
        match (marker, payload) {
            (0xC4 | 0xC8 | 0xCC, _) => {}
            (0xC0..=0xCF, [_, h0, h1, w0, w1, _, components @ ..]) if header.size.is_none() => {
                header.size = Some([[*w0, *w1], [*h0, *h1]].map(u16::from_be_bytes).map(u32::from));
                self.is_progressive = marker & 3 == 2;
                self.missing_coefficients =
                    components.iter().step_by(3).map(|&id| (id, u64::MAX)).collect();
            }
            (START_OF_SCAN, [_, components @ .., first, last, approximation]) => {
                let completed = match (self.is_progressive, approximation & 15) {
                    (false, _) => u64::MAX,
                    (true, 0) => (*first..=*last.min(&63)).fold(0, |bits, index| bits | 1 << index),
                    (true, _) => 0,
                };
                for (id, missing) in &mut self.missing_coefficients {
                    if components.iter().step_by(2).any(|scanned| scanned == id) {
                        *missing &= !completed;
                    }
                }
            }
            (0xE1, _) if payload.starts_with(b"Exif\0") => {
                header.orientation.get_or_insert_with(|| exif::read_orientation(payload));
            }
            // Google's container format lists each part in XMP, the primary image first.
            (0xE1, _) if let Ok(xmp) = str::from_utf8(payload) => {
                let patterns = [":Mime=\"image/jpeg", ":Mime='image/jpeg", ":Mime>image/jpeg"];
                let part_count = match xmp.contains("Container:Directory") {
                    true => {
                        patterns.iter().map(|pattern| xmp.matches(pattern).count() as u32).sum()
                    }
                    false => 0,
                };
                header.auxiliary_count = header.auxiliary_count.max(part_count.saturating_sub(1));
            }
            (0xE2, [b'M', b'P', b'F', 0, index @ ..]) => {
                let image_count = exif::read_integer_tag(index, MPF_IMAGE_COUNT_TAG).unwrap_or(1);
                header.auxiliary_count = header.auxiliary_count.max(image_count.saturating_sub(1));
            }
            _ => {}
        }
    }

    fn has_all_scans(&self) -> bool {
        self.header.size.is_some() && self.missing_coefficients.iter().all(|(_, bits)| *bits == 0)
    }

    /// Some cameras omit the end marker, and a truncated file also has none. The decoder fills
    /// missing data silently, so the image is decoded with two different paddings appended: they
    /// affect the pixels only if the scan data ends early.
    fn decode_unterminated(mut self) -> Result<StoredImage, ImageError> {
        if !self.has_all_scans() {
            return Err(Jpeg.report_truncation());
        }
        self.bytes.truncate(self.scan_end.unwrap_or(usize::MAX));
        self.bytes.pop_if(|byte| *byte == 0xFF);
        // An interrupted copy into a preallocated file ends in zeros, which are valid scan data.
        let zero_count = self.bytes.iter().rev().take_while(|byte| **byte == 0).count();
        if zero_count > 4 {
            self.bytes.truncate(self.bytes.len() - zero_count);
            // The zero after 0xFF is a stuffed byte.
            if self.bytes.ends_with(&[0xFF]) {
                self.bytes.push(0);
            }
        }
        let decode_padded =
            |byte: u8| decode(&[&self.bytes, &[byte; 64][..], &[0xFF, END_OF_IMAGE]].concat()).ok();
        match (decode_padded(0x00), decode_padded(0xB6)) {
            (Some(first), Some(second)) if first.pixels == second.pixels => Ok(first),
            _ => Err(Jpeg.report_truncation()),
        }
    }
}

fn decode(bytes: &[u8]) -> Result<StoredImage, ImageError> {
    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers().map_err(|error| Jpeg.report_damage(error))?;
    let colour_space = ColourSpace::from_icc(decoder.icc_profile().as_deref());
    let output = match (decoder.input_colorspace(), &colour_space) {
        (Some(ColorSpace::Luma), _) => ColorSpace::Luma,
        (Some(ColorSpace::CMYK | ColorSpace::YCCK), ColourSpace::Cmyk(_)) => ColorSpace::CMYK,
        _ => ColorSpace::RGB,
    };
    decoder.set_options(options.jpeg_set_out_colorspace(output));
    let mut samples = decoder.decode().map_err(|error| Jpeg.report_damage(error))?;
    if output == ColorSpace::CMYK {
        // JPEG stores inks inverted, following Adobe.
        samples.iter_mut().for_each(|sample| *sample = !*sample);
        samples = colour_space.convert_cmyk(&samples);
    }
    let size = decoder.info().map_or([0; 2], |info| [info.width, info.height].map(u32::from));
    super::count_pixels(Jpeg, size)?;
    let pixels = Samples::U8(samples).into_image(size, output.num_components().min(3));
    Ok(StoredImage::new(pixels.ok_or_else(|| Jpeg.report_truncation())?, colour_space))
}
