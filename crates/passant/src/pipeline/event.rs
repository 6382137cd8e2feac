//! What a pipeline yields.

use passant_imaging::RgbImage;
use passant_video::Frame;
use serde::Serialize;

use crate::{Record, Track};

/// One step of a run. Each input yields `InputStarted`, its records and tracks, then
/// `InputFinished`, which an interrupted input lacks.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<T = ()> {
    /// The events up to the next `InputStarted` belong to one input.
    InputStarted {
        /// The input's index in the list that was run.
        index: usize,
    },
    /// The input has proved to be a live stream, whose frames cannot be read again.
    LiveStream,
    /// The result for an image, a page or a frame, or an error.
    Record {
        /// The result.
        record: Record,
        /// The mapped image, if images were requested and `record` is not an error.
        image: Option<T>,
    },
    /// A track of a video has ended.
    Track(Box<TrackRecord>),
    /// The input has been read to its end, or to its error.
    InputFinished {
        /// The input's index in the list that was run.
        index: usize,
    },
}

/// A finished track with its video, as a summary lists it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TrackRecord {
    /// The video's name, without credentials.
    pub source: String,
    /// The track, with its times rounded to milliseconds.
    #[serde(flatten)]
    pub track: Track,
}

/// The pixels that a record describes.
#[derive(Debug)]
pub enum Image {
    /// A photo, a crop or a page.
    Still(RgbImage),
    /// A frame of a video or an animation.
    Frame(Frame),
}

impl Image {
    /// The pixels of either kind.
    pub fn into_pixels(self) -> RgbImage {
        match self {
            Self::Still(pixels) => pixels,
            Self::Frame(frame) => frame.image,
        }
    }
}
