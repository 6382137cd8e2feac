//! PETA (Deng et al., 2014) as `PETA.mat` and numbered images.

use std::path::Path;

use super::{RESEARCH_TERMS, get_parent};
use crate::error::{DataError, Result};
use crate::mat::{self, Parsed, Value};
use crate::splits::hold_out;
use crate::{Column, Dataset, Options, Sample, Split, Task};

/// Columns of `data` before the labels: image, person, subset, and the person within the subset.
const ID_COLUMN_COUNT: usize = 4;

pub(super) fn read(file: &Path, options: &Options) -> Result<Dataset> {
    let images = get_parent(file).join("images");
    parse(&mat::read(file)?, &images, options).map_err(|cause| DataError::file(file, cause))
}

fn parse(file: &Value, images: &Path, options: &Options) -> Parsed<Dataset> {
    let peta = file.field("peta")?;
    let names = peta.texts("attribute")?;
    let selected = peta.indices("selected_attribute", ID_COLUMN_COUNT + names.len())?;
    let columns = names.iter().enumerate();
    let columns = columns
        .map(|(i, name)| build_column(name, selected.contains(&(ID_COLUMN_COUNT + i))))
        .collect();

    let sample = |row: Vec<f32>| Sample {
        image: images.join(format!("{:05}.png", row[0] as u32)),
        person: Some(row[1].to_string()),
        labels: row[ID_COLUMN_COUNT..].into(),
        ..Sample::default()
    };
    let mut samples: Vec<_> =
        peta.rows("data", ID_COLUMN_COUNT + names.len())?.into_iter().map(sample).collect();
    // The benchmark trains on both `train` and `val`, and both share people with each other.
    let partition = peta.item("partion_attribute", options.protocol.get_fold_index())?;
    for (name, split) in [("train", Split::Train), ("val", Split::Train), ("test", Split::Test)] {
        for index in partition.indices(name, samples.len())? {
            samples[index].split = Some(split);
        }
    }
    hold_out(&mut samples, 0.1, Split::Validation);
    Ok(Dataset::attributes("PETA", RESEARCH_TERMS, columns, samples))
}

pub(super) fn build_column(name: &str, benchmark: bool) -> Column {
    Column { name: name.into(), benchmark, group: Column::age_band(name).map(|_| "age".into()) }
}

/// For a model of age and gender, the labels become each body's age band and gender.
pub(super) fn convert_for_task(mut set: Dataset, options: &Options) -> Dataset {
    if options.task != Some(Task::AgeGender) {
        return set;
    }
    let bands: Vec<_> = set.columns.iter().map(|column| Column::age_band(&column.name)).collect();
    let male = set.column("personalMale");
    for Sample { labels, .. } in set.samples.iter_mut().chain(&mut set.missing) {
        let band =
            bands.iter().zip(&*labels).find_map(|(band, &label)| band.filter(|_| label == 1.0));
        let [from, below] = band.unwrap_or([f32::NAN; 2]);
        let male = male.and_then(|index| labels.get(index)).copied().unwrap_or(f32::NAN);
        *labels = vec![from, below - 1.0, 1.0 - male];
    }
    let mut edges: Vec<_> = bands.into_iter().flatten().map(|band| band[0]).collect();
    edges.sort_by(f32::total_cmp);
    let Dataset { task, columns, .. } = Dataset::ages("", "", Vec::new());
    Dataset { task, columns, age_bins: Some(edges), ..set }
}
