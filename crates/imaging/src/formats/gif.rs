//! GIF, still or animated.

use std::io::Cursor;
use std::num::NonZeroU64;

use gif::{ColorOutput, DecodeOptions, DecodingError, DisposalMethod, MemoryLimit};
use image::RgbaImage;

use super::PendingFrames;
use super::animation::{Canvas, Disposal, Patch, list_frames};
use crate::colour::ColourSpace;
use crate::content::Format::Gif;
use crate::render::StoredImage;
use crate::{ImageError, MAX_PIXELS};

pub fn locate_frames(bytes: Vec<u8>) -> Result<PendingFrames, ImageError> {
    let frame_count = count_frames(&bytes).map_err(convert_error)?;
    let mut options = DecodeOptions::new();
    options.set_color_output(ColorOutput::RGBA);
    options
        .set_memory_limit(MemoryLimit::Bytes(const { NonZeroU64::new(4 * MAX_PIXELS).unwrap() }));
    let mut decoder = options.read_info(Cursor::new(bytes)).map_err(convert_error)?;
    let size = [decoder.width(), decoder.height()].map(u32::from);
    let colour_space = ColourSpace::from_icc(decoder.icc_profile());
    let mut canvas = Canvas::new(size);
    list_frames(Gif, size, frame_count, move || {
        let frame = decoder.read_next_frame().map_err(convert_error)?;
        let frame = frame.ok_or_else(|| Gif.report_truncation())?;
        let image =
            RgbaImage::from_raw(frame.width.into(), frame.height.into(), frame.buffer.to_vec());
        let patch = Patch {
            image: image.ok_or_else(|| Gif.report_truncation())?,
            offset: [frame.left, frame.top].map(u32::from),
            is_blended: true,
            disposal: match frame.dispose {
                DisposalMethod::Any | DisposalMethod::Keep => Disposal::Keep,
                DisposalMethod::Background => Disposal::Clear,
                DisposalMethod::Previous => Disposal::Restore,
            },
        };
        // Browsers show a frame for 0.1 s if its delay is below 0.02 s.
        let centiseconds = if frame.delay < 2 { 10 } else { frame.delay };
        let image = StoredImage::new(canvas.draw_patch(patch), colour_space.clone());
        Ok((image, f64::from(centiseconds) / 100.0))
    })
}

/// Counts frames without decompressing them. Invalid or missing data counts as one more frame,
/// whose decoding reports the error, unless only the trailer byte is absent.
fn count_frames(bytes: &[u8]) -> Result<usize, DecodingError> {
    let mut options = DecodeOptions::new();
    options.skip_frame_decoding(true);
    let mut decoder = options.read_info(std::io::Read::chain(bytes, &b";"[..]))?;
    let mut frame_count = 0;
    loop {
        match decoder.read_next_frame() {
            Ok(Some(_)) => frame_count += 1,
            Ok(None) => return Ok(frame_count),
            Err(_) => return Ok(frame_count + 1),
        }
    }
}

fn convert_error(error: DecodingError) -> ImageError {
    match error {
        DecodingError::Io(error) => Gif.report_io_error(error),
        DecodingError::UnexpectedEof => Gif.report_truncation(),
        other => Gif.report_damage(other),
    }
}
