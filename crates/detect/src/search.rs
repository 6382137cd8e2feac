//! The search of an image at several scales.

use passant_imaging::{PixelBox, Preprocess, RgbImage, resize};
use passant_metrics::{Corners, Detection, Subject, compute_overlap_fraction};
use passant_nn::{Mode, Model, infer};
use passant_ops::map_parallel_no_grad;

use crate::detail::{COARSE_DETAIL_FRACTION, has_fine_detail};
use crate::nms::{apply_nms, penalise_nested_boxes};
use crate::pyramid::{View, choose_finest_scale, get_max_box_side, list_scales, list_tiles};
use crate::{Candidate, Detector};

const CLUSTER_IOU: f32 = 0.5;

/// Small photos are enlarged towards this longer side, and enlarged ones are not reduced below it.
const MIN_PHOTO_SIDE: f32 = 640.0;
const MAX_ENLARGEMENT: f32 = 4.0 / 3.0;

/// The longer side of the finest scale that the detail of `image` justifies.
fn choose_photo_side(image: &RgbImage) -> u32 {
    let longer_side = image.width().max(image.height()) as f32;
    let mut side = Detector::choose_max_side([image.width(), image.height()]) as f32;
    if side > MIN_PHOTO_SIDE && !has_fine_detail(image) {
        side = side.min(COARSE_DETAIL_FRACTION * longer_side);
    }
    side.max(MIN_PHOTO_SIDE.min(MAX_ENLARGEMENT * longer_side)) as u32
}

fn get_longer_side([x0, y0, x1, y1]: Corners) -> f32 {
    (x1 - x0).max(y1 - y0)
}

/// One candidate for each person and face among the overlapping results of a search, in descending
/// order of score.
pub fn merge_candidates(candidates: Vec<Candidate>) -> Vec<Candidate> {
    let mut candidates = apply_nms(candidates, CLUSTER_IOU);
    penalise_nested_boxes(&mut candidates);
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    candidates
}

impl Detector {
    /// The people and faces in an upright photo of any size.
    pub fn find(&self, image: &RgbImage) -> Vec<Detection> {
        let candidates = merge_candidates(self.search_image(image, None)).into_iter();
        candidates.filter(|c| c.score >= self.threshold(c.subject)).map(Into::into).collect()
    }

    /// The default longer side of the finest scale for an image of `size`.
    pub fn choose_max_side(size: [u32; 2]) -> u32 {
        (choose_finest_scale(size) * size[0].max(size[1]) as f32).round() as u32
    }

    /// The candidates of any score at each scale up to a longer side of `max_side`, before
    /// [`merge_candidates`]. The default is [`Self::choose_max_side`], adjusted for small and
    /// for enlarged photos.
    pub fn search_image(&self, image: &RgbImage, max_side: Option<u32>) -> Vec<Candidate> {
        let size = [image.width(), image.height()];
        if image.is_empty() {
            return Vec::new();
        }
        let max_side = max_side.unwrap_or_else(|| choose_photo_side(image));
        let finest = max_side as f32 / size[0].max(size[1]) as f32;
        let scales = list_scales(size, self.get_training_side(), finest);
        let whole = [0.0, 0.0, size[0] as f32, size[1] as f32];
        let search_view = |view| self.search_view(image, view);
        let coarsest =
            map_parallel_no_grad(list_tiles(whole, scales[0], size), search_view).concat();
        let add_scale = |coarser, &scale| self.search_regions(image, &[(whole, scale)], coarser);
        scales[1..].iter().fold(coarsest, add_scale)
    }

    /// Adds to the candidates of `coarser` scales those of `regions`, each at its scale factor. It
    /// leaves out boxes that an edge of a region cuts, people who are too large for its scale, and
    /// those people's parts.
    pub fn search_regions(
        &self,
        image: &RgbImage,
        regions: &[(Corners, f32)],
        coarser: Vec<Candidate>,
    ) -> Vec<Candidate> {
        let list_views = |&(region, scale): &(Corners, f32)| {
            let views = list_tiles(region, scale, [image.width(), image.height()]);
            views.into_iter().map(move |view| (view, scale))
        };
        let is_confident_person = |c: &&Candidate| c.subject == Subject::Person && c.score > 0.4;
        let people =
            apply_nms(coarser.iter().filter(is_confident_person).copied().collect(), CLUSTER_IOU);
        let search_view = |(view, scale): (View, f32)| {
            let mut candidates = self.search_view(image, view);
            drop_large_people(
                &mut candidates,
                &people,
                get_max_box_side(self.get_training_side(), scale),
            );
            candidates
        };
        let finer =
            map_parallel_no_grad(regions.iter().flat_map(list_views).collect(), search_view);
        [coarser, finer.concat()].concat()
    }

    fn get_training_side(&self) -> u32 {
        self.card().preprocess.width.max(self.card().preprocess.height)
    }

    /// The candidates of one view, in the coordinates of `image`.
    fn search_view(&self, image: &RgbImage, view: View) -> Vec<Candidate> {
        let View { region, size: [width, height] } = view;
        let input = Preprocess { width, height, ..self.card().preprocess };
        let is_whole = region == [0.0, 0.0, image.width() as f32, image.height() as f32];
        let crop = (!is_whole).then(|| PixelBox::new(region).and_then(|region| region.crop(image)));
        let Ok(crop) = crop.transpose() else { return Vec::new() };
        let pixels = resize(crop.as_ref().unwrap_or(image), width, height, input.filter);
        let outputs = infer(&pixels, &input, self.parameters(), |x| self.forward(x, Mode::Eval));
        let cells = outputs
            .as_slice()
            .expect("one row is contiguous")
            .chunks(self.config().get_cell_length());
        let candidates = cells.flat_map(Candidate::decode_cell);
        candidates.filter_map(|c| view.map_to_image(c, [image.width(), image.height()])).collect()
    }
}

/// Drops the `candidates` that are longer than `max_side`, and each body that is a large part of such
/// a person among `people`: it is that person's head and shoulders.
fn drop_large_people(candidates: &mut Vec<Candidate>, people: &[Candidate], max_side: f32) {
    let large_people: Vec<_> =
        people.iter().filter(|c| get_longer_side(c.corners) > max_side).collect();
    candidates.retain(|&Candidate { subject, corners, .. }| {
        let is_part_of = |whole: &&Candidate| {
            compute_overlap_fraction(corners, whole.corners) > 0.75
                && corners[2] - corners[0] > 0.3 * (whole.corners[2] - whole.corners[0])
        };
        get_longer_side(corners) <= max_side
            && (subject == Subject::Face || !large_people.iter().any(is_part_of))
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fine_scale_drops_the_shoulders_of_a_large_person_but_not_a_face_or_someone_behind() {
        let create = |subject, corners| Candidate::from(Detection { subject, corners, score: 0.8 });
        let whole = create(Subject::Person, [300.0, 100.0, 600.0, 1000.0]);
        let expected = [
            create(Subject::Face, [400.0, 120.0, 500.0, 240.0]),
            create(Subject::Person, [305.0, 200.0, 345.0, 320.0]),
        ];
        let mut candidates = expected.to_vec();
        candidates.push(create(Subject::Person, [360.0, 100.0, 540.0, 290.0]));
        drop_large_people(&mut candidates, &[whole], 300.0);
        assert_eq!(candidates, expected);
    }
}
