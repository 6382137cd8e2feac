//! The feature pyramids. Each turns the backbone's features at strides 8, 16 and 32 into maps of
//! `[batch, cell length, rows, columns]`.

use passant_nn::Activation::{HardSwish, Identity, Relu};
use passant_nn::{Conv, ConvNorm, ConvShape, Fusion, Mode, Scope};
use tch::Tensor;

use crate::DetectorConfig;
use crate::network::LEVELS;

/// `layer` of `x`, with `addend` added before the activation.
fn apply_with_sum(layer: &ConvNorm, x: &Tensor, addend: Option<&Tensor>, mode: Mode) -> Tensor {
    layer.forward_fused(&[x], Fusion { addend, ..Fusion::default() }, mode)
}

/// Upsamples `map` to the rows and columns of `target`.
fn upsample_like(map: &Tensor, target: &Tensor) -> Tensor {
    let size = &target.size()[2..];
    if size.iter().zip(&map.size()[2..]).all(|(&fine, &coarse)| fine == 2 * coarse) {
        // A scale factor keeps the image size out of a trace.
        return map.upsample_nearest2d_vec(None::<&[i64]>, [2.0, 2.0]);
    }
    map.upsample_nearest2d(size, None, None)
}

struct SeparableLevel {
    lateral: ConvNorm,
    /// A depthwise and a pointwise convolution.
    blocks: Vec<[ConvNorm; 2]>,
    output: Conv,
}

/// [`crate::Neck::Separable`].
pub(crate) struct SeparableNeck([SeparableLevel; 3]);

impl SeparableNeck {
    pub fn new(scope: &Scope, config: &DetectorConfig) -> Self {
        let (width, cell_length) = (config.width, config.get_cell_length() as i64);
        Self(LEVELS.map(|(stage, stride)| {
            let scope = scope.at(stride);
            let build_block = |index| {
                let scope = scope.at(index);
                [
                    ConvNorm::new(&scope.at("depthwise"), ConvShape::depthwise(width, 5), Identity),
                    ConvNorm::new(
                        &scope.at("pointwise"),
                        ConvShape::new(width, width, 1),
                        HardSwish,
                    ),
                ]
            };
            let lateral = ConvShape::new(DetectorConfig::BACKBONE.channels()[stage], width, 1);
            SeparableLevel {
                lateral: ConvNorm::new(&scope.at("lateral"), lateral, Identity),
                blocks: (0..config.depth).map(build_block).collect(),
                output: Conv::new(&scope.at("head"), ConvShape::new(width, cell_length, 1)),
            }
        }))
    }

    pub fn forward(&self, features: [&Tensor; 3], mode: Mode) -> Vec<Tensor> {
        let (mut coarser, mut outputs) = (None, Vec::new());
        for (level, features) in self.0.iter().zip(features).rev() {
            let upsampled = coarser.map(|map| upsample_like(&map, features));
            let merged = apply_with_sum(&level.lateral, features, upsampled.as_ref(), mode);
            let map =
                level.blocks.iter().flatten().fold(merged, |x, layer| layer.forward(&x, mode));
            outputs.insert(0, level.output.forward(&map));
            coarser = Some(map);
        }
        outputs
    }
}

/// ResNet's basic blocks. Dense convolutions with ReLU run on the Winograd kernels, and quantise well.
struct ResidualBlocks(Vec<[ConvNorm; 2]>);

impl ResidualBlocks {
    fn new(scope: &Scope, width: i64, depth: usize) -> Self {
        let shape = ConvShape::new(width, width, 3);
        let build_block =
            |block| [0, 1].map(|layer| ConvNorm::new(&scope.at(block).at(layer), shape, Relu));
        Self((0..depth).map(build_block).collect())
    }

    fn forward(&self, x: Tensor, mode: Mode) -> Tensor {
        self.0.iter().fold(x, |x, [first, second]| {
            apply_with_sum(second, &first.forward(&x, mode), Some(&x), mode)
        })
    }
}

struct ResidualLevel {
    lateral: ConvNorm,
    /// From the channels of the next coarser level to those of this one.
    reduction: Option<ConvNorm>,
    top_down: ResidualBlocks,
    /// A strided convolution from the next finer level, and the blocks after it.
    bottom_up: Option<(ConvNorm, ResidualBlocks)>,
    tower: ConvNorm,
    output: Conv,
}

/// [`crate::Neck::Residual`], after PANet (Liu et al., 2018).
pub(crate) struct ResidualNeck([ResidualLevel; 3]);

impl ResidualNeck {
    pub fn new(scope: &Scope, config: &DetectorConfig) -> Self {
        let widths = [2, 3, 4].map(|halves| config.width * halves / 2);
        Self(std::array::from_fn(|index| {
            let ((stage, stride), width) = (LEVELS[index], widths[index]);
            let scope = scope.at(stride);
            let build_layer = |name, inputs, kernel, stride, activation| {
                let shape = ConvShape::new(inputs, width, kernel).stride(stride);
                ConvNorm::new(&scope.at(name), shape, activation)
            };
            let build_blocks = |name| ResidualBlocks::new(&scope.at(name), width, config.depth);
            let cell_length = config.get_cell_length() as i64;
            ResidualLevel {
                lateral: build_layer(
                    "lateral",
                    DetectorConfig::BACKBONE.channels()[stage],
                    1,
                    1,
                    Relu,
                ),
                reduction: (widths.get(index + 1))
                    .map(|&coarser| build_layer("reduction", coarser, 1, 1, Identity)),
                top_down: build_blocks("top_down"),
                bottom_up: index.checked_sub(1).map(|finer| {
                    (
                        build_layer("downsample", widths[finer], 3, 2, Relu),
                        build_blocks("bottom_up"),
                    )
                }),
                tower: build_layer("tower", width, 3, 1, Relu),
                output: Conv::new(&scope.at("head"), ConvShape::new(width, cell_length, 1)),
            }
        }))
    }

    pub fn forward(&self, features: [&Tensor; 3], mode: Mode) -> Vec<Tensor> {
        let mut maps = Vec::<Tensor>::new();
        for (level, features) in self.0.iter().zip(features).rev() {
            let upsampled = (level.reduction.as_ref().zip(maps.first()))
                .map(|(layer, coarser)| upsample_like(&layer.forward(coarser, mode), features));
            let merged = apply_with_sum(&level.lateral, features, upsampled.as_ref(), mode);
            maps.insert(0, level.top_down.forward(merged, mode));
        }
        for (index, level) in self.0.iter().enumerate() {
            if let Some((downsample, blocks)) = &level.bottom_up {
                let merged = apply_with_sum(downsample, &maps[index - 1], Some(&maps[index]), mode);
                maps[index] = blocks.forward(merged, mode);
            }
        }
        let predict = |(level, map): (&ResidualLevel, _)| {
            level.output.forward(&level.tower.forward(map, mode))
        };
        self.0.iter().zip(&maps).map(predict).collect()
    }
}
