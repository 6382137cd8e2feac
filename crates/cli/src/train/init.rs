//! The initial model of a run.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use passant::{AnyModel, Device};
use passant_datasets::{Column, Dataset, Split, Task, View};
use passant_detect::{Detector, DetectorConfig};
use passant_models_agegender::{Scgnet, ScgnetConfig};
use passant_models_par::{Attribute, Rmfa, RmfaConfig};
use passant_nn::{Hub, ModelCard};
use passant_train::Run;

use super::config::{Config, Preset, apply_overrides};
use crate::flags::open_model;

/// The source of the initial weights.
pub enum Init {
    /// Random weights, except for a pretrained backbone.
    New {
        has_pretrained_backbone: bool,
        /// The checkpoint's config, if a detector's run is resumed.
        detector_config: Option<DetectorConfig>,
    },
    /// Every matching weight is copied from this model.
    Parent(AnyModel),
}

impl Init {
    /// Whether `name` is a keyword or a built-in model, and not a path.
    pub fn is_keyword(name: &Path) -> bool {
        ["scratch", "backbone", "builtin"]
            .iter()
            .chain(&AnyModel::BUILTIN)
            .any(|keyword| name == Path::new(keyword))
    }

    pub fn open(name: &Path, task: Task, device: Device) -> Result<Self> {
        Ok(match name.to_str() {
            Some(keyword @ ("scratch" | "backbone")) => {
                Self::New { has_pretrained_backbone: keyword == "backbone", detector_config: None }
            }
            Some("builtin") => Self::Parent(AnyModel::builtin(task, device)?),
            _ => {
                let parent = open_model(name, device)?;
                ensure!(
                    parent.task() == task,
                    "{} is for {}, but the data labels {task}",
                    name.display(),
                    parent.task()
                );
                Self::Parent(parent)
            }
        })
    }

    /// For resuming the run in `directory`. Built-in models and presets change between versions, so
    /// the checkpoint says what the run started from.
    pub fn resolve_from_checkpoint(self, directory: &Path, device: Device) -> Self {
        if !directory.join(Run::CHECKPOINT).exists() {
            return self;
        }
        let load_checkpoint_as = |model: &AnyModel| {
            AnyModel::from_file(Run::load_checkpoint_model(directory, model.to_file())?, device)
                .ok()
        };
        match self {
            Self::Parent(parent) => Self::Parent(load_checkpoint_as(&parent).unwrap_or(parent)),
            Self::New { has_pretrained_backbone, .. } => {
                let template = AnyModel::builtin(Task::Detect, device).ok();
                let detector_config = match template.as_ref().and_then(load_checkpoint_as) {
                    Some(AnyModel::Detector(detector)) => Some(detector.config().clone()),
                    _ => None,
                };
                Self::New { has_pretrained_backbone, detector_config }
            }
        }
    }

    fn parent(&self) -> Option<&AnyModel> {
        if let Self::Parent(parent) = self { Some(parent) } else { None }
    }
}

/// Builds the model for `data`. A parent's architecture and input replace the preset's.
pub fn build_model(
    config: &Config,
    preset: Preset,
    init: &Init,
    data: &Dataset,
    device: Device,
) -> Result<AnyModel> {
    let input = match init.parent() {
        Some(parent) => parent.card().preprocess,
        None => preset.input()?,
    };
    let name =
        config.name.clone().unwrap_or_else(|| format!("{} on {}", preset.name(), data.name()));
    let mut card = ModelCard::new(name, apply_overrides(input, &config.input, "input")?);
    card.add_sources(init.parent().into_iter().flat_map(|parent| parent.card().sources.clone()));

    let train = data.select_split(Split::Train);
    let (mut model, backbone): (AnyModel, _) = match data.task {
        Task::Par => {
            let model = build_rmfa(config, preset, init, &train, card, device)?;
            let backbone = model.config().backbone;
            (model.into(), Some(backbone))
        }
        Task::AgeGender => {
            let model = build_scgnet(config, preset, init, &train, card, device)?;
            let backbone = model.config().stem.backbone();
            (model.into(), backbone)
        }
        Task::Detect => {
            (build_detector(config, init, card, device)?.into(), Some(DetectorConfig::BACKBONE))
        }
    };
    if let (Init::New { has_pretrained_backbone: true, .. }, Some(backbone)) = (init, backbone) {
        let source = backbone.load_pretrained(model.parameters(), &Hub::from_env())?;
        model.card_mut().add_sources([source]);
    }
    Ok(model)
}

/// Opens a model, or builds one of the papers' networks with seeded random weights.
pub fn open_model_or_preset(name: &Path, device: Device) -> Result<AnyModel> {
    /// As many as PETA's benchmark has.
    const ATTRIBUTE_COUNT: usize = 35;
    let is_named = |preset: &Preset| name == Path::new(&preset.name()) && !name.exists();
    let Some(preset) = [Preset::Rmfa, Preset::Scgnet].into_iter().find(is_named) else {
        return open_model(name, device);
    };
    crate::terminal::print_message(format_args!(
        "{} is a preset: its weights are random",
        preset.name()
    ));
    tch::manual_seed(0);
    let card = ModelCard::new(format!("{}, untrained", preset.name()), preset.input()?);
    let attribute = |index| Attribute::from(&Column::new(format!("attribute_{index}")));
    Ok(match preset {
        Preset::Rmfa => Rmfa::new(
            RmfaConfig::paper(),
            (0..ATTRIBUTE_COUNT).map(attribute).collect(),
            card,
            device,
        )?
        .into(),
        _ => Scgnet::new(ScgnetConfig::paper(), vec![View::Face], card, device)?.into(),
    })
}

const SHAPE_MISMATCH_MESSAGE: &str =
    "the initial model's tensor shapes do not match the config: pass --init backbone";

fn build_rmfa(
    config: &Config,
    preset: Preset,
    init: &Init,
    train: &Dataset,
    card: ModelCard,
    device: Device,
) -> Result<Rmfa> {
    let parent =
        if let Some(AnyModel::Attributes(parent)) = init.parent() { Some(parent) } else { None };
    let base = match (parent, preset) {
        (Some(parent), _) => parent.config().clone(),
        (None, Preset::Rmfa) => RmfaConfig::paper(),
        (None, _) => RmfaConfig::lite(),
    };
    let mut model = Rmfa::new(
        apply_overrides(base, &config.model, "model")?,
        select_attributes(config, train)?,
        card,
        device,
    )?;
    model.init_head_biases(train)?;
    parent
        .map_or(Ok(()), |parent| model.load_parent_weights(parent))
        .context(SHAPE_MISMATCH_MESSAGE)?;
    Ok(model)
}

/// The attributes that the config names, or else the benchmark's columns under their own names.
fn select_attributes(config: &Config, data: &Dataset) -> Result<Vec<Attribute>> {
    let rename_column = |(name, column): (&String, &String)| {
        let index = data
            .column(column)
            .with_context(|| format!("{} has no column `{column}`", data.name()))?;
        let original = Attribute::from(&data.columns[index]);
        Ok(Attribute { name: name.clone(), column: Some(original.name), ..original })
    };
    let mut selected: Vec<_> = match config.attributes.is_empty() {
        true => {
            data.columns.iter().filter(|column| column.benchmark).map(Attribute::from).collect()
        }
        false => config.attributes.iter().map(rename_column).collect::<Result<_>>()?,
    };
    // Exactly one attribute of a group is present, which is true only if the group is complete.
    for column in &data.columns {
        if !selected.iter().any(|attribute| attribute.names().any(|name| name == column.name)) {
            selected.iter_mut().filter(|a| a.group == column.group).for_each(|a| a.group = None);
        }
    }
    Ok(selected)
}

fn build_scgnet(
    config: &Config,
    preset: Preset,
    init: &Init,
    train: &Dataset,
    card: ModelCard,
    device: Device,
) -> Result<Scgnet> {
    ensure!(config.attributes.is_empty(), "[attributes] has no meaning for age and gender");
    let parent =
        if let Some(AnyModel::AgeGender(parent)) = init.parent() { Some(parent) } else { None };
    let mut base = match (parent, preset) {
        (Some(parent), _) => parent.config().clone(),
        (None, Preset::Scgnet) => ScgnetConfig::paper(),
        (None, _) => ScgnetConfig::lite(),
    };
    // A head without labels would drift as the other layers train, and then give arbitrary outputs.
    let is_labelled =
        |column: usize| train.samples.iter().any(|sample| !sample.labels[column].is_nan());
    (base.age, base.gender) = (is_labelled(0), is_labelled(2));
    let mut model = Scgnet::new(
        apply_overrides(base, &config.model, "model")?,
        train.views.clone(),
        card,
        device,
    )?;
    parent
        .map_or(Ok(()), |parent| model.load_parent_weights(parent))
        .context(SHAPE_MISMATCH_MESSAGE)?;
    Ok(model)
}

fn build_detector(
    config: &Config,
    init: &Init,
    card: ModelCard,
    device: Device,
) -> Result<Detector> {
    ensure!(config.attributes.is_empty(), "[attributes] has no meaning for a detector");
    let parent =
        if let Some(AnyModel::Detector(parent)) = init.parent() { Some(parent) } else { None };
    let base = match (parent, init) {
        (Some(parent), _) => parent.config().clone(),
        (None, Init::New { detector_config: Some(config), .. }) => config.clone(),
        (None, _) => DetectorConfig::lite(),
    };
    let mut model = Detector::new(apply_overrides(base, &config.model, "model")?, card, device)?;
    parent
        .map_or(Ok(()), |parent| model.load_parent_weights(parent))
        .context(SHAPE_MISMATCH_MESSAGE)?;
    Ok(model)
}
