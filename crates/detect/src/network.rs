//! The network: MobileNetV3, a neck, and a dense prediction at each cell of three grids.
//!
//! A cell's outputs are a logit and four corners for a person, and the same for a face. With
//! [`DetectorConfig::auxiliary_outputs`], the person's encoded head and four orientation logits follow.

use passant_nn::{Backbone, Mode, Scope};
use tch::{Kind, Tensor};

use crate::neck::{ResidualNeck, SeparableNeck};
use crate::{DetectorConfig, Neck};

/// Each grid's backbone stage, and its stride in pixels.
pub(crate) const LEVELS: [(usize, u32); 3] = [(2, 8), (4, 16), (5, 32)];
/// A logit and four corners.
pub(crate) const BOX_LENGTH: usize = 5;
pub(crate) const HEAD_OFFSET: usize = 2 * BOX_LENGTH;
pub(crate) const ORIENTATION_OFFSET: usize = HEAD_OFFSET + 4;
pub(crate) const FULL_CELL_LENGTH: usize = ORIENTATION_OFFSET + 4;

enum AnyNeck {
    Separable(Box<SeparableNeck>),
    Residual(Box<ResidualNeck>),
}

pub(crate) struct Network {
    backbone: Backbone,
    neck: AnyNeck,
}

impl Network {
    pub fn new(scope: &Scope, config: &DetectorConfig) -> Self {
        let backbone =
            Backbone::new(&scope.at("backbone"), DetectorConfig::BACKBONE, LEVELS[2].0 + 1);
        let scope = scope.at("levels");
        let neck = match config.neck {
            Neck::Separable => AnyNeck::Separable(SeparableNeck::new(&scope, config).into()),
            Neck::Residual => AnyNeck::Residual(ResidualNeck::new(&scope, config).into()),
        };
        Self { backbone, neck }
    }

    /// From `[batch, 3, height, width]` to `[batch, cells * cell length]`. Cells are in the order of
    /// grid, row and column, and corners are in pixels.
    pub fn forward(&self, images: &Tensor, mode: Mode) -> Tensor {
        let stages = self.backbone.forward(images, mode);
        let features = LEVELS.map(|(stage, _)| &stages[stage]);
        let maps = match &self.neck {
            AnyNeck::Separable(neck) => neck.forward(features, mode),
            AnyNeck::Residual(neck) => neck.forward(features, mode),
        };
        let decode = |(map, (_, stride)): (&Tensor, (usize, u32))| decode_grid(map, stride.into());
        Tensor::cat(&maps.iter().zip(LEVELS).map(decode).collect::<Vec<_>>(), 1)
    }
}

/// Decodes `[batch, cell length, rows, columns]`. For each box, `map` has a logit, the offset of its
/// centre from the cell's, and the logarithm of its size. At zero, a box is four cells wide and has
/// a probability of 1%.
fn decode_grid(map: &Tensor, stride: f64) -> Tensor {
    let (cell_length, box_values) = (map.size()[1], HEAD_OFFSET as i64);
    let cells = map.to_kind(Kind::Float).permute([0, 2, 3, 1]);
    let raw = cells.narrow(3, 0, box_values).unflatten(3, [-1, BOX_LENGTH as i64]);
    let logit = raw.narrow(4, 0, 1) - 4.6;
    // Counted from the tensor itself, so that a trace holds no grid size.
    let position = Tensor::cat(&[2, 1].map(|axis| logit.ones_like().cumsum(axis, None)), 4);
    let centre = (position + raw.narrow(4, 1, 2) - 0.5) * stride;
    let half_size = raw.narrow(4, 3, 2).clamp(-4.0, 4.0).exp() * (2.0 * stride);
    let boxes = Tensor::cat(&[logit, &centre - &half_size, centre + half_size], 4).flatten(3, 4);
    if cell_length == box_values {
        return boxes.flatten(1, 3);
    }
    Tensor::cat(&[boxes, cells.narrow(3, box_values, cell_length - box_values)], 3).flatten(1, 3)
}
