//! Selects the key frames, which the detector searches. The selection depends on the frames alone,
//! not on detections, so the searches of several key frames can run in parallel.

use passant_video::{Frame, SceneCutDetector};

/// The least time between key frames, in seconds: every third frame at 24 to 30 frames a second.
const KEY_FRAME_INTERVAL: f64 = 0.09;
/// The least time between searches at the finest scale, in seconds.
const FULL_SEARCH_INTERVAL: f64 = 0.95;
/// The most frames skipped in a row, whatever their timestamps are.
const MAX_SKIPPED_COUNT: usize = 11;

/// How much of a key frame is searched at the finest scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FineSearch {
    WholeFrame,
    TrackRegions,
}

/// A key frame, and the frames that were skipped since the previous one.
pub(super) struct Segment {
    pub skipped: Vec<Frame>,
    pub key_frame: Frame,
    pub fine_search: FineSearch,
    /// Whether a cut precedes the key frame. `skipped` is then empty.
    pub follows_cut: bool,
}

impl Segment {
    pub fn count_bytes(&self) -> usize {
        self.skipped.iter().chain([&self.key_frame]).map(|frame| frame.image.len()).sum()
    }
}

#[derive(Default)]
pub(super) struct Scheduler {
    cut_detector: SceneCutDetector,
    skipped: Vec<Frame>,
    key_frame_time: Option<f64>,
    full_search_time: Option<f64>,
    /// The number of key frames in this shot.
    key_frame_count: usize,
}

impl Scheduler {
    /// Takes the next frame, and returns the segments that it completes. The first and the last
    /// frame of each shot are key frames.
    pub fn push(&mut self, frame: Frame) -> Vec<Segment> {
        let follows_cut = self.cut_detector.is_cut(&frame.image);
        let mut segments = if follows_cut { self.finish_shot() } else { Vec::new() };
        // A timestamp that does not advance says nothing about how far people have moved.
        let is_due = |last_time: Option<f64>, interval: f64| {
            last_time.is_none_or(|last| frame.time <= last || frame.time - last >= interval)
        };

        if is_due(self.key_frame_time, KEY_FRAME_INTERVAL)
            || self.skipped.len() == MAX_SKIPPED_COUNT
        {
            let mut fine_search = FineSearch::TrackRegions;
            if is_due(self.full_search_time, FULL_SEARCH_INTERVAL) {
                (fine_search, self.full_search_time) = (FineSearch::WholeFrame, Some(frame.time));
            }
            self.key_frame_time = Some(frame.time);
            let skipped = std::mem::take(&mut self.skipped);
            self.key_frame_count += 1;
            segments.push(Segment { skipped, key_frame: frame, fine_search, follows_cut });
        } else {
            self.skipped.push(frame);
        }
        segments
    }

    /// Returns the segments of the skipped frames, and starts a new shot.
    pub fn finish_shot(&mut self) -> Vec<Segment> {
        (self.key_frame_time, self.full_search_time) = (None, None);
        let mut skipped = std::mem::take(&mut self.skipped);
        let create_segment = |skipped, key_frame, fine_search| Segment {
            skipped,
            key_frame,
            fine_search,
            follows_cut: false,
        };
        if std::mem::take(&mut self.key_frame_count) == 1 {
            // So few frames may be separate still images, with nominal times.
            let frames = skipped.into_iter();
            return frames
                .map(|frame| create_segment(Vec::new(), frame, FineSearch::WholeFrame))
                .collect();
        }
        let last = skipped.pop();
        Vec::from_iter(last.map(|frame| create_segment(skipped, frame, FineSearch::TrackRegions)))
    }
}
