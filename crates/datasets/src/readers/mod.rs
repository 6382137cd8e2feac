//! One reader for each layout, and their shared functions.

mod adience;
mod agedb;
mod appa_real;
mod attribute_columns;
mod boxes;
mod cells;
mod face_tables;
mod fairface;
mod headers;
mod imdb_wiki;
mod label_studio;
mod layout;
mod lists;
mod pa100k;
mod peta;
mod peta_archive;
mod predictions;
mod rap;
mod samples;
mod table;
mod unlabelled;
mod utkface;

use std::path::{Path, PathBuf};

pub(crate) use boxes::AnnotatedImage;
use boxes::BoxAnnotations;
pub use headers::split_words;
use layout::{DataSource, Layout};

use crate::error::{DataError, Result};
use crate::{Dataset, Options, Protocol, Split};

const RESEARCH_TERMS: &str = "non-commercial research only";
const UNSTATED_TERMS: &str = "whatever its owner sets";

pub(crate) fn read(path: &Path, options: &Options) -> Result<Dataset> {
    let (source, protocol) = (require_source(path, options)?, options.protocol);
    if !source.supports_protocol(protocol) {
        return Err(DataError::file(path, format!("this data has no `{protocol}` protocol")));
    }
    let mut set = match source {
        DataSource::Layout(layout, marker) => layout.read(&marker, options)?,
        DataSource::Export(export) => export.read(options)?.into_dataset(path, options)?,
    };
    if let Some(view) =
        options.view.filter(|view| set.task == crate::Task::AgeGender && set.views != [*view])
    {
        return Err(DataError::file(path, format!("this data has no `{view}` view")));
    }
    if protocol == Protocol::Unseen {
        let is_unseen = set.build_unseen_filter();
        set.retain(|sample| sample.split != Some(Split::Test) || is_unseen(sample));
    }
    if protocol != Protocol::Standard {
        set.sources[0].name += &format!(" ({protocol})");
    }
    Ok(set)
}

/// Reads the boxes at `path` without opening any image.
pub(crate) fn read_box_annotations(path: &Path, images: Option<&Path>) -> Result<BoxAnnotations> {
    let options = Options { images: images.map(Into::into), ..Options::default() };
    match require_source(path, &options)? {
        DataSource::Export(export) => export.read(&options),
        DataSource::Layout(Layout::Table, file) => {
            boxes::read_table(&samples::read_table(&file)?, &options)
        }
        DataSource::Layout(..) => {
            Err(DataError::file(path, "this data set has no detection boxes"))
        }
    }
}

fn require_source(path: &Path, options: &Options) -> Result<DataSource> {
    if let Some(images) = options.images.as_ref().filter(|images| !images.is_dir()) {
        return Err(DataError::file(images, "--images must be an existing directory"));
    }
    let cause = "no known data set, and no COCO, YOLO or VOC annotations, are here. For your own \
                 labels, name their table (docs/own-data.md)";
    layout::find_source(path)?.ok_or_else(|| DataError::file(path, cause))
}

/// The directory that contains `file`.
fn get_parent(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

/// The first of `names` that is a directory in `root`, or else the last.
fn find_first_directory(root: &Path, names: &[&str]) -> PathBuf {
    let name = names.iter().find(|name| root.join(name).is_dir()).or(names.last());
    root.join(name.expect("`names` is not empty"))
}

/// The sorted entries of `directory`, without hidden ones.
fn list_directory(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = Path::new(".").join(directory).read_dir();
    let names = entries.and_then(|all| all.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<std::ffi::OsString> = names.map_err(DataError::io(directory))?;
    names.retain(|name| !is_hidden(name));
    names.sort_unstable();
    Ok(names.into_iter().map(|name| directory.join(name)).collect())
}

fn is_hidden(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || name == "__MACOSX"
}

fn get_file_name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// The split that a name such as `imdb_valid_new.csv` or `train_list.txt` contains. A name with both
/// `train` and `val` means training.
fn parse_split_in_name(file: &Path) -> Option<Split> {
    get_file_name(file).split(['_', '-', '.']).filter_map(Split::parse).min()
}
