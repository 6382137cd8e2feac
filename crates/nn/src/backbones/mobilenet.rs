//! MobileNetV3-Large, without its classifier.

use passant_ops::PackedInvertedResidual;
use tch::Tensor;

use super::{BackboneKind, Block, Stage};
use crate::Activation::{self, HardSigmoid, HardSwish, Identity, Relu};
use crate::{Conv, ConvNorm, ConvShape, Fusion, Mode, Scope};

/// The expanded channels of a block, and those of its squeeze-and-excite, or 0 for none.
type Widths = (i64, i64);

/// Table 1 of the paper: kernel, stride, activation and blocks of every stage but the last.
const STAGES: [(i64, i64, Activation, &[Widths]); 6] = [
    (3, 1, Relu, &[(16, 0)]),
    (3, 2, Relu, &[(64, 0), (72, 0)]),
    (5, 2, Relu, &[(72, 24), (120, 32), (120, 32)]),
    (3, 2, HardSwish, &[(240, 0), (200, 0), (184, 0), (184, 0)]),
    (3, 1, HardSwish, &[(480, 120), (672, 168)]),
    (5, 2, HardSwish, &[(672, 168), (960, 240), (960, 240)]),
];

pub(super) fn build_stage(root: &Scope, index: usize) -> Stage {
    let channels = BackboneKind::MobileNetV3.channels();
    let (mut inputs, outputs) = (channels[index.saturating_sub(1)], channels[index]);
    let scope = root.at("blocks").at(index);
    let Some(&(kernel, mut stride, activation, blocks)) = STAGES.get(index) else {
        let shape = ConvShape::new(inputs, outputs, 1);
        return vec![Box::new(ConvNorm::named(&scope.at(0), ["conv", "bn1"], shape, HardSwish))];
    };

    let mut stage = Stage::new();
    if index == 0 {
        let shape = ConvShape::new(3, inputs, 3).stride(2);
        stage.push(Box::new(ConvNorm::named(root, ["conv_stem", "bn1"], shape, HardSwish)));
    }
    for (block, &(width, squeezed)) in blocks.iter().enumerate() {
        let scope = scope.at(block);
        let layer = |names, shape, activation| ConvNorm::named(&scope, names, shape, activation);
        let has_expansion = width != inputs;
        let [depthwise, project] = match has_expansion {
            true => [["conv_dw", "bn2"], ["conv_pwl", "bn3"]],
            false => [["conv_dw", "bn1"], ["conv_pw", "bn2"]],
        };
        stage.push(Box::new(InvertedResidual {
            expand: has_expansion
                .then(|| layer(["conv_pw", "bn1"], ConvShape::new(inputs, width, 1), activation)),
            depthwise: layer(
                depthwise,
                ConvShape::depthwise(width, kernel).stride(stride),
                activation,
            ),
            excite: (squeezed > 0).then(|| SqueezeExcite::new(&scope.at("se"), width, squeezed)),
            project: layer(project, ConvShape::new(width, outputs, 1), Identity),
            activation,
            residual: stride == 1 && inputs == outputs,
        }));
        (inputs, stride) = (outputs, 1);
    }
    stage
}

#[derive(Debug)]
struct InvertedResidual {
    expand: Option<ConvNorm>,
    depthwise: ConvNorm,
    excite: Option<SqueezeExcite>,
    project: ConvNorm,
    activation: Activation,
    residual: bool,
}

impl InvertedResidual {
    /// Runs the first two layers as one fused kernel, or all three if `project` is given.
    fn forward_single_kernel(
        &self,
        x: &Tensor,
        project: Option<&ConvNorm>,
        mode: Mode,
    ) -> Option<Tensor> {
        let (expand, depthwise) = (
            &*self.expand.as_ref()?.get_packed_layer(mode)?,
            &*self.depthwise.get_packed_layer(mode)?,
        );
        let project =
            if let Some(layer) = project { Some(layer.get_packed_layer(mode)?) } else { None };
        let project = project.as_deref().map(|layer| (layer, self.residual));
        PackedInvertedResidual { expand, depthwise, activation: self.activation, project }
            .convolve(x)
    }
}

impl Block for InvertedResidual {
    fn forward(&self, x: &Tensor, mode: Mode) -> Tensor {
        // Squeeze-and-excite needs the whole map before any of it is projected.
        let y = match self.forward_single_kernel(
            x,
            self.excite.is_none().then_some(&self.project),
            mode,
        ) {
            Some(y) if self.excite.is_none() => return y,
            Some(y) => y,
            None => {
                let expanded = self.expand.as_ref().map(|layer| layer.forward(x, mode));
                self.depthwise.forward(expanded.as_ref().unwrap_or(x), mode)
            }
        };
        let gate = self.excite.as_ref().map(|excite| excite.compute_gate(&y));
        let fusion =
            Fusion { gate: gate.as_ref(), addend: self.residual.then_some(x), ..Fusion::default() };
        self.project.forward_fused(&[&y], fusion, mode)
    }
}

#[derive(Debug)]
struct SqueezeExcite {
    reduce: Conv,
    expand: Conv,
}

impl SqueezeExcite {
    fn new(scope: &Scope, channels: i64, squeezed: i64) -> Self {
        Self {
            reduce: Conv::new(&scope.at("conv_reduce"), ConvShape::new(channels, squeezed, 1)),
            expand: Conv::new(&scope.at("conv_expand"), ConvShape::new(squeezed, channels, 1)),
        }
    }

    /// The scale of each channel: `[batch, channels, 1, 1]`.
    fn compute_gate(&self, x: &Tensor) -> Tensor {
        let means = passant_ops::global_pool(x).expect("features are 4-d floats");
        self.expand
            .forward_fused(&self.reduce.forward_fused(&means, Relu.into()), HardSigmoid.into())
    }
}
