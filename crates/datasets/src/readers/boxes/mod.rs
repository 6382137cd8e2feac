//! Boxes around people and faces, from tables and from the exports of labelling tools. Every format
//! is first read into [`BoxAnnotations`], which opens no image.

mod coco;
mod export;
mod sidecars;
mod table;
mod xml;
mod yolo;

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

pub(super) use export::Export;
use passant_metrics::{Corners, GroundTruthBox, Subject};
pub(super) use table::{has_only_boxes, read_table};

use super::cells::normalise_value;
use super::{UNSTATED_TERMS, get_file_name};
use crate::error::{DataError, Result};
use crate::prefetch::map_in_chunks;
use crate::{Column, Dataset, Options, Sample, Task};

/// The most names that one message lists.
const MAX_LISTED_NAMES: usize = 8;

/// The unit of an annotation's coordinates.
#[derive(Clone, Copy, Debug, PartialEq)]
enum CoordinateSpace {
    /// Pixels of the image.
    Pixels,
    /// Pixels of an image of this `[width, height]`, which may have been resized since.
    DeclaredSize([f32; 2]),
    /// Fractions of the image's width and height.
    Fractions,
}

impl CoordinateSpace {
    /// Tools write a size of 0 when they do not know it.
    fn from_size(width: Option<f32>, height: Option<f32>) -> Self {
        match (width, height) {
            (Some(width), Some(height)) if width > 0.0 && height > 0.0 => {
                Self::DeclaredSize([width, height])
            }
            _ => Self::Pixels,
        }
    }
}

/// One image and its boxes.
#[derive(Debug)]
pub(crate) struct AnnotatedImage {
    /// The image's name in the annotations. For YOLO and VOC it is the absolute path of the
    /// annotation file without its extension.
    pub name: String,
    /// The resolved path, split and row. It has no labels or boxes.
    pub sample: Sample,
    space: CoordinateSpace,
    boxes: Vec<GroundTruthBox>,
}

impl AnnotatedImage {
    fn new(name: impl Into<String>, image: PathBuf, space: CoordinateSpace) -> Self {
        let sample = Sample { image, ..Sample::default() };
        Self { name: name.into(), sample, space, boxes: Vec::new() }
    }

    /// The boxes in pixels of the upright image, whose `(width, height)` is `size`. It is an error if
    /// the declared size has another aspect ratio.
    pub fn scale_boxes(&self, size: (u32, u32)) -> Result<Vec<GroundTruthBox>, String> {
        let (width, height) = (size.0 as f32, size.1 as f32);
        let [x_scale, y_scale] = match self.space {
            _ if self.boxes.is_empty() => [1.0; 2],
            CoordinateSpace::Pixels => [1.0; 2],
            CoordinateSpace::Fractions => [width, height],
            CoordinateSpace::DeclaredSize([declared_width, declared_height]) => {
                // Resizing rounds each side of the smaller image by up to a pixel.
                let tolerance = 1.0 / width.min(declared_width) + 1.0 / height.min(declared_height);
                let scales = [width / declared_width, height / declared_height];
                if (scales[0] / scales[1]).ln().abs() > tolerance {
                    let cause = match (width, height) == (declared_height, declared_width) {
                        true => "it was rotated, or labelled without its EXIF orientation",
                        false => "it was cropped or stretched after labelling",
                    };
                    return Err(format!(
                        "the boxes of {} are for {declared_width} x {declared_height} pixels, but \
                         the image has {width} x {height}: {cause}. Use the image that was \
                         labelled, or correct the annotation",
                        self.sample.image.display()
                    ));
                }
                scales
            }
        };
        let scale =
            |[x0, y0, x1, y1]: Corners| [x0 * x_scale, y0 * y_scale, x1 * x_scale, y1 * y_scale];
        let scale_box = |original: &GroundTruthBox| GroundTruthBox {
            corners: scale(original.corners),
            head: original.head.map(scale),
            ..*original
        };
        Ok(self.boxes.iter().map(scale_box).collect())
    }
}

/// The images and boxes of one or more annotation files.
#[derive(Default)]
pub(crate) struct BoxAnnotations {
    pub images: Vec<AnnotatedImage>,
    /// Every file that was read.
    pub files: Vec<PathBuf>,
    pub notes: Vec<String>,
    /// The number of boxes of each category that is neither a person nor a face.
    skipped_categories: BTreeMap<String, usize>,
    /// For each box without area, the index of its image.
    empty_boxes: Vec<usize>,
}

impl BoxAnnotations {
    /// Adds `image` and returns its index.
    fn add_image(&mut self, image: AnnotatedImage) -> usize {
        self.images.push(image);
        self.images.len() - 1
    }

    /// The subject of a box of `category`. If it has none, the box is counted as skipped.
    fn classify_box(&mut self, category: &str) -> Option<Subject> {
        parse_category(category).or_else(|| self.skip_box(category))
    }

    fn skip_box(&mut self, category: &str) -> Option<Subject> {
        *self.skipped_categories.entry(category.into()).or_default() += 1;
        None
    }

    /// Adds a box to the image at `index`. A box without area is skipped, and an inverted one is an
    /// error.
    fn add_box(&mut self, index: usize, ground_truth: GroundTruthBox) -> Result<(), String> {
        let corners @ [x0, y0, x1, y1] = ground_truth.corners;
        if x0 > x1 || y0 > y1 || !corners.iter().all(|corner| corner.is_finite()) {
            return Err(format!("the box {corners:?} is inverted: it needs x0 < x1 and y0 < y1"));
        }
        if x0 == x1 || y0 == y1 {
            self.empty_boxes.push(index);
        } else if self.images[index].space != CoordinateSpace::Fractions
            && corners.iter().all(|corner| (0.0..=1.0).contains(corner))
        {
            return Err(format!("the box {corners:?} is in fractions of the image: give pixels"));
        } else {
            self.images[index].boxes.push(ground_truth);
        }
        Ok(())
    }

    /// Reports the per-box attributes that an export has, since no task reads them.
    fn note_unread_attributes(&mut self, names: impl ExactSizeIterator<Item = impl Display>) {
        if names.len() > 0 {
            self.notes.push(format!(
                "leaving out the box attributes {}: attributes are learnt from a table \
                 (docs/own-data.md)",
                format_names(names)
            ));
        }
    }

    /// Adds notes for the skipped boxes. It is an error if every box is of another category.
    fn finish(mut self, path: &Path) -> Result<Self> {
        let mut categories = Vec::from_iter(std::mem::take(&mut self.skipped_categories));
        categories.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let names = format_names(categories.iter().map(|(name, _)| name));
        let skipped_count: usize = categories.iter().map(|(_, count)| count).sum();
        if skipped_count > 0 && self.images.iter().all(|image| image.boxes.is_empty()) {
            let cause = format!(
                "no box is of a category called person or face; the categories are {names}. \
                 Rename the one that marks people to `person`"
            );
            return Err(DataError::file(path, cause));
        }
        if skipped_count > 0 {
            self.notes.push(format!(
                "leaving out {skipped_count} boxes that are neither people nor faces: {names}"
            ));
        }
        if let Some(&index) = self.empty_boxes.first() {
            let (count, image) =
                (self.empty_boxes.len(), self.images[index].sample.image.display());
            self.notes.push(format!(
                "leaving out {count} boxes with zero width or height, the first in {image}"
            ));
        }
        // The files of one export repeat the same notes.
        let mut seen = HashSet::new();
        self.notes.retain(|note| seen.insert(note.clone()));
        Ok(self)
    }

    /// Converts the boxes to pixels, which reads the header of each image whose size matters.
    pub(super) fn into_dataset(self, path: &Path, options: &Options) -> Result<Dataset> {
        let build_sample = |image: &AnnotatedImage| {
            let needs_size = image.space != CoordinateSpace::Pixels && !image.boxes.is_empty();
            let size = needs_size.then(|| passant_imaging::read_dimensions(&image.sample.image));
            // A missing or unreadable image is reported when the set is checked or loaded.
            let boxes = match size {
                Some(Ok(size)) => image.scale_boxes(size)?,
                _ => image.boxes.clone(),
            };
            Ok::<_, String>(Sample { ground_truth_boxes: Some(boxes), ..image.sample.clone() })
        };
        let samples = map_in_chunks(self.images, build_sample).collect::<Result<Vec<_>, _>>();
        let mut samples = samples.map_err(|cause| DataError::file(path, cause))?;
        Subject::ALL.into_iter().for_each(|subject| add_presence_labels(&mut samples, subject));

        let columns = Subject::ALL.map(|subject| Column::new(subject.name())).into();
        let absolute = std::path::absolute(path).map_err(DataError::io(path))?;
        Ok(Dataset {
            task: Task::Detect,
            notes: self.notes,
            stratify_validation: !options.legacy_split,
            ..Dataset::attributes(&get_file_name(&absolute), UNSTATED_TERMS, columns, samples)
        })
    }
}

/// Appends to each sample's labels whether it contains `subject`. A set that has no box of `subject`
/// does not annotate it, so in its non-empty images `subject` is ignored everywhere.
fn add_presence_labels(samples: &mut [Sample], subject: Subject) {
    let contains_subject =
        |sample: &Sample| sample.ground_truth_boxes.iter().flatten().any(|b| b.subject == subject);
    let is_annotated = samples.iter().any(contains_subject);
    for sample in samples {
        let label = f32::from(contains_subject(sample));
        let boxes = sample.ground_truth_boxes.get_or_insert_default();
        if is_annotated || boxes.is_empty() {
            sample.labels.push(label);
        } else {
            let whole_image = GroundTruthBox::new(subject, [0.0, 0.0, 1e6, 1e6]);
            boxes.push(GroundTruthBox { ignore: true, ..whole_image });
            sample.labels.push(f32::NAN);
        }
    }
}

/// The subject that `name` denotes exactly.
fn parse_subject(name: &str) -> Option<Subject> {
    // This is called for each of up to a million boxes, which nearly all have an exact name.
    if let Some(subject) = Subject::ALL.into_iter().find(|subject| subject.name() == name) {
        return Some(subject);
    }
    match normalise_value(name.trim()).as_str() {
        "person" | "persons" | "people" | "pedestrian" | "pedestrians" | "body" | "human"
        | "humans" => Some(Subject::Person),
        "face" | "faces" => Some(Subject::Face),
        _ => None,
    }
}

/// The subject of the category `name`, which may also be a kind of person.
fn parse_category(name: &str) -> Option<Subject> {
    const PERSON_KINDS: &str = "man men woman women boy girl child children adult worker workers";
    let is_person_kind = || {
        let key = normalise_value(name.trim());
        PERSON_KINDS.split(' ').any(|kind| kind == key)
    };
    parse_subject(name).or_else(|| is_person_kind().then_some(Subject::Person))
}

/// The first [`MAX_LISTED_NAMES`] of `names` in backticks, and the number of the others.
fn format_names(names: impl ExactSizeIterator<Item = impl Display>) -> String {
    let other_count = names.len().saturating_sub(MAX_LISTED_NAMES);
    let listed: Vec<_> = names.take(MAX_LISTED_NAMES).map(|name| format!("`{name}`")).collect();
    match other_count {
        0 => listed.join(", "),
        _ => format!("{} and {other_count} more", listed.join(", ")),
    }
}

/// The axis-aligned box around `points`.
fn compute_bounding_box(points: impl IntoIterator<Item = [f32; 2]>) -> Corners {
    let empty = [f32::INFINITY, f32::INFINITY, f32::NEG_INFINITY, f32::NEG_INFINITY];
    points
        .into_iter()
        .fold(empty, |[x0, y0, x1, y1], [x, y]| [x0.min(x), y0.min(y), x1.max(x), y1.max(y)])
}

/// The axis-aligned box around `corners` after a clockwise rotation by `degrees` around `pivot`.
fn rotate_box(corners: Corners, degrees: f32, pivot: [f32; 2]) -> Corners {
    if degrees == 0.0 {
        return corners;
    }
    let ((sin, cos), [x0, y0, x1, y1]) = (degrees.to_radians().sin_cos(), corners);
    compute_bounding_box([[x0, y0], [x1, y0], [x1, y1], [x0, y1]].map(|[x, y]| {
        let (dx, dy) = (x - pivot[0], y - pivot[1]);
        [pivot[0] + dx * cos - dy * sin, pivot[1] + dx * sin + dy * cos]
    }))
}
