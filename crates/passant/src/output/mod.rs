//! Output files: checked before any work, and written whole or not at all.
//!
//! An [`OutputGuard`] refuses a path that is an input, or that holds a file that Passant did not
//! write or that was edited since. [`ResultWriter`] and [`AnnotationWriter`] write a pipeline's
//! events through it.
//!
//! ```no_run
//! use passant::output::{OutputGuard, Overwrite};
//!
//! let mut guard = OutputGuard::new(["labels.csv"], Overwrite::Owned);
//! let report = guard.reserve_file("report/index.html".as_ref())?;
//! report.write(b"<!doctype html>")?;
//! # Ok::<(), passant::output::OutputError>(())
//! ```

mod annotation;
mod checkpoint;
mod csv;
mod encoder;
mod error;
mod guard;
mod job;
mod ownership;
mod partial;
mod paths;
mod pending;
mod results;
mod table;

pub use annotation::{Annotation, AnnotationWriter};
pub use encoder::{Format, RecordEncoder, TrackEncoder};
pub use error::OutputError;
pub use guard::{OutputFile, OutputGuard, Overwrite};
pub use job::Notice;
pub use ownership::{compute_combined_digest, is_unmodified_output};
pub use pending::PendingFile;
pub use results::{Destination, ResultOptions, ResultWriter};
pub use table::escape_control_characters;
