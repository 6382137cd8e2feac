//! Convolutions.

use std::sync::Arc;

use passant_ops::{Geometry, PackedLayer, learning};
use tch::Tensor;

use crate::packed_cache::PackedWeightCache;
use crate::{Activation, BatchNorm, Fusion, Init, Mode, Scope, Shared};

/// The geometry of a convolution. Odd kernels are padded to keep the size at stride 1.
#[derive(Clone, Copy, Debug)]
pub struct ConvShape {
    inputs: i64,
    outputs: i64,
    kernel: [i64; 2],
    stride: i64,
    dilation: i64,
    groups: i64,
    allows_int8: bool,
}

impl ConvShape {
    /// A dense convolution with a square kernel.
    pub fn new(inputs: i64, outputs: i64, kernel: i64) -> Self {
        Self::rectangular(inputs, outputs, [kernel; 2])
    }

    /// A dense convolution with a kernel of `[height, width]`.
    pub fn rectangular(inputs: i64, outputs: i64, kernel: [i64; 2]) -> Self {
        Self { inputs, outputs, kernel, stride: 1, dilation: 1, groups: 1, allows_int8: false }
    }

    /// One kernel for each channel.
    pub fn depthwise(channels: i64, kernel: i64) -> Self {
        Self::new(channels, channels, kernel).groups(channels)
    }

    /// With this stride.
    pub fn stride(self, stride: i64) -> Self {
        Self { stride, ..self }
    }

    /// With this many groups.
    pub fn groups(self, groups: i64) -> Self {
        Self { groups, ..self }
    }

    /// See [`PackedLayer::with_int8_allowed`].
    pub fn with_int8_allowed(self, allows_int8: bool) -> Self {
        Self { allows_int8, ..self }
    }

    /// A dense 3x3 convolution whose taps are `dilation` apart.
    pub fn atrous(inputs: i64, outputs: i64, dilation: i64) -> Self {
        Self { dilation, ..Self::new(inputs, outputs, 3) }
    }
}

/// A 2-d convolution.
#[derive(Debug)]
pub struct Conv {
    weight: Shared,
    bias: Option<Shared>,
    shape: ConvShape,
    packed_cache: PackedWeightCache,
}

impl Conv {
    /// With a bias, initialised to 0.
    pub fn new(scope: &Scope, shape: ConvShape) -> Self {
        let conv = Self::without_bias(scope, shape);
        Self {
            bias: Some(scope.weight("bias", &[shape.outputs], Init::Constant(0.0)).into()),
            ..conv
        }
    }

    /// Without a bias.
    pub fn without_bias(scope: &Scope, shape: ConvShape) -> Self {
        let sizes = [shape.outputs, shape.inputs / shape.groups, shape.kernel[0], shape.kernel[1]];
        let weight = scope.weight("weight", &sizes, Init::FanIn).into();
        Self { weight, bias: None, shape, packed_cache: PackedWeightCache::default() }
    }

    /// `[batch, inputs, h, w]` to `[batch, outputs, h / stride, w / stride]`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_fused(x, Fusion::default())
    }

    /// Like [`Self::forward`], with the fused operations of `fusion`.
    pub fn forward_fused(&self, x: &Tensor, fusion: Fusion) -> Tensor {
        let weights = [&*self.weight].into_iter().chain(self.bias.as_deref());
        let packed = self.packed_cache.get(weights, || self.pack(None, self.bias.as_deref()));
        let kernel_output = packed.and_then(|layer| layer.convolve(&[x], fusion));
        kernel_output.unwrap_or_else(|| fusion.apply_unfused(&[x], |x| self.forward_autograd(x)))
    }

    fn pack(&self, scale: Option<&Tensor>, bias: Option<&Tensor>) -> PackedLayer {
        let ConvShape { stride, dilation, groups, .. } = self.shape;
        PackedLayer::new(&self.weight, scale, bias, Geometry { stride, dilation, groups })
            .expect("the weights match the layer's shape")
            .with_int8_allowed(self.shape.allows_int8)
    }

    /// The path for autograd, and for inputs that the packed layer does not support.
    fn forward_autograd(&self, x: &Tensor) -> Tensor {
        let ConvShape { kernel, stride, dilation, groups, .. } = self.shape;
        let geometry = Geometry { stride, dilation, groups };
        if let Some(y) = learning::convolve(x, &self.weight, self.bias.as_deref(), geometry) {
            return y;
        }
        if dilation > 1 {
            return passant_ops::atrous_conv2d(x, &self.weight, self.bias.as_deref(), dilation)
                .expect("the input matches the layer's shape");
        }
        let padding = kernel.map(|side| (side - 1) / 2);
        x.conv2d(&self.weight, self.bias.as_deref(), stride, padding, 1, groups)
    }
}

/// A convolution, batch norm and activation. For inference, the three become one kernel.
#[derive(Debug)]
pub struct ConvNorm {
    conv: Conv,
    norm: BatchNorm,
    activation: Activation,
}

impl ConvNorm {
    /// With sublayers named `conv` and `norm`.
    pub fn new(scope: &Scope, shape: ConvShape, activation: Activation) -> Self {
        Self::named(scope, ["conv", "norm"], shape, activation)
    }

    /// With the sublayer `names` of a published checkpoint.
    pub fn named(
        scope: &Scope,
        names: [&str; 2],
        shape: ConvShape,
        activation: Activation,
    ) -> Self {
        let conv = Conv::without_bias(&scope.at(names[0]), shape);
        Self { conv, norm: BatchNorm::new(&scope.at(names[1]), shape.outputs), activation }
    }

    /// The last layer of a residual branch, whose ReLU follows the addition. Its norm's gain is
    /// initialised near 0; otherwise the gradients of a deep network without pretrained weights
    /// explode in the first steps.
    pub(crate) fn new_residual_output(scope: &Scope, names: [&str; 2], shape: ConvShape) -> Self {
        let conv = Conv::without_bias(&scope.at(names[0]), shape);
        let norm = BatchNorm::with_initial_scale(&scope.at(names[1]), shape.outputs, 0.05);
        Self { conv, norm, activation: Activation::Relu }
    }

    /// `[batch, inputs, h, w]` to `[batch, outputs, h / stride, w / stride]`.
    pub fn forward(&self, x: &Tensor, mode: Mode) -> Tensor {
        self.forward_fused(&[x], Fusion::default(), mode)
    }

    /// Like [`Self::forward`] on `inputs` concatenated along the channels, with the fused
    /// operations of `fusion`. The layer's activation replaces that of `fusion`.
    pub fn forward_fused(&self, inputs: &[&Tensor], fusion: Fusion, mode: Mode) -> Tensor {
        let (Self { conv, norm, .. }, fusion) =
            (self, Fusion { activation: self.activation, ..fusion });
        let kernel_output =
            self.get_packed_layer(mode).and_then(|layer| layer.convolve(inputs, fusion));
        kernel_output.unwrap_or_else(|| {
            // The activation is fused into the norm, unless a residual addition comes between them.
            let mut remaining_fusion = fusion;
            let activation = if remaining_fusion.addend.is_none() {
                std::mem::take(&mut remaining_fusion.activation)
            } else {
                Activation::Identity
            };
            remaining_fusion.apply_unfused(inputs, |x| {
                norm.forward_with_activation(&conv.forward_autograd(x), activation, mode)
            })
        })
    }

    /// The packed layer with the norm folded in, or `None` if the kernels cannot be used for this
    /// call.
    pub(crate) fn get_packed_layer(&self, mode: Mode) -> Option<Arc<PackedLayer>> {
        let Self { conv, norm, .. } = self;
        if norm.is_training(mode) {
            conv.packed_cache.invalidate_cache();
            return None;
        }
        conv.packed_cache.get(norm.tensors().into_iter().chain([&*conv.weight]), || {
            let (scale, shift) = norm.fold();
            conv.pack(Some(&scale), Some(&shift))
        })
    }
}
