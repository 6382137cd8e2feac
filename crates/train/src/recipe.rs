//! Training hyperparameters.

use passant_datasets::Augment;
use passant_nn::{Arithmetic, InstructionSet, Storage};
use passant_sys::Precision;
use serde::{Deserialize, Serialize};
use tch::Device;

use crate::TrainError;

/// The update rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Optimiser {
    /// With a momentum of 0.9.
    Sgd,
    /// With betas of 0.9 and 0.999.
    AdamW,
    /// Muon for the layers that mix 16 channels or more, and AdamW for the rest.
    Muon,
}

/// The hyperparameters of a run. The field names are the keys of a config's `[recipe]` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    /// Seeds the initial weights, the sample order, the augmentation and the dropout.
    pub seed: u32,
    /// Passes over the training samples.
    pub epochs: usize,
    /// The maximum number of samples in a step.
    pub batch_size: usize,
    /// The maximum number of images of one person in an epoch; 0 for all. The selection rotates
    /// between epochs.
    pub per_person: usize,
    /// The update rule.
    pub optimiser: Optimiser,
    /// The peak learning rate of new layers.
    pub rate: f64,
    /// The peak learning rate of the backbone.
    pub backbone_rate: f64,
    /// Weight decay; biases, norms and lambda have none.
    pub weight_decay: f64,
    /// The maximum norm of the whole gradient; 0 disables clipping.
    pub clip: f64,
    /// The fraction of the steps over which the learning rates rise linearly. A cosine decay to 0
    /// follows.
    pub warmup: f64,
    /// Label smoothing.
    pub label_smoothing: f64,
    /// The weight of the distillation loss for a labelled image. The label loss, and the
    /// distillation loss for an unlabelled image, have weight 1.
    pub teacher_weight: f64,
    /// Runs the teacher on each augmented batch, instead of once on each unaugmented image.
    pub live_teacher: bool,
    /// The fraction of images that are mixed with another. Their only target is the live teacher's
    /// output.
    pub mix: f64,
    /// Parameters whose names start with one of these prefixes are frozen, as are their norms'
    /// statistics.
    pub freeze: Vec<String>,
    /// Norms keep their running statistics, and dropout and random splits are off. An image's
    /// gradient then does not depend on its batch, which suits very small batches.
    pub freeze_statistics: bool,
    /// The number of initial epochs that use a smaller input size, which is faster.
    pub small_epochs: usize,
    /// The input size of those epochs, as a fraction of the model's.
    pub small_scale: f32,
    /// The number of final epochs that also train on the validation samples. The result is then the
    /// last model, with the thresholds or intervals of the best earlier epoch.
    pub refit_epochs: usize,
    /// The number of final epochs in which the validated and saved model is the running mean of the
    /// weights after each of their steps.
    pub average_epochs: usize,
    /// Whether to set thresholds or age intervals on the validation data.
    pub calibrate: bool,
    /// The number format of the forward pass.
    pub precision: Precision,
    /// The number format of the model file.
    pub storage: Storage,
    /// The data augmentation of training images.
    pub augment: Augment,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            seed: 0,
            epochs: 10,
            batch_size: 32,
            per_person: 0,
            optimiser: Optimiser::AdamW,
            rate: 1e-3,
            backbone_rate: 1e-3,
            weight_decay: 0.05,
            clip: 0.0,
            warmup: 0.1,
            label_smoothing: 0.0,
            teacher_weight: 0.25,
            live_teacher: false,
            mix: 0.0,
            freeze: Vec::new(),
            freeze_statistics: false,
            small_epochs: 0,
            small_scale: 0.75,
            refit_epochs: 0,
            average_epochs: 0,
            calibrate: true,
            precision: Precision::F32,
            storage: Storage::F32,
            augment: Augment::default(),
        }
    }
}

impl Recipe {
    /// Runs a forward pass at this recipe's precision. On a CPU that has Passant's kernels, `auto`
    /// is their 16-bit integers.
    pub fn run_with_precision<T>(&self, device: Device, function: impl FnOnce() -> T) -> T {
        match self.precision {
            Precision::Auto if device == Device::Cpu && InstructionSet::current().is_some() => {
                Arithmetic::Int16.apply_if_unset(function)
            }
            precision => precision.apply(device, || Arithmetic::F32.apply_if_unset(function)),
        }
    }

    /// Checks that every value is in its range.
    pub fn check(&self) -> Result<(), TrainError> {
        let range_error =
            |name: &str, range: &str| Err(TrainError::Recipe(format!("`{name}` must be {range}")));
        for (name, count) in [("epochs", self.epochs), ("batch_size", self.batch_size)] {
            if !(1..=1_000_000).contains(&count) {
                return range_error(name, &format!("from 1 to 1000000, got {count}"));
            }
        }
        let non_negative_values = [
            ("rate", self.rate),
            ("backbone_rate", self.backbone_rate),
            ("weight_decay", self.weight_decay),
            ("clip", self.clip),
            ("teacher_weight", self.teacher_weight),
        ];
        if let Some((name, value)) =
            non_negative_values.iter().find(|(_, value)| !(0.0..f64::INFINITY).contains(value))
        {
            return range_error(name, &format!("0 or more, got {value}"));
        }
        let fractions = [
            ("warmup", self.warmup),
            ("mix", self.mix),
            ("label_smoothing", self.label_smoothing),
            ("small_scale", self.small_scale.into()),
        ];
        let invalid_fraction =
            fractions.into_iter().find(|(_, value)| !(0.0..=1.0).contains(value));
        if let Some(name) = invalid_fraction.map(|(name, _)| name).or(self.augment.out_of_range()) {
            return range_error(name, "from 0 to 1");
        }
        if self.mix > 0.0 && !self.live_teacher {
            return range_error("mix", "0 without `live_teacher`");
        }
        for (name, count) in
            [("small_epochs", self.small_epochs), ("refit_epochs", self.refit_epochs)]
        {
            if count >= self.epochs {
                return range_error(
                    name,
                    &format!("below `epochs` ({}), got {count}", self.epochs),
                );
            }
        }
        if self.average_epochs > self.epochs {
            return range_error(
                "average_epochs",
                &format!("at most `epochs` ({}), got {}", self.epochs, self.average_epochs),
            );
        }
        Ok(())
    }
}
