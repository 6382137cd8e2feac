//! Boxes around people and faces, their geometry, and a detector's results for one image.

use crate::matching::{ALL_AREAS, ImageMatcher, MIN_IOU};

/// `[x0, y0, x1, y1]` in pixels.
pub type Corners = [f32; 4];

/// The area of a box; 0 if it is inverted.
pub fn area([x0, y0, x1, y1]: Corners) -> f32 {
    (x1 - x0).max(0.0) * (y1 - y0).max(0.0)
}

/// The part of `a` that is in `b`. It is inverted if they are disjoint.
pub fn intersection(a: Corners, b: Corners) -> Corners {
    [a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]
}

/// The fraction of `a` that is in `b`.
pub fn compute_overlap_fraction(a: Corners, b: Corners) -> f32 {
    area(intersection(a, b)) / area(a).max(f32::MIN_POSITIVE)
}

/// Intersection over union.
pub fn iou(a: Corners, b: Corners) -> f32 {
    let both = area(intersection(a, b));
    both / (area(a) + area(b) - both).max(f32::MIN_POSITIVE)
}

/// What a box is around.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// All that can be seen of one person.
    Person,
    /// One face.
    Face,
}

impl Subject {
    /// Both, in the order of their numbers.
    pub const ALL: [Self; 2] = [Self::Person, Self::Face];

    /// `person` or `face`.
    pub fn name(self) -> &'static str {
        ["person", "face"][self as usize]
    }
}

/// A labelled box.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroundTruthBox {
    /// What it is around.
    pub subject: Subject,
    /// Where it is.
    pub corners: Corners,
    /// An uncertain box or a crowd region: a detection inside it is not scored.
    pub ignore: bool,
    /// A person's head, if it is labelled. It may extend beyond the image.
    pub head: Option<Corners>,
}

impl GroundTruthBox {
    /// A box that is not ignored and has no head label.
    pub fn new(subject: Subject, corners: Corners) -> Self {
        Self { subject, corners, ignore: false, head: None }
    }
}

/// A detector's box.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detection {
    /// What it is around.
    pub subject: Subject,
    /// Where it is.
    pub corners: Corners,
    /// From 0 to 1.
    pub score: f32,
}

/// One image's ground truth and all detections, including those below the score thresholds.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "the fields are described above")]
pub struct BoxAnswer {
    pub ground_truth_boxes: Vec<GroundTruthBox>,
    pub detections: Vec<Detection>,
}

impl BoxAnswer {
    /// The number of ground truth boxes of `subject` that are not ignored.
    pub fn count(&self, subject: Subject) -> usize {
        let is_counted = |truth: &&GroundTruthBox| truth.subject == subject && !truth.ignore;
        self.ground_truth_boxes.iter().filter(is_counted).count()
    }

    /// The score of each detection of `subject` that is not ignored, in descending order, and
    /// whether it is a true positive at an IoU of 0.5.
    pub fn outcomes(&self, subject: Subject) -> Vec<(f32, bool)> {
        let image = ImageMatcher::new(self, subject);
        let outcomes = image.match_detections(MIN_IOU, &ALL_AREAS).zip(&image.detections);
        outcomes
            .filter_map(|(outcome, each)| Some((each.score, outcome.to_correctness()?)))
            .collect()
    }
}
