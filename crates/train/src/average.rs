//! The mean of a network's weights over the last steps of a run.

use passant_nn::Tensors;

/// The name prefix of the averaged weights in a checkpoint.
pub(crate) const AVERAGE_PREFIX: &str = "average.";

/// The default has no tensors, so its methods are no-ops.
#[derive(Default)]
pub(crate) struct WeightAverage {
    /// Shares memory with the network.
    weights: Tensors,
    means: Tensors,
}

impl WeightAverage {
    pub fn new(weights: Tensors) -> Self {
        let means =
            weights.iter().map(|(name, weight)| (format!("{AVERAGE_PREFIX}{name}"), weight.copy()));
        Self { means: means.collect(), weights }
    }

    /// The means, sharing memory.
    pub fn state(&self) -> Tensors {
        self.means.iter().map(|(name, mean)| (name.clone(), mean.shallow_clone())).collect()
    }

    /// Adds the current weights to the running mean, as sample number `count`.
    pub fn update(&mut self, count: usize) {
        for (weight, mean) in self.weights.values().zip(self.means.values_mut()) {
            let _ = mean.lerp_(weight, 1.0 / count as f64);
        }
    }

    /// Swaps the network's weights with the means. A second call restores them.
    pub fn swap(&mut self) {
        for (weight, mean) in self.weights.values_mut().zip(self.means.values_mut()) {
            let original = weight.copy();
            weight.copy_(mean);
            mean.copy_(&original);
        }
    }
}

#[cfg(test)]
mod tests {
    use tch::Tensor;

    use super::*;

    #[test]
    fn steps_are_weighted_equally_and_a_second_swap_restores_the_weights() {
        let mut weight = Tensor::from_slice(&[100f32]);
        let mut average = WeightAverage::new(Tensors::from([("w".into(), weight.shallow_clone())]));
        for (count, value) in (1..).zip([1.0, 2.0, 9.0]) {
            let _ = weight.fill_(value);
            average.update(count);
        }
        average.swap();
        assert!((weight.double_value(&[0]) - 4.0).abs() < 1e-6);
        average.swap();
        assert_eq!(weight.double_value(&[0]), 9.0);
    }
}
