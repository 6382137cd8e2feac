//! The linear layer.

use passant_ops::{Geometry, PackedLayer, learning};
use tch::Tensor;

use crate::packed_cache::PackedWeightCache;
use crate::{Fusion, Init, Scope, Shared};

/// A linear map of the last dimension.
#[derive(Debug)]
pub struct Linear {
    weight: Shared,
    bias: Option<Shared>,
    allows_int8: bool,
    packed_cache: PackedWeightCache,
}

impl Linear {
    /// With a bias, initialised to 0.
    pub fn new(scope: &Scope, inputs: i64, outputs: i64, init: Init) -> Self {
        let linear = Self::without_bias(scope, inputs, outputs, init);
        Self { bias: Some(scope.weight("bias", &[outputs], Init::Constant(0.0)).into()), ..linear }
    }

    /// Without a bias, for use before a batch norm.
    pub fn without_bias(scope: &Scope, inputs: i64, outputs: i64, init: Init) -> Self {
        let weight = scope.weight("weight", &[outputs, inputs], init).into();
        Self { weight, bias: None, allows_int8: false, packed_cache: PackedWeightCache::default() }
    }

    /// See [`PackedLayer::with_int8_allowed`].
    pub fn with_int8_allowed(self, allows_int8: bool) -> Self {
        Self { allows_int8, ..self }
    }

    /// `[..., inputs]` to `[..., outputs]`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_fused(x, Fusion::default())
    }

    /// Like [`Self::forward`], with the fused operations of `fusion`.
    pub fn forward_fused(&self, x: &Tensor, fusion: Fusion) -> Tensor {
        let (weight, bias) = (&*self.weight, self.bias.as_deref());
        let packed = self.packed_cache.get([weight].into_iter().chain(bias), || {
            PackedLayer::new(weight, None, bias, Geometry::default())
                .expect("the bias matches the weight's shape")
                .with_int8_allowed(self.allows_int8)
        });
        let kernel_output = packed.and_then(|layer| layer.project(x, fusion));
        let forward_autograd = |x: &Tensor| {
            learning::project(x, weight, bias).unwrap_or_else(|| x.linear(weight, bias))
        };
        kernel_output.unwrap_or_else(|| fusion.apply_unfused(&[x], forward_autograd))
    }
}
