//! Adience (Eidinger et al., 2014): five folds, of which one is the test split.

use std::path::Path;

use super::{RESEARCH_TERMS, cells};
use crate::csv_table::CsvTable;
use crate::error::Result;
use crate::splits::hold_out;
use crate::{Dataset, Options, Sample, Split};

pub(super) fn read(root: &Path, options: &Options) -> Result<Dataset> {
    let (directory, prefix) = match root.join("aligned").is_dir() {
        true => ("aligned", "landmark_aligned_face"),
        false => ("faces", "coarse_tilt_aligned_face"),
    };
    let mut samples = Vec::new();
    for fold in 0..5 {
        let table = CsvTable::read(&root.join(format!("fold_{fold}_data.txt")), &["user_id"])?;
        let [user, image, face, age, gender] =
            table.require_columns(["user_id", "original_image", "face_id", "age", "gender"])?;
        for row in &table.rows {
            let [user, image, face] = [user, image, face].map(|column| &row.cells[column]);
            // Bins are written `(25, 32)`.
            let [low, high] = table.parse_cell(row, age, |cell| match cell {
                "None" => Ok([f32::NAN; 2]),
                _ => cells::parse_age(&cell.trim_matches(['(', ')']).replace(',', ";")),
            })?;
            samples.push(Sample {
                image: root.join(directory).join(user).join(format!("{prefix}.{face}.{image}")),
                split: Some(if fold == options.protocol.get_fold_index() {
                    Split::Test
                } else {
                    Split::Train
                }),
                person: Some(format!("{user} {face}")),
                row: Some(row.line),
                labels: vec![low, high, table.parse_cell(row, gender, cells::parse_gender)?],
                ..Sample::default()
            });
        }
    }
    hold_out(&mut samples, 0.1, Split::Validation);
    let age_bins = Some(passant_metrics::ADIENCE_BINS.into());
    Ok(Dataset { age_bins, ..Dataset::ages("Adience", RESEARCH_TERMS, samples) })
}
