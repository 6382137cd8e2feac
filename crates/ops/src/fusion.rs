//! The element-wise ops before and after a convolution or linear layer that its kernel can fuse.

use tch::Tensor;

/// An element-wise activation function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activation {
    /// `x`.
    #[default]
    Identity,
    /// `max(x, 0)`.
    Relu,
    /// `clamp(x / 6 + 1 / 2, 0, 1)`.
    HardSigmoid,
    /// `x * hard_sigmoid(x)`.
    HardSwish,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `x` times the standard normal CDF at `x`.
    Gelu,
}

/// Makes a layer compute `activation(layer(input * gate) + addend) * multiplier`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fusion<'a> {
    /// A scale for each input channel of each image: `[batch, inputs, 1, 1]`.
    pub gate: Option<&'a Tensor>,
    /// Added before the activation. It has the output's shape.
    pub addend: Option<&'a Tensor>,
    /// See [`Activation`].
    pub activation: Activation,
    /// Multiplied after the activation. It has the output's shape.
    pub multiplier: Option<&'a Tensor>,
}

impl From<Activation> for Fusion<'_> {
    fn from(activation: Activation) -> Self {
        Self { activation, ..Self::default() }
    }
}

impl<'a> Fusion<'a> {
    /// Creates a fusion that only adds a residual connection.
    pub fn with_residual(addend: &'a Tensor) -> Self {
        Self { addend: Some(addend), ..Self::default() }
    }

    /// Iterates over the tensor fields that are `Some`.
    pub fn tensors(&self) -> impl Iterator<Item = &'a Tensor> + use<'a> {
        [self.gate, self.addend, self.multiplier].into_iter().flatten()
    }

    /// Computes the same result with separate libtorch ops. `inputs` are concatenated along
    /// dimension 1. `layer` must return a new tensor, because the activation may run in place.
    pub fn apply_unfused(
        &self,
        inputs: &[&Tensor],
        layer: impl FnOnce(&Tensor) -> Tensor,
    ) -> Tensor {
        let concatenated =
            if let [input] = inputs { input.shallow_clone() } else { Tensor::cat(inputs, 1) };
        let mut y = layer(&self.gate.map(|gate| &concatenated * gate).unwrap_or(concatenated));
        if let Some(addend) = self.addend {
            // Not in place, since under autocast the sum may have the wider dtype.
            y = &y + addend;
        }
        let y = match self.activation {
            Activation::Identity => y,
            Activation::Relu => y.relu_(),
            Activation::HardSigmoid => y.hardsigmoid(),
            Activation::HardSwish => y.hardswish(),
            Activation::Sigmoid => y.sigmoid_(),
            Activation::Gelu => y.gelu("none"),
        };
        self.multiplier.map(|multiplier| &y * multiplier).unwrap_or(y)
    }
}
