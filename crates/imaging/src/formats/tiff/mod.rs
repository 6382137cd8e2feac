//! TIFF and BigTIFF pages.
//!
//! The `tiff` crate decompresses every layout but refuses several colour models, among them
//! palettes. So each page is presented to it as plain multi-band samples, and interpreted here.

mod bands;
mod directory;

use std::collections::HashSet;
use std::io::BufReader;

use bands::Bands;
pub use directory::Storage;
use directory::{Directory, PatchedFile};
use tiff::decoder::Limits;
use tiff::decoder::ifd::Value;
use tiff::tags::Tag;
use tiff::{TiffError, TiffUnsupportedError};

use super::{PendingFrame, PendingFrames};
use crate::colour::ColourSpace;
use crate::content::Format::Tiff;
use crate::render::{Samples, StoredImage, scale_to_16_bits};
use crate::{ImageError, MAX_PIXELS, exif};

type Decoder = tiff::decoder::Decoder<BufReader<PatchedFile>>;

// Values of `PhotometricInterpretation`.
const WHITE_IS_ZERO: u32 = 0;
const BLACK_IS_ZERO: u32 = 1;
const RGB: u32 = 2;
const PALETTE: u32 = 3;
const CMYK: u32 = 5;
const YCBCR: u32 = 6;

/// The bits of `NewSubfileType` that mark a reduced-resolution copy or a transparency mask.
const AUXILIARY_SUBFILE_BITS: u32 = 0b101;
/// A camera raw file starts with a preview, which stands for the photo from this side length.
const MIN_PREVIEW_SIDE: u32 = 1024;
const YCBCR_COEFFICIENTS_TAG: u16 = 529;
const REFERENCE_BLACK_WHITE_TAG: u16 = 532;
// Values of `ExtraSamples`.
const ASSOCIATED_ALPHA: u16 = 1;
const UNASSOCIATED_ALPHA: u16 = 2;

pub fn locate_pages(storage: Storage) -> Result<PendingFrames, ImageError> {
    let header = Directory::read_header(storage).map_err(|error| Tiff.report_io_error(error))?;
    let (mut previous, mut visited_offsets) = (Some(header), HashSet::new());
    Ok(Box::new(std::iter::from_fn(move || {
        loop {
            let current = previous.take()?;
            if current.next_offset == 0 || !visited_offsets.insert(current.next_offset) {
                return None;
            }
            let directory = match current.read_next() {
                Ok(directory) => previous.insert(directory).clone(),
                Err(error) => return Some(Err(Tiff.report_io_error(error))),
            };
            let get = |tag| directory.get_integer(tag).unwrap_or(0);
            let size = [Tag::ImageWidth, Tag::ImageLength].map(get);
            let is_page = get(Tag::NewSubfileType) & AUXILIARY_SUBFILE_BITS == 0;
            let is_raw_preview =
                !is_page && visited_offsets.len() == 1 && directory.next_offset == 0;
            if is_raw_preview && size[0].max(size[1]) < MIN_PREVIEW_SIDE {
                return Some(Err(Tiff.report_unsupported("camera raw data or only a thumbnail")));
            }
            if is_page || is_raw_preview {
                let orientation =
                    exif::convert_orientation(directory.get_integer(Tag::Orientation));
                let frame = PendingFrame::new(Tiff, size, move || decode_page(directory, size));
                return Some(frame.map(|frame| frame.with_orientation(orientation)));
            }
        }
    })))
}

fn decode_page(directory: Directory, size: [u32; 2]) -> Result<StoredImage, ImageError> {
    let mut tags = open_decoder(&directory)?;
    let photometric = directory.get_integer(Tag::PhotometricInterpretation).unwrap_or(RGB);
    let colour_count = match photometric {
        WHITE_IS_ZERO | BLACK_IS_ZERO | PALETTE => 1,
        RGB | YCBCR => 3,
        CMYK => 4,
        8..=10 => return Err(Tiff.report_unsupported("L*a*b* colour")),
        other => return Err(Tiff.report_unsupported(format!("photometric interpretation {other}"))),
    };
    let band_count = directory.get_integer(Tag::SamplesPerPixel).unwrap_or(1) as usize;
    if band_count < colour_count {
        return Err(Tiff.report_damage("it has too few samples per pixel for its colour model"));
    }
    let alpha_kind = match tags.get_tag_u16_vec(Tag::ExtraSamples) {
        Ok(kinds) => kinds.first().copied(),
        Err(_) => (photometric == RGB).then_some(UNASSOCIATED_ALPHA),
    };
    let has_alpha = band_count > colour_count
        && matches!(alpha_kind, Some(ASSOCIATED_ALPHA | UNASSOCIATED_ALPHA));
    let colour_space = ColourSpace::from_icc(tags.get_tag_u8_vec(Tag::IccProfile).ok().as_deref());
    let bands = Bands::read(directory, &mut tags, size, band_count)?;

    let pixel_indices = 0..size[0] as usize * size[1] as usize;
    let alpha_band = has_alpha.then_some(colour_count);
    let (samples, channel_count) = match photometric {
        WHITE_IS_ZERO | BLACK_IS_ZERO | RGB => {
            let channel_count = colour_count + usize::from(has_alpha);
            let inversion = if photometric == WHITE_IS_ZERO { bands.max_value } else { 0 };
            let mut samples = match bands.max_value {
                ..=255 => Samples::U8(Vec::with_capacity(pixel_indices.len() * channel_count)),
                _ => Samples::U16(Vec::with_capacity(pixel_indices.len() * channel_count)),
            };
            for index in pixel_indices {
                for band in 0..channel_count {
                    let sample = bands.get(index, band) ^ if band == 0 { inversion } else { 0 };
                    match &mut samples {
                        Samples::U8(output) => output.push(bands.scale_to_8_bits(sample)),
                        Samples::U16(output) => {
                            output.push(scale_to_16_bits(sample, bands.max_value))
                        }
                    }
                }
            }
            (samples, channel_count)
        }
        _ => {
            let get = |index, band| bands.scale_to_8_bits(bands.get(index, band));
            let rgb = match photometric {
                PALETTE => {
                    apply_palette(&mut tags, pixel_indices.map(|index| bands.get(index, 0)))?
                }
                YCBCR => {
                    convert_ycbcr(&mut tags, pixel_indices.map(|i| [0, 1, 2].map(|b| get(i, b))))
                }
                _ => {
                    let inks = pixel_indices.flat_map(|i| [0, 1, 2, 3].map(|band| get(i, band)));
                    colour_space.convert_cmyk(&inks.collect::<Vec<_>>())
                }
            };
            match alpha_band {
                None => (Samples::U8(rgb), 3),
                Some(band) => {
                    let pixels = rgb.as_chunks().0.iter().enumerate();
                    let rgba = pixels.flat_map(|(index, &[r, g, b])| [r, g, b, get(index, band)]);
                    (Samples::U8(rgba.collect()), 4)
                }
            }
        }
    };
    let pixels = samples.into_image(size, channel_count).ok_or_else(|| Tiff.report_truncation())?;
    let is_premultiplied = alpha_kind == Some(ASSOCIATED_ALPHA);
    Ok(StoredImage { pixels, colour_space, is_premultiplied })
}

/// The colour map holds all red values, then all green, then all blue, in 16 bits.
fn apply_palette(
    tags: &mut Decoder,
    indices: impl Iterator<Item = u16>,
) -> Result<Vec<u8>, ImageError> {
    let map = tags.get_tag_u16_vec(Tag::ColorMap).map_err(convert_error)?;
    // Some old writers store 8-bit values.
    let shift = if map.iter().all(|value| *value < 256) { 0 } else { 8 };
    let get = |index: u16, channel: usize| {
        map.get(channel * map.len() / 3 + usize::from(index))
            .map_or(0, |value| (value >> shift) as u8)
    };
    Ok(indices.flat_map(|index| [0, 1, 2].map(|channel| get(index, channel))).collect())
}

fn convert_ycbcr(tags: &mut Decoder, pixels: impl Iterator<Item = [u8; 3]>) -> Vec<u8> {
    let [red_weight, green_weight, blue_weight] =
        read_rationals(tags, YCBCR_COEFFICIENTS_TAG).unwrap_or([0.299, 0.587, 0.114]);
    let [y_black, y_white, cb_zero, cb_max, cr_zero, cr_max] =
        read_rationals(tags, REFERENCE_BLACK_WHITE_TAG)
            .unwrap_or([0.0, 255.0, 128.0, 255.0, 128.0, 255.0]);
    let convert = |pixel: [u8; 3]| {
        let [y, cb, cr] = pixel.map(f32::from);
        let luma = (y - y_black) * 255.0 / (y_white - y_black);
        let red = luma + (2.0 - 2.0 * red_weight) * (cr - cr_zero) * 127.0 / (cr_max - cr_zero);
        let blue = luma + (2.0 - 2.0 * blue_weight) * (cb - cb_zero) * 127.0 / (cb_max - cb_zero);
        let green = (luma - red_weight * red - blue_weight * blue) / green_weight;
        [red, green, blue].map(|value| (value + 0.5) as u8)
    };
    pixels.flat_map(convert).collect()
}

fn read_rationals<const N: usize>(tags: &mut Decoder, tag: u16) -> Option<[f32; N]> {
    let Ok(Value::List(values)) = tags.get_tag(Tag::from_u16_exhaustive(tag)) else { return None };
    let convert = |value: Value| match value {
        Value::Rational(numerator, denominator @ 1..) => {
            Some(numerator as f32 / denominator as f32)
        }
        _ => None,
    };
    values.into_iter().map(convert).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn open_decoder(directory: &Directory) -> Result<Decoder, ImageError> {
    let mut limits = Limits::default();
    // Enough for the largest accepted image in 16-bit RGBA.
    limits.decoding_buffer_size = 8 * MAX_PIXELS as usize;
    limits.intermediate_buffer_size = limits.decoding_buffer_size;
    Ok(Decoder::new(directory.open_view()).map_err(convert_error)?.with_limits(limits))
}

fn convert_error(error: TiffError) -> ImageError {
    match error {
        TiffError::IoError(error) => Tiff.report_io_error(error),
        TiffError::UnsupportedError(TiffUnsupportedError::UnsupportedCompressionMethod(method)) => {
            Tiff.report_unsupported(format!("{method:?} compression"))
        }
        other => Tiff.report_damage(other),
    }
}
