//! Annotated copies of the inputs, in a directory that mirrors theirs.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use passant_imaging::{Encoding, ImageError};
use passant_video::{Frame, Writer, has_video_extension};

use super::paths::has_extension;
use super::{Notice, OutputError, OutputFile, OutputGuard, PendingFile};
use crate::input::Input;
use crate::pipeline::Image;
use crate::{Record, annotate};

const JPEG_QUALITY: u8 = 92;
/// The extensions that a copy keeps. The first is added to any other name.
const IMAGE_EXTENSIONS: &[&str] = &["jpg", "jpeg", "png"];
const VIDEO_EXTENSIONS: &[&str] = &["mp4"];

/// An image with its boxes and captions drawn, ready for [`AnnotationWriter::write_annotation`].
pub struct Annotation(Rendered);

enum Rendered {
    /// The bytes of a file, and the page's index if the input has several.
    Still(Result<Vec<u8>, ImageError>, Option<u64>),
    Frame(Frame),
}

impl Annotation {
    /// Draws `record` on `image`, and encodes a still image. It suits
    /// [`Pipeline::run_with_images`](crate::pipeline::Pipeline::run_with_images).
    pub fn render(input: &Input, record: &Record, image: Image) -> Self {
        Self(match image {
            Image::Frame(mut frame) => {
                annotate(&mut frame.image, record.people());
                Rendered::Frame(frame)
            }
            Image::Still(mut pixels) => {
                annotate(&mut pixels, record.people());
                let page_index =
                    if let Record::Frame { frame, .. } = record { Some(*frame) } else { None };
                let encoding = match has_extension(input.path(), &["png"]) && page_index.is_none() {
                    true => Encoding::Png,
                    false => Encoding::Jpeg { quality: JPEG_QUALITY },
                };
                Rendered::Still(passant_imaging::encode(&pixels, encoding), page_index)
            }
        })
    }
}

/// Writes the annotations of a run, each file whole or not at all.
pub struct AnnotationWriter {
    guard: OutputGuard,
    /// By input path: the normalised input path, and its copy's path before an extension is added.
    plans: HashMap<PathBuf, (PathBuf, PathBuf)>,
    /// By output path: the normalised path of the input that it belongs to, and the file.
    files: HashMap<PathBuf, (PathBuf, OutputFile)>,
    video: VideoState,
}

enum VideoState {
    Idle,
    /// The encoder comes first, so that it is dropped before its file is deleted.
    Writing(Box<(Writer, PendingFile)>),
    /// The error has been returned, and the remaining frames are discarded.
    Failed,
}

impl AnnotationWriter {
    /// Checks the path of the copy of each of `inputs`, which mirrors its path from `root`.
    pub fn plan(
        guard: &mut OutputGuard,
        directory: &Path,
        root: &Path,
        inputs: &[Input],
    ) -> Result<Self, OutputError> {
        let (plans, files) = Default::default();
        let mut writer = Self { guard: guard.clone(), plans, files, video: VideoState::Idle };
        for (index, input) in inputs.iter().enumerate() {
            let normalised_path = normalise_path(input.path());
            let base_path = match normalised_path.strip_prefix(root) {
                _ if input.is_stdin() => directory.join("stdin"),
                Ok(relative_path) if !input.is_stream() => directory.join(relative_path),
                _ => directory.join(format!("stream-{index}")),
            };
            // The content decides between the two names, and it has not been read yet.
            let mut paths = [IMAGE_EXTENSIONS, VIDEO_EXTENSIONS]
                .map(|extensions| ensure_extension(&base_path, extensions));
            if has_video_extension(input.path()) || input.is_stream() {
                paths.reverse();
            }
            writer.plans.insert(input.path().into(), (normalised_path, base_path));
            writer.reserve_file(input, &paths[0])?;
            if paths[1].exists() {
                writer.guard.check_file(&paths[1])?;
            }
        }
        guard.clone_from(&writer.guard);
        Ok(writer)
    }

    /// The deepest directory that holds all of `arguments`, which are the paths as the user gave
    /// them, before directories were expanded.
    pub fn find_root(arguments: &[PathBuf]) -> PathBuf {
        let is_local = |path: &&PathBuf| {
            let input = Input::new(path, None);
            !input.is_stdin() && !input.is_stream()
        };
        let get_directory =
            |path: &PathBuf| normalise_path(&path.join(if path.is_dir() { "." } else { ".." }));
        let find_common_ancestor = |first: PathBuf, second: PathBuf| {
            first.ancestors().find(|path| second.starts_with(path)).map_or_default(Into::into)
        };
        let directories = arguments.iter().filter(is_local).map(get_directory);
        directories.reduce(find_common_ancestor).unwrap_or_default()
    }

    /// Writes a still image of `input`, which must have been planned, or adds a frame to its video.
    /// A video returns only its first error.
    pub fn write_annotation(
        &mut self,
        input: &Input,
        Annotation(rendered): Annotation,
    ) -> Result<(), OutputError> {
        let base_path = &self.plans[input.path()].1;
        match rendered {
            Rendered::Still(bytes, page_index) => {
                let path = match page_index {
                    Some(index) => base_path.with_added_extension(format!("{}.jpg", index + 1)),
                    None => ensure_extension(base_path, IMAGE_EXTENSIONS),
                };
                self.reserve_file(input, &path)?.write(&bytes.map_err(to_output_error(&path))?)
            }
            Rendered::Frame(frame) => {
                let (mut encoder, file) =
                    match std::mem::replace(&mut self.video, VideoState::Failed) {
                        VideoState::Failed => return Ok(()),
                        VideoState::Writing(video) => *video,
                        VideoState::Idle => {
                            let path = ensure_extension(base_path, VIDEO_EXTENSIONS);
                            let file = self.reserve_file(input, &path)?.create()?;
                            let encoder = Writer::create(file.temporary_path(), &frame);
                            (encoder.map_err(to_output_error(&path))?, file)
                        }
                    };
                encoder.write(frame).map_err(to_output_error(file.output.path()))?;
                self.video = VideoState::Writing(Box::new((encoder, file)));
                Ok(())
            }
        }
    }

    /// Completes the current input's video, if it has one. Unless `is_complete`, an earlier copy is
    /// kept beside it. Dropping the writer instead deletes the unfinished video.
    pub fn finish_input(&mut self, is_complete: bool) -> Result<Option<Notice>, OutputError> {
        let VideoState::Writing(video) = std::mem::replace(&mut self.video, VideoState::Idle)
        else {
            return Ok(None);
        };
        let (encoder, file) = *video;
        encoder.finish().map_err(to_output_error(file.output.path()))?;
        match is_complete {
            true => file.commit().map(|()| None),
            false => Ok(file.commit_incomplete()?.map(Notice::BackedUp)),
        }
    }

    /// An input that is listed twice gets the same file both times.
    fn reserve_file(&mut self, input: &Input, path: &Path) -> Result<OutputFile, OutputError> {
        let input_path = &self.plans[input.path()].0;
        if let Some((_, file)) = self.files.get(path).filter(|(owner, _)| owner == input_path) {
            return Ok(file.clone());
        }
        let file = self.guard.reserve_file(path)?;
        self.files.insert(path.into(), (input_path.clone(), file.clone()));
        Ok(file)
    }
}

/// The absolute form of `path`, without `..`. Links are not followed, so that a linked file keeps
/// its name.
fn normalise_path(path: &Path) -> PathBuf {
    let mut normalised = PathBuf::new();
    for component in std::path::absolute(path).unwrap_or_default().components() {
        if component == Component::ParentDir {
            normalised.pop();
        } else {
            normalised.push(component);
        }
    }
    normalised
}

/// `path`, with the first of `extensions` added unless it has one of them.
fn ensure_extension(path: &Path, extensions: &[&str]) -> PathBuf {
    match has_extension(path, extensions) {
        true => path.into(),
        false => path.with_added_extension(extensions[0]),
    }
}

fn to_output_error<E: std::error::Error + Send + Sync + 'static>(
    path: &Path,
) -> impl Fn(E) -> OutputError {
    move |error| OutputError::io(path)(std::io::Error::other(error))
}
