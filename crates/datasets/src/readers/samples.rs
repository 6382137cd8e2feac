//! The columns that all tables share: image, split, person, box corners, age and gender.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use passant_imaging::PixelBox;
use passant_metrics::Corners;

use super::{cells, headers};
use crate::csv_table::{CsvTable, Row};
use crate::error::{DataError, Result};
use crate::image_paths::ImageLocator;
use crate::{Options, Sample, Split};

/// The names of the image column, in order of precedence.
const IMAGE_COLUMNS: [&str; 6] = ["image", "img_name", "filename", "file", "image_path", "path"];
/// Further names, which title rows and label columns may also contain.
const FALLBACK_IMAGE_COLUMNS: [&str; 3] = ["file_name", "image_name", "source"];

pub(super) const CORNER_COLUMNS: [&str; 4] = ["x0", "y0", "x1", "y1"];
pub(super) const MIN_MAX_COLUMNS: [[&str; 4]; 2] =
    [["xmin", "ymin", "xmax", "ymax"], ["x_min", "y_min", "x_max", "y_max"]];

/// Reads a table that has an image column.
pub(super) fn read_table(path: &Path) -> Result<CsvTable> {
    CsvTable::read_with_fallback(path, &IMAGE_COLUMNS, &FALLBACK_IMAGE_COLUMNS)
}

/// The columns that describe a sample and are not labels.
pub(super) struct SampleColumns {
    pub image: usize,
    split: Option<usize>,
    person: Option<usize>,
}

impl SampleColumns {
    pub fn find(table: &CsvTable, options: &Options) -> Self {
        let image = table
            .find_any_column(&IMAGE_COLUMNS)
            .or(table.find_any_column(&FALLBACK_IMAGE_COLUMNS));
        let ranked_ids = (table.header.iter().enumerate())
            .filter_map(|(column, name)| Some((headers::rank_person_id(name)?, column)));
        // `predict`'s `track` is empty for stills, and so may any other ID column be.
        let ranked_ids = ranked_ids
            .map(|(rank, column)| (table.iter_column(column).all(cells::is_unknown), rank, column));
        Self {
            image: image.expect("the header was found by this column"),
            split: table.find_column("split"),
            person: match options.legacy_split {
                true => table.find_column("id"),
                false => ranked_ids.min().map(|(.., column)| column),
            },
        }
    }

    /// The indices of all columns of `table` that are neither these nor in `used`.
    pub fn list_other_columns(&self, table: &CsvTable, used: &[usize]) -> Vec<usize> {
        let reserved = [Some(self.image), self.split, self.person];
        let is_other =
            |column: &usize| !reserved.contains(&Some(*column)) && !used.contains(column);
        (0..table.header.len()).filter(is_other).collect()
    }
}

/// Reads the image path, split, person and cohort of each row.
pub(super) struct SampleReader<'a> {
    pub columns: SampleColumns,
    table: &'a CsvTable,
    cohort: Option<usize>,
    locator: ImageLocator,
}

impl<'a> SampleReader<'a> {
    pub fn new(table: &'a CsvTable, options: &Options) -> Result<Self> {
        Self::with_image_directories(table, options, Vec::new())
    }

    /// Also searches `directories` for the images.
    pub fn with_image_directories(
        table: &'a CsvTable,
        options: &Options,
        mut directories: Vec<PathBuf>,
    ) -> Result<Self> {
        let columns = SampleColumns::find(table, options);
        // `predict` writes paths relative to its working directory, not to the table.
        if table.find_column("source") == Some(columns.image) {
            directories.extend([PathBuf::new(), super::get_parent(&table.path).join("..")]);
        }
        let names: Vec<_> = table.iter_column(columns.image).collect();
        let images = options.images.as_deref();
        let locator = ImageLocator::choose(&table.path, images, &directories, &names)?;
        let cohort = table.header.iter().position(|name| headers::is_ethnicity_category(name));
        Ok(Self { columns, table, cohort, locator })
    }

    pub fn read_sample(&self, row: &Row) -> Result<Sample> {
        let read_text = |column: usize| {
            Some(&row.cells[column]).filter(|cell| !cells::is_unknown(cell)).map(String::from)
        };
        let parse_split =
            |cell: &str| Split::parse(cell).ok_or_else(|| "but must be train, val or test".into());
        let read_split = |column| self.table.parse_cell(row, column, parse_split);
        let resolve_image = |cell: &str| match cell {
            "" => Err("so the row has no image: name one, or remove the row".into()),
            name => Ok(self.locator.resolve(name)),
        };
        Ok(Sample {
            image: self.table.parse_cell(row, self.columns.image, resolve_image)?,
            split: self.columns.split.map(read_split).transpose()?,
            person: self.columns.person.and_then(read_text),
            cohort: self.cohort.and_then(read_text),
            row: Some(row.line),
            ..Sample::default()
        })
    }
}

pub(super) struct AgeGenderColumns {
    pub age: Option<usize>,
    pub gender: Option<usize>,
}

impl AgeGenderColumns {
    /// It is an error if `table` has neither column.
    pub fn find(table: &CsvTable) -> Result<Self> {
        match (table.find_column("age"), table.find_any_column(&["gender", "sex"])) {
            (None, None) => {
                Err(DataError::file(&table.path, "there is no `age` or `gender` column"))
            }
            (age, gender) => Ok(Self { age, gender }),
        }
    }

    pub fn list_indices(&self) -> Vec<usize> {
        self.age.into_iter().chain(self.gender).collect()
    }

    /// The lowest age, highest age and gender of `row`. `sentinel` is the format's number for unknown.
    pub fn read_labels(
        &self,
        table: &CsvTable,
        row: &Row,
        sentinel: Option<f32>,
    ) -> Result<Vec<f32>> {
        let is_known = |&column: &usize| {
            sentinel.is_none() || cells::parse_number(&row.cells[column]) != sentinel
        };
        let age = self.age.filter(is_known).map(|c| table.parse_cell(row, c, cells::parse_age));
        let gender =
            self.gender.filter(is_known).map(|c| table.parse_cell(row, c, cells::parse_gender));
        let [low, high] = age.unwrap_or(Ok([f32::NAN; 2]))?;
        Ok(vec![low, high, gender.unwrap_or(Ok(f32::NAN))?])
    }
}

/// The four columns of a box.
pub(super) struct BoxColumns<'a> {
    pub indices: [usize; 4],
    table: &'a CsvTable,
    /// For each of [`DECIMAL_MARKS`], whether the table shows that it is a decimal mark.
    is_decimal_mark: [OnceCell<bool>; 2],
}

const DECIMAL_MARKS: [char; 2] = [',', '.'];

impl<'a> BoxColumns<'a> {
    /// `None` if `table` has none of `names`, and an error if it has only some.
    pub fn find(table: &'a CsvTable, names: [&str; 4]) -> Result<Option<Self>> {
        let indices = table.find_any_column(&names).map(|_| table.require_columns(names));
        let build = |indices| Self { indices, table, is_decimal_mark: Default::default() };
        Ok(indices.transpose()?.map(build))
    }

    /// The columns `x0,y0,x1,y1`, or else `xmin,ymin,xmax,ymax` in either spelling.
    pub fn find_default(table: &'a CsvTable) -> Result<Option<Self>> {
        let mut spellings = [CORNER_COLUMNS].into_iter().chain(MIN_MAX_COLUMNS);
        spellings.find_map(|names| Self::find(table, names).transpose()).transpose()
    }

    /// The unchecked corners in `row`, or `None` if all four cells are empty.
    pub fn read_corners(&self, row: &Row) -> Result<Option<Corners>> {
        if self.indices.iter().all(|&column| cells::is_unknown(&row.cells[column])) {
            return Ok(None);
        }
        let mut corners = [0.0; 4];
        for (corner, column) in corners.iter_mut().zip(self.indices) {
            *corner = self.table.parse_cell(row, column, |cell| self.parse_coordinate(cell))?;
        }
        Ok(Some(corners))
    }

    /// The box in `row`, or `None` if all four cells are empty or equal `sentinel`.
    pub fn read_region(&self, row: &Row, sentinel: Option<f32>) -> Result<Option<PixelBox>> {
        let corners = self.read_corners(row)?.filter(|corners| corners.map(Some) != [sentinel; 4]);
        let region = corners.map(PixelBox::new).transpose();
        region.map_err(|error| self.table.row_error(row, error.to_string()))
    }

    /// `1,200` and `1.200` may be thousands or decimals. They are decimals if another coordinate in
    /// the table, such as `10,5`, can only be one. A point always is where commas separate cells.
    fn parse_coordinate(&self, cell: &str) -> cells::CellResult<f32> {
        let may_be_grouped = |cell: &str, mark: char| {
            let (whole, rest) = cell.split_once(mark)?;
            Some(rest.len() == 3 && matches!(whole.parse(), Ok(1..100u8)))
        };
        for (mark, is_decimal) in DECIMAL_MARKS.into_iter().zip(&self.is_decimal_mark) {
            let scan_table = || {
                let mut cells = self.indices.iter().flat_map(|&c| self.table.iter_column(c));
                (mark == '.' && self.table.separator == b',')
                    || cells.any(|other| may_be_grouped(other, mark) == Some(false))
            };
            if may_be_grouped(cell, mark) == Some(true) && !is_decimal.get_or_init(scan_table) {
                return Err("which may be thousands or decimals: write it without grouping".into());
            }
        }
        cells::parse_number(cell)
            .ok_or_else(|| "which is not a number of pixels: give all four corners".into())
    }
}
