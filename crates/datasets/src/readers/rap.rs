//! RAP v1 (Li et al., 2016) and v2 (Li et al., 2018).

use std::path::Path;

use super::{find_first_directory, get_parent};
use crate::error::{DataError, Result};
use crate::mat::{self, Parsed, Value};
use crate::splits::hold_out;
use crate::{Column, Dataset, Options, Sample, Split};

const TERMS: &str = "research only, by signed agreement";
const V1_BENCHMARK: usize = 51;

pub(super) fn read(file: &Path, options: &Options) -> Result<Dataset> {
    let images = find_first_directory(get_parent(file), &["RAP_dataset", "../RAP_dataset"]);
    parse(&mat::read(file)?, &images, options).map_err(|cause| DataError::file(file, cause))
}

fn parse(file: &Value, images: &Path, options: &Options) -> Parsed<Dataset> {
    let rap = file.field("RAP_annotation")?;
    let is_v1 = rap.field("imagesname").is_ok();
    let [title, files, labels, attributes, partitions] = match is_v1 {
        true => ["RAP v1", "imagesname", "label", "attribute_eng", "partion"],
        false => ["RAP v2", "name", "data", "attribute", "partition_attribute"],
    };
    let (files, names) = (rap.texts(files)?, rap.texts(attributes)?);
    let rows = rap.rows(labels, names.len())?;
    if files.len() != rows.len() {
        return Err(format!("there are {} names but {} label rows", files.len(), rows.len()));
    }
    // The other columns hold viewpoints, occlusion types and positions, which are not yes or no.
    let selected = match is_v1 {
        true => (0..V1_BENCHMARK.min(names.len())).collect(),
        false => rap.indices("selected_attribute", names.len())?,
    };

    let label = |value: f32| if value == 0.0 || value == 1.0 { value } else { f32::NAN };
    let sample = |(file, row): (&str, Vec<f32>)| Sample {
        image: images.join(file),
        labels: selected.iter().map(|&column| label(row[column])).collect(),
        ..Sample::default()
    };
    let mut samples: Vec<_> = files.into_iter().zip(rows).map(sample).collect();
    let partition = rap.item(partitions, options.protocol.get_fold_index())?;
    let parts = [
        ("train_index", Split::Train),
        ("test_index", Split::Test),
        ("val_index", Split::Validation),
    ];
    for (name, split) in &parts[..if is_v1 { 2 } else { 3 }] {
        for index in partition.indices(name, samples.len())? {
            samples[index].split = Some(*split);
        }
    }
    samples.retain(|sample| sample.split.is_some());
    if is_v1 {
        hold_out(&mut samples, 0.1, Split::Validation);
    }
    let columns = selected.iter().map(|&column| Column::new(names[column])).collect();
    Ok(Dataset::attributes(title, TERMS, columns, samples))
}
