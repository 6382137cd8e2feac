//! PNG, still or animated.

use std::io::{Cursor, Read};

use image::DynamicImage;
use image::metadata::Orientation;
use moxcms::{Chromaticity, ColorPrimaries, ColorProfile, XyY};
use png::{BitDepth, BlendOp, DecodingError, DisposeOp, Info, ScaledFloat};

use super::animation::{Canvas, Disposal, Patch, list_frames};
use super::byte_stream::ByteStream;
use super::{PendingFrame, PendingFrames, count_pixels, orient_frames, wrap_single_frame};
use crate::colour::ColourSpace;
use crate::content::Format::Png;
use crate::render::{Samples, StoredImage};
use crate::{ImageError, exif};

const MAX_TEXT_EXIF_BYTES: u64 = 1 << 20;

type Reader = png::Reader<Cursor<Vec<u8>>>;

pub struct EncodedPng {
    bytes: Vec<u8>,
    /// From a chunk that may follow the pixel data.
    orientation: Option<Orientation>,
}

/// Reads one file, up to its `IEND` chunk or the end of the input.
pub fn read_file(stream: &mut ByteStream) -> Result<EncodedPng, ImageError> {
    let (mut bytes, mut orientation) = (Vec::new(), None);
    stream.append_to(&mut bytes, 8)?;
    while let Some(&[l0, l1, l2, l3, ref chunk_type @ ..]) = stream.peek(8)?.first_chunk::<8>() {
        let (chunk_type, data_start) = (*chunk_type, bytes.len() + 8);
        stream.append_to(&mut bytes, u64::from(u32::from_be_bytes([l0, l1, l2, l3])) + 12)?;
        match &chunk_type {
            b"IEND" => break,
            b"eXIf" => orientation = Some(exif::read_orientation(&bytes[data_start..])),
            b"tEXt" | b"zTXt" if let Some(exif) = decode_text_exif(&bytes[data_start - 4..]) => {
                orientation.get_or_insert(exif::read_orientation(&exif));
            }
            _ => {}
        }
    }
    Ok(EncodedPng { bytes, orientation })
}

pub fn locate_frames(file: EncodedPng) -> Result<PendingFrames, ImageError> {
    let mut decoder = png::Decoder::new(Cursor::new(file.bytes));
    decoder.set_transformations(png::Transformations::EXPAND);
    let size = decoder.read_header_info().map_err(convert_error)?.size().into();
    count_pixels(Png, size)?;
    let mut reader = decoder.read_info().map_err(convert_error)?;
    let colour_space = read_colour_space(reader.info());
    let frames = match reader.info().animation_control {
        Some(animation) => list_animation_frames(reader, animation.num_frames, colour_space)?,
        None => wrap_single_frame(PendingFrame::new(Png, size, move || {
            Ok(StoredImage::new(decode_next_image(&mut reader)?, colour_space))
        })),
    };
    Ok(orient_frames(frames, file.orientation.unwrap_or(Orientation::NoTransforms)))
}

fn list_animation_frames(
    mut reader: Reader,
    frame_count: u32,
    colour_space: ColourSpace,
) -> Result<PendingFrames, ImageError> {
    let size = reader.info().size().into();
    let mut canvas = Canvas::new(size);
    list_frames(Png, size, frame_count as usize, move || {
        // A default image without a frame control chunk is not part of the animation.
        if reader.info().frame_control.is_none() {
            decode_next_image(&mut reader)?;
        }
        let image = decode_next_image(&mut reader)?.into_rgba8();
        let control = reader.info().frame_control.unwrap_or_default();
        let frame = canvas.draw_patch(Patch {
            image,
            offset: [control.x_offset, control.y_offset],
            is_blended: control.blend_op == BlendOp::Over,
            disposal: match control.dispose_op {
                DisposeOp::None => Disposal::Keep,
                DisposeOp::Background => Disposal::Clear,
                DisposeOp::Previous => Disposal::Restore,
            },
        });
        let denominator = if control.delay_den == 0 { 100 } else { control.delay_den };
        let image = StoredImage::new(frame, colour_space.clone());
        Ok((image, f64::from(control.delay_num) / f64::from(denominator)))
    })
}

fn decode_next_image(reader: &mut Reader) -> Result<DynamicImage, ImageError> {
    let mut bytes = vec![0; reader.output_buffer_size().unwrap_or_default()];
    let output = reader.next_frame(&mut bytes).map_err(convert_error)?;
    bytes.truncate(output.buffer_size());
    let samples = match output.bit_depth {
        BitDepth::Sixteen => {
            Samples::U16(bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect())
        }
        _ => Samples::U8(bytes),
    };
    let image = samples.into_image([output.width, output.height], output.color_type.samples());
    image.ok_or_else(|| Png.report_truncation())
}

/// The colour chunks take precedence in this order: `cICP`, `iCCP`, `sRGB`, `cHRM` with `gAMA`.
fn read_colour_space(info: &Info) -> ColourSpace {
    if let Some(codes) = info.coding_independent_code_points {
        let [primaries, transfer] = [codes.color_primaries, codes.transfer_function].map(u16::from);
        return ColourSpace::from_code_points(primaries, transfer);
    }
    if info.icc_profile.is_some() || info.srgb.is_some() {
        return ColourSpace::from_icc(info.icc_profile.as_deref());
    }
    // Writers approximate the sRGB and BT.709 curves with exponents in this range.
    let exponent = info.gama_chunk.map(|gamma| gamma.into_value().recip());
    let exponent = exponent.filter(|value| value.is_finite() && !(1.95..2.25).contains(value));
    let convert =
        |(x, y): (ScaledFloat, ScaledFloat)| Chromaticity::new(x.into_value(), y.into_value());
    let chromaticities = info.chrm_chunk.map(|c| [c.white, c.red, c.green, c.blue].map(convert));
    let srgb = [(0.3127, 0.329), (0.64, 0.33), (0.3, 0.6), (0.15, 0.06)];
    let chromaticities = chromaticities.filter(|points| {
        let differs =
            |(point, (x, y)): (&Chromaticity, (f32, f32))| (point.x - x).hypot(point.y - y) > 0.002;
        points.iter().all(|point| point.y > 0.0) && points.iter().zip(srgb).any(differs)
    });
    if exponent.is_none() && chromaticities.is_none() {
        return ColourSpace::Srgb;
    }
    let mut profile = ColorProfile::new_srgb();
    profile.cicp = None;
    if let Some([white, red, green, blue]) = chromaticities {
        let white = XyY::new(white.x.into(), white.y.into(), 1.0);
        profile.update_rgb_colorimetry(white, ColorPrimaries { red, green, blue });
    }
    if let Some(exponent) = exponent {
        [profile.red_trc, profile.green_trc, profile.blue_trc] =
            [(); 3].map(|()| Some(moxcms::curve_from_gamma(exponent)));
    }
    ColourSpace::from_profile(profile)
}

/// ImageMagick stores EXIF in a text chunk: a name, a length, then hexadecimal lines. `chunk` runs
/// from the chunk's type to its checksum.
fn decode_text_exif(chunk: &[u8]) -> Option<Vec<u8>> {
    let (chunk_type, data) = chunk.split_last_chunk::<4>()?.0.split_at_checked(4)?;
    let data = data.strip_prefix(b"Raw profile type ")?;
    let data = data.strip_prefix(b"exif\0").or(data.strip_prefix(b"APP1\0"))?;
    let reader: Box<dyn Read> = match chunk_type {
        b"zTXt" => Box::new(flate2::read::ZlibDecoder::new(data.get(1..)?)),
        _ => Box::new(data),
    };
    let text = std::io::read_to_string(reader.take(MAX_TEXT_EXIF_BYTES)).ok()?;
    hex::decode(text.lines().skip(3).collect::<String>()).ok()
}

fn convert_error(error: DecodingError) -> ImageError {
    match error {
        DecodingError::IoError(error) => Png.report_io_error(error),
        other => Png.report_damage(other),
    }
}
