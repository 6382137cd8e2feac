//! A table with one row for each box (`x0,y0,x1,y1` or `xmin,ymin,xmax,ymax`), or Label Studio's
//! table with a JSON list of rectangles in each row.

use std::collections::HashMap;

use passant_metrics::{Corners, GroundTruthBox, Subject};

use super::{AnnotatedImage, BoxAnnotations, CoordinateSpace, parse_subject, rotate_box};
use crate::Options;
use crate::csv_table::{CsvTable, Row};
use crate::error::{DataError, Result};
use crate::readers::samples::{BoxColumns, CORNER_COLUMNS, SampleColumns, SampleReader};
use crate::readers::{attribute_columns, cells, label_studio, predictions};

const HEAD_COLUMNS: [&str; 4] = ["head_x0", "head_y0", "head_x1", "head_y1"];

/// The columns that describe boxes.
struct Columns<'a> {
    corners: Option<BoxColumns<'a>>,
    head: Option<BoxColumns<'a>>,
    rectangles: Vec<usize>,
    category: Option<usize>,
    ignore: Option<usize>,
    size: [Option<usize>; 2],
    /// Whether the table may have any category, as the exports with `xmin` do. In a table with `x0`,
    /// another category is a typing error.
    allows_other_categories: bool,
}

impl<'a> Columns<'a> {
    fn find(table: &'a CsvTable) -> Result<Self> {
        let rectangles = label_studio::find_rectangle_columns(table);
        let category = table.find_any_column(&["kind", "class", "label", "category", "class_name"]);
        Ok(Self {
            corners: BoxColumns::find_default(table)?,
            head: BoxColumns::find(table, HEAD_COLUMNS)?,
            category: category.filter(|_| rectangles.is_empty()),
            rectangles,
            ignore: table.find_any_column(&["ignore", "difficult", "iscrowd"]),
            size: ["width", "height"].map(|name| table.find_column(name)),
            allows_other_categories: table.find_column(CORNER_COLUMNS[0]).is_none(),
        })
    }

    /// The columns that are not read, apart from Label Studio's metadata.
    fn list_unread(&self, table: &CsvTable, options: &Options) -> Vec<usize> {
        let mut used = self.rectangles.clone();
        used.extend([&self.corners, &self.head].into_iter().flatten().flat_map(|c| c.indices));
        used.extend([self.category, self.ignore].into_iter().chain(self.size).flatten());
        let mut unread = SampleColumns::find(table, options).list_other_columns(table, &used);
        // An unnamed column is the row index of a data frame.
        unread.retain(|&column| {
            !label_studio::is_metadata_column(table, column)
                && (column, "") != (0, &table.header[0])
        });
        unread
    }

    /// `width` and `height` are the image's, unless they are the box's.
    fn read_space(&self, row: &Row, [x0, y0, x1, y1]: Corners) -> CoordinateSpace {
        let [width, height] = self.size.map(|column| cells::parse_number(&row.cells[column?]));
        let is_close =
            |size: Option<f32>, extent: f32| size.is_some_and(|s| (s - extent).abs() <= 1.0);
        match is_close(width, x1 - x0) && is_close(height, y1 - y0) {
            true => CoordinateSpace::Pixels,
            false => CoordinateSpace::from_size(width, height),
        }
    }
}

/// Whether `table` has boxes, and no label except what each box contains.
pub(in crate::readers) fn has_only_boxes(table: &CsvTable, options: &Options) -> Result<bool> {
    let columns = Columns::find(table)?;
    let has_boxes = columns.corners.is_some() || !columns.rectangles.is_empty();
    let names_subjects = |column| {
        let mut cells = table.iter_column(column);
        match columns.allows_other_categories {
            true => cells.any(|cell| parse_subject(cell).is_some()),
            false => cells.all(|cell| cell.is_empty() || parse_subject(cell).is_some()),
        }
    };
    // Beside a category column, remarks and scores do not make it a table of labels.
    let is_remark = |&column: &usize| {
        columns.category.is_some()
            && table.find_column("age") != Some(column)
            && !attribute_columns::has_labels(table, column)
    };
    Ok(has_boxes
        && columns.category.is_none_or(names_subjects)
        && columns.list_unread(table, options).iter().all(is_remark))
}

/// Reads the boxes of one table, which may also be `predict`'s.
pub(in crate::readers) fn read_table(
    table: &CsvTable,
    options: &Options,
) -> Result<BoxAnnotations> {
    let mut annotations = BoxAnnotations { files: vec![table.path.clone()], ..Default::default() };
    if predictions::is_prediction_table(table) {
        let (converted, notes) = predictions::convert_boxes(table)?;
        annotations.notes = notes;
        add_table(&mut annotations, &converted, options)?;
    } else {
        add_table(&mut annotations, table, options)?;
    }
    annotations.finish(&table.path)
}

pub(super) fn add_table(
    annotations: &mut BoxAnnotations,
    table: &CsvTable,
    options: &Options,
) -> Result<()> {
    let (columns, reader) = (Columns::find(table)?, SampleReader::new(table, options)?);
    if columns.corners.is_none() && columns.rectangles.is_empty() {
        let cause = "there is no `x0` column: boxes need x0,y0,x1,y1 or xmin,ymin,xmax,ymax";
        return Err(DataError::file(&table.path, cause));
    }
    let unread = columns.list_unread(table, options);
    let reason = "only the boxes are read (--task par reads attributes)";
    annotations.notes.extend(table.format_skipped_columns(&unread, reason));

    let (mut indices, mut unannotated_count) = (HashMap::new(), 0);
    for (row_index, row) in table.rows.iter().enumerate() {
        if !columns.rectangles.is_empty() && !label_studio::is_annotated(table, row_index) {
            unannotated_count += 1;
            continue;
        }
        let sample = reader.read_sample(row)?;
        let split = sample.split;
        let index = *indices.entry(sample.image.clone()).or_insert_with(|| {
            let name = row.cells[reader.columns.image].to_owned();
            let space = CoordinateSpace::Pixels;
            annotations.add_image(AnnotatedImage { name, sample, space, boxes: Vec::new() })
        });
        if annotations.images[index].sample.split != split {
            return Err(table.row_error(row, "an earlier row has this image in another split"));
        }
        match columns.rectangles.is_empty() {
            true => add_row_box(annotations, index, table, &columns, row)?,
            false => add_rectangles(annotations, index, table, &columns, row)?,
        }
    }
    if unannotated_count > 0 {
        annotations
            .notes
            .push(format!("leaving out {unannotated_count} tasks without an annotation"));
    }
    Ok(())
}

fn add_row_box(
    annotations: &mut BoxAnnotations,
    index: usize,
    table: &CsvTable,
    columns: &Columns,
    row: &Row,
) -> Result<()> {
    let corners = columns.corners.as_ref().map_or(Ok(None), |c| c.read_corners(row))?;
    let Some(corners) = corners else { return Ok(()) };
    let parse = |cell: &str| match columns.allows_other_categories {
        true => Ok(annotations.classify_box(cell)),
        false => parse_subject(cell).map(Some).ok_or_else(|| "but must be person or face".into()),
    };
    let subject = columns.category.map(|column| table.parse_cell(row, column, parse));
    let Some(subject) = subject.unwrap_or(Ok(Some(Subject::Person)))? else { return Ok(()) };
    let ignore = columns.ignore.map(|column| table.parse_cell(row, column, cells::parse_label));
    let head = columns.head.as_ref().map_or(Ok(None), |c| c.read_region(row, None))?;
    let image = &mut annotations.images[index];
    if image.space == CoordinateSpace::Pixels {
        image.space = columns.read_space(row, corners);
    }
    let ground_truth = GroundTruthBox {
        ignore: ignore.transpose()? == Some(1.0),
        head: head.map(|head| head.corners()),
        ..GroundTruthBox::new(subject, corners)
    };
    annotations.add_box(index, ground_truth).map_err(|cause| table.row_error(row, cause))
}

fn add_rectangles(
    annotations: &mut BoxAnnotations,
    index: usize,
    table: &CsvTable,
    columns: &Columns,
    row: &Row,
) -> Result<()> {
    let image = &mut annotations.images[index];
    if image.sample.row != Some(row.line) {
        let cause = "an earlier row annotates this image too: keep one annotation for each image";
        return Err(table.row_error(row, cause));
    }
    image.space = CoordinateSpace::Fractions;
    for &column in &columns.rectangles {
        for rectangle in table.parse_cell(row, column, label_studio::parse_rectangles)? {
            let category = rectangle.categories.first().map_or("person", String::as_str);
            let Some(subject) = annotations.classify_box(category) else { continue };
            // The rotation is in pixel space, where x is stretched by the aspect ratio.
            let size = rectangle.original_width.zip(rectangle.original_height);
            let aspect = size.filter(|_| rectangle.rotation != 0.0).map_or(1.0, |(w, h)| w / h);
            let (x, y) = (rectangle.x * aspect, rectangle.y);
            let corners = [x, y, x + rectangle.width * aspect, y + rectangle.height];
            let [x0, y0, x1, y1] = rotate_box(corners, rectangle.rotation, [x, y]);
            let corners = [x0 / aspect, y0, x1 / aspect, y1].map(|percentage| percentage / 100.0);
            let added = annotations.add_box(index, GroundTruthBox::new(subject, corners));
            added.map_err(|cause| table.row_error(row, cause))?;
        }
    }
    Ok(())
}
