//! The choice of a decoder for an input, by its content.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use passant_imaging::{Content, FrameReader, ImageError, PREFIX_BYTES, classify};
use passant_video::{Source, VideoError};

use super::Input;
use super::pipe::InterruptiblePipe;

/// An opened input, of which nothing has been decoded.
pub(crate) enum Media {
    /// One or more images.
    Images(FrameReader),
    /// Any other content. Only ffmpeg can tell whether it is a video.
    Video(Source),
}

/// Why an input has no result, or not all of its results. It becomes an error record.
#[derive(Debug, thiserror::Error)]
pub(crate) enum InputError {
    #[error("{0}")]
    Listing(String),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error(transparent)]
    Video(VideoError),
    #[error("{0}")]
    Boxes(String),
    #[error("not an image or a video")]
    UnknownFormat,
    #[error(
        "this is a video, and a crop must be an image: pass a single frame, or leave --crop out"
    )]
    VideoAsCrop,
    #[error("--boxes is for single images, not for a video or a file of several pages")]
    FramesWithBoxes,
}

impl From<VideoError> for InputError {
    fn from(error: VideoError) -> Self {
        match error {
            VideoError::UnknownFormat => Self::UnknownFormat,
            other => Self::Video(other),
        }
    }
}

impl Input {
    /// Setting `stop` ends a pipe that is waiting for data.
    pub(crate) fn open_media(&self, stop: &Arc<AtomicBool>) -> Result<Media, InputError> {
        if let Some(error) = &self.listing_error {
            return Err(InputError::Listing(error.clone()));
        }
        if let Some(stream) = Source::parse_stream(&self.path) {
            return self.accept_video(stream, ImageError::Video);
        }
        if !self.is_pipe() {
            return match FrameReader::open(&self.path) {
                Err(error @ (ImageError::Video | ImageError::NotAnImage)) => {
                    self.accept_video(Source::File(self.path.clone()), error)
                }
                result => Ok(Media::Images(result?)),
            };
        }
        let path = self.path.clone();
        let mut pipe = match self.is_stdin() {
            true => InterruptiblePipe::spawn(|| Ok(io::stdin()), stop.clone()),
            false => InterruptiblePipe::spawn(|| File::open(path), stop.clone()),
        };
        let prefix = read_prefix(&mut pipe)?;
        if prefix.is_empty() {
            return Err(ImageError::Empty.into());
        }
        let (content, bytes) = (classify(&prefix), Cursor::new(prefix).chain(pipe));
        match content {
            Content::Still | Content::Frames => Ok(Media::Images(FrameReader::from_reader(bytes)?)),
            Content::Video => self.accept_video(Source::from_pipe(bytes), ImageError::Video),
            Content::Unknown => self.accept_video(Source::from_pipe(bytes), ImageError::NotAnImage),
        }
    }

    /// `image_error` says why `source` is not an image, which a crop must be.
    fn accept_video(&self, source: Source, image_error: ImageError) -> Result<Media, InputError> {
        match (self.crop, image_error) {
            (None, _) => Ok(Media::Video(source)),
            (Some(_), ImageError::Video) => Err(InputError::VideoAsCrop),
            (Some(_), error) => Err(error.into()),
        }
    }
}

/// The bytes that [`classify`] needs.
pub(super) fn read_prefix(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut prefix = Vec::with_capacity(PREFIX_BYTES);
    reader.take(PREFIX_BYTES as u64).read_to_end(&mut prefix)?;
    Ok(prefix)
}
