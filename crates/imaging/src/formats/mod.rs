//! One module for each file format. Each locates frames first and decodes them on demand.

mod animation;
mod av1;
mod bmp;
pub mod byte_stream;
pub mod concatenated;
pub mod gif;
pub mod heif;
pub mod jpeg;
mod png;
pub mod tiff;
mod webp;

use image::DynamicImage;
use image::metadata::Orientation;

use crate::content::Format;
use crate::render::StoredImage;
use crate::{ImageError, MAX_PIXELS, RgbImage};

pub type PendingFrames = Box<dyn Iterator<Item = Result<PendingFrame, ImageError>> + Send>;

/// The samples of a frame, and its time in seconds if it is part of an animation.
type TimedImage = (StoredImage, Option<f64>);

/// A frame whose size is known and within the limit, and whose pixels are not yet decoded.
pub struct PendingFrame {
    /// The width and height of the upright image.
    pub size: [u32; 2],
    orientation: Orientation,
    decode: Box<dyn FnOnce() -> Result<TimedImage, ImageError> + Send>,
}

impl PendingFrame {
    /// A frame without a time, whose samples are stored upright.
    fn new(
        format: Format,
        size: [u32; 2],
        decode: impl FnOnce() -> Result<StoredImage, ImageError> + Send + 'static,
    ) -> Result<Self, ImageError> {
        count_pixels(format, size)?;
        let decode = Box::new(|| Ok((decode()?, None)));
        Ok(Self { size, orientation: Orientation::NoTransforms, decode })
    }

    /// Sets the transform that makes the stored samples upright.
    fn with_orientation(mut self, orientation: Orientation) -> Self {
        // EXIF orientations 5 to 8 transpose the image.
        if orientation.to_exif() >= 5 {
            self.size.reverse();
        }
        Self { orientation, ..self }
    }

    /// The upright sRGB image, and its time in seconds.
    pub fn decode(self) -> Result<(RgbImage, Option<f64>), ImageError> {
        let (stored, time_seconds) = (self.decode)()?;
        let mut image = DynamicImage::from(stored.render());
        image.apply_orientation(self.orientation);
        Ok((image.into_rgb8(), time_seconds))
    }
}

/// Refuses a size that is empty or above [`MAX_PIXELS`].
fn count_pixels(format: Format, [width, height]: [u32; 2]) -> Result<u64, ImageError> {
    match u64::from(width) * u64::from(height) {
        0 => Err(format.report_damage("it has no pixels")),
        pixel_count @ ..=MAX_PIXELS => Ok(pixel_count),
        _ => Err(ImageError::TooLarge { width, height }),
    }
}

fn wrap_single_frame(frame: Result<PendingFrame, ImageError>) -> PendingFrames {
    Box::new(std::iter::once(frame))
}

fn orient_frames(frames: PendingFrames, orientation: Orientation) -> PendingFrames {
    Box::new(frames.map(move |frame| Ok(frame?.with_orientation(orientation))))
}
