//! The expansion of directories into inputs.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use passant_imaging::{Content, classify, has_image_extension};
use passant_video::{VideoClassifier, has_video_extension};
use walkdir::WalkDir;

use super::open::read_prefix;
use super::{Input, SkipReason, SkippedFiles};
use crate::Crop;

type OutputPredicate = fn(&Path) -> bool;

/// The inputs that a list of paths stands for.
#[derive(Default)]
pub struct InputList {
    /// In the order of the paths, and sorted by name within a directory.
    pub inputs: Vec<Input>,
    /// The other entries of the directories.
    pub skipped: SkippedFiles,
    /// A canonical path, and which of the files in it are earlier outputs.
    output_directory: Option<(PathBuf, OutputPredicate)>,
    video_classifier: VideoClassifier,
}

impl InputList {
    /// If `directory` lies inside a directory that is added later, the files in it for which
    /// `is_output` is true are passed over. Its other files are inputs like any other.
    pub fn exclude_outputs(&mut self, directory: &Path, is_output: fn(&Path) -> bool) {
        self.output_directory = directory.canonicalize().ok().map(|path| (path, is_output));
    }

    /// Adds `path` or, if it is a directory, the images and videos under it. A directory that has
    /// none, and an entry that cannot be read, become inputs that fail.
    pub fn add_path(&mut self, path: &Path, crop: Option<Crop>) {
        let (input, initial_count) = (Input::new(path, crop), self.inputs.len());
        if input.is_stdin() || !path.is_dir() {
            return self.inputs.push(input);
        }
        self.add_directory(path, crop);
        if self.inputs.len() == initial_count {
            let media = if crop.is_some() { "images" } else { "images or videos" };
            let listing_error = Some(format!("the directory holds no {media}"));
            self.inputs.push(Input { listing_error, ..input });
        }
    }

    fn add_directory(&mut self, directory: &Path, crop: Option<Crop>) {
        let not_media = if crop.is_some() { SkipReason::NotAnImage } else { SkipReason::NotMedia };
        let mut output_directory: Option<(PathBuf, OutputPredicate)> = None;
        let walk = WalkDir::new(directory).follow_links(true).sort_by_file_name();
        let mut entries = walk.into_iter();
        while let Some(entry) = entries.next() {
            let (path, depth) = match &entry {
                Ok(entry) => (entry.path(), entry.depth()),
                Err(error) => (error.path().unwrap_or(directory), error.depth()),
            };
            let file_type = entry.as_ref().ok().map(|entry| entry.file_type());
            let is_directory = file_type.is_some_and(|file_type| file_type.is_dir());
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            if depth > 0 && name.starts_with(b".") {
                if is_directory {
                    entries.skip_current_dir();
                }
                self.skipped.add_file(path, SkipReason::Hidden);
                continue;
            }
            if is_directory {
                if let Some((canonical_path, is_output)) = &self.output_directory
                    && depth > 0
                    && path.canonicalize().is_ok_and(|path| path == *canonical_path)
                {
                    output_directory = Some((path.into(), *is_output));
                }
                continue;
            }
            let is_earlier_output = (output_directory.as_ref())
                .is_some_and(|(root, is_output)| path.starts_with(root) && is_output(path));
            let is_media = match &entry {
                Ok(_) if is_earlier_output => {
                    self.skipped.add_file(path, SkipReason::EarlierOutput);
                    continue;
                }
                Ok(entry) if entry.file_type().is_file() => {
                    self.is_media_file(path, crop).map_err(|error| error.to_string())
                }
                Ok(_) => Ok(false),
                Err(error) => match error.io_error() {
                    Some(cause) if path.is_dir() || has_media_extension(path, crop) => {
                        Err(cause.to_string())
                    }
                    Some(_) => Ok(false),
                    // A link to an ancestor, whose files are listed already.
                    None => continue,
                },
            };
            match is_media {
                Ok(false) => self.skipped.add_file(path, not_media),
                result => self
                    .inputs
                    .push(Input { listing_error: result.err(), ..Input::new(path, crop) }),
            }
        }
    }

    /// A file that is named like an image or a video is not opened here: it is an input, so that
    /// its damage is reported. Any other is judged by its content.
    fn is_media_file(&mut self, path: &Path, crop: Option<Crop>) -> io::Result<bool> {
        if has_media_extension(path, crop) {
            return Ok(true);
        }
        match classify(&read_prefix(&mut File::open(path)?)?) {
            Content::Still | Content::Frames => Ok(true),
            _ if crop.is_some() => Ok(false),
            _ => self.video_classifier.is_video_file(path),
        }
    }
}

fn has_media_extension(path: &Path, crop: Option<Crop>) -> bool {
    has_image_extension(path) || (crop.is_none() && has_video_extension(path))
}
