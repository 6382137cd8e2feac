//! Normalisation layers, with PyTorch's initialisation and epsilons.

use passant_ops::learning;
use tch::Tensor;

use crate::{Activation, Fusion, Init, Mode, Scope, Shared};

pub(crate) const EPSILON: f64 = 1e-5;
const MOMENTUM: f64 = 0.1;

fn create_affine_parameters(scope: &Scope, channels: i64, scale: f64) -> [Shared; 2] {
    [("weight", scale), ("bias", 0.0)]
        .map(|(name, v)| scope.weight(name, &[channels], Init::Constant(v)).into())
}

/// Batch norm over dimension 1.
#[derive(Debug)]
pub struct BatchNorm {
    weight: Shared,
    bias: Shared,
    mean: Shared,
    variance: Shared,
}

impl BatchNorm {
    /// Initialised to the identity.
    pub fn new(scope: &Scope, channels: i64) -> Self {
        Self::with_initial_scale(scope, channels, 1.0)
    }

    pub(crate) fn with_initial_scale(scope: &Scope, channels: i64, scale: f64) -> Self {
        let [weight, bias] = create_affine_parameters(scope, channels, scale);
        let mean = scope.buffer("running_mean", &[channels], Init::Constant(0.0)).into();
        let variance = scope.buffer("running_var", &[channels], Init::Constant(1.0)).into();
        Self { weight, bias, mean, variance }
    }

    /// Keeps the shape `[batch, channels, ...]`. A frozen layer uses its running statistics even in
    /// training, and so does one given a single value per channel, which has no variance.
    pub fn forward(&self, x: &Tensor, mode: Mode) -> Tensor {
        self.forward_with_activation(x, Activation::Identity, mode)
    }

    pub(crate) fn forward_with_activation(
        &self,
        x: &Tensor,
        activation: Activation,
        mode: Mode,
    ) -> Tensor {
        let [weight, bias, mean, variance] = self.tensors();
        let count = (x.numel() / weight.numel()) as f64;
        let uses_batch_statistics = self.is_training(mode) && count > 1.0;
        if uses_batch_statistics
            && let Some(batch) = learning::batch_norm(x, [weight, bias], EPSILON as f32, activation)
        {
            for (running, batch_statistic) in
                [(mean, batch.mean), (variance, batch.variance * (count / (count - 1.0)))]
            {
                drop(running.shallow_clone().lerp_(&batch_statistic, MOMENTUM));
            }
            return batch.output;
        }
        let [weight, bias, mean, variance] = self.tensors().map(Some);
        let norm = |x: &Tensor| {
            x.batch_norm(
                weight,
                bias,
                mean,
                variance,
                uses_batch_statistics,
                MOMENTUM,
                EPSILON,
                true,
            )
        };
        Fusion::from(activation).apply_unfused(&[x], norm)
    }

    pub(crate) fn is_training(&self, mode: Mode) -> bool {
        mode == Mode::Train && self.weight.requires_grad()
    }

    pub(crate) fn tensors(&self) -> [&Tensor; 4] {
        [&self.weight, &self.bias, &self.mean, &self.variance]
    }

    /// The per-channel scale and shift that the layer equals at inference.
    pub(crate) fn fold(&self) -> (Tensor, Tensor) {
        let [weight, bias, mean, variance] = self.tensors();
        let scale = weight / (variance + EPSILON).sqrt();
        let shift = bias - mean * &scale;
        (scale, shift)
    }
}

/// Layer norm over the last dimension.
#[derive(Debug)]
pub struct LayerNorm {
    weight: Shared,
    bias: Shared,
    epsilon: f64,
}

impl LayerNorm {
    /// Initialised with a scale of 1 and a shift of 0.
    pub fn new(scope: &Scope, width: i64) -> Self {
        let [weight, bias] = create_affine_parameters(scope, width, 1.0);
        Self { weight, bias, epsilon: EPSILON }
    }

    pub(crate) fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Keeps the shape `[..., width]`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        x.layer_norm(self.weight.size(), Some(&*self.weight), Some(&*self.bias), self.epsilon, true)
    }
}
