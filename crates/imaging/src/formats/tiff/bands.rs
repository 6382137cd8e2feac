//! Decompresses a TIFF page to unsigned samples, whatever their depth and layout.

use tiff::decoder::DecodingResult;
use tiff::tags::Tag;

use super::directory::Directory;
use super::{BLACK_IS_ZERO, Decoder, YCBCR, convert_error, open_decoder};
use crate::ImageError;
use crate::content::Format::Tiff;
use crate::render::{Samples, scale_to_16_bits};

const JPEG_COMPRESSION: u32 = 7;
const PLANAR_CONFIGURATION: u32 = 2;
const REVERSED_FILL_ORDER: u32 = 2;

pub struct Bands {
    samples: Samples,
    pub max_value: u16,
    pixel_stride: usize,
    band_stride: usize,
}

impl Bands {
    pub fn read(
        mut directory: Directory,
        tags: &mut Decoder,
        [width, height]: [u32; 2],
        band_count: usize,
    ) -> Result<Self, ImageError> {
        let has = |tag, value| directory.get_integer(tag) == Some(value);
        if has(Tag::FillOrder, REVERSED_FILL_ORDER) {
            return Err(Tiff.report_unsupported("reversed bit order"));
        }
        let is_planar = has(Tag::PlanarConfiguration, PLANAR_CONFIGURATION) && band_count > 1;
        let bit_depth =
            tags.get_tag_u32_vec(Tag::BitsPerSample).ok().and_then(|b| b.first().copied());
        let bit_depth = bit_depth.unwrap_or(1);
        let subsampling = match tags.get_tag_u32_vec(Tag::ChromaSubsampling).as_deref() {
            _ if !has(Tag::PhotometricInterpretation, YCBCR) => [1, 1],
            // The JPEG decoder upsamples chroma itself.
            _ if has(Tag::Compression, JPEG_COMPRESSION) => [1, 1],
            Ok(&[horizontal @ 1..=4, vertical @ 1..=4]) => [horizontal, vertical],
            _ => [2, 2],
        };
        directory.override_integer(Tag::PhotometricInterpretation, BLACK_IS_ZERO);
        let pixel_count = width as usize * height as usize;
        let (pixel_stride, band_stride) =
            if is_planar { (1, pixel_count) } else { (band_count, 1) };
        let row_length = width as usize * pixel_stride;

        let (samples, max_value) = match (subsampling, bit_depth) {
            ([1, 1], 8 | 16 | 32 | 64) => convert_samples(decompress(&directory)?)?,
            ([1, 1], 1..8) => unpack_rows(decompress(&directory)?, row_length, bit_depth),
            ([1, 1], 9..16) if !is_planar => {
                let row_bytes = (row_length * bit_depth as usize).div_ceil(8);
                unpack_rows(decompress_bytes(directory, row_bytes, 1)?, row_length, bit_depth)
            }
            (_, 8) if !is_planar && band_count == 3 => {
                (Samples::U8(read_subsampled(directory, [width, height], subsampling)?), 255)
            }
            _ => {
                return Err(
                    Tiff.report_unsupported(format!("this layout of {bit_depth}-bit samples"))
                );
            }
        };
        let sample_count = match &samples {
            Samples::U8(samples) => samples.len(),
            Samples::U16(samples) => samples.len(),
        };
        if sample_count < pixel_count * band_count {
            return Err(Tiff.report_truncation());
        }
        Ok(Self { samples, max_value, pixel_stride, band_stride })
    }

    pub fn get(&self, pixel_index: usize, band: usize) -> u16 {
        let index = pixel_index * self.pixel_stride + band * self.band_stride;
        match &self.samples {
            Samples::U8(samples) => samples[index].into(),
            Samples::U16(samples) => samples[index],
        }
    }

    pub fn scale_to_8_bits(&self, sample: u16) -> u8 {
        match self.max_value {
            255 => sample as u8,
            max_value => (scale_to_16_bits(sample, max_value) >> 8) as u8,
        }
    }
}

fn decompress(directory: &Directory) -> Result<DecodingResult, ImageError> {
    let mut result = DecodingResult::U8(Vec::new());
    open_decoder(directory)?.read_image_to_buffer(&mut result).map_err(convert_error)?;
    Ok(result)
}

/// Decompresses strips as rows of `row_bytes` bytes, each of which covers `row_height` pixel rows.
fn decompress_bytes(
    mut directory: Directory,
    row_bytes: usize,
    row_height: u32,
) -> Result<DecodingResult, ImageError> {
    if directory.get_integer(Tag::TileWidth).is_some()
        || directory.get_integer(Tag::Predictor) > Some(1)
    {
        return Err(Tiff.report_unsupported("tiles or a predictor for packed samples"));
    }
    for tag in [Tag::ImageLength, Tag::RowsPerStrip] {
        let row_count = directory.get_integer(tag).unwrap_or(0);
        directory.override_integer(tag, row_count.div_ceil(row_height));
    }
    directory.override_integer(Tag::ImageWidth, row_bytes.try_into().unwrap_or(u32::MAX));
    directory.override_integer(Tag::SamplesPerPixel, 1);
    directory.override_integer(Tag::BitsPerSample, 8);
    decompress(&directory)
}

/// Expands YCbCr that is stored as blocks of luma samples, each followed by one Cb and one Cr.
fn read_subsampled(
    directory: Directory,
    size: [u32; 2],
    subsampling: [u32; 2],
) -> Result<Vec<u8>, ImageError> {
    let [width, height] = size.map(|side| side as usize);
    let [block_width, block_height] = subsampling.map(|side| side as usize);
    let luma_count = block_width * block_height;
    let row_bytes = width.div_ceil(block_width) * (luma_count + 2);
    let mut result = decompress_bytes(directory, row_bytes, subsampling[1])?;
    let buffer = result.as_buffer(0);
    let rows = buffer
        .as_bytes()
        .chunks_exact(row_bytes)
        .flat_map(|row| (0..block_height).map(move |y| (row, y)));
    let pixels = rows.take(height).flat_map(|(row, y)| {
        (0..width).map(move |x| {
            let block = &row[x / block_width * (luma_count + 2)..];
            [block[y * block_width + x % block_width], block[luma_count], block[luma_count + 1]]
        })
    });
    Ok(pixels.flatten().collect())
}

/// Unpacks rows of `row_length` samples, most significant bit first, each padded to a whole byte.
fn unpack_rows(mut packed: DecodingResult, row_length: usize, bit_depth: u32) -> (Samples, u16) {
    let (bit_depth, max_value) = (bit_depth as usize, (1u16 << bit_depth) - 1);
    let buffer = packed.as_buffer(0);
    let samples =
        buffer.as_bytes().chunks_exact((row_length * bit_depth).div_ceil(8)).flat_map(|row| {
            (0..row_length).map(move |index| {
                let (start, skipped_bits) = (index * bit_depth / 8, index * bit_depth % 8);
                let word = [0, 1, 2, 3].map(|offset| row.get(start + offset).copied().unwrap_or(0));
                (u32::from_be_bytes(word) >> (32 - skipped_bits - bit_depth)) as u16 & max_value
            })
        });
    (Samples::U16(samples.collect()), max_value)
}

/// Converts to 8 or 16 bits. Wider and signed samples usually hold small non-negative counts, which
/// are kept; larger ones are scaled by their maximum.
fn convert_samples(result: DecodingResult) -> Result<(Samples, u16), ImageError> {
    let (values, is_float): (Vec<f32>, _) = match result {
        DecodingResult::U8(samples) => return Ok((Samples::U8(samples), 255)),
        DecodingResult::U16(samples) => return Ok((Samples::U16(samples), u16::MAX)),
        DecodingResult::I16(samples) => (samples.into_iter().map(f32::from).collect(), false),
        DecodingResult::I32(samples) => (samples.into_iter().map(|v| v as f32).collect(), false),
        DecodingResult::U32(samples) => (samples.into_iter().map(|v| v as f32).collect(), false),
        DecodingResult::F16(samples) => (samples.into_iter().map(f32::from).collect(), true),
        DecodingResult::F32(samples) => (samples, true),
        DecodingResult::F64(samples) => (samples.into_iter().map(|v| v as f32).collect(), true),
        _ => return Err(Tiff.report_unsupported("signed 8-bit or 64-bit integer samples")),
    };
    let largest = values.iter().copied().fold(0.0, f32::max);
    // Floating-point white is 1, with highlights above it, unless the values are clearly counts.
    let gain = if is_float && largest <= 16.0 { 65535.0 } else { (65535.0 / largest).min(1.0) };
    let samples = values.into_iter().map(|value| (value * gain + 0.5) as u16);
    Ok((Samples::U16(samples.collect()), u16::MAX))
}
