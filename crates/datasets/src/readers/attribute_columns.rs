//! Classifying a label column of a user's table: a binary attribute, an exclusive group, a multiple
//! choice, or unusable.

use std::collections::{BTreeMap, BTreeSet};

use unicode_normalization::is_nfkc;

use super::cells::{TRAILING_PUNCTUATION, normalise_value};
use super::{cells, headers, label_studio};
use crate::Column;
use crate::csv_table::CsvTable;
use crate::error::Result;

const MAX_GROUP_SIZE: usize = 24;
const MAX_VALUE_LENGTH: usize = 32;
const ETHNICITY_REASON: &str =
    "Passant does not learn race or ethnicity (if this is something else, rename it)";

pub(super) enum ColumnContent {
    /// Attributes, each with a label for every row.
    Attributes(Vec<(Column, Vec<f32>)>),
    /// The reason why the column is not learnt.
    Skipped(&'static str),
}

use ColumnContent::{Attributes, Skipped};

pub(super) fn read_column(table: &CsvTable, column: usize) -> Result<ColumnContent> {
    let name = &table.header[column];
    let known: Vec<_> = table.iter_column(column).filter(|cell| !cells::is_unknown(cell)).collect();
    let read_binary = |name: &str, parse: fn(&str) -> cells::CellResult<f32>| {
        let labels = table.rows.iter().map(|row| table.parse_cell(row, column, parse));
        Ok(Attributes(vec![(Column::new(name), labels.collect::<Result<_>>()?)]))
    };
    Ok(match name.to_lowercase().as_str() {
        "" => Skipped("no column name"),
        _ if headers::is_ethnicity_category(name) || headers::names_ethnic_group(name) => {
            Skipped(ETHNICITY_REASON)
        }
        _ if headers::rank_person_id(name).is_some() => Skipped("an ID is not a label"),
        _ if label_studio::is_metadata_column(table, column) => Skipped("Label Studio's metadata"),
        _ if known.is_empty() => Skipped("every cell is empty"),
        "gender" | "sex" => read_binary("female", cells::parse_gender)?,
        _ if known.iter().any(|cell| label_studio::is_json(cell)) => read_choices(table, column),
        _ if is_binary(&known) => read_binary(name, cells::parse_label)?,
        _ if known.iter().all(|cell| cells::parse_number(cell).is_some()) => {
            Skipped("numbers other than 0 and 1")
        }
        _ => read_group(table, column, &known),
    })
}

/// Whether `column` gives an attribute, or is meant to and has an invalid cell.
pub(super) fn has_labels(table: &CsvTable, column: usize) -> bool {
    !matches!(read_column(table, column), Ok(Skipped(_)))
}

/// Whether the column is meant as yes or no, so that any other cell in it is an error to report.
fn is_binary(known: &[&str]) -> bool {
    let flags: Vec<_> = known.iter().filter(|cell| cells::parse_label(cell).is_ok()).collect();
    // `no`, `cap`, `helmet` is a group, however many rows say `no`.
    let is_word_no =
        |cell: &&&str| cells::parse_label(cell) == Ok(0.0) && cells::parse_number(cell).is_none();
    let is_coded = |cell: &&str| {
        cells::parse_number(cell).is_some_and(|value| [-1.0, 0.0, 1.0, 2.0].contains(&value))
    };
    flags.len() == known.len()
        || (2 * flags.len() >= known.len() && !flags.iter().all(is_word_no))
        || known.iter().all(is_coded)
}

/// Reads a column in which each cell is one of a few values.
fn read_group(table: &CsvTable, column: usize, known: &[&str]) -> ColumnContent {
    let values = collect_values(known.iter().copied());
    if values.len() == 1 {
        // In Label Studio, a checkbox that is ticked or left empty.
        return match label_studio::is_export(table) && known.len() < table.rows.len() {
            true => read_choices(table, column),
            false => Skipped("only one value"),
        };
    }
    let is_long = |value: &Value| value.spelling.chars().count() > MAX_VALUE_LENGTH;
    if values.len() > MAX_GROUP_SIZE || 2 * values.len() > known.len() || values.iter().any(is_long)
    {
        return Skipped("free text, not a few repeated words");
    }
    let select = |cell| (!cells::is_unknown(cell)).then(|| vec![normalise_value(cell)]);
    let selections: Vec<_> = table.iter_column(column).map(select).collect();
    let name = &table.header[column];
    build_attributes(name, Some(name), &values, &selections)
}

/// Reads a column in which each cell selects any number of independent values.
fn read_choices(table: &CsvTable, column: usize) -> ColumnContent {
    let Some(choices) = label_studio::parse_choice_column(table, column) else {
        return Skipped("JSON that is not a list of choices (--task detect reads rectangles)");
    };
    let values = collect_values(choices.iter().flatten().flatten().map(String::as_str));
    let normalise = |row: &Vec<String>| row.iter().map(|choice| normalise_value(choice)).collect();
    let selections: Vec<_> = choices.iter().map(|row| row.as_ref().map(normalise)).collect();
    build_attributes(&table.header[column], None, &values, &selections)
}

/// One distinct value of a column.
struct Value<'a> {
    key: String,
    spelling: &'a str,
}

/// The distinct values in alphabetical order. Their spellings do not depend on the order of `cells`.
fn collect_values<'a>(cells: impl Iterator<Item = &'a str>) -> Vec<Value<'a>> {
    let rank = |cell: &'a str| (!cell.ends_with(TRAILING_PUNCTUATION), is_nfkc(cell), cell);
    let mut spellings = BTreeMap::<String, &str>::new();
    for cell in BTreeSet::from_iter(cells) {
        let best = spellings.entry(normalise_value(cell)).or_insert(cell);
        *best = std::cmp::max_by_key(*best, cell, |spelling| rank(spelling));
    }
    let mut values: Vec<_> =
        spellings.into_iter().map(|(key, spelling)| Value { key, spelling }).collect();
    values.sort_by_cached_key(|value| value.spelling.to_lowercase());
    values
}

/// One attribute for each of `values`. `selections` has each row's keys, or `None` if unknown.
fn build_attributes(
    name: &str,
    group: Option<&String>,
    values: &[Value],
    selections: &[Option<Vec<String>>],
) -> ColumnContent {
    if values.iter().any(|value| headers::names_ethnic_group(value.spelling)) {
        return Skipped(ETHNICITY_REASON);
    }
    let build_attribute = |Value { key, spelling }: &Value| {
        let label = |keys: &Vec<String>| f32::from(keys.contains(key));
        let labels = selections.iter().map(|keys| keys.as_ref().map_or(f32::NAN, label));
        let column = Column { group: group.cloned(), ..Column::new(format!("{name}_{spelling}")) };
        (column, labels.collect())
    };
    match values {
        [] => Skipped("every cell is empty"),
        _ => Attributes(values.iter().map(build_attribute).collect()),
    }
}
