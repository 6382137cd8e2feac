//! The models that `--model` names.

use std::path::PathBuf;

use anyhow::Result;
use passant::pipeline::{SelectedModels, select_models};
use passant::{Crop, Describer, Device};

use crate::flags::open_model;

/// Opens the models in `names`, and returns the parts of [`select_models`]'s result.
pub fn build_describer(
    names: &[PathBuf],
    crops: &[Option<Crop>],
    device: Device,
) -> Result<(Describer, bool)> {
    let models =
        names.iter().map(|name| Ok((name.display().to_string(), open_model(name, device)?)));
    let SelectedModels { describer, is_attributes_only } =
        select_models(models.collect::<Result<_>>()?, crops, device)?;
    Ok((describer, is_attributes_only))
}
