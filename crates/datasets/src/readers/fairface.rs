//! FairFace (Karkkainen and Joo, 2021). Its `val` is the test split here.

use std::path::Path;

use super::samples::{AgeGenderColumns, SampleReader};
use crate::csv_table::CsvTable;
use crate::error::Result;
use crate::splits::hold_out;
use crate::{Dataset, Options, Sample, Split};

pub(super) fn read(root: &Path, options: &Options) -> Result<Dataset> {
    let mut samples = Vec::new();
    for (part, split) in [("train", Split::Train), ("val", Split::Test)] {
        let path = root.join(format!("fairface_label_{part}.csv"));
        if !path.exists() {
            continue;
        }
        let table = CsvTable::read(&path, &["file"])?;
        table.require_columns(["age", "gender"])?;
        let reader = SampleReader::new(&table, options)?;
        let label_columns = AgeGenderColumns::find(&table)?;
        for row in &table.rows {
            let labels = label_columns.read_labels(&table, row, None)?;
            samples.push(Sample { split: Some(split), labels, ..reader.read_sample(row)? });
        }
    }
    hold_out(&mut samples, 0.05, Split::Validation);
    let age_bins = Some(passant_metrics::FAIRFACE_BINS.into());
    Ok(Dataset { age_bins, ..Dataset::ages("FairFace", "CC BY 4.0", samples) })
}
