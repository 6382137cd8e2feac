//! The boxes of an annotation file, matched to a list of input images.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use passant_imaging::PixelBox;
use passant_metrics::Subject;

use crate::duplicates::hash_file;
use crate::error::{DataError, Result};
use crate::image_paths::{is_from_other_root, split_name, strip_upload_prefix};
use crate::readers::{AnnotatedImage, read_box_annotations};

/// A user's boxes for each input image, in place of a detector's.
///
/// An annotation belongs to the input that is the file it names. Failing that, it belongs to the
/// input whose path ends with its name, unless the named file exists and has other contents.
#[derive(Debug)]
pub struct GivenBoxes {
    /// Messages for the user, such as the number of skipped boxes.
    pub notes: Vec<String>,
    /// Every annotation file that was read.
    pub files: Vec<PathBuf>,
    path: PathBuf,
    images: Vec<AnnotatedImage>,
    matches: HashMap<PathBuf, Match>,
}

/// Indices into [`GivenBoxes::images`].
#[derive(Debug)]
enum Match {
    /// All of these annotate the input.
    Resolved(Vec<usize>),
    /// These two fit the input's path equally well.
    Ambiguous(usize, usize),
}

impl GivenBoxes {
    /// Reads the annotation file or directory at `path` and matches it to `inputs`, in linear time.
    /// `images` is the directory that its image names are relative to, if its layout does not
    /// determine that. It is an error if no input is annotated.
    pub fn read(path: &Path, images: Option<&Path>, inputs: &[&Path]) -> Result<Self> {
        let annotations = read_box_annotations(path, images)?;
        let mut boxes = Self {
            notes: annotations.notes,
            files: annotations.files,
            path: path.into(),
            images: annotations.images,
            matches: HashMap::new(),
        };
        boxes.match_inputs(inputs)?;
        if boxes.matches.is_empty() {
            let example = boxes.images.first().map_or_default(|image| {
                format!(". Its first image is {}", image.sample.image.display())
            });
            return Err(DataError::file(path, format!("it names none of the inputs{example}")));
        }
        Ok(boxes)
    }

    /// The boxes of `input` in pixels, given the `(width, height)` of the upright image. Ignored
    /// regions are left out. It is an error if `input` is not annotated or a box lies outside it.
    pub fn get_boxes(&self, input: &Path, size: (u32, u32)) -> Result<Vec<(Subject, PixelBox)>> {
        let build_error = |cause: String| DataError::file(&self.path, cause);
        let indices = match self.matches.get(input) {
            Some(Match::Resolved(indices)) => indices,
            Some(&Match::Ambiguous(first, second)) => {
                let (first, second) = (&self.images[first].name, &self.images[second].name);
                return Err(build_error(format!(
                    "both `{first}` and `{second}` may be this image: pass --images"
                )));
            }
            None => return Err(build_error("it does not name this image".into())),
        };
        let mut regions = Vec::new();
        for &index in indices {
            let boxes = self.images[index].scale_boxes(size).map_err(build_error)?;
            for ground_truth in boxes.iter().filter(|ground_truth| !ground_truth.ignore) {
                let corners @ [x0, y0, x1, y1] = ground_truth.corners;
                let (width, height) = size;
                if x1 <= 0.0 || y1 <= 0.0 || x0 >= width as f32 || y0 >= height as f32 {
                    return Err(build_error(format!(
                        "the box {corners:?} lies outside the {width} x {height} image"
                    )));
                }
                let region = PixelBox::new(corners).map_err(|e| build_error(e.to_string()))?;
                regions.push((ground_truth.subject, region));
            }
        }
        Ok(regions)
    }

    fn match_inputs(&mut self, inputs: &[&Path]) -> Result<()> {
        let mut by_file = HashMap::<PathBuf, Vec<usize>>::new();
        for (index, image) in self.images.iter().enumerate() {
            if let Ok(file) = image.sample.image.canonicalize() {
                by_file.entry(file).or_default().push(index);
            }
        }
        let (mut is_matched, mut unmatched_inputs) = (vec![false; self.images.len()], Vec::new());
        for &input in inputs {
            let file = input.canonicalize().unwrap_or_else(|_| input.into());
            match by_file.get(&file) {
                Some(indices) => {
                    indices.iter().for_each(|&index| is_matched[index] = true);
                    self.matches.insert(input.into(), Match::Resolved(indices.clone()));
                }
                None => unmatched_inputs.push((input, file)),
            }
        }
        if unmatched_inputs.is_empty() {
            return Ok(());
        }
        let mut by_suffix = HashMap::<String, Vec<usize>>::new();
        for (index, image) in self.images.iter().enumerate().filter(|(i, _)| !is_matched[*i]) {
            for suffix in list_name_suffixes(image) {
                by_suffix.entry(suffix).or_default().push(index);
            }
        }
        self.match_suffixes(&by_suffix, &unmatched_inputs)
    }

    /// Each input takes the annotation that shares the longest path suffix with it, and each
    /// annotation keeps the input that shares the longest. `inputs` includes canonical paths.
    fn match_suffixes(
        &mut self,
        by_suffix: &HashMap<String, Vec<usize>>,
        inputs: &[(&Path, PathBuf)],
    ) -> Result<()> {
        let mut claims = Vec::new();
        for (input, file) in inputs {
            match find_longest_suffix(by_suffix, input) {
                Some((depth, &[index])) => claims.push((depth, index, *input, file)),
                Some((_, &[first, second, ..])) => {
                    self.matches.insert(input.into(), Match::Ambiguous(first, second));
                }
                _ => {}
            }
        }
        claims.sort_by_key(|&(depth, ..)| std::cmp::Reverse(depth));
        let (mut owners, mut hashes) = (HashMap::new(), HashMap::new());
        for (depth, index, input, file) in claims {
            let image = &self.images[index];
            let hash = hashes.entry(index).or_insert_with(|| hash_file(&image.sample.image).ok());
            if let Some(expected) = *hash {
                if hash_file(input).is_ok_and(|actual| actual == expected) {
                    self.matches.insert(input.into(), Match::Resolved(vec![index]));
                }
                continue;
            }
            let (owner_depth, owner) = *owners.entry(index).or_insert((depth, file));
            if owner == file {
                self.matches.insert(input.into(), Match::Resolved(vec![index]));
            } else if owner_depth == depth {
                let cause = format!(
                    "several inputs are called `{}`, such as {} and {}: give its directory too, \
                     or pass --images",
                    image.name,
                    owner.display(),
                    file.display()
                );
                return Err(DataError::file(&self.path, cause));
            }
        }
        Ok(())
    }
}

/// The path suffixes by which an input may be the image: its whole name, and also shorter suffixes
/// if the leading directories are not this machine's.
fn list_name_suffixes(image: &AnnotatedImage) -> Vec<String> {
    let components = split_name(&image.name);
    if !is_from_other_root(&image.name) {
        return vec![components.join("/")];
    }
    let original_name = components.last().and_then(|name| strip_upload_prefix(name));
    let suffixes = (0..components.len()).map(|start| components[start..].join("/"));
    suffixes.chain(original_name.map(String::from)).collect()
}

/// The number of components in the longest suffix of `input` that is a key of `by_suffix`, and that
/// key's value. YOLO and VOC names have no extension.
fn find_longest_suffix<'a>(
    by_suffix: &'a HashMap<String, Vec<usize>>,
    input: &Path,
) -> Option<(usize, &'a [usize])> {
    let absolute = std::path::absolute(input).ok()?;
    let components: Vec<_> = absolute.iter().skip(1).map(|part| part.to_string_lossy()).collect();
    (0..components.len()).find_map(|start| {
        let suffix = components[start..].join("/");
        let stem = || by_suffix.get(Path::new(&suffix).with_extension("").to_str()?);
        Some((components.len() - start, by_suffix.get(&suffix).or_else(stem)?.as_slice()))
    })
}
