//! Inputs: from paths, directories, URLs and pipes to images and videos, decided by content.
//!
//! ```no_run
//! use passant::input::InputList;
//!
//! let mut list = InputList::default();
//! list.add_path("holiday".as_ref(), None);
//! println!("{} inputs; {}", list.inputs.len(), list.skipped);
//! ```

mod list;
mod open;
mod pipe;
mod shard;
mod skipped;

use std::fmt;
use std::path::{Path, PathBuf};

use passant_video::{Source, get_public_name};

use crate::Crop;
pub use list::InputList;
pub(crate) use open::{InputError, Media};
pub use shard::Shard;
pub use skipped::{SkipReason, SkippedFiles};

/// One file, pipe or stream.
#[derive(Clone)]
pub struct Input {
    path: PathBuf,
    crop: Option<Crop>,
    /// Why the directory entry at `path` could not be listed.
    listing_error: Option<String>,
}

impl Input {
    /// `path` is a file, a named pipe, a URL, a camera device, or `-` for standard input. `crop` is
    /// `None` for a whole photo or a video.
    pub fn new(path: impl Into<PathBuf>, crop: Option<Crop>) -> Self {
        Self { path: path.into(), crop, listing_error: None }
    }

    /// The path or URL as it was given. It may hold credentials: show [`Self::get_source`] instead.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What the input is a crop of.
    pub fn crop(&self) -> Option<Crop> {
        self.crop
    }

    /// The input's name in results and messages, without credentials.
    pub fn get_source(&self) -> String {
        get_public_name(&self.path.to_string_lossy())
    }

    /// The path through which the input's file can be inspected: `/dev/stdin` for `-`.
    pub fn get_file_path(&self) -> &Path {
        if self.is_stdin() { Path::new("/dev/stdin") } else { &self.path }
    }

    /// Whether it is standard input.
    pub fn is_stdin(&self) -> bool {
        self.path.as_os_str() == "-"
    }

    /// Whether it is a URL or a camera device.
    pub fn is_stream(&self) -> bool {
        Source::parse_stream(&self.path).is_some()
    }

    /// Whether it is standard input or a named pipe, which can be read only once.
    pub fn is_pipe(&self) -> bool {
        let is_special =
            || self.path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
        self.is_stdin() || (!self.is_stream() && is_special())
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Input").field(&self.get_source()).field(&self.crop).finish()
    }
}
