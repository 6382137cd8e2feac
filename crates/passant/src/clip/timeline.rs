//! From the candidates of key frames to the boxes of confirmed tracks in every frame.
//!
//! A frame is buffered while later frames can still change it: until its new tracks are confirmed
//! or dropped, and until the tracks that it lacks reappear or time out.

use std::collections::{BTreeMap, VecDeque};

use passant_metrics::Corners;
use passant_video::{Frame, Tracker};

use super::boxes::{get_tracked_box, interpolate_detection, smooth_body_size};
use super::confirmation::{Confirmation, ScoredDetection};
use crate::PersonDetection;

/// The time constant, in seconds, with which the width and height of a body are smoothed.
const SMOOTHING_SECONDS: f64 = 0.15;
/// One detection confirms a track if key frames are further apart than this many seconds, or if its
/// whole shot is no longer.
const SPARSE_INTERVAL: f64 = 0.6;
/// The longest gap in a track, in seconds, that is interpolated. It also bounds a frame's delay.
const MAX_GAP_SECONDS: f64 = 0.85;
/// Bounds on the buffered frames, beyond which the oldest are released early.
pub(super) const MAX_BUFFERED_BYTES: usize = 512 << 20;
const MAX_BUFFERED_SEGMENTS: usize = 32;
/// This many segments can wait whatever those bounds say, so that a new track can be confirmed.
const MIN_BUFFERED_SEGMENTS: usize = 2;

/// Where a track's box in one frame comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BoxOrigin {
    Detected,
    /// Between two detections of the track.
    Interpolated,
    /// Copied into a skipped frame from the adjacent key frame in which the track starts or ends.
    /// The person may be absent.
    Extrapolated,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TrackedBox {
    /// The tracker's ID, which also counts unconfirmed tracks.
    pub id: u64,
    pub detection: PersonDetection,
    pub origin: BoxOrigin,
}

pub(super) struct TrackedFrame {
    pub frame: Frame,
    pub boxes: Vec<TrackedBox>,
}

struct TrackState {
    confirmation: Confirmation,
    /// The last reported detection, with its time and the index of its segment.
    last_detection: PersonDetection,
    last_time: f64,
    last_segment: usize,
}

#[derive(Default)]
pub(super) struct Timeline {
    tracker: Tracker,
    tracks: BTreeMap<u64, TrackState>,
    /// The buffered segments. Each ends with its key frame.
    segments: VecDeque<Vec<TrackedFrame>>,
    /// The number of released segments, which is the index of `segments[0]`.
    released_count: usize,
    /// The boxes of the last released key frame.
    released_boxes: Vec<TrackedBox>,
    /// The times of the first and the latest key frame of this shot.
    shot_times: Option<[f64; 2]>,
    /// Detections below this score continue their tracks, but are not reported.
    min_reported_score: f32,
}

impl Timeline {
    pub fn new(min_reported_score: f32) -> Self {
        Self { min_reported_score, ..Self::default() }
    }

    /// See [`Tracker::predict_boxes`].
    pub fn predict_boxes(&self, time: f64) -> impl Iterator<Item = (Corners, [f32; 2])> {
        self.tracker.predict_boxes(time)
    }

    /// Adds a `key_frame` with its `candidates`, after the frames that were `skipped` before it.
    pub fn add_segment(
        &mut self,
        skipped: Vec<Frame>,
        key_frame: Frame,
        candidates: &[ScoredDetection],
    ) {
        let time = key_frame.time;
        let [start_time, previous_time] = self.shot_times.unwrap_or([time; 2]);
        self.shot_times = Some([start_time, time]);
        let frames = skipped.into_iter().chain([key_frame]);
        self.segments
            .push_back(frames.map(|frame| TrackedFrame { frame, boxes: Vec::new() }).collect());
        let segment_index = self.released_count + self.segments.len() - 1;

        let is_reportable =
            |c: &ScoredDetection| c.detection.score >= Some(self.min_reported_score);
        let usable: Vec<_> = candidates
            .iter()
            .filter(|c| c.can_continue_track())
            .map(|c| (c, is_reportable(c)))
            .collect();
        let to_tracker_input = |&(c, is_reportable): &(&ScoredDetection, bool)| {
            (get_tracked_box(&c.detection), is_reportable && c.can_start_track(candidates))
        };
        let ids = self.tracker.step(time, &usable.iter().map(to_tracker_input).collect::<Vec<_>>());
        for (id, (candidate, is_reportable)) in ids.iter().zip(usable) {
            let Some(id) = *id else { continue };
            let track = self.tracks.entry(id).or_insert(TrackState {
                confirmation: Confirmation::default(),
                last_detection: candidate.detection,
                last_time: time,
                last_segment: segment_index,
            });
            track.confirmation.add_detection(candidate);
            if is_reportable && track.confirmation.has_evidence() {
                self.add_detection(id, candidate.detection, time, segment_index);
            }
        }
        if time - previous_time > SPARSE_INTERVAL {
            self.confirm_confident_tracks();
        }
        self.tracker.retain(|id| {
            let confirmation = &self.tracks[&id].confirmation;
            confirmation.is_confirmed() || confirmation.has_evidence() && ids.contains(&Some(id))
        });
    }

    /// Ends every track, and returns all buffered frames.
    pub fn finish_shot(&mut self) -> Vec<TrackedFrame> {
        if self.is_shot_short() {
            self.confirm_confident_tracks();
        }
        self.shot_times = None;
        self.tracker.retain(|_| false);
        let frames = self.release_frames();
        self.tracks.clear();
        self.released_boxes.clear();
        frames
    }

    /// Removes and returns the frames that no later frame can change.
    pub fn release_frames(&mut self) -> Vec<TrackedFrame> {
        let mut frames = Vec::new();
        while self.is_oldest_segment_final() {
            let mut segment = self.segments.pop_front().expect("it has an oldest segment");
            self.released_count += 1;
            for frame in &mut segment {
                frame.boxes.retain(|tracked| self.tracks[&tracked.id].confirmation.is_confirmed());
            }
            let (key_frame, skipped) = segment.split_last_mut().expect("it has a key frame");
            let previous_boxes =
                std::mem::replace(&mut self.released_boxes, key_frame.boxes.clone());
            for frame in skipped {
                for adjacent in previous_boxes.iter().chain(&key_frame.boxes) {
                    if frame.boxes.iter().all(|tracked| tracked.id != adjacent.id) {
                        frame
                            .boxes
                            .push(TrackedBox { origin: BoxOrigin::Extrapolated, ..*adjacent });
                    }
                }
            }
            frames.extend(segment);
        }
        self.tracks.retain(|&id, track| {
            self.tracker.contains_track(id) || track.last_segment + 1 >= self.released_count
        });
        frames
    }

    /// Whether a frame that is released later can contain the track `id`.
    pub fn contains_track(&self, id: u64) -> bool {
        self.tracks.contains_key(&id)
    }

    /// Confirms by the rule for photos, where there are too few frames to gather evidence.
    fn confirm_confident_tracks(&mut self) {
        self.tracks.values_mut().for_each(|track| track.confirmation.confirm_if_confident());
    }

    fn is_shot_short(&self) -> bool {
        self.shot_times.is_some_and(|[start, latest]| (latest - start).abs() <= SPARSE_INTERVAL)
    }

    /// Puts `detection` into the latest key frame, and interpolates since the track's previous one.
    fn add_detection(
        &mut self,
        id: u64,
        detection: PersonDetection,
        time: f64,
        segment_index: usize,
    ) {
        let track = self.tracks.get_mut(&id).expect("the track has a state");
        let gap_seconds = time - track.last_time;
        let weight = (-gap_seconds.abs() / SMOOTHING_SECONDS).exp() as f32;
        let detection = smooth_body_size(detection, &track.last_detection, weight);
        let was_missed = track.last_segment + 1 < segment_index;
        let gap_start = (track.last_segment + 1).checked_sub(self.released_count);
        let key_frame = self.segments.back_mut().and_then(|segment| segment.last_mut());
        let tracked = TrackedBox { id, detection, origin: BoxOrigin::Detected };
        key_frame.expect("a segment was just added").boxes.push(tracked);
        if let Some(start) = gap_start.filter(|_| !was_missed || gap_seconds <= MAX_GAP_SECONDS) {
            for TrackedFrame { frame, boxes } in
                self.segments.range_mut(start..).flatten().rev().skip(1)
            {
                let fraction = (frame.time - track.last_time) / gap_seconds.max(f64::EPSILON);
                let mut detection = interpolate_detection(
                    &track.last_detection,
                    &detection,
                    fraction.clamp(0.0, 1.0) as f32,
                );
                // The face of an occluded person is not visible.
                detection.face = detection.face.filter(|_| !was_missed || detection.body.is_none());
                boxes.push(TrackedBox { id, detection, origin: BoxOrigin::Interpolated });
            }
        }
        (track.last_detection, track.last_time, track.last_segment) =
            (detection, time, segment_index);
    }

    fn is_oldest_segment_final(&self) -> bool {
        let Some(oldest) = self.segments.front() else { return false };
        let Some([_, time]) = self.shot_times else { return true };
        let can_change_oldest = |(&id, track): (&u64, &TrackState)| {
            let is_in_oldest =
                || oldest.iter().flat_map(|f| &f.boxes).any(|tracked| tracked.id == id);
            let is_gap_open = track.last_segment < self.released_count
                && (0.0..MAX_GAP_SECONDS).contains(&(time - track.last_time));
            self.tracker.contains_track(id)
                && if track.confirmation.is_confirmed() { is_gap_open } else { is_in_oldest() }
        };
        let is_pending = self.is_shot_short() || self.tracks.iter().any(can_change_oldest);
        let byte_count: usize = self.segments.iter().flatten().map(|f| f.frame.image.len()).sum();
        let is_over_limit = byte_count > MAX_BUFFERED_BYTES
            || self.segments.len() > MAX_BUFFERED_SEGMENTS
            || oldest.iter().all(|f| time - f.frame.time >= MAX_GAP_SECONDS);
        !is_pending || is_over_limit && self.segments.len() > MIN_BUFFERED_SEGMENTS
    }
}
