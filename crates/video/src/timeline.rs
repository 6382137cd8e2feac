//! Assigns an index and a time to each frame of one ffmpeg process.

use std::num::NonZeroU32;

use crate::log::FrameMetadata;

/// The frame rate that ffmpeg assumes where none is declared.
const DEFAULT_RATE: f64 = 25.0;
/// A longer jump in an MPEG-TS stream is a discontinuity, as it is for ffmpeg in a local file.
const MAX_TIMESTAMP_JUMP_SECONDS: f64 = 10.0;

pub(crate) struct Timeline {
    every: u64,
    /// Whether timestamps may restart. ffmpeg does not correct this behind its concat demuxer.
    has_discontinuities: bool,
    /// The index and time of the previous frame.
    previous: Option<(u64, f64)>,
    /// The timestamp that corresponds to time 0.
    origin_seconds: f64,
}

impl Timeline {
    pub fn new(every: NonZeroU32, has_discontinuities: bool) -> Self {
        Self { every: every.get().into(), has_discontinuities, previous: None, origin_seconds: 0.0 }
    }

    /// The index of the next frame, and its time in seconds since the first.
    pub fn advance_frame(&mut self, metadata: &FrameMetadata) -> (u64, f64) {
        let Some((previous_index, previous_time)) = self.previous else {
            self.origin_seconds = metadata.timestamp_seconds.unwrap_or(0.0);
            return *self.previous.insert((0, 0.0));
        };
        let interval = metadata.rate.map_or(self.every as f64 / DEFAULT_RATE, f64::recip);
        let expected_time = previous_time + interval;
        let mut time =
            metadata.timestamp_seconds.map_or(expected_time, |t| t - self.origin_seconds);
        let is_continuous =
            (previous_time - 0.5..expected_time + MAX_TIMESTAMP_JUMP_SECONDS).contains(&time);
        if self.has_discontinuities && !is_continuous {
            self.origin_seconds += time - expected_time;
            time = expected_time;
        }
        let index_step = match metadata.is_first_of_graph {
            true => ((time - previous_time) / interval * self.every as f64).round() as u64,
            false => self.every,
        };
        *self.previous.insert((previous_index + index_step.clamp(1, self.every), time))
    }
}
