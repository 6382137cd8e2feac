//! Higher Order Tracking Accuracy: the geometric mean of detection and association accuracy,
//! averaged over the IoU thresholds 0.05, 0.10, ..., 0.95.

use std::collections::BTreeMap;
use std::ops::Add;

use super::sequence::{Sequence, TrackPair};
use crate::mean;

const THRESHOLD_COUNT: usize = 19;

/// Each array has one entry for each IoU threshold.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct HotaCounts {
    true_positives: [usize; THRESHOLD_COUNT],
    /// The sum, over the true positives, of the IoU of their two tracks.
    association_sums: [f64; THRESHOLD_COUNT],
}

impl HotaCounts {
    pub fn from_sequence(sequence: &Sequence) -> Self {
        let alignments = estimate_alignments(sequence);
        let get_weight = |pair, overlap: f32| {
            // The factor uses the whole range of weights that the assignment resolves.
            alignments.get(&pair).filter(|_| overlap > 0.0).map(|&a| 1000.0 * a as f32 * overlap)
        };
        let matches: Vec<_> =
            sequence.frames.iter().flat_map(|frame| frame.match_tracks(get_weight)).collect();
        let mut counts = Self::default();
        for index in 0..THRESHOLD_COUNT {
            let threshold = (index + 1) as f32 / (THRESHOLD_COUNT + 1) as f32;
            let mut match_counts = BTreeMap::new();
            for (pair, _) in matches.iter().filter(|(_, overlap)| *overlap >= threshold) {
                *match_counts.entry(*pair).or_insert(0.0) += 1.0;
                counts.true_positives[index] += 1;
            }
            counts.association_sums[index] = match_counts
                .into_iter()
                .map(|(pair, count)| count * sequence.compute_track_iou(pair, count))
                .sum();
        }
        counts
    }

    /// HOTA, DetA and AssA from 0 to 1, where `box_count` counts ground truth and predictions.
    pub fn compute_means(&self, box_count: usize) -> [Option<f64>; 3] {
        let compute_at_threshold = |(&true_positives, &association_sum): (&usize, &f64)| {
            let detection = true_positives as f64 / (box_count - true_positives) as f64;
            let association = association_sum / true_positives.max(1) as f64;
            [(detection * association).sqrt(), detection, association]
        };
        let rows = self.true_positives.iter().zip(&self.association_sums).map(compute_at_threshold);
        [0, 1, 2].map(|column| mean(rows.clone().map(|row| row[column])).filter(|_| box_count > 0))
    }
}

impl Add for HotaCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        use std::array::from_fn;
        Self {
            true_positives: from_fn(|i| self.true_positives[i] + other.true_positives[i]),
            association_sums: from_fn(|i| self.association_sums[i] + other.association_sums[i]),
        }
    }
}

/// The IoU of each pair of tracks before any assignment. A pair of boxes counts in proportion to
/// its IoU among all the pairs that share one of its boxes.
fn estimate_alignments(sequence: &Sequence) -> BTreeMap<TrackPair, f64> {
    let mut soft_counts = BTreeMap::new();
    for frame in &sequence.frames {
        for ((row, column), &overlap) in frame.overlaps.indexed_iter().filter(|(_, o)| **o > 0.0) {
            let total =
                frame.overlaps.row(row).sum() + frame.overlaps.column(column).sum() - overlap;
            *soft_counts.entry(frame.get_pair(row, column)).or_insert(0.0) +=
                f64::from(overlap / total);
        }
    }
    let normalise = |(pair, count)| (pair, sequence.compute_track_iou(pair, count));
    soft_counts.into_iter().map(normalise).collect()
}
