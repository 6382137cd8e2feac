//! The data set and the split that `eval` scores.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use passant::AnyModel;
use passant_datasets::{Dataset, Options, Split};

use super::Arguments;
use crate::flags::{check_missing_images, open_data};

pub struct EvaluationData {
    /// Every split.
    pub complete: Dataset,
    /// The samples that are scored.
    pub selected: Dataset,
    pub split_name: &'static str,
}

impl EvaluationData {
    /// Opens `--data` for the task of `model`, and selects `--split`.
    pub fn open(arguments: &Arguments, model: &AnyModel) -> Result<Self> {
        let mut complete = open_dataset(arguments, model)?;
        let split = match arguments.split.as_deref() {
            None => [Split::Test, Split::Validation].into_iter().find(|&split| {
                complete
                    .samples
                    .iter()
                    .chain(&complete.missing)
                    .any(|sample| sample.split == Some(split))
            }),
            Some("all") => None,
            Some(name) => Some(complete.parse_split(name).with_context(|| {
                format!("--split must be train, validation, test or all, got `{name}`")
            })?),
        };
        if split == Some(Split::Train)
            || (split == Some(Split::Validation) && complete.count(Split::Validation) == 0)
        {
            // The splits that `train` makes of data that has none.
            complete.complete_splits()?;
        }
        let selected = split.map_or_else(|| complete.clone(), |split| complete.select_split(split));
        let split_name = split.map_or("all", Split::name);
        check_missing_images(&selected, arguments.dataset.allow_missing)?;
        ensure!(
            !selected.samples.is_empty(),
            "{} has no images in its {split_name} split: choose another with --split",
            complete.name()
        );
        Ok(Self { complete, selected, split_name })
    }
}

/// Without `--view`, an age model gets the first of its views that the data has.
fn open_dataset(arguments: &Arguments, model: &AnyModel) -> Result<Dataset> {
    let options = arguments.dataset.to_options(Some(model.task()));
    let open_view =
        |view| open_data(Path::new(""), &arguments.data, &Options { view, ..options.clone() });
    match (model, options.view) {
        (AnyModel::AgeGender(model), None) => {
            let first = open_view(model.views().first().copied());
            model.views().iter().skip(1).fold(first, |result, &view| {
                result.or_else(|error| open_view(Some(view)).map_err(|_| error))
            })
        }
        (_, view) => open_view(view),
    }
}
