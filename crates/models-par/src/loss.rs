//! Binary cross-entropy, weighted against class imbalance, summed over attributes and branches.

use ndarray::ArrayView2;
use passant_nn::{Loss, compute_distillation_bce};
use tch::{Device, Reduction, Tensor};

/// The fraction of each attribute's known labels that are positive, smoothed to avoid 0 and 1.
pub(crate) fn compute_positive_rates(labels: ArrayView2<f32>) -> Vec<f32> {
    let rate = |column: ndarray::ArrayView1<f32>| {
        let known = || column.iter().filter(|label| !label.is_nan());
        (known().sum::<f32>() + 0.5) / (known().count() as f32 + 1.0)
    };
    labels.columns().into_iter().map(rate).collect()
}

/// `[batch, branches * attributes]` as `[batch, branches, attributes]`.
fn split_branches(outputs: &Tensor, labels: &Tensor) -> Tensor {
    outputs.unflatten(1, [-1, labels.size()[1]])
}

/// Every branch learns the teacher's probabilities.
pub(crate) fn compute_distillation_loss(outputs: &Tensor, soft_targets: &Tensor) -> Tensor {
    compute_distillation_bce(&split_branches(outputs, soft_targets), &soft_targets.unsqueeze(1))
        .sum(None)
        / outputs.size()[0]
}

/// With `p` an attribute's positive rate, positives weigh `exp(1 - p)` and negatives `exp(p)`.
pub(crate) fn build_weighted_cross_entropy(rates: &[f32], smoothing: f64, device: Device) -> Loss {
    let rates = Tensor::from_slice(rates).to_device(device);
    Box::new(move |outputs, labels| {
        let logits = split_branches(outputs, labels);
        let [targets, weights] =
            [labels * (1.0 - smoothing) + smoothing / 2.0, (labels - &rates).abs().exp()]
                .map(|values| values.nan_to_num(0.0, None, None).unsqueeze(1).expand_as(&logits));
        logits.binary_cross_entropy_with_logits(&targets, Some(&weights), None, Reduction::Sum)
            / outputs.size()[0]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rare_positives_have_a_higher_weight_and_unknown_labels_are_ignored() {
        let loss = build_weighted_cross_entropy(&[0.1, 0.1, 0.1], 0.0, Device::Cpu);
        let two_branches = Tensor::from_slice(&[0f32, 0., 50., 0., 0., -50.]).view([1, 6]);
        let labels = Tensor::from_slice(&[1.0, 0.0, f32::NAN]).view([1, 3]);
        let expected = 2.0 * (0.9f64.exp() + 0.1f64.exp()) * 2f64.ln();
        assert!((loss(&two_branches, &labels).double_value(&[]) - expected).abs() < 1e-5);
    }

    #[test]
    fn distillation_moves_towards_the_soft_targets_that_are_not_nan() {
        let outputs = Tensor::from_slice(&[2f32, 2., 2., 2.]).view([1, 4]).set_requires_grad(true);
        let soft_targets = Tensor::from_slice(&[passant_nn::sigmoid(2.0), 0.0, 1.0, f32::NAN]);
        compute_distillation_loss(&outputs, &soft_targets.view([1, 4])).backward();
        let get_gradient = |index| outputs.grad().double_value(&[0, index]);
        assert!(
            get_gradient(0).abs() < 1e-5
                && get_gradient(1) > 0.0
                && get_gradient(2) < 0.0
                && get_gradient(3) == 0.0
        );
    }
}
