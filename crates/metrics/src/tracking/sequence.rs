//! A sequence without its ignored boxes, reduced to track indices and IoU matrices.

use std::collections::BTreeMap;

use ndarray::Array2;

use super::{BoxRole, MIN_IOU, TrackBox, TrackingFrame};
use crate::{iou, solve_assignment};

/// The index of a ground-truth track and that of a predicted track.
pub(super) type TrackPair = (usize, usize);

pub(super) struct Sequence {
    /// Only the frames that have both kinds of box: no other frame can hold a match.
    pub frames: Vec<FrameOverlaps>,
    /// The number of boxes in each ground-truth track.
    pub ground_truth_lengths: Vec<usize>,
    /// The number of boxes in each predicted track.
    pub prediction_lengths: Vec<usize>,
}

pub(super) struct FrameOverlaps {
    /// The track index of each row of `overlaps`.
    ground_truth_tracks: Vec<usize>,
    /// The track index of each column of `overlaps`.
    predicted_tracks: Vec<usize>,
    /// The IoU of each ground-truth box with each prediction.
    pub overlaps: Array2<f32>,
}

/// Maps track IDs to consecutive indices, and counts the boxes of each track.
#[derive(Default)]
struct TrackIndex {
    indices: BTreeMap<u64, usize>,
    lengths: Vec<usize>,
}

impl TrackIndex {
    fn add_box(&mut self, id: u64) -> usize {
        let index = *self.indices.entry(id).or_insert(self.lengths.len());
        self.lengths.resize(self.indices.len(), 0);
        self.lengths[index] += 1;
        index
    }
}

impl Sequence {
    pub fn new(frames: &[TrackingFrame]) -> Self {
        let (mut truth_index, mut prediction_index) = <(TrackIndex, TrackIndex)>::default();
        let compute_overlaps = |frame: &TrackingFrame| {
            let predictions = remove_distractor_matches(frame);
            let truths: Vec<_> =
                frame.ground_truth.iter().filter(|truth| truth.role == BoxRole::Scored).collect();
            FrameOverlaps {
                ground_truth_tracks: truths.iter().map(|b| truth_index.add_box(b.id)).collect(),
                predicted_tracks: predictions
                    .iter()
                    .map(|b| prediction_index.add_box(b.id))
                    .collect(),
                overlaps: Array2::from_shape_fn(
                    (truths.len(), predictions.len()),
                    |(row, column)| iou(truths[row].corners, predictions[column].corners),
                ),
            }
        };
        let frames = frames
            .iter()
            .map(compute_overlaps)
            .filter(|frame| !frame.overlaps.is_empty())
            .collect();
        Self {
            frames,
            ground_truth_lengths: truth_index.lengths,
            prediction_lengths: prediction_index.lengths,
        }
    }

    /// `shared_count` boxes as a fraction of the union of the two tracks of `pair`.
    pub fn compute_track_iou(&self, (truth, prediction): TrackPair, shared_count: f64) -> f64 {
        let total = self.ground_truth_lengths[truth] + self.prediction_lengths[prediction];
        shared_count / (total as f64 - shared_count)
    }
}

impl FrameOverlaps {
    /// The tracks of a row and a column of `overlaps`.
    pub fn get_pair(&self, row: usize, column: usize) -> TrackPair {
        (self.ground_truth_tracks[row], self.predicted_tracks[column])
    }

    /// Every pair of boxes, with its IoU.
    pub fn iter_pairs(&self) -> impl Iterator<Item = (TrackPair, f32)> {
        let entries = self.overlaps.indexed_iter();
        entries.map(|((row, column), &overlap)| (self.get_pair(row, column), overlap))
    }

    /// The one-to-one matches, with their IoU, that maximise the sum of `get_weight(pair, iou)`.
    pub fn match_tracks(
        &self,
        get_weight: impl Fn(TrackPair, f32) -> Option<f32>,
    ) -> Vec<(TrackPair, f32)> {
        let get_entry = |(row, column)| (self.get_pair(row, column), self.overlaps[(row, column)]);
        let matches =
            solve_assignment(self.overlaps.nrows(), self.overlaps.ncols(), |row, column| {
                let (pair, overlap) = get_entry((row, column));
                get_weight(pair, overlap)
            });
        matches.into_iter().map(get_entry).collect()
    }
}

/// Matches the predictions with the ground-truth boxes of every role, and returns those that are
/// not assigned to a distractor.
fn remove_distractor_matches(frame: &TrackingFrame) -> Vec<TrackBox> {
    let TrackingFrame { ground_truth, predictions } = frame;
    let mut kept: Vec<_> = predictions.iter().copied().map(Some).collect();
    let get_weight = |prediction: usize, truth: usize| {
        Some(iou(predictions[prediction].corners, ground_truth[truth].corners))
            .filter(|&overlap| overlap >= MIN_IOU)
    };
    for (prediction, truth) in solve_assignment(predictions.len(), ground_truth.len(), get_weight) {
        if ground_truth[truth].role == BoxRole::Distractor {
            kept[prediction] = None;
        }
    }
    kept.into_iter().flatten().collect()
}
