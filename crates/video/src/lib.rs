#![doc = include_str!("../README.md")]

mod classify;
mod colour;
mod cut;
mod decoder;
mod error;
mod ffmpeg;
mod header;
mod liveness;
mod log;
mod mp4;
mod queue;
mod reader;
mod source;
mod timeline;
mod tracker;
mod url;
mod writer;

pub use classify::{VideoClassifier, has_video_extension};
pub use cut::SceneCutDetector;
pub use error::VideoError;
pub use passant_imaging as imaging;
pub use reader::{EventCallback, Frame, Frames, Options, StreamEvent};
pub use source::Source;
pub use tracker::Tracker;
pub use url::get_public_name;
pub use writer::{Writer, is_marked};
