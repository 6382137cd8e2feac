//! Detection of the people in an image.

use passant_detect::{Candidate, Detector, merge_candidates};
use passant_imaging::{PixelBox, RgbImage};
use passant_metrics::{Corners, Detection, Subject};

use crate::orientation::{rotate_corners, rotate_upright};
use crate::pairing::pair_faces_with_bodies;
use crate::{Describer, PersonDetection};

/// The longest side at which DETR sees a photo, and its person threshold.
const DETR_MAX_SIDE: u32 = 1066;
const DETR_THRESHOLD: f32 = 0.85;
/// A body with a face needs only this fraction of the person threshold.
const THRESHOLD_FRACTION_WITH_FACE: f32 = 0.55;
/// Bodies from this score are passed on as unconfident, for a tracker.
const MIN_BODY_SCORE: f32 = 0.1;

/// How people are detected.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DetectionOptions {
    /// The score from which a person is reported. The default is the detector's own threshold.
    pub confidence: Option<f32>,
    /// The longer side in pixels at which an image is searched at the finest scale. The default
    /// follows the size of the image.
    pub max_side: Option<u32>,
}

fn is_face(candidate: &Candidate) -> bool {
    candidate.subject == Subject::Face
}

impl Describer {
    /// Replaces the detection options.
    pub fn with_detection_options(self, detection_options: DetectionOptions) -> Self {
        Self { detection_options, ..self }
    }

    /// Detects everyone in `photo`, from left to right; nobody, if there is no detector. A photo that
    /// is sideways or upside down is searched upright, and the boxes are in its own coordinates.
    pub fn detect_people(&self, photo: &RgbImage) -> Vec<PersonDetection> {
        self.detect_with_candidates(photo).0
    }

    /// [`Self::detect_people`], and every merged candidate of any score.
    pub(crate) fn detect_with_candidates(
        &self,
        photo: &RgbImage,
    ) -> (Vec<PersonDetection>, Vec<Detection>) {
        let search = |image: &RgbImage| {
            (
                self.merge(self.search_image(image, self.detection_options.max_side)),
                image.dimensions(),
            )
        };
        let (mut candidates, mut size) = search(photo);
        let quarter_turns = self.estimate_quarter_turns(photo, &candidates);
        if quarter_turns > 0 {
            (candidates, size) = search(&rotate_upright(photo, quarter_turns));
        }
        let confident =
            self.pair_merged(&candidates).into_iter().filter(|(_, is_confident)| *is_confident);
        let mut people: Vec<_> =
            confident.map(|(person, _)| person.rotate_boxes(size, quarter_turns)).collect();
        people.sort_by(|a, b| a.corners()[0].total_cmp(&b.corners()[0]));
        let rotate_back = |c: Candidate| {
            c.map_boxes(|corners| rotate_corners(corners, size, quarter_turns)).into()
        };
        (people, candidates.into_iter().map(rotate_back).collect())
    }

    /// Pairs a user's own `boxes`. If none is a face, the detector looks for one in each body.
    pub fn pair_given_boxes(
        &self,
        photo: &RgbImage,
        boxes: &[(Subject, PixelBox)],
    ) -> Vec<PersonDetection> {
        let to_candidate = |&(subject, region): &(Subject, PixelBox)| {
            Candidate::from(Detection { subject, corners: region.corners(), score: f32::NAN })
        };
        let mut candidates: Vec<_> = boxes.iter().map(to_candidate).collect();
        let lacks_faces = !candidates.is_empty() && !candidates.iter().any(is_face);
        if let Some(detector) = self.detector.as_ref().filter(|_| lacks_faces) {
            let detected =
                merge_candidates(detector.search_image(photo, self.detection_options.max_side));
            let threshold = detector.threshold(Subject::Face);
            candidates.extend(detected.into_iter().filter(|c| is_face(c) && c.score >= threshold));
        }
        let mut people = pair_faces_with_bodies(&candidates);
        people.retain(|person| person.score.is_none());
        people
    }

    /// The face in a crop of one person.
    pub(crate) fn detect_face_in_crop(&self, crop: &RgbImage) -> Option<Corners> {
        /// A crop up to this side is searched once at its own size, and a larger one like a photo.
        const MAX_SINGLE_SCALE_SIDE: u32 = 256;
        let detector = self.detector.as_ref().filter(|_| !crop.is_empty())?;
        let corners = [0.0, 0.0, crop.width() as f32, crop.height() as f32];
        let mut candidates = merge_candidates(match crop.width().max(crop.height()) {
            ..=MAX_SINGLE_SCALE_SIDE => {
                detector.search_regions(crop, &[(corners, 1.0)], Vec::new())
            }
            _ => detector.search_image(crop, None),
        });
        candidates.retain(|c| is_face(c) && c.score >= detector.threshold(Subject::Face));
        candidates.push(Detection { subject: Subject::Person, corners, score: f32::NAN }.into());
        pair_faces_with_bodies(&candidates)[0].face
    }

    /// The score from which a body is a person.
    pub(crate) fn get_person_threshold(&self) -> f32 {
        self.detection_options.confidence.unwrap_or_else(|| match (&self.detr, &self.detector) {
            (None, Some(detector)) => detector.threshold(Subject::Person),
            _ => DETR_THRESHOLD,
        })
    }

    /// The longer side of the finest scale for an image of `size`.
    pub(crate) fn choose_max_side(&self, size: [u32; 2]) -> u32 {
        self.detection_options.max_side.unwrap_or_else(|| Detector::choose_max_side(size))
    }

    /// The unmerged candidates of an upright image; see [`Detector::search_image`].
    pub(crate) fn search_image(&self, image: &RgbImage, max_side: Option<u32>) -> Vec<Candidate> {
        let Some(detector) = self.detector.as_ref().filter(|_| !image.is_empty()) else {
            return Vec::new();
        };
        let mut candidates = detector.search_image(image, max_side);
        if let Some(detr) = &self.detr {
            candidates.retain(is_face);
            let side = max_side.map_or(DETR_MAX_SIDE, |side| side.min(DETR_MAX_SIDE));
            candidates.extend(detr.find(image, side).into_iter().map(Candidate::from));
        }
        candidates
    }

    /// See [`Detector::search_regions`]. DETR searches only whole images.
    pub(crate) fn search_regions(
        &self,
        image: &RgbImage,
        regions: &[(Corners, f32)],
        coarser: Vec<Candidate>,
    ) -> Vec<Candidate> {
        match (&self.detr, &self.detector) {
            (None, Some(detector)) => detector.search_regions(image, regions, coarser),
            _ => coarser,
        }
    }

    /// Every possible person among unmerged `candidates`, from left to right, and whether each is
    /// confident enough to report.
    pub(crate) fn pair_candidates(
        &self,
        candidates: Vec<Candidate>,
    ) -> Vec<(PersonDetection, bool)> {
        let mut people = self.pair_merged(&self.merge(candidates));
        people.sort_by(|a, b| a.0.corners()[0].total_cmp(&b.0.corners()[0]));
        people
    }

    /// DETR predicts each body once, so only faces are merged beside it.
    fn merge(&self, candidates: Vec<Candidate>) -> Vec<Candidate> {
        let (overlapping, distinct): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|c| self.detr.is_none() || is_face(c));
        [merge_candidates(overlapping), distinct].concat()
    }

    fn pair_merged(&self, candidates: &[Candidate]) -> Vec<(PersonDetection, bool)> {
        let Some(detector) = &self.detector else { return Vec::new() };
        let (threshold, face_threshold) =
            (self.get_person_threshold(), detector.threshold(Subject::Face));
        let is_pairable = |c: &&Candidate| match c.subject {
            Subject::Person => c.score >= THRESHOLD_FRACTION_WITH_FACE * threshold,
            Subject::Face => c.score >= face_threshold,
        };
        let (pairable, faint): (Vec<_>, Vec<_>) = candidates.iter().partition(is_pairable);
        let mut people = pair_faces_with_bodies(&pairable.into_iter().copied().collect::<Vec<_>>());
        let faint_bodies = faint.into_iter().filter(|c| !is_face(c) && c.score >= MIN_BODY_SCORE);
        people.extend(pair_faces_with_bodies(&faint_bodies.copied().collect::<Vec<_>>()));
        // A given `confidence` is a lower bound on every reported score.
        let is_confident = |person: &PersonDetection| {
            person.score >= Some(threshold)
                || (person.face.is_some() && self.detection_options.confidence.is_none())
        };
        people.into_iter().map(|person| (person, is_confident(&person))).collect()
    }
}
