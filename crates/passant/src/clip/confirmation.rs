//! The rules by which detection scores start, confirm and suspend a track. Scores are relative to
//! the person threshold, so the rules hold for any detector and any `confidence`.

use passant_metrics::iou;

use crate::PersonDetection;

/// A detection with this relative score starts a track.
const MIN_START_SCORE: f32 = 0.85;
/// A detection that is not confident starts no track if it overlaps one of a higher score by more
/// than this, since it is often a duplicate.
const MAX_START_IOU: f32 = 0.1;
/// A detection with this relative score can continue a track.
const MIN_CONTINUATION_SCORE: f32 = 0.5;
/// Each detection adds its relative score less this to its track's evidence.
const NEUTRAL_SCORE: f32 = 0.75;
/// The most that one detection adds, so that one alone confirms no track.
const MAX_EVIDENCE_STEP: f32 = 0.3;
/// The evidence that confirms a track that has had a confident detection.
const CONFIRMATION_EVIDENCE: f32 = 0.55;
/// The upper bound on evidence, which limits how long low scores keep a track reported.
const MAX_EVIDENCE: f32 = 0.8;

/// A detection that may be a person.
#[derive(Clone, Copy, Debug)]
pub(super) struct ScoredDetection {
    pub detection: PersonDetection,
    /// Its score divided by the person threshold.
    pub relative_score: f32,
}

impl ScoredDetection {
    /// Whether it would be reported in a photo.
    fn is_confident(&self) -> bool {
        self.relative_score >= 1.0
    }

    pub fn can_continue_track(&self) -> bool {
        self.relative_score >= MIN_CONTINUATION_SCORE
    }

    /// `frame_detections` are all the detections of its frame.
    pub fn can_start_track(&self, frame_detections: &[Self]) -> bool {
        let is_duplicate_of = |other: &Self| {
            other.relative_score > self.relative_score
                && iou(other.detection.corners(), self.detection.corners()) > MAX_START_IOU
        };
        self.is_confident()
            || self.relative_score >= MIN_START_SCORE
                && !frame_detections.iter().any(is_duplicate_of)
    }
}

/// The accumulated evidence that a track is a person: a bounded cumulative sum of its scores.
#[derive(Default)]
pub(super) struct Confirmation {
    evidence: f32,
    has_confident_detection: bool,
    is_confirmed: bool,
}

impl Confirmation {
    pub fn add_detection(&mut self, detection: &ScoredDetection) {
        let step = (detection.relative_score - NEUTRAL_SCORE).min(MAX_EVIDENCE_STEP);
        self.evidence = (self.evidence + step).clamp(0.0, MAX_EVIDENCE);
        self.has_confident_detection |= detection.is_confident();
        if self.evidence >= CONFIRMATION_EVIDENCE {
            self.confirm_if_confident();
        }
    }

    /// Confirms the track if any of its detections would be reported in a photo.
    pub fn confirm_if_confident(&mut self) {
        self.is_confirmed |= self.has_confident_detection;
    }

    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    /// Whether the recent scores are high enough to report the track's boxes.
    pub fn has_evidence(&self) -> bool {
        self.evidence > 0.0
    }
}
