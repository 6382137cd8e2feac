//! Statistics over the live (unmasked) tokens of each image.

use tch::{Kind, Tensor};

use crate::validation::{Argument, OpError};

/// A standard deviation below this fraction of the mean is rounding error: a few f32 ULPs.
pub(crate) const CONSTANT_TOLERANCE: f64 = 2e-6;

/// Converts `x` to f32, unless it is f64.
pub(crate) fn promote_to_f32(x: &Tensor) -> Tensor {
    x.to_kind(if x.kind() == Kind::Double { Kind::Double } else { Kind::Float })
}

/// Checks that `live`, if given, is a `[batch, tokens]` mask over `reference`.
pub(crate) fn check_live_mask(live: Option<&Tensor>, reference: &Tensor) -> Result<(), OpError> {
    live.map_or(Ok(()), |live| Argument("live", live).check_mask(reference))
}

/// Returns `live`, or a mask that is true for every token of `reference`.
pub(crate) fn get_live_mask(live: Option<&Tensor>, reference: &Tensor) -> Tensor {
    match live {
        Some(live) => live.shallow_clone(),
        None if reference.dim() == 3 => reference.select(2, 0).ones_like().to_kind(Kind::Bool),
        None => reference.ones_like().to_kind(Kind::Bool),
    }
}

/// Flattens a validated `[batch, tokens]` mask of `length` elements. `None` gives all true.
pub(crate) fn flatten_mask(mask: Option<&Tensor>, length: usize) -> Vec<bool> {
    let mut bytes = vec![1; length];
    if let Some(mask) = mask {
        mask.contiguous().copy_data_u8(&mut bytes, length);
    }
    bytes.into_iter().map(|byte| byte != 0).collect()
}

/// Returns the indices at which `mask` is true.
pub(crate) fn find_true_indices(mask: &[bool]) -> Vec<usize> {
    (0..mask.len()).filter(|&index| mask[index]).collect()
}

/// Statistics over the last dimension, which is kept with size 1.
pub(crate) struct MaskedStatistics {
    /// The number of live values.
    pub count: Tensor,
    /// Each value minus the mean, or 0 where it is not live.
    pub centred: Tensor,
    /// The population standard deviation; 1 where `is_constant`, so that gradients stay finite.
    pub sigma: Tensor,
    /// Whether the live values are all equal, to within rounding.
    pub is_constant: Tensor,
}

impl MaskedStatistics {
    /// `live` broadcasts to `values`.
    pub fn compute(values: &Tensor, live: &Tensor) -> Self {
        let masked = live.logical_not();
        let count = live.sum_dim_intlist(-1, true, values.kind()).clamp_min(1.0);
        let compute_mean = |x: &Tensor| x.sum_dim_intlist(-1, true, None) / &count;
        let mean = compute_mean(&values.masked_fill(&masked, 0.0));
        let centred = (values - &mean).masked_fill(&masked, 0.0);
        let variance = compute_mean(&centred.square());
        let is_constant = variance.le_tensor(&(mean * CONSTANT_TOLERANCE).square());
        let sigma = variance.masked_fill(&is_constant, 1.0).sqrt();
        Self { count, centred, sigma, is_constant }
    }
}
