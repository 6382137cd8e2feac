//! The conventions of Label Studio's CSV export: metadata columns, and cells that contain JSON.

use serde::Deserialize;

use super::cells;
use crate::csv_table::{CsvTable, is_same_name};

const METADATA_COLUMNS: [&str; 7] =
    ["annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement", "id"];

/// A region of the `RectangleLabels` tag. Its position and size are percentages of the image.
#[derive(Deserialize)]
pub(super) struct Rectangle {
    pub x: f32,
    pub y: f32,
    pub width: f32,
    pub height: f32,
    /// Degrees clockwise around the corner `(x, y)`.
    #[serde(default)]
    pub rotation: f32,
    #[serde(default, rename = "rectanglelabels")]
    pub categories: Vec<String>,
    pub original_width: Option<f32>,
    pub original_height: Option<f32>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Choices {
    List(Vec<String>),
    Object { choices: Vec<String> },
}

pub(super) fn is_export(table: &CsvTable) -> bool {
    table.find_column("annotation_id").is_some()
        && table.find_any_column(&["annotator", "lead_time"]).is_some()
}

pub(super) fn is_metadata_column(table: &CsvTable, column: usize) -> bool {
    is_export(table)
        && METADATA_COLUMNS.iter().any(|name| is_same_name(&table.header[column], name))
}

/// Whether `cell` starts like a JSON object or array of labels.
pub(super) fn is_json(cell: &str) -> bool {
    ["{\"", "[{", "[\""].iter().any(|start| cell.starts_with(start))
}

/// Whether the task in row `index` was annotated. If so, an empty cell means that nothing applies.
pub(super) fn is_annotated(table: &CsvTable, index: usize) -> bool {
    let id_column = table.find_column("annotation_id");
    id_column.is_some_and(|column| !cells::is_unknown(&table.rows[index].cells[column]))
}

/// The choices of each row, or `None` for an unknown row. A single choice is plain text, and several
/// are JSON. The result is `None` if a cell contains other JSON.
pub(super) fn parse_choice_column(
    table: &CsvTable,
    column: usize,
) -> Option<Vec<Option<Vec<String>>>> {
    let parse_cell = |(index, cell): (usize, &str)| match cell {
        "" => Some(is_annotated(table, index).then(Vec::new)),
        _ if cells::is_unknown(cell) => Some(None),
        _ if cell == "[]" || is_json(cell) => {
            let (Choices::List(choices) | Choices::Object { choices }) =
                serde_json::from_str(cell).ok()?;
            Some(Some(choices))
        }
        _ => Some(Some(vec![cell.to_owned()])),
    };
    table.iter_column(column).enumerate().map(parse_cell).collect()
}

/// The columns that contain rectangles.
pub(super) fn find_rectangle_columns(table: &CsvTable) -> Vec<usize> {
    let has_rectangles = |&column: &usize| {
        let first = table.iter_column(column).find(|cell| is_json(cell));
        first.is_some_and(|cell| parse_rectangles(cell).is_ok())
    };
    (0..table.header.len()).filter(|_| is_export(table)).filter(has_rectangles).collect()
}

pub(super) fn parse_rectangles(cell: &str) -> cells::CellResult<Vec<Rectangle>> {
    match cell {
        "" => Ok(Vec::new()),
        _ => serde_json::from_str(cell)
            .map_err(|error| format!("which is not a JSON list of rectangles: {error}")),
    }
}
