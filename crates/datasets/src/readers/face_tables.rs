//! Tables of ages with face and person boxes: Lagenda and the other tables of MiVOLO (Kuprashevich
//! and Tolstykh, 2023), and IMDB-Clean (Lin et al., 2021). In these, -1 is unknown.

use std::path::Path;

use super::samples::{AgeGenderColumns, BoxColumns, MIN_MAX_COLUMNS, SampleReader, read_table};
use super::{
    RESEARCH_TERMS, UNSTATED_TERMS, get_file_name, get_parent, list_directory, parse_split_in_name,
};
use crate::csv_table::CsvTable;
use crate::error::{DataError, Result};
use crate::{Dataset, Options, Sample, View};

pub(super) const FACE_COLUMNS: [&str; 4] = ["face_x0", "face_y0", "face_x1", "face_y1"];
pub(super) const PERSON_COLUMNS: [&str; 4] = ["person_x0", "person_y0", "person_x1", "person_y1"];
const IMDB_FACE_COLUMNS: [&str; 4] = MIN_MAX_COLUMNS[1];
const UNKNOWN_SENTINEL: Option<f32> = Some(-1.0);
/// These sets keep their images in one of these directories, relative to the table.
const IMAGE_DIRECTORIES: [&str; 5] =
    ["..", "../images", "imdb-clean-1024", "../imdb-clean-1024", "../data/imdb-clean-1024"];

/// Whether `table` has MiVOLO's face or person columns.
pub(super) fn has_boxes(table: &CsvTable) -> bool {
    table.find_any_column(&[FACE_COLUMNS[0], PERSON_COLUMNS[0]]).is_some()
}

/// Distinguishes these sets from a user's table with a similar name. An unreadable file counts as
/// one of them, so that its error is reported.
pub(super) fn is_face_table(path: &Path) -> bool {
    (read_table(path).ok())
        .is_none_or(|table| has_boxes(&table) || table.find_column(IMDB_FACE_COLUMNS[0]).is_some())
}

pub(super) fn read_lagenda(path: &Path, options: &Options) -> Result<Dataset> {
    let (set, _) = read_samples(&read_table(path)?, options)?;
    Ok(Dataset { sources: Dataset::ages("Lagenda", UNSTATED_TERMS, Vec::new()).sources, ..set })
}

pub(super) fn read_imdb_clean(directory: &Path, options: &Options) -> Result<Dataset> {
    let mut paths = list_directory(directory)?;
    paths.retain(|path| {
        get_file_name(path).starts_with("imdb_") && get_file_name(path).ends_with(".csv")
    });
    // The repository also has tables for the images at their original size.
    if paths.iter().any(|path| get_file_name(path).contains("_1024")) {
        paths.retain(|path| get_file_name(path).contains("_1024"));
    }
    let mut set = Dataset::ages("IMDB-Clean", RESEARCH_TERMS, Vec::new());
    for path in paths {
        let (part, _) = read_samples(&read_table(&path)?, options)?;
        let named_split = parse_split_in_name(&path);
        let samples = part.samples.into_iter();
        set.samples.extend(samples.map(|s| Sample { split: s.split.or(named_split), ..s }));
        set.notes.extend(part.notes);
        set.views = part.views;
    }
    Ok(set)
}

/// Reads the ages and genders of `table`, and also returns the indices of the unread columns.
pub(super) fn read_samples(table: &CsvTable, options: &Options) -> Result<(Dataset, Vec<usize>)> {
    let face_columns = match BoxColumns::find(table, FACE_COLUMNS)? {
        None => BoxColumns::find(table, IMDB_FACE_COLUMNS)?,
        columns => columns,
    };
    let person_columns = BoxColumns::find(table, PERSON_COLUMNS)?;
    let has_only_bodies = face_columns.is_none() && person_columns.is_some();
    let view = options.view.unwrap_or(if has_only_bodies { View::Body } else { View::Face });
    let (required, names) = match view {
        View::Face => (&face_columns, FACE_COLUMNS),
        _ => (&person_columns, PERSON_COLUMNS),
    };
    if required.is_none() {
        let cause = format!("the {view} view needs the columns {}", names.join(", "));
        return Err(DataError::file(&table.path, cause));
    }
    let directories = IMAGE_DIRECTORIES.map(|name| get_parent(&table.path).join(name));
    let reader = SampleReader::with_image_directories(table, options, directories.into())?;
    let label_columns = AgeGenderColumns::find(table)?;

    let mut samples = Vec::new();
    for row in &table.rows {
        let read_region = |columns: &Option<BoxColumns>| {
            columns.as_ref().map_or(Ok(None), |columns| columns.read_region(row, UNKNOWN_SENTINEL))
        };
        let (face, person) = (read_region(&face_columns)?, read_region(&person_columns)?);
        let (region, masked_region) = match view {
            View::Face => (face, None),
            View::Body => (person, face),
            View::FaceAndBody => {
                (person.map(|person| face.map_or(person, |face| person.union(face))), None)
            }
        };
        let labels = label_columns.read_labels(table, row, UNKNOWN_SENTINEL)?;
        let is_usable = region.is_some() && labels.iter().any(|label| !label.is_nan());
        let sample = Sample { region, masked_region, labels, ..reader.read_sample(row)? };
        samples.extend(is_usable.then_some(sample));
    }

    let skipped_count = table.rows.len() - samples.len();
    let mut set = Dataset::ages(&get_file_name(&table.path), UNSTATED_TERMS, samples);
    set.views = vec![view];
    if skipped_count > 0 {
        set.notes.push(format!(
            "leaving out {skipped_count} rows without a label, or without a box for the {view} view"
        ));
    }
    let mut used = label_columns.list_indices();
    used.extend([face_columns, person_columns].into_iter().flatten().flat_map(|c| c.indices));
    Ok((set, reader.columns.list_other_columns(table, &used)))
}
