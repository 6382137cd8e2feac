//! WebP, still or animated.

use std::io::Cursor;

use image_webp::{DecodingError, WebPDecoder};

use super::animation::list_frames;
use super::byte_stream::ByteStream;
use super::{PendingFrame, PendingFrames, orient_frames, wrap_single_frame};
use crate::colour::ColourSpace;
use crate::content::Format::WebP;
use crate::render::{Samples, StoredImage};
use crate::{ImageError, exif};

/// Reads one file. The decoder would accept a truncated one, which has lost its EXIF orientation.
pub fn read_file(stream: &mut ByteStream) -> Result<Vec<u8>, ImageError> {
    let mut bytes = Vec::new();
    stream.append_to(&mut bytes, 8)?;
    let length = bytes.last_chunk().map_or(0, |length| u32::from_le_bytes(*length));
    match stream.append_to(&mut bytes, length.into())? {
        true => Ok(bytes),
        false => Err(WebP.report_truncation()),
    }
}

pub fn locate_frames(bytes: Vec<u8>) -> Result<PendingFrames, ImageError> {
    let byte_count = bytes.len();
    let mut decoder = WebPDecoder::new(Cursor::new(bytes)).map_err(convert_error)?;
    // This limits the metadata chunks, none of which can be longer than the file.
    decoder.set_memory_limit(byte_count);
    let size: [u32; 2] = decoder.dimensions().into();
    let colour_space = ColourSpace::from_icc(decoder.icc_profile().ok().flatten().as_deref());
    let orientation =
        exif::read_orientation(&decoder.exif_metadata().ok().flatten().unwrap_or_default());
    let frame_count = decoder.is_animated().then(|| decoder.num_frames() as usize);
    let mut decode_next = move || {
        let mut samples = vec![0; decoder.output_buffer_size().unwrap_or_default()];
        let milliseconds = match decoder.is_animated() {
            true => decoder.read_frame(&mut samples),
            false => decoder.read_image(&mut samples).map(|()| 0),
        };
        let duration_seconds = f64::from(milliseconds.map_err(convert_error)?) / 1000.0;
        let pixels = Samples::U8(samples).into_image(size, 3 + usize::from(decoder.has_alpha()));
        let pixels = pixels.ok_or_else(|| WebP.report_truncation())?;
        Ok((StoredImage::new(pixels, colour_space.clone()), duration_seconds))
    };
    let frames = match frame_count {
        Some(frame_count) => list_frames(WebP, size, frame_count, decode_next)?,
        None => wrap_single_frame(PendingFrame::new(WebP, size, move || Ok(decode_next()?.0))),
    };
    Ok(orient_frames(frames, orientation))
}

fn convert_error(error: DecodingError) -> ImageError {
    match error {
        DecodingError::IoError(error) => WebP.report_io_error(error),
        other => WebP.report_damage(other),
    }
}
