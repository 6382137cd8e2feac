//! Where and at which scale the detector searches the frames of a video.
//!
//! Every key frame is searched at a coarse scale. The finest scale covers the whole of some key
//! frames, and only the surroundings of small tracks in the others.

use passant_detect::Candidate;
use passant_imaging::RgbImage;
use passant_metrics::{Corners, Subject, area, iou};
use passant_ops::map_parallel_no_grad;

use super::boxes::get_tracked_box;
use super::confirmation::ScoredDetection;
use super::schedule::{FineSearch, Segment};
use super::timeline::{BoxOrigin, TrackedBox, TrackedFrame};
use crate::Describer;

/// The number of pixels in a key frame at the coarse scale.
const COARSE_PIXEL_COUNT: f32 = 960.0 * 540.0;
/// A finest scale within this ratio of the coarse one replaces it.
const MIN_SCALE_RATIO: f32 = 1.25;
/// A track whose longer side has fewer pixels at the coarse scale is searched at the finest,
/// unless the coarse scale detects it confidently.
const MIN_COARSE_SIDE: f32 = 64.0;
/// The margin around a searched box, as a fraction of its longer side.
const REGION_MARGIN: f32 = 0.3;
/// The sides of a region are multiples of this at its scale, so that the detector need not stretch it.
const REGION_SIDE_MULTIPLE: f32 = 32.0;
/// The longer side of an extrapolated box at the scale at which it is verified.
const VERIFICATION_SIDE: f32 = 96.0;
/// A detection with this relative score and this IoU verifies an extrapolated box.
const MIN_VERIFICATION_SCORE: f32 = 0.8;
const MIN_VERIFICATION_IOU: f32 = 0.4;

/// The scale factors of one frame.
struct Scales {
    size: [f32; 2],
    coarse: f32,
    finest: f32,
}

impl Scales {
    fn new(describer: &Describer, image: &RgbImage) -> Self {
        let size = [image.width() as f32, image.height() as f32];
        let max_side = describer.choose_max_side([image.width(), image.height()]);
        let finest = max_side as f32 / size[0].max(size[1]);
        let coarse = (COARSE_PIXEL_COUNT / (size[0] * size[1])).sqrt();
        Self {
            size,
            coarse: if finest < MIN_SCALE_RATIO * coarse { finest } else { coarse },
            finest,
        }
    }

    fn get_max_side(&self, fine_search: FineSearch) -> u32 {
        let scale = match fine_search {
            FineSearch::WholeFrame => self.finest,
            FineSearch::TrackRegions => self.coarse,
        };
        (scale * self.size[0].max(self.size[1])).round() as u32
    }

    /// The regions around the small tracks among `predictions` that match none of the `detected` boxes.
    fn select_regions(
        &self,
        predictions: impl Iterator<Item = (Corners, [f32; 2])>,
        detected: &[Corners],
    ) -> Vec<(Corners, f32)> {
        let mut regions = Vec::new();
        for (corners, deviations) in predictions.filter(|_| self.coarse < self.finest) {
            let side = get_longer_side(corners);
            let margins =
                deviations.map(|deviation| (REGION_MARGIN * side + 2.0 * deviation).min(side));
            let region = expand_box(corners, margins);
            let is_in_frame = (0..2).all(|i| region[i] < self.size[i] && region[i + 2] > 0.0);
            let is_detected = detected.iter().any(|&other| iou(other, corners) > 0.5);
            if is_in_frame && !is_detected && side * self.coarse < MIN_COARSE_SIDE {
                insert_region(&mut regions, region);
            }
        }
        regions.into_iter().map(|region| self.fit_region(region, self.finest)).collect()
    }

    /// Enlarges `region` to a size that the detector takes at `scale`, and moves it into the frame.
    fn fit_region(&self, region: Corners, scale: f32) -> (Corners, f32) {
        let unit = REGION_SIDE_MULTIPLE / scale;
        let [(x0, x1), (y0, y1)] = [0, 1].map(|axis| {
            let (start, end) = (region[axis].max(0.0), region[axis + 2].min(self.size[axis]));
            let side = (((end - start) / unit).ceil().max(2.0) * unit).min(self.size[axis]);
            let start = (start.midpoint(end) - side / 2.0).min(self.size[axis] - side).max(0.0);
            (start, start + side)
        });
        ([x0, y0, x1, y1], scale)
    }
}

/// The whole-frame candidates of each segment's key frame.
pub(super) fn search_key_frames(describer: &Describer, batch: &[Segment]) -> Vec<Vec<Candidate>> {
    let mut results = vec![Vec::new(); batch.len()];
    for kind in [FineSearch::WholeFrame, FineSearch::TrackRegions] {
        let jobs =
            batch.iter().zip(&mut results).filter(|(segment, _)| segment.fine_search == kind);
        map_parallel_no_grad(jobs.collect(), |(segment, result)| {
            let image = &segment.key_frame.image;
            let max_side = Scales::new(describer, image).get_max_side(kind);
            *result = describer.search_image(image, Some(max_side));
        });
    }
    results
}

/// Adds to the whole-frame `candidates` those around the small tracks among `predictions`, which
/// are boxes with the standard deviations of their positions.
pub(super) fn complete_search(
    describer: &Describer,
    segment: &Segment,
    candidates: Vec<Candidate>,
    predictions: impl Iterator<Item = (Corners, [f32; 2])>,
) -> Vec<ScoredDetection> {
    let image = &segment.key_frame.image;
    let scales = Scales::new(describer, image);
    let threshold = describer.get_person_threshold();
    let confident =
        candidates.iter().filter(|c| c.subject == Subject::Person && c.score >= threshold);
    let regions = match segment.fine_search {
        FineSearch::WholeFrame => Vec::new(),
        FineSearch::TrackRegions => {
            scales.select_regions(predictions, &confident.map(|c| c.corners).collect::<Vec<_>>())
        }
    };
    score_candidates(describer, describer.search_regions(image, &regions, candidates))
}

/// Replaces each extrapolated box by a detection at its position, or removes it. This finds the
/// exact frame in which a person appears or disappears between two key frames.
pub(super) fn verify_extrapolated_boxes(describer: &Describer, frames: &mut [TrackedFrame]) {
    let is_extrapolated = |origin| origin == BoxOrigin::Extrapolated;
    let frames = frames.iter_mut().filter(|f| f.boxes.iter().any(|b| is_extrapolated(b.origin)));
    map_parallel_no_grad(frames.collect(), |TrackedFrame { frame, boxes }| {
        let scales = Scales::new(describer, &frame.image);
        let mut unverified: Vec<_> = boxes.extract_if(.., |b| is_extrapolated(b.origin)).collect();
        let get_region = |corners| {
            let side = get_longer_side(corners);
            let scale = (VERIFICATION_SIDE / side).min(scales.finest);
            scales.fit_region(expand_box(corners, [REGION_MARGIN * side; 2]), scale)
        };
        let regions: Vec<_> =
            unverified.iter().map(|b| get_region(get_tracked_box(&b.detection))).collect();
        let candidates = describer.search_regions(&frame.image, &regions, Vec::new());
        let min_score =
            describer.detection_options.confidence.map_or(MIN_VERIFICATION_SCORE, |_| 1.0);
        for ScoredDetection { detection, relative_score } in score_candidates(describer, candidates)
        {
            let compute_iou = |other| iou(get_tracked_box(&detection), get_tracked_box(other));
            // A detection that fits another track's box better is that person.
            let min_iou = boxes
                .iter()
                .map(|b| compute_iou(&b.detection))
                .fold(MIN_VERIFICATION_IOU, f32::max);
            let overlaps = unverified.iter().map(|b| compute_iou(&b.detection)).enumerate();
            if let Some((index, overlap)) = overlaps.max_by(|a, b| a.1.total_cmp(&b.1))
                && overlap > min_iou
                && relative_score >= min_score
            {
                let id = unverified.remove(index).id;
                boxes.push(TrackedBox { id, detection, origin: BoxOrigin::Detected });
            }
        }
    });
}

fn score_candidates(describer: &Describer, candidates: Vec<Candidate>) -> Vec<ScoredDetection> {
    let threshold = describer.get_person_threshold().max(f32::EPSILON);
    let people = describer.pair_candidates(candidates).into_iter();
    people
        .map(|(detection, is_confident)| {
            let ratio = detection.score.unwrap_or(0.0) / threshold;
            ScoredDetection {
                detection,
                relative_score: if is_confident { ratio.max(1.0) } else { ratio },
            }
        })
        .collect()
}

fn get_longer_side([x0, y0, x1, y1]: Corners) -> f32 {
    (x1 - x0).max(y1 - y0)
}

fn expand_box([x0, y0, x1, y1]: Corners, [dx, dy]: [f32; 2]) -> Corners {
    [x0 - dx, y0 - dy, x1 + dx, y1 + dy]
}

/// Adds `region` to `regions`, merged with each one with which that saves pixels.
fn insert_region(regions: &mut Vec<Corners>, mut region: Corners) {
    let enclose =
        |a: Corners, b: Corners| [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])];
    // The factor allows for the rounding of each region's size and for a fixed cost of each.
    let is_cheaper = |a: Corners, b: Corners| area(enclose(a, b)) < 1.3 * (area(a) + area(b));
    while let Some(index) = regions.iter().position(|&other| is_cheaper(other, region)) {
        region = enclose(regions.swap_remove(index), region);
    }
    regions.push(region);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_small_tracks_that_the_coarse_scale_missed_get_a_region_inside_the_frame() {
        let scales = Scales { size: [3840.0, 2160.0], coarse: 0.25, finest: 0.5 };
        let [missed, detected, large, outside] = [
            [10.0, 1950.0, 90.0, 2150.0],
            [900.0, 0.0, 980.0, 200.0],
            [2000.0, 0.0, 2400.0, 1000.0],
            [5000.0, 0.0, 5080.0, 200.0],
        ];
        let predictions = [missed, detected, large, outside].map(|corners| (corners, [0.0; 2]));
        let regions = scales.select_regions(predictions.into_iter(), &[detected]);
        assert_eq!(regions, [([0.0, 1840.0, 192.0, 2160.0], 0.5)]);
    }
}
