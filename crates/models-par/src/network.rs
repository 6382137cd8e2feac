//! The whole network (figure 2): a backbone, a pyramid of four levels, and five heads.

use passant_nn::{Backbone, Mode, Scope};
use tch::{Kind, Tensor};

use crate::RmfaConfig;
use crate::aiim::Aiim;
use crate::ffm::Ffm;
use crate::head::{AttentionHead, LinearHead};
use crate::msem::Msem;

/// The scope of every tensor that has a row for each attribute.
pub(crate) const HEADS_PREFIX: &str = "heads";

#[derive(Debug)]
pub(crate) struct Network {
    backbone: Backbone,
    levels: Vec<Level>,
    linear_head: LinearHead,
}

#[derive(Debug)]
struct Level {
    stage: usize,
    msem: Msem,
    ffm: Option<Ffm>,
    aiim: Option<Aiim>,
    head: AttentionHead,
}

impl Level {
    fn new(root: &Scope, index: usize, config: &RmfaConfig, attributes: i64) -> Self {
        let scope = root.at("levels").at(index);
        let stage = config.levels[index];
        let inputs = config.backbone.channels()[stage];
        let has_deeper = index + 1 < config.levels.len();
        let msem = match config.msem && has_deeper {
            true => Msem::new(&scope.at("msem"), inputs, config),
            false => Msem::pointwise(&scope.at("msem"), inputs, config.width),
        };
        let ffm = (config.ffm && has_deeper).then(|| Ffm::new(&scope.at("ffm"), config.width));
        let channels = if ffm.is_some() { 2 * config.width } else { config.width };
        let aiim = config.aiim.then(|| Aiim::new(&scope.at("aiim"), channels));
        let head = AttentionHead::new(&root.at(HEADS_PREFIX).at(index), channels, attributes);
        Self { stage, msem, ffm, aiim, head }
    }
}

impl Network {
    pub fn new(scope: &Scope, config: &RmfaConfig, attributes: i64) -> Self {
        let last = config.levels[3];
        let levels = if config.pyramid { config.levels.len() } else { 0 };
        let channels = config.backbone.channels()[last];
        Self {
            backbone: Backbone::new(&scope.at("backbone"), config.backbone, last + 1),
            levels: (0..levels).map(|i| Level::new(scope, i, config, attributes)).collect(),
            linear_head: LinearHead::new(&scope.at(HEADS_PREFIX).at("plain"), channels, attributes),
        }
    }

    /// `[batch, 3, height, width]` to logits of `[batch, branches, attributes]`.
    pub fn forward(&self, images: &Tensor, mode: Mode) -> Tensor {
        self.forward_heads(&self.forward_features(images, mode), mode)
    }

    /// The map that each branch classifies, `[batch, channels, h, w]`.
    pub fn forward_features(&self, images: &Tensor, mode: Mode) -> Vec<Tensor> {
        let mut stages = self.backbone.forward(images, mode);
        let encoded: Vec<_> =
            self.levels.iter().map(|l| l.msem.forward(&stages[l.stage], mode)).collect();
        let refine = |(index, level): (usize, &Level)| {
            let fused = match &level.ffm {
                Some(ffm) => ffm.forward(&encoded[index], &encoded[index + 1], mode),
                None => encoded[index].shallow_clone(),
            };
            level.aiim.as_ref().map(|aiim| aiim.forward(&fused, mode)).unwrap_or(fused)
        };
        self.levels.iter().enumerate().map(refine).chain(stages.pop()).collect()
    }

    /// From [`Self::forward_features`] to logits of `[batch, branches, attributes]`.
    pub fn forward_heads(&self, features: &[Tensor], mode: Mode) -> Tensor {
        let levels = self.levels.iter().zip(features).map(|(level, map)| level.head.forward(map));
        let linear_head = self.linear_head.forward(&features[self.levels.len()], mode);
        let logits: Vec<_> =
            levels.chain([linear_head]).map(|logits| logits.to_kind(Kind::Float)).collect();
        Tensor::stack(&logits, 1)
    }
}
