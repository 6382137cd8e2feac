//! Windows bitmaps.

use std::io::Cursor;

use image::codecs::bmp::BmpDecoder;
use image::{DynamicImage, ImageDecoder};

use super::byte_stream::ByteStream;
use super::{PendingFrame, PendingFrames, wrap_single_frame};
use crate::ImageError;
use crate::colour::ColourSpace;
use crate::content::Format::{self, Bmp};
use crate::render::StoredImage;

/// Reads one file. Writers often get its size field wrong, so that is trusted only if another
/// image starts there.
pub fn read_file(stream: &mut ByteStream) -> Result<Vec<u8>, ImageError> {
    let length = stream.peek(6)?.last_chunk().map_or(0, |length| u32::from_le_bytes(*length));
    let mut bytes = Vec::new();
    stream.append_to(&mut bytes, length.max(6).into())?;
    if Format::identify(stream.peek(Format::SIGNATURE_BYTES)?).is_none() {
        stream.append_to(&mut bytes, u64::MAX)?;
    }
    Ok(bytes)
}

pub fn locate_frames(bytes: Vec<u8>) -> Result<PendingFrames, ImageError> {
    let decoder = BmpDecoder::new(Cursor::new(bytes)).map_err(convert_error)?;
    Ok(wrap_single_frame(PendingFrame::new(Bmp, decoder.dimensions().into(), || {
        let mut pixels = DynamicImage::from_decoder(decoder).map_err(convert_error)?;
        // Many writers leave the fourth byte at 0, and viewers then ignore it.
        if pixels.as_rgba8().is_some_and(|image| image.pixels().all(|pixel| pixel[3] == 0)) {
            pixels = pixels.into_rgb8().into();
        }
        Ok(StoredImage::new(pixels, ColourSpace::Srgb))
    })))
}

fn convert_error(error: image::ImageError) -> ImageError {
    match error {
        image::ImageError::IoError(error) => Bmp.report_io_error(error),
        other => Bmp.report_damage(other),
    }
}
