//! A delimited table as users save it: any common separator, title rows above the header, padded
//! cells and blank rows.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use csv::StringRecord;
use unicode_normalization::UnicodeNormalization;

use crate::error::{DataError, Result};
use crate::read_text;

/// The header is searched for in this many non-blank rows.
const MAX_HEADER_ROW: usize = 50;

pub(crate) struct CsvTable {
    pub path: PathBuf,
    pub separator: u8,
    /// Trimmed column names in their original letter case. An unnamed column has an empty name.
    pub header: Vec<String>,
    pub rows: Vec<Row>,
}

pub(crate) struct Row {
    /// The 1-based line number in the file.
    pub line: usize,
    /// Trimmed cells, one for each column of the header.
    pub cells: StringRecord,
}

impl CsvTable {
    /// Reads the table whose header is the first row that contains one of `keys`, ignoring case.
    pub fn read(path: &Path, keys: &[&str]) -> Result<Self> {
        Self::read_with_fallback(path, keys, &[])
    }

    /// Like [`Self::read`], but tries `fallback_keys` if no row contains one of `keys`.
    pub fn read_with_fallback(path: &Path, keys: &[&str], fallback_keys: &[&str]) -> Result<Self> {
        let text = read_text(path)?;
        let Some((header_index, separator)) =
            find_header(&text, keys).or_else(|| find_header(&text, fallback_keys))
        else {
            let cause = format!(
                "no header row with an `{}` column and labels was found. Separate columns with \
                 commas, semicolons or tabs",
                keys[0]
            );
            return Err(DataError::file(path, cause));
        };

        let mut rows = parse_rows(&text, separator).skip(header_index);
        let Row { line, cells } = rows.next().expect("the header was found above");
        let mut header: Vec<_> = cells.iter().map(String::from).collect();
        while header.pop_if(|name| name.is_empty()).is_some() {}
        let mut names = HashSet::<String>::new();
        let is_duplicate =
            |name: &&String| !name.is_empty() && !names.insert(name.to_lowercase().nfc().collect());
        if let Some(name) = header.iter().filter(is_duplicate).min() {
            let cause = format!("the column `{name}` appears twice: rename or remove one");
            return Err(DataError::row(path, line, cause));
        }

        let column_count = header.len();
        let mut table = Self { path: path.into(), separator, header, rows: Vec::new() };
        for mut row in rows {
            let has_extra_cells = row.cells.iter().skip(column_count).any(|cell| !cell.is_empty());
            if row.cells.len() < column_count || has_extra_cells {
                let cause = format!(
                    "found {} cells, but the header names {column_count}. Give every row a cell \
                     for each column, and quote cells that contain the separator",
                    row.cells.len()
                );
                return Err(table.row_error(&row, cause));
            }
            row.cells.truncate(column_count);
            // Concatenating two files repeats the header.
            if row.cells != table.header {
                table.rows.push(row);
            }
        }
        Ok(table)
    }

    /// The index of the column called `name`, by [`is_same_name`].
    pub fn find_column(&self, name: &str) -> Option<usize> {
        self.header.iter().position(|actual| is_same_name(actual, name))
    }

    /// The index of the column with the first of `names` that the header contains.
    pub fn find_any_column(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.find_column(name))
    }

    pub fn require_columns<const N: usize>(&self, names: [&str; N]) -> Result<[usize; N]> {
        let mut columns = [0; N];
        for (column, name) in columns.iter_mut().zip(names) {
            let error = || DataError::file(&self.path, format!("there is no `{name}` column"));
            *column = self.find_column(name).ok_or_else(error)?;
        }
        Ok(columns)
    }

    /// The cells of one column, from the first row to the last.
    pub fn iter_column(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().map(move |row| &row.cells[column])
    }

    /// The column's name in backticks, or its 1-based number if it is unnamed.
    pub fn format_column(&self, column: usize) -> String {
        match self.header[column].as_str() {
            "" => format!("number {}", column + 1),
            name => format!("`{name}`"),
        }
    }

    /// A note that `columns` are not read because of `reason`; `None` if `columns` is empty.
    pub fn format_skipped_columns(&self, columns: &[usize], reason: &str) -> Option<String> {
        let names: Vec<_> = columns.iter().map(|&column| self.format_column(column)).collect();
        let noun = if names.len() == 1 { "column" } else { "columns" };
        (!names.is_empty()).then(|| format!("leaving out {noun} {}: {reason}", names.join(", ")))
    }

    pub fn row_error(&self, row: &Row, cause: impl Into<String>) -> DataError {
        DataError::row(&self.path, row.line, cause)
    }

    /// Reads one cell with `parse`, whose error states the cause and the remedy.
    pub fn parse_cell<T>(
        &self,
        row: &Row,
        column: usize,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T> {
        let (name, cell) = (&self.header[column], &row.cells[column]);
        parse(cell).map_err(|cause| {
            self.row_error(row, format!("`{name}` is `{}`, {cause}", cell.replace('\n', "\\n")))
        })
    }
}

/// Whether two column names are equal, ignoring ASCII case and taking a space for an underscore.
pub(crate) fn is_same_name(first: &str, second: &str) -> bool {
    let fold = |byte: u8| if byte == b' ' { b'_' } else { byte.to_ascii_lowercase() };
    first.len() == second.len() && first.bytes().map(fold).eq(second.bytes().map(fold))
}

/// The index of the header among the non-blank rows, and the separator.
fn find_header(text: &str, keys: &[&str]) -> Option<(usize, u8)> {
    let is_key = |cell: &str| keys.iter().any(|key| is_same_name(cell, key));
    let is_header = |row: Row| row.cells.len() > 1 && row.cells.iter().any(is_key);
    let candidates = b",;\t|".iter().filter_map(|&separator| {
        Some((parse_rows(text, separator).take(MAX_HEADER_ROW).position(is_header)?, separator))
    });
    candidates.min_by_key(|(index, _)| *index)
}

/// The non-blank rows of `text`.
pub(crate) fn parse_rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    let (mut reader, mut record) = (builder.from_reader(text.as_bytes()), StringRecord::new());
    let rows = std::iter::from_fn(move || {
        if !reader.read_record(&mut record).expect("flexible CSV from a string cannot fail") {
            return None;
        }
        let position = record.position().expect("a record that was read has a position");
        // The position is that of the empty lines before the record.
        let rest = &text.as_bytes()[position.byte() as usize..];
        let empty_line_count = rest.iter().take_while(|&&byte| byte == b'\n').count();
        let mut cells = StringRecord::with_capacity(record.as_slice().len(), record.len());
        cells.extend(record.iter().map(trim_cell));
        Some(Row { line: position.line() as usize + empty_line_count, cells })
    });
    rows.filter(|row| !row.cells.as_slice().is_empty())
}

/// Removes padding, and the quotes that the parser leaves on a cell with padding before them.
fn trim_cell(cell: &str) -> &str {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\u{200b}');
    cell.strip_circumfix('"', '"').unwrap_or(cell)
}
