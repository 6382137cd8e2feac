//! The whole network (figure 1): stages of blocks, joined by CSC and LFGF, and two heads.

use passant_nn::{
    Activation, Backbone, Conv, ConvNorm, ConvShape, Fusion, LayerNorm, Linear, Mode, Scope,
};
use tch::{Kind, Tensor};

use crate::block::{Block, Tokens};
use crate::csc::Csc;
use crate::lfgf::DownsampleLayer;
use crate::{ScgnetConfig, TOKEN_INIT, distribution};

/// These stages end at a stride of 16 in either backbone.
const BACKBONE_STAGES: usize = 5;

#[derive(Debug)]
enum Embedding {
    Patches(Vec<ConvNorm>),
    Backbone(Backbone),
}

#[derive(Debug)]
struct Stage {
    transition: Option<(Csc, DownsampleLayer)>,
    blocks: Vec<Block>,
}

#[derive(Debug)]
pub(crate) struct Network {
    embedding: Embedding,
    project: Conv,
    /// The positional encoding: a depth-wise convolution, which works at any input size.
    position: Conv,
    stages: Vec<Stage>,
    norm: LayerNorm,
    /// Age, then gender.
    heads: [Option<Linear>; 2],
}

/// Called with each block, its input and output tokens, and the height and width of their grid.
pub(crate) type BlockHook<'a> = &'a mut dyn FnMut(&Block, &Tokens, &Tokens, [i64; 2]);

impl Network {
    pub fn new(scope: &Scope, config: &ScgnetConfig) -> Self {
        let (first, last) = (config.widths[0], config.widths[config.widths.len() - 1]);
        let (embedding, channels) = match config.stem.backbone() {
            Some(kind) => {
                let backbone = Backbone::new(&scope.at("backbone"), kind, BACKBONE_STAGES);
                (Embedding::Backbone(backbone), kind.channels()[BACKBONE_STAGES - 1])
            }
            None => {
                let channels = [3, first / 4, first / 2, first];
                let layer = |i: usize| {
                    let shape = ConvShape::new(channels[i], channels[i + 1], 3).stride(2);
                    ConvNorm::new(&scope.at("stem").at(i), shape, Activation::Relu)
                };
                (Embedding::Patches((0..3).map(layer).collect()), first)
            }
        };
        let head = |name, is_enabled: bool, outputs| {
            is_enabled.then(|| Linear::new(&scope.at(name), last, outputs, TOKEN_INIT))
        };
        let age_output_count = if config.has_distribution() { distribution::YEAR_COUNT } else { 1 };
        Self {
            embedding,
            project: Conv::new(&scope.at("project"), ConvShape::new(channels, first, 1)),
            position: Conv::new(&scope.at("position"), ConvShape::depthwise(first, 3)),
            stages: (0..config.widths.len())
                .map(|i| Stage::new(&scope.at("stages").at(i), i, config))
                .collect(),
            norm: LayerNorm::new(&scope.at("norm"), last),
            heads: [head("age", config.age, age_output_count), head("gender", config.gender, 1)],
        }
    }

    /// `[batch, 3, height, width]` to `[batch, 2]`: normalised age, and the logit of female.
    /// A head that is switched off gives 0. A distribution adds its spread in years, then its logits.
    pub fn forward(&self, images: &Tensor, mode: Mode, hook: BlockHook) -> Tensor {
        let map = self.project.forward(&match &self.embedding {
            Embedding::Backbone(backbone) => {
                backbone.forward(images, mode).pop().expect("the backbone has stages")
            }
            Embedding::Patches(layers) => {
                layers.iter().fold(images.shallow_clone(), |x, l| l.forward(&x, mode))
            }
        });
        // The residual stream stays in f32 under mixed precision.
        let mut grid = self
            .position
            .forward_fused(&map, Fusion::with_residual(&map))
            .permute([0, 2, 3, 1])
            .to_kind(Kind::Float);
        let mut live = None;
        for stage in &self.stages {
            (grid, live) = stage.forward(grid, mode, hook);
        }

        let tokens = self.norm.forward(&grid.flatten(1, 2));
        let pooled = match live.map(|live| live.to_kind(Kind::Float).unsqueeze(2)) {
            Some(live) => {
                (tokens * &live).sum_dim_intlist(1, false, None)
                    / live.sum_dim_intlist(1, false, None)
            }
            None => tokens.mean_dim(1, false, None),
        };
        let output = |head: &Option<Linear>| match head {
            Some(head) => head.forward(&pooled).to_kind(Kind::Float),
            None => pooled.narrow(1, 0, 1).zeros_like().to_kind(Kind::Float),
        };
        let [age, female] = self.heads.each_ref().map(output);
        if age.size()[1] == 1 {
            return Tensor::cat(&[age, female], 1);
        }
        let [median, spread] = distribution::compute_median_and_spread(&age);
        Tensor::cat(&[median, female, spread, age], 1)
    }
}

impl Stage {
    fn new(scope: &Scope, index: usize, config: &ScgnetConfig) -> Self {
        let (width, depth) = (config.widths[index], config.depths[index]);
        let transition = index.checked_sub(1).map(|previous| {
            let csc = Csc::new(&scope.at("csc"), config.widths[previous], width, config.csc);
            (csc, DownsampleLayer::new(&scope.at("halve"), width, config))
        });
        // Merging destroys the grid, which every stage but the last needs.
        let first_scca_index =
            if index + 1 == config.widths.len() { depth - config.scca_blocks } else { depth };
        let block = |i| Block::new(&scope.at("blocks").at(i), width, config, i >= first_scca_index);
        Self { transition, blocks: (0..depth).map(block).collect() }
    }

    /// Takes and returns a grid of `[batch, h, w, width]`, with the mask of live tokens.
    fn forward(&self, mut grid: Tensor, mode: Mode, hook: BlockHook) -> (Tensor, Option<Tensor>) {
        if let Some((csc, downsample)) = &self.transition {
            grid = downsample.forward(&csc.forward(&grid)).to_kind(Kind::Float);
        }
        let grid_size = [grid.size()[1], grid.size()[2]];
        let mut tokens = Tokens { values: grid.flatten(1, 2), live: None, spots: None };
        for block in &self.blocks {
            let next = block.forward(&tokens, mode);
            hook(block, &tokens, &next, grid_size);
            tokens = next;
        }
        (tokens.values.unflatten(1, grid_size), tokens.live)
    }
}
