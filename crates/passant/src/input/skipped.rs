//! The count of directory entries that are not inputs.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

/// Why an entry of a directory is not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum SkipReason {
    /// It is neither an image nor a video.
    NotMedia,
    /// It is not an image, and the inputs are crops.
    NotAnImage,
    /// Its name starts with a dot. A hidden directory counts as one entry.
    Hidden,
    /// Passant wrote it into the output directory.
    EarlierOutput,
}

/// The entries that were passed over. It displays as one message.
#[derive(Clone, Debug, Default)]
pub struct SkippedFiles {
    /// For each reason, the count and the first path.
    by_reason: BTreeMap<SkipReason, (usize, PathBuf)>,
}

impl SkippedFiles {
    /// The number of entries.
    pub fn count_files(&self) -> usize {
        self.by_reason.values().map(|(count, _)| count).sum()
    }

    pub(super) fn add_file(&mut self, path: &Path, reason: SkipReason) {
        self.by_reason.entry(reason).or_insert_with(|| (0, path.into())).0 += 1;
    }
}

impl fmt::Display for SkippedFiles {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let total = self.count_files();
        write!(formatter, "passed over {total} file{}", if total == 1 { "" } else { "s" })?;
        for (index, (reason, (count, path))) in self.by_reason.iter().enumerate() {
            let description = match reason {
                SkipReason::NotMedia => "neither image nor video",
                SkipReason::NotAnImage => "not an image",
                SkipReason::Hidden => "hidden",
                SkipReason::EarlierOutput => "written by an earlier run",
            };
            let separator = if index == 0 { ':' } else { ',' };
            let ellipsis = if *count > 1 { ", ..." } else { "" };
            write!(formatter, "{separator} {count} {description} ({}{ellipsis})", path.display())?;
        }
        Ok(())
    }
}
