//! A user's table: `image`, optional `split`, `id` and `x0,y0,x1,y1`, and then the labels.

use std::collections::BTreeMap;
use std::path::Path;

use super::attribute_columns::{ColumnContent, read_column};
use super::samples::{AgeGenderColumns, BoxColumns, SampleReader, read_table};
use super::{UNSTATED_TERMS, boxes, face_tables, get_file_name, label_studio, predictions};
use crate::csv_table::CsvTable;
use crate::error::{DataError, Result};
use crate::{Dataset, Options, Sample, Task, View};

pub(super) fn read(path: &Path, options: &Options) -> Result<Dataset> {
    let table = read_table(path)?;
    let mut set = match options.task {
        Some(Task::Detect) => boxes::read_table(&table, options)?.into_dataset(path, options)?,
        _ if predictions::is_prediction_table(&table) => {
            let (converted, task, notes) = predictions::convert_labels(&table, options)?;
            let mut set =
                read_labels(&converted, &Options { task: Some(task), ..options.clone() })?;
            set.notes.splice(..0, notes);
            set
        }
        None if boxes::has_only_boxes(&table, options)? => {
            boxes::read_table(&table, options)?.into_dataset(path, options)?
        }
        _ => read_labels(&table, options)?,
    };
    set.stratify_validation = !options.legacy_split;
    Ok(set)
}

/// Reads attributes, or ages and genders.
fn read_labels(table: &CsvTable, options: &Options) -> Result<Dataset> {
    let has_face_layout = face_tables::has_boxes(table);
    let age_gender = AgeGenderColumns::find(table);
    if has_face_layout && options.task != Some(Task::Par) && age_gender.is_ok() {
        let (set, unread_columns) = face_tables::read_samples(table, options)?;
        return Ok(note_unread_attributes(set, table, &unread_columns));
    }

    let reader = SampleReader::new(table, options)?;
    let person_columns = BoxColumns::find(table, face_tables::PERSON_COLUMNS)?;
    let face_columns = BoxColumns::find(table, face_tables::FACE_COLUMNS)?;
    // MiVOLO's layout writes -1 for an absent box.
    let sentinel = has_face_layout.then_some(-1.0);
    let all_box_columns = [BoxColumns::find_default(table)?, person_columns, face_columns];
    let box_columns = all_box_columns.iter().flatten().next();
    let mut samples = Vec::new();
    for row in &table.rows {
        let region = box_columns.map_or(Ok(None), |c| c.read_region(row, sentinel))?;
        if has_face_layout && region.is_none() {
            return Err(table.row_error(row, "the row has no box: add one, or remove the row"));
        }
        samples.push(Sample { region, ..reader.read_sample(row)? });
    }
    let box_indices: Vec<_> = all_box_columns.iter().flatten().flat_map(|c| c.indices).collect();
    let label_columns = reader.columns.list_other_columns(table, &box_indices);

    let age_gender_indices = age_gender.as_ref().map_or_default(AgeGenderColumns::list_indices);
    let mut other_columns = label_columns.clone();
    other_columns.retain(|column| !age_gender_indices.contains(column));
    let name = get_file_name(&table.path);
    let inferred_task = || infer_task(table, age_gender.as_ref().ok(), &other_columns);
    if options.task.unwrap_or_else(inferred_task) == Task::Par {
        let set = Dataset::attributes(&name, UNSTATED_TERMS, Vec::new(), samples);
        return read_attributes(table, &label_columns, set);
    }

    let age_gender = age_gender?;
    for (sample, row) in samples.iter_mut().zip(&table.rows) {
        sample.labels = age_gender.read_labels(table, row, None)?;
    }
    let mut set = Dataset::ages(&name, UNSTATED_TERMS, samples);
    set.views = vec![options.view.unwrap_or(View::Face)];
    set.age_bins = infer_age_bins(&set.samples);
    Ok(note_unread_attributes(set, table, &other_columns))
}

/// A table with ages in years, or with no label but a gender, is for age and gender.
fn infer_task(table: &CsvTable, columns: Option<&AgeGenderColumns>, others: &[usize]) -> Task {
    let Some(AgeGenderColumns { age, gender }) = columns else { return Task::Par };
    let has_digit = |cell: &str| cell.contains(|c: char| c.is_ascii_digit());
    let has_years = age.is_some_and(|age| table.iter_column(age).any(has_digit));
    let has_only_gender = gender.is_some()
        && others.iter().all(|&column| label_studio::is_metadata_column(table, column));
    if has_years || has_only_gender { Task::AgeGender } else { Task::Par }
}

fn note_unread_attributes(mut set: Dataset, table: &CsvTable, columns: &[usize]) -> Dataset {
    let reason = "only age and gender are read (--task par reads attributes)";
    set.notes.extend(table.format_skipped_columns(columns, reason));
    set
}

/// Adds the attributes in `columns` to `set`, which has one sample for each row.
fn read_attributes(table: &CsvTable, columns: &[usize], mut set: Dataset) -> Result<Dataset> {
    let mut skipped = BTreeMap::<_, Vec<usize>>::new();
    for &index in columns {
        let attributes = match read_column(table, index)? {
            ColumnContent::Attributes(attributes) => attributes,
            ColumnContent::Skipped(reason) => {
                skipped.entry(reason).or_default().push(index);
                continue;
            }
        };
        for (column, labels) in attributes {
            if set.column(&column.name).is_some() {
                let name = column.name;
                let cause =
                    format!("two columns give the attribute `{name}`: rename or remove one");
                return Err(DataError::file(&table.path, cause));
            }
            set.columns.push(column);
            set.samples
                .iter_mut()
                .zip(labels)
                .for_each(|(sample, label)| sample.labels.push(label));
        }
    }
    for (reason, columns) in skipped {
        set.notes.extend(table.format_skipped_columns(&columns, reason));
    }
    if set.columns.is_empty() && !set.samples.is_empty() {
        set.notes.insert(0, "no column holds yes and no, or a few repeated words".into());
        return Err(DataError::file(&table.path, set.notes.join("; ")));
    }
    Ok(set)
}

/// The lower edges, if every known age is a range and no two different ranges overlap.
fn infer_age_bins(samples: &[Sample]) -> Option<Vec<f32>> {
    let mut ranges: Vec<_> =
        samples.iter().map(|s| (s.labels[0], s.labels[1])).filter(|r| !r.0.is_nan()).collect();
    ranges.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    ranges.dedup();
    let are_bins = ranges.len() > 1
        && ranges.iter().all(|r| r.0 < r.1)
        && ranges.is_sorted_by(|a, b| a.1 < b.0);
    are_bins.then(|| ranges.into_iter().map(|(low, _)| low).collect())
}
