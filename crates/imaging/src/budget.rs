//! A bound on the pixels that several decoding threads hold at once.

use std::path::Path;
use std::sync::{Condvar, Mutex};

use crate::{FrameReader, ImageError, RgbImage};

/// Shared by decoding threads, so that many large images are not in memory together.
/// An image larger than the whole budget waits until no other is held.
#[derive(Debug)]
pub struct PixelBudget {
    limit: u64,
    reserved_count: Mutex<u64>,
    released: Condvar,
}

/// The result of [`PixelBudget::read_frames`].
pub enum Opened<T> {
    /// The input held one image, and this is the result of processing it.
    Still(T),
    /// The input holds several frames or pages, none of which has been decoded.
    Frames(FrameReader),
}

impl Default for PixelBudget {
    /// 50 megapixels, or 150 MB of RGB.
    fn default() -> Self {
        Self::new(50_000_000)
    }
}

struct PixelReservation<'a> {
    budget: &'a PixelBudget,
    pixel_count: u64,
}

impl Drop for PixelReservation<'_> {
    fn drop(&mut self) {
        *self.budget.reserved_count.lock().expect("no holder of the lock panics") -=
            self.pixel_count;
        self.budget.released.notify_all();
    }
}

impl PixelBudget {
    /// A budget of `limit` pixels.
    pub fn new(limit: u64) -> Self {
        Self { limit, reserved_count: Mutex::new(0), released: Condvar::new() }
    }

    /// Like [`open`](crate::open), but waits until the image fits in the budget, and keeps its
    /// pixels reserved while `process` runs.
    pub fn open<T>(
        &self,
        path: &Path,
        process: impl FnOnce(RgbImage) -> Result<T, ImageError>,
    ) -> Result<T, ImageError> {
        self.process_first_frame(FrameReader::open(path)?, process)?
    }

    /// If `frames` holds exactly one image, decodes and processes it as [`Self::open`] does.
    pub fn read_frames<T>(
        &self,
        mut frames: FrameReader,
        process: impl FnOnce(RgbImage) -> T,
    ) -> Result<Opened<T>, ImageError> {
        if frames.has_at_least(2) {
            return Ok(Opened::Frames(frames));
        }
        self.process_first_frame(frames, process).map(Opened::Still)
    }

    fn process_first_frame<T>(
        &self,
        frames: FrameReader,
        process: impl FnOnce(RgbImage) -> T,
    ) -> Result<T, ImageError> {
        let frame = frames.take_first_frame()?;
        let _reservation = self.reserve_pixels(frame.size.map(u64::from).into_iter().product());
        Ok(process(frame.decode()?.0))
    }

    fn reserve_pixels(&self, pixel_count: u64) -> PixelReservation<'_> {
        let is_full = |reserved: &mut u64| *reserved > 0 && *reserved + pixel_count > self.limit;
        let guard = self.reserved_count.lock();
        let guard = guard.and_then(|guard| self.released.wait_while(guard, is_full));
        *guard.expect("no holder of the lock panics") += pixel_count;
        PixelReservation { budget: self, pixel_count }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_single_reservation_exceeds_the_limit() {
        let budget = PixelBudget::new(100);
        std::thread::scope(|scope| {
            for pixel_count in [40, 40, 40, 70, 300] {
                let budget = &budget;
                scope.spawn(move || {
                    for _ in 0..200 {
                        let _reservation = budget.reserve_pixels(pixel_count);
                        let reserved = *budget.reserved_count.lock().unwrap();
                        assert!(reserved <= 100 || reserved == pixel_count, "{reserved} reserved");
                    }
                });
            }
        });
    }
}
