//! Multi-object tracking metrics: MOTA (Bernardin and Stiefelhagen, 2008), IDF1 (Ristani et al.,
//! 2016) and HOTA (Luiten et al., 2021), with the MOTChallenge rule for ignored boxes. The tests
//! compare them with TrackEval.
//!
//! ```
//! use passant_metrics::tracking::{BoxRole, GroundTruthTrackBox, TrackBox, TrackingCounts, TrackingFrame};
//!
//! // One person in four frames, whose predicted ID changes once.
//! let corners = [0.0, 0.0, 10.0, 30.0];
//! let frames = [1, 1, 2, 2].map(|id| TrackingFrame {
//!     ground_truth: vec![GroundTruthTrackBox { id: 7, corners, role: BoxRole::Scored }],
//!     predictions: vec![TrackBox { id, corners }],
//! });
//! let scores = TrackingCounts::from_sequence(&frames).compute_scores();
//! assert_eq!([scores["mota"], scores["idf1"]], [75.0, 50.0]);
//! ```

mod hota;
mod sequence;

use std::collections::BTreeMap;
use std::iter::Sum;

use crate::{Corners, Scores, solve_assignment};
use hota::HotaCounts;
use sequence::Sequence;

/// The IoU from which a prediction matches a ground-truth box, except in HOTA.
const MIN_IOU: f32 = 0.5;

/// A predicted box.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TrackBox {
    /// The track ID, which is unique within a frame.
    pub id: u64,
    /// The box.
    pub corners: Corners,
}

/// How a ground-truth box takes part in the scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BoxRole {
    /// A person who must be found.
    Scored,
    /// A prediction that matches this box is removed, as for a reflection or a mannequin.
    Distractor,
    /// It need not be found, and a prediction of it is a false positive, as for a car.
    Unscored,
}

/// A ground-truth box.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroundTruthTrackBox {
    /// The track ID, which is unique among a frame's scored boxes.
    pub id: u64,
    /// The box.
    pub corners: Corners,
    /// How it is scored.
    pub role: BoxRole,
}

/// The boxes of one frame.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrackingFrame {
    /// The labelled boxes.
    pub ground_truth: Vec<GroundTruthTrackBox>,
    /// The tracker's boxes.
    pub predictions: Vec<TrackBox>,
}

/// The counts behind the scores. The sum over sequences gives their combined scores.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TrackingCounts {
    /// Scored ground-truth boxes.
    pub ground_truth_count: usize,
    /// Predicted boxes that match no distractor.
    pub prediction_count: usize,
    /// Matches in MOTA's frame-by-frame assignment.
    pub true_positives: usize,
    /// Matches whose predicted ID differs from that of the same person's previous match.
    pub id_switches: usize,
    /// Matches under the best one-to-one assignment of whole tracks.
    pub id_true_positives: usize,
    hota: HotaCounts,
}

impl TrackingCounts {
    /// Scores the `frames` of one sequence, in order.
    pub fn from_sequence(frames: &[TrackingFrame]) -> Self {
        let sequence = Sequence::new(frames);
        let (true_positives, id_switches) = count_clear_matches(&sequence);
        Self {
            ground_truth_count: sequence.ground_truth_lengths.iter().sum(),
            prediction_count: sequence.prediction_lengths.iter().sum(),
            true_positives,
            id_switches,
            id_true_positives: count_identity_matches(&sequence),
            hota: HotaCounts::from_sequence(&sequence),
        }
    }

    /// `mota`, `idf1`, `hota`, HOTA's factors `deta` and `assa`, `recall` and `precision`, in
    /// percent. A score whose denominator is 0 is omitted.
    pub fn compute_scores(&self) -> Scores {
        let box_count = self.ground_truth_count + self.prediction_count;
        let divide = |numerator: f64, denominator: usize| {
            (denominator > 0).then(|| numerator / denominator as f64)
        };
        let true_positives = self.true_positives as f64;
        let errors = self.prediction_count - self.true_positives + self.id_switches;
        let [hota, deta, assa] = self.hota.compute_means(box_count);
        [
            ("mota", divide(true_positives - errors as f64, self.ground_truth_count)),
            ("idf1", divide(2.0 * self.id_true_positives as f64, box_count)),
            ("hota", hota),
            ("deta", deta),
            ("assa", assa),
            ("recall", divide(true_positives, self.ground_truth_count)),
            ("precision", divide(true_positives, self.prediction_count)),
        ]
        .into_iter()
        .filter_map(|(name, fraction)| Some((name.to_owned(), 100.0 * fraction?)))
        .collect()
    }
}

impl Sum for TrackingCounts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |a, b| Self {
            ground_truth_count: a.ground_truth_count + b.ground_truth_count,
            prediction_count: a.prediction_count + b.prediction_count,
            true_positives: a.true_positives + b.true_positives,
            id_switches: a.id_switches + b.id_switches,
            id_true_positives: a.id_true_positives + b.id_true_positives,
            hota: a.hota + b.hota,
        })
    }
}

/// The true positives and ID switches of CLEAR MOT, in which a match of the preceding frame takes
/// precedence over a higher IoU.
fn count_clear_matches(sequence: &Sequence) -> (usize, usize) {
    const CONTINUATION_BONUS: f32 = 100.0;
    let (mut true_positives, mut id_switches) = (0, 0);
    let mut last_matches = vec![None; sequence.ground_truth_lengths.len()];
    let mut preceding_pairs = BTreeMap::new();
    for frame in &sequence.frames {
        let matches = frame.match_tracks(|(truth, prediction), overlap| {
            let is_continuation = preceding_pairs.get(&truth) == Some(&prediction);
            (overlap >= MIN_IOU).then(|| overlap + CONTINUATION_BONUS * f32::from(is_continuation))
        });
        preceding_pairs = matches.into_iter().map(|(pair, _)| pair).collect();
        for (&truth, &prediction) in &preceding_pairs {
            let last_match = last_matches[truth].replace(prediction);
            id_switches += usize::from(last_match.is_some_and(|last| last != prediction));
        }
        true_positives += preceding_pairs.len();
    }
    (true_positives, id_switches)
}

/// The most boxes that match if each ground-truth track is assigned at most one predicted track.
fn count_identity_matches(sequence: &Sequence) -> usize {
    let mut match_counts = BTreeMap::new();
    for (pair, overlap) in sequence.frames.iter().flat_map(|frame| frame.iter_pairs()) {
        if overlap >= MIN_IOU {
            *match_counts.entry(pair).or_insert(0_usize) += 1;
        }
    }
    // `solve_assignment` takes weights up to 1000 and resolves 1e-6.
    let scale = 1000.0 / sequence.frames.len() as f32;
    let get_weight =
        |truth, prediction| match_counts.get(&(truth, prediction)).map(|&n| n as f32 * scale);
    let (row_count, column_count) =
        (sequence.ground_truth_lengths.len(), sequence.prediction_lengths.len());
    solve_assignment(row_count, column_count, get_weight)
        .iter()
        .map(|pair| match_counts[pair])
        .sum()
}
