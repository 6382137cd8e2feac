//! The detector's architecture settings.

use passant_nn::{BackboneKind, ModelError, require};
use serde::{Deserialize, Serialize};

use crate::network::{FULL_CELL_LENGTH, HEAD_OFFSET};

/// The layers between the backbone and the output grids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Neck {
    /// A top-down pyramid of separable convolutions.
    #[default]
    Separable,
    /// A top-down and a bottom-up pyramid of residual blocks.
    Residual,
}

/// The detector's sizes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DetectorConfig {
    /// The channel count of the finest grid. A residual neck has 1.5 and 2 times as many on the others.
    pub width: i64,
    /// The block count of each grid, in each direction of the pyramid.
    pub depth: usize,
    /// The kind of pyramid.
    #[serde(default)]
    pub neck: Neck,
    /// Whether it also predicts each person's head and the orientation of the image.
    #[serde(default)]
    pub auxiliary_outputs: bool,
}

impl DetectorConfig {
    /// The backbone, whose ImageNet weights training starts from.
    pub const BACKBONE: BackboneKind = BackboneKind::MobileNetV3;

    /// The sizes of the `detector-lite` preset.
    pub fn lite() -> Self {
        Self { width: 64, depth: 1, neck: Neck::Residual, auxiliary_outputs: true }
    }

    pub(crate) fn check(&self) -> Result<(), ModelError> {
        let Self { width, depth, .. } = self;
        require(
            (1..=512).contains(width) && (1..=8).contains(depth),
            format!(
                "`width` must be from 1 to 512 and `depth` from 1 to 8, got {width} and {depth}"
            ),
        )
    }

    /// The number of network outputs for each cell; see [`crate::network`].
    pub(crate) fn get_cell_length(&self) -> usize {
        if self.auxiliary_outputs { FULL_CELL_LENGTH } else { HEAD_OFFSET }
    }
}
