//! APPA-REAL (Agustsson et al., 2017): the loose face crops with their real ages. It has no gender
//! labels; `worker_gender` is the rater's.

use std::path::Path;

use super::{RESEARCH_TERMS, cells};
use crate::csv_table::CsvTable;
use crate::error::Result;
use crate::{Dataset, Sample, Split};

pub(super) fn read(root: &Path) -> Result<Dataset> {
    let mut samples = Vec::new();
    for (part, split) in
        [("train", Split::Train), ("valid", Split::Validation), ("test", Split::Test)]
    {
        let path = root.join(format!("gt_avg_{part}.csv"));
        if !path.exists() {
            continue;
        }
        let table = CsvTable::read(&path, &["file_name"])?;
        let [name_column, age_column] = table.require_columns(["file_name", "real_age"])?;
        for row in &table.rows {
            let [low, high] = table.parse_cell(row, age_column, cells::parse_age)?;
            samples.push(Sample {
                image: root.join(part).join(format!("{}_face.jpg", &row.cells[name_column])),
                split: Some(split),
                row: Some(row.line),
                labels: vec![low, high, f32::NAN],
                ..Sample::default()
            });
        }
    }
    Ok(Dataset::ages("APPA-REAL", RESEARCH_TERMS, samples))
}
