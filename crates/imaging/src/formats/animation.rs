//! The frame sequencing and compositing that animated PNG, WebP and GIF share.

use std::sync::{Arc, Mutex, PoisonError};

use image::metadata::Orientation;
use image::{Rgba, RgbaImage, imageops};

use super::{PendingFrame, PendingFrames, count_pixels};
use crate::ImageError;
use crate::content::Format;
use crate::render::StoredImage;

/// Lists `frame_count` frames, which must be decoded in order. `decode_next` returns the next
/// frame and its duration in seconds. Each frame depends on those before, so an error is final.
pub fn list_frames(
    format: Format,
    size: [u32; 2],
    frame_count: usize,
    decode_next: impl FnMut() -> Result<(StoredImage, f64), ImageError> + Send + 'static,
) -> Result<PendingFrames, ImageError> {
    count_pixels(format, size)?;
    // The decoder and the elapsed seconds, until a frame fails.
    let state = Arc::new(Mutex::new(Some((decode_next, 0.0))));
    Ok(Box::new((0..frame_count).map_while(move |_| {
        state.lock().unwrap_or_else(PoisonError::into_inner).as_ref()?;
        let state = Arc::clone(&state);
        let decode = Box::new(move || {
            let mut state = state.lock().unwrap_or_else(PoisonError::into_inner);
            let (mut decode_next, time_seconds) =
                state.take().ok_or_else(|| format.report_damage("an earlier frame is invalid"))?;
            let (image, duration_seconds) = decode_next()?;
            *state = Some((decode_next, time_seconds + duration_seconds));
            Ok((image, Some(time_seconds)))
        });
        Some(Ok(PendingFrame { size, orientation: Orientation::NoTransforms, decode }))
    })))
}

/// What happens to a frame's region before the next frame is drawn.
pub enum Disposal {
    Keep,
    Clear,
    Restore,
}

/// A rectangle that one frame draws.
pub struct Patch {
    pub image: RgbaImage,
    pub offset: [u32; 2],
    /// Whether it is blended over the canvas. Otherwise it replaces the region, alpha included.
    pub is_blended: bool,
    pub disposal: Disposal,
}

/// The pixels that carry over from frame to frame. They are allocated at the first frame.
pub struct Canvas {
    size: [u32; 2],
    pixels: Option<RgbaImage>,
}

impl Canvas {
    pub fn new(size: [u32; 2]) -> Self {
        Self { size, pixels: None }
    }

    /// Returns the frame that `patch` produces, and applies its disposal.
    pub fn draw_patch(&mut self, mut patch: Patch) -> RgbaImage {
        let canvas = self.pixels.get_or_insert_with(|| RgbaImage::new(self.size[0], self.size[1]));
        let (mut frame, [x, y]) = (canvas.clone(), patch.offset.map(i64::from));
        if patch.is_blended {
            imageops::overlay(&mut frame, &patch.image, x, y);
        } else {
            imageops::replace(&mut frame, &patch.image, x, y);
        }
        match patch.disposal {
            Disposal::Keep => canvas.clone_from(&frame),
            Disposal::Clear => {
                patch.image.pixels_mut().for_each(|pixel| *pixel = Rgba([0; 4]));
                imageops::replace(canvas, &patch.image, x, y);
            }
            Disposal::Restore => {}
        }
        frame
    }
}
