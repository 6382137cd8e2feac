//! Decides whether a source is live. Only a live source drops frames and reconnects.

use std::collections::VecDeque;

use crate::log::{HttpBody, LogState};
use crate::source::Transport;

/// Formats without timestamps, for which ffmpeg assumes 25 frames a second.
const RAW_FORMATS: [&str; 4] = ["h264", "hevc", "mjpeg", "jpeg_pipe"];
/// The highest speed at which a camera plays such a format: 60 frames a second, with a margin.
const MAX_RAW_FORMAT_SPEED: f64 = 2.6;
/// Arrivals are grouped into intervals of this length, to absorb jitter and bursts.
const INTERVAL_SECONDS: f64 = 0.5;
const INTERVAL_COUNT: usize = 3;
/// The most by which a live source's delay varies across the intervals.
const MAX_DELAY_SPREAD_SECONDS: f64 = 0.06;
/// A source that is this far ahead of the wall clock is a file. Live servers buffer less.
const MAX_LEAD_SECONDS: f64 = 15.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Liveness {
    Finite,
    Live,
    /// HTTP or TCP with neither a length nor a duration. It is read as finite until a
    /// [`PaceDetector`] shows that it is live.
    Unknown,
}

/// What the protocol and the container declare, once the frame at `media_seconds` has arrived.
pub(crate) fn get_declared_liveness(
    transport: Transport,
    log: &LogState,
    media_seconds: f64,
) -> Liveness {
    // Live fragmented MP4 declares the duration of its first fragment, and then exceeds it.
    let has_duration = log.duration_seconds.is_some_and(|duration| media_seconds <= duration + 1.0);
    match transport {
        Transport::Local => Liveness::Finite,
        // The segments of a finite playlist may also exceed its declared duration.
        _ if log.is_segmented() && log.duration_seconds.is_none() => Liveness::Live,
        _ if log.is_segmented() || has_duration || log.http_body == HttpBody::Sized => {
            Liveness::Finite
        }
        Transport::RealTime => Liveness::Live,
        Transport::ByteStream if log.format == "mpjpeg" => Liveness::Live,
        Transport::ByteStream => Liveness::Unknown,
    }
}

/// Detects that frames arrive at the speed at which they play. A file arrives at the speed of the
/// network, the decoder or the consumer instead.
#[derive(Default)]
pub(crate) struct PaceDetector {
    /// The latest intervals, oldest first.
    intervals: VecDeque<Interval>,
    is_ahead_of_clock: bool,
}

struct Interval {
    start_seconds: f64,
    /// The lowest wall-clock time minus media time of its frames.
    min_delay_seconds: f64,
}

impl PaceDetector {
    /// Records a frame of `format` that plays at `media_seconds` and arrived at `wall_seconds`.
    /// Returns whether the source is live.
    pub fn record_arrival(&mut self, format: &str, wall_seconds: f64, media_seconds: f64) -> bool {
        let delay_seconds = wall_seconds - media_seconds;
        let is_raw = RAW_FORMATS.contains(&format);
        let max_speed = if is_raw { MAX_RAW_FORMAT_SPEED } else { 1.0 };
        self.is_ahead_of_clock |= media_seconds > max_speed * wall_seconds + MAX_LEAD_SECONDS;
        if let Some(interval) = self.intervals.back_mut()
            && wall_seconds < interval.start_seconds + INTERVAL_SECONDS
        {
            interval.min_delay_seconds = interval.min_delay_seconds.min(delay_seconds);
            return false;
        }
        let mut is_live = false;
        if self.intervals.len() == INTERVAL_COUNT {
            let (first, last) = (&self.intervals[0], &self.intervals[INTERVAL_COUNT - 1]);
            let lead_seconds = first.min_delay_seconds - last.min_delay_seconds;
            is_live = match is_raw {
                true => {
                    lead_seconds <= (max_speed - 1.0) * (last.start_seconds - first.start_seconds)
                }
                false => self.compute_delay_spread() <= MAX_DELAY_SPREAD_SECONDS,
            };
            self.intervals.pop_front();
        }
        self.intervals
            .push_back(Interval { start_seconds: wall_seconds, min_delay_seconds: delay_seconds });
        is_live && !self.is_ahead_of_clock
    }

    /// Discards the recorded arrivals, after the consumer has delayed them.
    pub fn clear_arrivals(&mut self) {
        self.intervals.clear();
    }

    fn compute_delay_spread(&self) -> f64 {
        let delays = self.intervals.iter().map(|interval| interval.min_delay_seconds);
        delays.clone().fold(f64::MIN, f64::max) - delays.fold(f64::MAX, f64::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether 250 frames at 25 a second are live if they arrive at `get_arrival(media_seconds)`.
    fn detect_live(format: &str, get_arrival: impl Fn(f64) -> f64) -> bool {
        let mut detector = PaceDetector::default();
        let mut times = (0..250).map(|index| f64::from(index) / 25.0);
        times.any(|time| detector.record_arrival(format, get_arrival(time), time))
    }

    #[test]
    fn only_a_source_that_arrives_at_playback_speed_is_live() {
        assert!(detect_live("mpegts", |time| time + 0.3));
        assert!(detect_live("mpegts", |time| (time - 2.0).max(0.0)), "an initial burst");
        assert!(detect_live("mpegts", f64::ceil), "fragments of one second");
        for speed in [0.3, 0.8, 1.25, 3.0, 100.0] {
            assert!(!detect_live("mpegts", |time| time / speed), "a download at {speed}x");
        }
    }

    #[test]
    fn a_format_without_timestamps_is_live_at_any_camera_frame_rate() {
        for frame_rate in [5.0, 30.0, 60.0] {
            assert!(detect_live("h264", |time| time * 25.0 / frame_rate));
        }
        assert!(!detect_live("h264", |time| time / 4.0));
    }
}
