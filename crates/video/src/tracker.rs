//! Tracks boxes by position and size, never by appearance.
//!
//! As in ByteTrack (Zhang et al., 2022), confident boxes are assigned first and start tracks, and
//! low-score boxes can then continue the remaining tracks. Unlike there, a pair's cost is its
//! likelihood under the motion model instead of its IoU, so boxes that no longer overlap, as at one
//! frame a second or after an occlusion, can still match.

mod camera;
mod motion;

use passant_metrics::{Corners, iou, solve_assignment};

use motion::{BoxFilter, Measurement};

/// Timeout in seconds after which an unmatched track is removed.
const TRACK_TIMEOUT_SECONDS: f64 = 2.05;
/// The highest cost at which a confident box continues a track.
const MAX_COST: f32 = 12.0;
/// The same for a low-score box.
const MAX_LOW_SCORE_COST: f32 = 6.5;

/// A box changes its shape too fast for the motion model when someone enters the frame, leaves it or
/// stands up, but one of its edges stays. A remaining confident box continues a track of the previous
/// frame if their IoU is at least this, and they have an edge in common.
const MIN_RESHAPED_IOU: f32 = 0.1;
/// Two edges are the same within this fraction of the greater height.
const EDGE_TOLERANCE: f32 = 0.02;

struct Track {
    id: u64,
    /// The state at the tracker's `time`.
    filter: BoxFilter,
    /// The box of the last match.
    last_box: Corners,
    /// Seconds since the last match, or `None` if the latest step matched it.
    unmatched_seconds: Option<f64>,
}

impl Track {
    /// Returns the track's ID.
    fn record_match(&mut self, corners: Corners) -> u64 {
        (self.last_box, self.unmatched_seconds) = (corners, None);
        self.id
    }
}

/// The IoU of `a` and `b`, if they can be one person whose box has changed its shape.
fn compute_reshaped_overlap(a: Corners, b: Corners) -> Option<f32> {
    let tolerance = EDGE_TOLERANCE * (a[3] - a[1]).max(b[3] - b[1]);
    let has_common_edge = a.iter().zip(b).any(|(a, b)| (a - b).abs() <= tolerance);
    Some(iou(a, b)).filter(|&overlap| has_common_edge && overlap >= MIN_RESHAPED_IOU)
}

/// The tracks of one video.
#[derive(Default)]
pub struct Tracker {
    tracks: Vec<Track>,
    last_id: u64,
    time: f64,
}

impl Tracker {
    /// Takes one frame's `boxes`, each with whether it is confident, and returns the track ID of
    /// each, from 1. A low-score box that continues no track has none. `time` is in seconds.
    pub fn step(&mut self, time: f64, boxes: &[(Corners, bool)]) -> Vec<Option<u64>> {
        let elapsed = (time - std::mem::replace(&mut self.time, time)).abs();
        // A track of the previous frame can always continue, however far apart the frames are.
        self.tracks.retain(|track| {
            track.unmatched_seconds.is_none_or(|seconds| seconds + elapsed <= TRACK_TIMEOUT_SECONDS)
        });
        let measurements: Vec<_> = boxes.iter().map(|&(corners, _)| corners.into()).collect();
        let is_finite = |index: &usize| boxes[*index].0.iter().all(|value| value.is_finite());
        let (confident, low_score): (Vec<_>, Vec<_>) =
            (0..boxes.len()).filter(is_finite).partition(|&index| boxes[index].1);
        let confident_measurements: Vec<_> = confident.iter().map(|&i| measurements[i]).collect();
        let previous_boxes: Vec<_> = self
            .tracks
            .iter()
            .map(|track| track.unmatched_seconds.is_none().then_some(track.last_box))
            .collect();
        self.predict_tracks(elapsed, &confident_measurements);

        let mut ids = vec![None; boxes.len()];
        for (indices, max_cost) in [(&confident, MAX_COST), (&low_score, MAX_LOW_SCORE_COST)] {
            let mut unmatched: Vec<_> =
                self.tracks.iter_mut().filter(|track| track.unmatched_seconds.is_some()).collect();
            let get_weight = |track: usize, column: usize| {
                let cost = unmatched[track].filter.compute_cost(measurements[indices[column]]);
                (cost < max_cost).then_some(max_cost - cost)
            };
            for (track, column) in solve_assignment(unmatched.len(), indices.len(), get_weight) {
                let (track, index) = (&mut unmatched[track], indices[column]);
                track.filter.update(measurements[index]);
                ids[index] = Some(track.record_match(boxes[index].0));
            }
        }
        let remaining: Vec<_> =
            confident.into_iter().filter(|&index| ids[index].is_none()).collect();
        let get_weight = |track: usize, column: usize| {
            self.tracks[track].unmatched_seconds?;
            compute_reshaped_overlap(previous_boxes[track]?, boxes[remaining[column]].0)
        };
        for (track, column) in solve_assignment(self.tracks.len(), remaining.len(), get_weight) {
            let (track, index) = (&mut self.tracks[track], remaining[column]);
            track.filter = BoxFilter::new(measurements[index]);
            ids[index] = Some(track.record_match(boxes[index].0));
        }
        for index in remaining {
            ids[index].get_or_insert_with(|| self.start_track(boxes[index].0));
        }
        ids
    }

    /// Whether the track `id` can still continue.
    pub fn contains_track(&self, id: u64) -> bool {
        self.tracks.iter().any(|track| track.id == id)
    }

    /// Ends the tracks for whose ID `keep` is false.
    pub fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.tracks.retain(|track| keep(track.id));
    }

    /// Each track's predicted box at `time`, and the standard deviations of its x and y in pixels.
    pub fn predict_boxes(&self, time: f64) -> impl Iterator<Item = (Corners, [f32; 2])> {
        self.tracks.iter().map(move |track| {
            let filter = track.filter.predict((time - self.time).abs() as f32);
            (filter.get_corners(), filter.get_position_deviations())
        })
    }

    /// Advances every track by `elapsed` seconds and by the camera's motion, and marks it unmatched.
    fn predict_tracks(&mut self, elapsed: f64, measurements: &[Measurement]) {
        self.tracks
            .iter_mut()
            .for_each(|track| track.filter = track.filter.predict(elapsed as f32));
        let visible = self.tracks.iter().filter(|track| track.unmatched_seconds.is_none());
        let offset =
            camera::estimate_translation(visible.map(|track| track.filter).collect(), measurements);
        for track in &mut self.tracks {
            track.filter = track.filter.translate(offset);
            *track.unmatched_seconds.get_or_insert(0.0) += elapsed;
        }
    }

    fn start_track(&mut self, corners: Corners) -> u64 {
        self.last_id += 1;
        let filter = BoxFilter::new(corners.into());
        self.tracks.push(Track {
            id: self.last_id,
            filter,
            last_box: corners,
            unmatched_seconds: None,
        });
        self.last_id
    }
}

#[cfg(test)]
mod tests;
