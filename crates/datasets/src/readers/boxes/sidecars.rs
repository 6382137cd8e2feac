//! The images of annotation files that are named after them, as in YOLO and VOC.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::Options;
use crate::error::Result;
use crate::image_paths::is_annotation_directory;
use crate::readers::{get_parent, list_directory};

/// The images in one directory, by file stem.
#[derive(Default)]
pub(super) struct ImageDirectory {
    pub path: PathBuf,
    pub images_by_stem: BTreeMap<OsString, Vec<PathBuf>>,
}

impl ImageDirectory {
    fn read(path: &Path) -> Result<Self> {
        let mut directory = Self { path: path.into(), ..Self::default() };
        if Path::new(".").join(path).is_dir() {
            let entries = list_directory(path)?.into_iter();
            for image in entries.filter(|entry| passant_imaging::has_image_extension(entry)) {
                let stem = image.file_stem().unwrap_or_default().to_owned();
                directory.images_by_stem.entry(stem).or_default().push(image);
            }
        }
        Ok(directory)
    }

    /// The images with the stem of the annotation file `file`.
    pub fn find_images(&self, file: &Path) -> &[PathBuf] {
        file.file_stem().and_then(|stem| self.images_by_stem.get(stem)).map_or(&[], Vec::as_slice)
    }
}

/// Finds the image directory of each annotation directory. Each directory is listed once.
pub(super) struct SidecarLocator<'a> {
    /// The file or directory that the user named.
    pub root: &'a Path,
    pub images: Option<&'a Path>,
    directories: HashMap<PathBuf, ImageDirectory>,
}

impl<'a> SidecarLocator<'a> {
    pub fn new(root: &'a Path, options: &'a Options) -> Self {
        Self { root, images: options.images.as_deref(), directories: HashMap::new() }
    }

    /// The candidate directory that has images for most of `files`, which share one directory.
    pub fn find_directory(&mut self, files: &[PathBuf]) -> Result<&ImageDirectory> {
        let mut best = None;
        for candidate in self.list_candidates(get_parent(&files[0])) {
            if !self.directories.contains_key(&candidate) {
                self.directories.insert(candidate.clone(), ImageDirectory::read(&candidate)?);
            }
            let directory = &self.directories[&candidate];
            let match_count = files.iter().filter(|f| !directory.find_images(f).is_empty()).count();
            let score = (match_count, !directory.images_by_stem.is_empty());
            if best.as_ref().is_none_or(|(best_score, _)| score > *best_score) {
                best = Some((score, candidate));
            }
            if match_count == files.len() {
                break;
            }
        }
        Ok(&self.directories[&best.expect("there is always a candidate").1])
    }

    /// For `set/labels/train`: itself, `set/images/train`, `set/JPEGImages/train` and `set/train`.
    /// With `--images DIR`: `DIR/train` and `DIR`.
    fn list_candidates(&self, directory: &Path) -> Vec<PathBuf> {
        let absolute = std::path::absolute(Path::new(".").join(directory)).unwrap_or_default();
        let split_path = [directory, &absolute].into_iter().find_map(|path| {
            let is_match = |part: &&Path| part.file_name().is_some_and(is_annotation_directory);
            let annotation_root = path.ancestors().find(is_match)?;
            Some((get_parent(annotation_root), path.strip_prefix(annotation_root).ok()?))
        });
        let mut candidates = Vec::new();
        if let Some(images) = self.images {
            let relative = directory.strip_prefix(self.root).ok();
            let subdirectories = split_path.map(|(_, subset)| subset).into_iter().chain(relative);
            candidates.extend(subdirectories.map(|subdirectory| images.join(subdirectory)));
            candidates.push(images.into());
        } else {
            candidates.push(directory.into());
            if let Some((parent, subset)) = split_path {
                candidates
                    .extend(["images", "JPEGImages", ""].map(|n| parent.join(n).join(subset)));
            }
        }
        candidates
    }
}

/// The name by which `--boxes` matches an input to the annotation file `file`.
pub(super) fn format_image_name(file: &Path) -> String {
    let absolute = std::path::absolute(file).unwrap_or_else(|_| file.into());
    absolute.with_extension("").to_string_lossy().into_owned()
}

/// The path that is reported for the missing image of the annotation file `file`.
pub(super) fn format_missing_path(directory: &ImageDirectory, file: &Path) -> PathBuf {
    directory.path.join(file.file_name().unwrap_or_default()).with_extension("jpg")
}
