//! The CSV that `passant predict` writes, after a user has corrected and extended it. It is
//! converted to a plain table, which the other readers then read.

use std::collections::BTreeSet;

use super::face_tables::{FACE_COLUMNS, PERSON_COLUMNS};
use super::samples::CORNER_COLUMNS;
use super::{attribute_columns, cells};
use crate::csv_table::{CsvTable, Row, is_same_name};
use crate::error::{DataError, Result};
use crate::{Column, Options, Task};

/// The columns that `predict` writes before the attributes.
const FIXED_COLUMNS: &str = "source width height error x0 y0 x1 y1 score face_x0 face_y0 face_x1 \
    face_y1 age age_low age_high age_from gender gender_female gender_from present frame time track";

pub(super) fn is_prediction_table(table: &CsvTable) -> bool {
    table.find_column("source").is_some()
        && table.find_any_column(&["present", "age_from"]).is_some()
        && table.find_any_column(&["image", "file", "filename"]).is_none()
}

/// Converts `table` to a table of labels, and returns it with its task and notes. The task is
/// attributes unless `options` names one or the table has no attribute.
pub(super) fn convert_labels(
    table: &CsvTable,
    options: &Options,
) -> Result<(CsvTable, Task, Vec<String>)> {
    let mut converter = Converter::new(table)?;
    let has_labels = |&column: &usize| {
        table.find_column("split") != Some(column) && attribute_columns::has_labels(table, column)
    };
    let has_attributes = !converter.list_present_names().is_empty()
        || converter.list_added_columns().iter().any(has_labels);
    let task = options.task.unwrap_or(if has_attributes { Task::Par } else { Task::AgeGender });
    if task == Task::Par {
        converter.add_attributes()?;
    } else {
        converter.add_ages();
    }
    let (table, notes) = converter.finish();
    Ok((table, task, notes))
}

/// Converts `table` to a table of boxes with one row for each body and each face, and returns it
/// with its notes.
pub(super) fn convert_boxes(table: &CsvTable) -> Result<(CsvTable, Vec<String>)> {
    let mut converter = Converter::new(table)?;
    converter.rows = converter.rows.iter().flat_map(|&row| [row, row]).collect();
    converter.copy_source();
    let kinds = ["person", "face"].into_iter().cycle().take(converter.rows.len());
    converter.columns.push(("kind".into(), kinds.map(String::from).collect()));
    for (body_name, face_name) in CORNER_COLUMNS.into_iter().zip(FACE_COLUMNS) {
        let names = [body_name, face_name].into_iter().cycle();
        let cells = converter.rows.iter().zip(names).map(|(row, name)| get_cell(table, row, name));
        converter.columns.push((body_name.into(), cells.map(String::from).collect()));
    }
    ["width", "height"].into_iter().for_each(|name| converter.copy_named_column(name, name));
    converter.copy_user_columns();
    Ok(converter.finish())
}

/// Builds the converted table column by column.
struct Converter<'a> {
    table: &'a CsvTable,
    rows: Vec<&'a Row>,
    columns: Vec<(String, Vec<String>)>,
    notes: Vec<String>,
}

impl<'a> Converter<'a> {
    fn new(table: &'a CsvTable) -> Result<Self> {
        let rows = table.rows.iter().collect();
        let mut converter = Self { table, rows, columns: Vec::new(), notes: Vec::new() };
        let is_empty = |name| move |row: &Row| get_cell(table, row, name).is_empty();
        converter.retain_rows(is_empty("error"), "that report an error")?;
        converter.retain_rows(is_empty("frame"), "of video frames, which have no image file")?;
        Ok(converter)
    }

    /// Drops the rows for which `keep` is false. It is an error if that drops every row.
    fn retain_rows(&mut self, keep: impl Fn(&Row) -> bool, description: &str) -> Result<()> {
        match self.rows.extract_if(.., |row| !keep(row)).count() {
            0 => {}
            _ if self.rows.is_empty() => {
                let cause = format!("there are only rows {description}");
                return Err(DataError::file(&self.table.path, cause));
            }
            count => self.notes.push(format!("leaving out {count} rows {description}")),
        }
        Ok(())
    }

    fn add_column(&mut self, name: &str, convert: impl FnMut(&&'a Row) -> String) {
        self.columns.push((name.into(), self.rows.iter().map(convert).collect()));
    }

    fn copy_column(&mut self, column: usize, new_name: &str) {
        self.add_column(new_name, |row| unescape(&row.cells[column]).into());
    }

    fn copy_named_column(&mut self, name: &str, new_name: &str) {
        if let Some(column) = self.table.find_column(name) {
            self.copy_column(column, new_name);
        }
    }

    fn copy_source(&mut self) {
        self.copy_named_column("source", "source");
    }

    fn copy_box(&mut self, names: [&str; 4], new_names: [&str; 4]) {
        names.into_iter().zip(new_names).for_each(|(old, new)| self.copy_named_column(old, new));
    }

    /// The attribute columns and the user's columns.
    fn list_added_columns(&self) -> Vec<usize> {
        let header = &self.table.header;
        (0..header.len()).filter(|&column| !is_fixed_column(&header[column])).collect()
    }

    fn has_probabilities(&self, column: usize) -> bool {
        self.table.iter_column(column).any(is_probability)
    }

    /// Copies the columns that the user added, so that the reader uses or reports them.
    fn copy_user_columns(&mut self) {
        for column in self.list_added_columns() {
            if !self.has_probabilities(column) {
                self.copy_column(column, unescape(&self.table.header[column]));
            }
        }
    }

    fn list_present_names(&self) -> BTreeSet<String> {
        self.rows.iter().flat_map(|row| parse_present(self.table, row)).collect()
    }

    fn add_ages(&mut self) {
        self.copy_source();
        self.copy_box(FACE_COLUMNS, FACE_COLUMNS);
        self.copy_box(CORNER_COLUMNS, PERSON_COLUMNS);
        ["age", "gender"].into_iter().for_each(|name| self.copy_named_column(name, name));
        self.copy_user_columns();
    }

    fn add_attributes(&mut self) -> Result<()> {
        let table = self.table;
        // A table of face crops has no body boxes.
        let has_box = |row: &Row, names: [&str; 4]| !get_cell(table, row, names[0]).is_empty();
        let box_names = [CORNER_COLUMNS, FACE_COLUMNS]
            .into_iter()
            .find(|&names| self.rows.iter().any(|row| has_box(row, names)));
        if let Some(names) = box_names {
            let description = format!("without a box in `{}`", names.join(","));
            self.retain_rows(|row| has_box(row, names), &description)?;
            self.copy_box(names, CORNER_COLUMNS);
        }
        self.copy_source();

        let present: Vec<_> = self.rows.iter().map(|row| parse_present(table, row)).collect();
        let mut unclaimed_names = self.list_present_names();
        let mut attributes = Vec::new();
        for column in self.list_added_columns() {
            let name = parse_attribute_name(&table.header[column]);
            if unclaimed_names.remove(&format_key(name)) || self.has_probabilities(column) {
                attributes.push((name.to_owned(), Some(column)));
            } else {
                self.copy_column(column, unescape(&table.header[column]));
            }
        }
        if !unclaimed_names.is_empty() {
            let names = Vec::from_iter(unclaimed_names.iter().map(String::as_str)).join("`, `");
            self.notes.push(format!("`present` adds attributes that have no column: `{names}`"));
        }
        attributes.extend(unclaimed_names.into_iter().map(|name| (name, None)));

        for (name, column) in &attributes {
            let (key, mut present) = (format_key(name), present.iter());
            // The other readers must not take an attribute called `age` for the fixed column.
            let prefix = if is_fixed_column(name) { "attribute_" } else { "" };
            self.add_column(&format!("{prefix}{name}"), |row| {
                let is_present = present.next().is_some_and(|names| names.contains(&key));
                convert_label(table, row, name, *column, is_present)
            });
        }
        if !self.columns.iter().any(|(name, _)| Column::means_female(name).is_some()) {
            self.copy_named_column("gender", "gender");
        }
        let age_column = Vec::from_iter(table.find_column("age"));
        self.notes.extend(table.format_skipped_columns(&age_column, "--task agegender reads it"));
        Ok(())
    }

    fn finish(self) -> (CsvTable, Vec<String>) {
        let build_row = |(index, row): (usize, &&Row)| Row {
            line: row.line,
            cells: self.columns.iter().map(|(_, cells)| &cells[index]).collect(),
        };
        let table = CsvTable {
            path: self.table.path.clone(),
            separator: self.table.separator,
            header: self.columns.iter().map(|(name, _)| name.clone()).collect(),
            rows: self.rows.iter().enumerate().map(build_row).collect(),
        };
        (table, self.notes)
    }
}

/// The label of the attribute `name` in `row`. A cell that is not a probability is the user's label
/// and stays. Otherwise `present` decides, except that an empty cell is unknown.
fn convert_label(
    table: &CsvTable,
    row: &Row,
    name: &str,
    column: Option<usize>,
    is_present: bool,
) -> String {
    let cell = column.map(|column| &row.cells[column]);
    if let Some(cell) = cell.filter(|cell| !cell.is_empty() && !is_probability(cell)) {
        // `predict` rounds a certain gender to 0 or 1, so a corrected `gender` overrules that too.
        if Column::means_female(name).is_none() || read_corrected_gender(table, row).is_none() {
            return cell.into();
        }
    }
    let gender_label = Column::means_female(name)
        .and_then(|means_female| Some(read_corrected_gender(table, row)? == means_female));
    let is_unknown = table.find_column("present").is_none() || (cell == Some("") && !is_present);
    let label = gender_label.or((!is_unknown).then_some(is_present));
    label.map_or_default(|label| u8::from(label).to_string())
}

/// Whether the person is female, if `gender` is not the label that `gender_female` implies.
fn read_corrected_gender(table: &CsvTable, row: &Row) -> Option<bool> {
    let label = cells::parse_gender(get_cell(table, row, "gender")).ok().filter(|l| !l.is_nan())?;
    let predicted = cells::parse_number(get_cell(table, row, "gender_female"));
    predicted.is_none_or(|probability| (probability - label).abs() > 0.5).then_some(label == 1.0)
}

/// The form of an attribute's name under which its spellings in the header and in `present` are equal.
fn format_key(name: &str) -> String {
    cells::normalise_value(name).replace(' ', "_")
}

/// The keys of the names in the `present` cell of `row`.
fn parse_present(table: &CsvTable, row: &Row) -> Vec<String> {
    let names = unescape(get_cell(table, row, "present")).split('|').map(str::trim);
    names.filter(|name| !name.is_empty()).map(format_key).collect()
}

/// `predict` writes an attribute that is named like a fixed column as `attribute_NAME`.
fn parse_attribute_name(header: &str) -> &str {
    header
        .strip_prefix("attribute_")
        .filter(|name| is_fixed_column(name))
        .unwrap_or(unescape(header))
}

fn is_fixed_column(name: &str) -> bool {
    FIXED_COLUMNS.split(' ').any(|fixed| is_same_name(name, fixed))
}

fn is_probability(cell: &str) -> bool {
    cells::parse_number(cell).is_some_and(|value| 0.0 < value && value < 1.0)
}

/// The cell in the column called `name`; empty if there is no such column or the value is unknown.
fn get_cell<'a>(table: &CsvTable, row: &'a Row, name: &str) -> &'a str {
    let cell = table.find_column(name).map(|column| &row.cells[column]);
    cell.filter(|cell| !cells::is_unknown(cell)).unwrap_or_default()
}

/// Removes the quote that `predict` puts before text that a spreadsheet would run as a formula.
fn unescape(cell: &str) -> &str {
    let is_formula = |rest: &&str| rest.trim_start().starts_with(['=', '+', '-', '@']);
    cell.strip_prefix('\'').filter(is_formula).unwrap_or(cell)
}
