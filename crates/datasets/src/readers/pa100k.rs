//! PA-100K (Liu et al., 2017).

use std::path::Path;

use super::{find_first_directory, get_parent};
use crate::error::{DataError, Result};
use crate::mat::{self, Parsed, Value};
use crate::{Column, Dataset, Sample, Split};

pub(super) const TERMS: &str = "CC BY 4.0";

pub(super) fn read(file: &Path) -> Result<Dataset> {
    let directories = ["release_data/release_data", "release_data", "data"];
    let images = find_first_directory(get_parent(file), &directories);
    parse(&mat::read(file)?, &images).map_err(|cause| DataError::file(file, cause))
}

fn parse(file: &Value, images: &Path) -> Parsed<Dataset> {
    let columns: Vec<_> = file.texts("attributes")?.into_iter().map(build_column).collect();
    let mut samples = Vec::new();
    for (part, split) in
        [("train", Split::Train), ("val", Split::Validation), ("test", Split::Test)]
    {
        let names = file.texts(&format!("{part}_images_name"))?;
        let rows = file.rows(&format!("{part}_label"), columns.len())?;
        if names.len() != rows.len() {
            return Err(format!("{part} has {} names but {} label rows", names.len(), rows.len()));
        }
        samples.extend(names.into_iter().zip(rows).map(|(name, labels)| Sample {
            image: images.join(name),
            split: Some(split),
            labels,
            ..Sample::default()
        }));
    }
    Ok(Dataset::attributes("PA-100K", TERMS, columns, samples))
}

pub(super) fn build_column(name: &str) -> Column {
    let group = match name {
        "AgeOver60" | "Age18-60" | "AgeLess18" => Some("age".into()),
        "Front" | "Side" | "Back" => Some("view".into()),
        _ => None,
    };
    Column { group, ..Column::new(name) }
}
