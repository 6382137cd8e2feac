//! Recognising a layout by the names of its files.

use std::path::{Path, PathBuf};

use super::boxes::Export;
use super::{
    adience, agedb, appa_real, face_tables, fairface, get_file_name, get_parent, imdb_wiki,
    list_directory, lists, pa100k, peta, peta_archive, rap, table, utkface,
};
use crate::error::{DataError, Result};
use crate::{Dataset, Options, Protocol};

/// Archives unpack into up to this many nested directories.
const MAX_DEPTH: usize = 2;
/// A directory with more subdirectories than this contains images, and is not searched further.
const MAX_SUBDIRECTORIES: usize = 16;

/// What a path contains.
pub(super) enum DataSource {
    /// A layout, and the file or directory that marks it.
    Layout(Layout, PathBuf),
    /// The box annotations of a labelling tool.
    Export(Export),
}

impl DataSource {
    pub fn supports_protocol(&self, protocol: Protocol) -> bool {
        use Layout::{Adience, Peta, PetaArchive, Rap, Table, UtkFace};
        let Self::Layout(layout, _) = self else { return protocol == Protocol::Standard };
        match protocol {
            Protocol::Standard => true,
            Protocol::Unseen => matches!(layout, Peta | PetaArchive | Adience | Table),
            Protocol::Coral => *layout == UtkFace,
            _ => matches!(layout, Peta | Rap | Adience),
        }
    }
}

/// In order of precedence, where one directory has the markers of several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Layout {
    Peta,
    Pa100k,
    Rap,
    FairFace,
    AppaReal,
    ImdbWiki,
    Adience,
    ImdbClean,
    Lagenda,
    Table,
    Lists,
    PetaArchive,
    UtkFace,
    AgeDb,
}

impl Layout {
    /// The layout that the directory entry `entry` marks.
    fn from_marker(entry: &Path) -> Option<Self> {
        let name = get_file_name(entry).to_lowercase();
        let matches = |start, end| name.starts_with(start) && name.ends_with(end);
        Some(match name.as_str() {
            "peta.mat" => Self::Peta,
            "annotation.mat" => Self::Pa100k,
            "rap_annotation.mat" => Self::Rap,
            "wiki.mat" | "imdb.mat" => Self::ImdbWiki,
            "gt_avg_train.csv" | "gt_avg_valid.csv" | "gt_avg_test.csv" => Self::AppaReal,
            "labels.csv" | "labels.tsv" => Self::Table,
            "utk_train.csv" | "utk_test.csv" => Self::UtkFace,
            _ if matches("fairface_label_", ".csv") => Self::FairFace,
            _ if matches("fold_", "_data.txt") => Self::Adience,
            _ if matches("imdb_", ".csv") && face_tables::is_face_table(entry) => Self::ImdbClean,
            _ if matches("lagenda", ".csv") && face_tables::is_face_table(entry) => Self::Lagenda,
            // Label Studio's download name.
            _ if matches("project-", ".csv") && name.contains("-at-") => Self::Table,
            _ if lists::has_list_name(entry) && lists::is_list(entry).unwrap_or(true) => {
                Self::Lists
            }
            _ if utkface::parse_file_name(&name).is_some() => Self::UtkFace,
            _ if agedb::parse_file_name(&name).is_some() => Self::AgeDb,
            _ if !name.contains('.') && entry.join(peta_archive::LABEL_FILE).exists() => {
                Self::PetaArchive
            }
            _ => return None,
        })
    }

    /// Reads the set that [`find_source`] found at `marker`.
    pub fn read(self, marker: &Path, options: &Options) -> Result<Dataset> {
        let directory = get_parent(marker);
        let mut set = match self {
            Self::Peta => peta::convert_for_task(peta::read(marker, options)?, options),
            Self::Pa100k => pa100k::read(marker)?,
            Self::Rap => rap::read(marker, options)?,
            Self::FairFace => fairface::read(directory, options)?,
            Self::AppaReal => appa_real::read(directory)?,
            Self::ImdbWiki => imdb_wiki::read(marker)?,
            Self::Adience => adience::read(directory, options)?,
            Self::ImdbClean => face_tables::read_imdb_clean(directory, options)?,
            Self::Lagenda => face_tables::read_lagenda(marker, options)?,
            Self::Table if marker.is_file() && lists::is_list(marker)? => {
                lists::read_file(marker, options)?
            }
            Self::Table => table::read(marker, options)?,
            Self::Lists => lists::read_directory(directory, options)?,
            Self::PetaArchive => peta::convert_for_task(peta_archive::read(directory)?, options),
            Self::UtkFace => utkface::read(directory, options)?,
            Self::AgeDb => agedb::read(directory)?,
        };
        let names_images = matches!(
            self,
            Self::FairFace | Self::ImdbClean | Self::Lagenda | Self::Table | Self::Lists
        );
        if options.images.is_some() && !names_images {
            set.notes.push("--images is not used: the layout fixes the images' directory".into());
        }
        Ok(set)
    }
}

/// Recognises the file or directory at `path`.
pub(super) fn find_source(path: &Path) -> Result<Option<DataSource>> {
    if !path.metadata().map_err(DataError::io(path))?.is_dir() {
        if let Some(export) = Export::from_file(path)? {
            return Ok(Some(DataSource::Export(export)));
        }
        let layout = Layout::from_marker(path).filter(|&layout| layout != Layout::Lists);
        return Ok(Some(DataSource::Layout(layout.unwrap_or(Layout::Table), path.into())));
    }
    let mut markers = find_markers(path)?;
    // Any image may be named like one of UTKFace or AgeDB, so annotation files take precedence.
    if markers.iter().all(|(layout, _)| matches!(layout, Layout::UtkFace | Layout::AgeDb))
        && let Some(export) = Export::from_directory(path)?
    {
        return Ok(Some(DataSource::Export(export)));
    }
    if let [(_, first), (_, second), ..] = markers.as_slice() {
        let (first, second) = (get_parent(first).display(), get_parent(second).display());
        let cause = format!("it holds several data sets, such as {first} and {second}: name one");
        return Err(DataError::file(path, cause));
    }
    Ok(markers.pop().map(|(layout, marker)| DataSource::Layout(layout, marker)))
}

/// One marker for each directory that has any, at the smallest depth below `root` where one does.
fn find_markers(root: &Path) -> Result<Vec<(Layout, PathBuf)>> {
    let (mut directories, mut markers) = (vec![root.to_owned()], Vec::new());
    for _ in 0..=MAX_DEPTH {
        for directory in std::mem::take(&mut directories) {
            let entries = list_directory(&directory)?;
            let marked =
                entries.iter().filter_map(|entry| Some((Layout::from_marker(entry)?, entry)));
            if let Some((layout, marker)) = marked.min() {
                markers.push((layout, marker.clone()));
                continue;
            }
            let subdirectories: Vec<_> =
                entries.into_iter().filter(|entry| entry.is_dir()).collect();
            if subdirectories.len() <= MAX_SUBDIRECTORIES {
                directories.extend(subdirectories);
            }
        }
        if !markers.is_empty() {
            break;
        }
    }
    Ok(markers)
}
