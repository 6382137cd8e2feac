//! The architecture as data.

use passant_nn::{BackboneKind, ModelError, require};
use serde::{Deserialize, Serialize};
use tch::Tensor;

/// How the logits of the branches are combined.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Voting {
    /// The largest, as in the paper.
    Max,
    /// The mean, with a weight for each of the four levels and for the fifth branch.
    Mean([f32; 5]),
}

impl Voting {
    /// From `[batch, branches, attributes]` to `[batch, attributes]`.
    pub(crate) fn apply(self, logits: &Tensor) -> Tensor {
        match self {
            Self::Mean(weights) if logits.size()[1] > 1 => {
                let total: f32 = weights.iter().sum();
                let branches = logits.unbind(1).into_iter().zip(weights);
                branches.map(|(logits, weight)| logits * f64::from(weight / total)).sum()
            }
            _ => logits.amax(1, false),
        }
    }
}

/// RMFA's sizes and ablation switches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RmfaConfig {
    /// The backbone.
    pub backbone: BackboneKind,
    /// Its stages, from 0, that feed the four levels of the pyramid.
    pub levels: [usize; 4],
    /// The channels of each level.
    pub width: i64,
    /// The channels of MSEM's 1x1 convolutions.
    pub reduced: i64,
    /// The channels that each of MSEM's dilated convolutions adds.
    pub growth: i64,
    /// One MSEM layer for each.
    pub dilations: Vec<i64>,
    /// MSEM's channel dropout.
    pub dropout: f64,
    /// Without it, MSEM is a 1x1 convolution.
    pub msem: bool,
    /// Without it, FFM passes its input through.
    pub ffm: bool,
    /// Without it, AIIM passes its input through.
    pub aiim: bool,
    /// Without it, only the fifth branch is left: the paper's StrongBaseline.
    pub pyramid: bool,
    /// See [`Voting`].
    pub voting: Voting,
}

impl RmfaConfig {
    /// The paper's network, on ResNeXt-50.
    pub fn paper() -> Self {
        Self {
            backbone: BackboneKind::ResNeXt50,
            levels: [0, 1, 2, 3],
            width: 256,
            reduced: 128,
            growth: 64,
            dilations: vec![3, 6, 12, 18, 24],
            dropout: 0.1,
            msem: true,
            ffm: true,
            aiim: true,
            pyramid: true,
            voting: Voting::Max,
        }
    }

    /// The same modules, narrow, on MobileNetV3.
    pub fn lite() -> Self {
        Self {
            backbone: BackboneKind::MobileNetV3,
            levels: [2, 4, 5, 6],
            width: 32,
            reduced: 16,
            growth: 8,
            voting: Voting::Mean([1.0, 1.0, 1.0, 1.0, 4.0]),
            ..Self::paper()
        }
    }

    pub(crate) fn check(&self) -> Result<(), ModelError> {
        let stage_count = self.backbone.channels().len();
        let is_ascending = self.levels.is_sorted_by(|a, b| a < b) && self.levels[3] < stage_count;
        require(is_ascending, format!("`levels` must be ascending and below {stage_count}"))?;
        let widths = [self.width, self.reduced, self.growth];
        let message = "`width`, `reduced` and `growth` must be from 1 to 2048";
        require(widths.iter().all(|width| (1..=2048).contains(width)), message)?;
        let dilations = self.dilations.iter().all(|dilation| (1..=1024).contains(dilation));
        let message = "`dilations` must be at most 16 numbers from 1 to 1024";
        require(dilations && self.dilations.len() <= 16, message)?;
        if let Voting::Mean(weights) = self.voting {
            let in_range = weights.iter().all(|weight| (0.0..=1000.0).contains(weight));
            require(
                in_range && weights != [0.0; 5],
                "voting weights must be from 0 to 1000, and not all 0",
            )?;
        }
        require((0.0..1.0).contains(&self.dropout), "`dropout` must be at least 0 and below 1")
    }
}
