//! Weighted squared error on age, or a distribution's loss, plus cross-entropy on gender.

use ndarray::ArrayView2;
use passant_nn::{Loss, compute_distillation_bce};
use tch::{Device, Kind, Reduction, Tensor};

use crate::{AGE_CENTRE, AGE_SCALE, MAX_AGE_YEARS, ScgnetConfig, distribution};

/// The standard deviation, in years, of the Gaussian that smooths the histogram.
const SMOOTHING: f32 = 2.0;

/// The weight of each whole age: the reciprocal of the smoothed square root of its count, scaled to
/// a mean of 1 over the samples. A range spreads its count evenly.
fn compute_age_weights(labels: ArrayView2<f32>) -> Vec<f32> {
    let mut counts = vec![0.0; MAX_AGE_YEARS as usize + 1];
    for label in labels.rows().into_iter().filter(|label| !label[0].is_nan()) {
        let [low, high] = [label[0], label[1]].map(|age| age.round().min(MAX_AGE_YEARS) as usize);
        counts[low..=high].iter_mut().for_each(|count| *count += 1.0 / (high - low + 1) as f32);
    }
    let weight = |age: usize| {
        let kernel = |other: usize| (-0.5 * (age.abs_diff(other) as f32 / SMOOTHING).powi(2)).exp();
        let sum: f32 = counts.iter().enumerate().map(|(other, n)| kernel(other) * n.sqrt()).sum();
        // The count is clamped to 1; otherwise a single outlier would dominate its batch.
        1.0 / (sum / (0..counts.len()).map(kernel).sum::<f32>()).max(1.0)
    };
    let weights: Vec<_> = (0..counts.len()).map(weight).collect();
    let total: f32 = weights.iter().zip(&counts).map(|(weight, count)| weight * count).sum();
    let scale = if total > 0.0 { counts.iter().sum::<f32>() / total } else { 1.0 };
    weights.into_iter().map(|weight| weight * scale).collect()
}

/// Each sample's weighted squared error. An estimate from `low` to `high` has zero loss.
fn compute_squared_error(
    estimates: &Tensor,
    low: &Tensor,
    high: &Tensor,
    weights: &Tensor,
) -> Tensor {
    let years = estimates * f64::from(AGE_SCALE) + f64::from(AGE_CENTRE);
    let nearest = years.detach().clamp_tensor(Some(low), Some(high));
    let bin = nearest.nan_to_num(0.0, None, None).round().clamp(0.0, f64::from(MAX_AGE_YEARS));
    ((years - nearest) / f64::from(AGE_SCALE)).square()
        * weights.index_select(0, &bin.to_kind(Kind::Int64))
}

/// Labels are the lowest age, the highest age and female.
pub(crate) fn build_label_loss(labels: ArrayView2<f32>, smoothing: f64, device: Device) -> Loss {
    let weights = Tensor::from_slice(&compute_age_weights(labels)).to_device(device);
    Box::new(move |outputs, labels| {
        let is_known = labels.isnan().logical_not().to_kind(Kind::Float);
        let labels = labels.nan_to_num(0.0, None, None);
        let (low, high) = (labels.select(1, 0), labels.select(1, 1));
        let age = match outputs.size()[1] {
            2 => compute_squared_error(&outputs.select(1, 0), &low, &high, &weights),
            _ => {
                distribution::compute_loss(outputs, &distribution::build_range_target(&low, &high))
            }
        };
        let age = (age * is_known.select(1, 0)).mean(None);

        let female = labels.select(1, 2) * (1.0 - smoothing) + smoothing / 2.0;
        let logits = outputs.select(1, 1);
        age + logits.binary_cross_entropy_with_logits(
            &female,
            Some(is_known.select(1, 2)),
            None,
            Reduction::Mean,
        )
    })
}

/// The loss against a teacher's soft targets. A distribution head learns the teacher's
/// distribution, if it has one. Otherwise the teacher's age is treated as exact, and all ages have
/// equal weight.
pub(crate) fn build_distillation_loss(config: &ScgnetConfig) -> Loss {
    let ScgnetConfig { age, gender, .. } = *config;
    Box::new(move |outputs, soft_targets| {
        let select_target = |has_head: bool, column| {
            soft_targets.select(1, column) * if has_head { 1.0 } else { f64::NAN }
        };
        let (years, female) =
            (select_target(age, 0), select_target(gender, (age && gender).into()));
        let (is_known, years) = (years.isnan().logical_not(), years.nan_to_num(0.0, None, None));
        let ages = if outputs.size()[1] == 2 {
            (outputs.select(1, 0) - (years - f64::from(AGE_CENTRE)) / f64::from(AGE_SCALE)).square()
        } else {
            let (exact, probabilities) = (
                distribution::build_range_target(&years, &years),
                distribution::select_year_columns(soft_targets),
            );
            distribution::compute_loss(
                outputs,
                &exact.where_self(&probabilities.isnan(), &probabilities),
            )
        };
        (ages * is_known + compute_distillation_bce(&outputs.select(1, 1), &female)).mean(None)
    })
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, array};

    use super::*;

    #[test]
    fn a_rare_age_has_a_higher_weight_and_the_mean_weight_is_one() {
        let ages = [[30.0; 900].as_slice(), &[80.0; 100]].concat();
        let weights =
            compute_age_weights(Array2::from_shape_fn((1000, 3), |(i, _)| ages[i]).view());
        assert!((weights[80] / weights[30] - 3.0).abs() < 1e-3);
        assert!((0.9 * weights[30] + 0.1 * weights[80] - 1.0).abs() < 1e-5);
    }

    #[test]
    fn a_distribution_head_learns_the_teachers_distribution_or_else_its_age() {
        let loss = build_distillation_loss(&ScgnetConfig::lite());
        let find_target_year = |probabilities: [f32; distribution::YEAR_COUNT as usize]| {
            let soft_targets =
                Tensor::from_slice(&[&[30.0, f32::NAN], &probabilities[..]].concat()).unsqueeze(0);
            let outputs = Tensor::zeros([1, 3 + distribution::YEAR_COUNT], tch::kind::FLOAT_CPU)
                .set_requires_grad(true);
            loss(&outputs, &soft_targets).backward();
            assert_eq!(outputs.grad().double_value(&[0, 1]), 0.0, "the gender is unknown");
            distribution::select_year_columns(&outputs.grad()).argmin(None, false).int64_value(&[])
        };
        assert_eq!(find_target_year(std::array::from_fn(|year| (year == 55).into())), 55);
        assert_eq!(find_target_year([f32::NAN; _]), 30);
    }

    #[test]
    fn the_loss_is_zero_inside_a_range_and_the_squared_distance_outside() {
        let labels = array![[30.0, 39.0, f32::NAN]];
        let loss = build_label_loss(labels.view(), 0.0, Device::Cpu);
        let compute_loss_at = |years: f32| {
            let outputs = Tensor::from_slice(&[(years - AGE_CENTRE) / AGE_SCALE, 9.0]).view([1, 2]);
            loss(&outputs, &passant_nn::to_tensor(labels.view(), Device::Cpu)).double_value(&[])
        };
        assert_eq!(compute_loss_at(33.0), 0.0);
        assert!((compute_loss_at(49.0) - 0.25).abs() < 1e-5);
    }
}
