//! Muon's update (Jordan et al., 2024): the orthogonalised momentum of a weight matrix.

use indexmap::IndexMap;
use passant_sys::Precision;
use tch::{Kind, Tensor};

/// The coefficients of the quintic that five Newton-Schulz iterations apply to the singular values.
const COEFFICIENTS: [f64; 3] = [3.4445, -4.775, 2.0315];
/// The RMS of a typical AdamW update, so that both use the same learning rate (Liu et al., 2025).
const UPDATE_RMS: f64 = 0.2;

/// Whether `weight` mixes enough channels to be treated as a matrix.
pub(crate) fn supports_weight(weight: &Tensor) -> bool {
    matches!(weight.size()[..], [(16..), (16..), ..])
}

/// The weight update for each of `directions`.
pub(crate) fn compute_updates(directions: &[Tensor], rate: f64) -> Vec<Tensor> {
    // Zero padding does not change the result. On a GPU it costs less than more batches would.
    let get_bucket = |[rows, columns]: [i64; 2]| match directions[0].device().is_cuda() {
        true => [(rows as u64).next_power_of_two() as i64, 0],
        false => [rows, columns],
    };
    compute_bucketed_updates(directions, rate, get_bucket)
}

/// Matrices whose shapes have the same `get_bucket` key are processed as one batch.
fn compute_bucketed_updates(
    directions: &[Tensor],
    rate: f64,
    get_bucket: impl Fn([i64; 2]) -> [i64; 2],
) -> Vec<Tensor> {
    let is_tall =
        |index: usize| directions[index].size()[0] > directions[index].size()[1..].iter().product();
    let transpose_if_tall =
        |index, matrix: Tensor| if is_tall(index) { matrix.tr() } else { matrix };
    let mut buckets = IndexMap::<_, Vec<_>>::new();
    for (index, direction) in directions.iter().enumerate() {
        let wide = transpose_if_tall(index, direction.flatten(1, -1));
        let shape: [i64; 2] = wide.size2().expect("it was flattened").into();
        buckets.entry(get_bucket(shape)).or_default().push((index, shape, wide));
    }
    let mut updates = Vec::new();
    for members in buckets.into_values() {
        let get_max_size =
            |dim: usize| members.iter().map(|member| member.1[dim]).max().unwrap_or(0);
        let batch = members[0].2.new_zeros(
            [members.len() as i64, get_max_size(0), get_max_size(1)],
            (Kind::Float, members[0].2.device()),
        );
        let get_matrix = |batch: &Tensor, batch_index, [rows, columns]: [i64; 2]| {
            batch.get(batch_index).narrow(0, 0, rows).narrow(1, 0, columns)
        };
        (0..).zip(&members).for_each(|(batch_index, (_, shape, wide))| {
            get_matrix(&batch, batch_index, *shape).copy_(wide)
        });
        let orthogonalised = orthogonalise(&batch);
        for (batch_index, (index, shape, _)) in (0..).zip(members) {
            let update = get_matrix(&orthogonalised, batch_index, shape)
                * (rate * UPDATE_RMS * (shape[1] as f64).sqrt());
            updates.push((index, transpose_if_tall(index, update).reshape_as(&directions[index])));
        }
    }
    updates.sort_by_key(|update| update.0);
    updates.into_iter().map(|update| update.1).collect()
}

/// Brings the singular values of each matrix in `[batch, rows, columns]` near 1.
fn orthogonalise(batch: &Tensor) -> Tensor {
    let [a, b, c] = COEFFICIENTS;
    let iterate = |x: Tensor, _| {
        let gram = x.bmm(&x.transpose(1, 2));
        x.baddbmm(&gram.baddbmm(&gram, &gram, b, c), &x, a, 1.0)
    };
    let normalised = batch / (batch.norm_scalaropt_dim(2, [1, 2], true) + 1e-12);
    Precision::Auto.apply(batch.device(), || (0..5).fold(normalised, iterate)).to_kind(Kind::Float)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_and_small_singular_values_get_similar_updates_and_keep_their_signs() {
        let values: Vec<_> = (1..=16).map(|i| (-1.3f32).powi(i)).collect();
        let wide = Tensor::from_slice(&values).diag(0).pad([0, 9], "constant", 0.0);
        for direction in [wide.tr(), wide] {
            let update = &compute_updates(&[direction.copy()], 1.0)[0];
            let ratios = update.diagonal(0, 0, 1) * direction.diagonal(0, 0, 1).sign();
            let [min_ratio, max_ratio] =
                [ratios.min(), ratios.max()].map(|ratio| ratio.double_value(&[]));
            assert!(min_ratio > 0.6 && max_ratio < 1.3, "{min_ratio} to {max_ratio}");
        }
    }

    #[test]
    fn a_matrix_gets_the_same_update_unbatched_and_in_a_padded_batch() {
        let shapes: [&[i64]; 4] = [&[16, 40], &[50, 20], &[24, 16, 3, 3], &[16, 40]];
        let build_matrix = |shape: &[i64]| {
            let count = shape.iter().product::<i64>();
            (Tensor::arange(count, tch::kind::FLOAT_CPU).square() * 0.37).sin().view(shape)
        };
        let directions = shapes.map(build_matrix);
        for (direction, batched) in
            directions.iter().zip(compute_bucketed_updates(&directions, 0.5, |_| [0; 2]))
        {
            let unbatched = &compute_updates(&[direction.copy()], 0.5)[0];
            assert!(((batched - unbatched).norm() / unbatched.norm()).double_value(&[]) < 0.05);
        }
    }
}
