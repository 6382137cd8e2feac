use std::assert_matches;

use passant_ops::{MergeOptions, Merged, OpError, Role, Split, bipartite_merge, select_spots};
use proptest::prelude::*;
use tch::Tensor;

use crate::{assert_close, assert_gradient, create_noise, create_proptest_config, to_vector};

const WIDTH: usize = 3;

fn select_and_merge(
    tokens: &Tensor,
    scores: &Tensor,
    lambda: &Tensor,
    live: Option<&Tensor>,
    split: Split,
) -> Merged {
    let spots = select_spots(scores, lambda, live).unwrap();
    bipartite_merge(tokens, scores, &spots, MergeOptions { split, ..MergeOptions::default() })
        .unwrap()
}

/// Implements the paper's steps for one image. Returns its merged, residual and stable tokens, in
/// that order.
fn compute_reference_merge(tokens: &[&[f64]], scores: &[f64], lambda: f64) -> Vec<f64> {
    let token_count = scores.len() as f64;
    let mean = scores.iter().sum::<f64>() / token_count;
    let sigma = (scores.iter().map(|g| (g - mean).powi(2)).sum::<f64>() / token_count).sqrt();
    let (spots, stable): (Vec<_>, Vec<_>) =
        (0..scores.len()).partition(|&i| (scores[i] - mean).abs() > lambda * sigma);
    let dot = |i: usize, j: usize| tokens[i].iter().zip(tokens[j]).map(|(a, b)| a * b).sum::<f64>();
    let similarity =
        |i, j| dot(i, j) / (dot(i, i) * dot(j, j)).sqrt() - 0.3 * (scores[i] - scores[j]).abs();

    let (mut output, mut residual) = (Vec::new(), spots.clone());
    for &i in spots.iter().step_by(2) {
        let partners = spots.iter().copied().skip(1).step_by(2);
        if let Some(j) = partners.max_by(|&a, &b| similarity(i, a).total_cmp(&similarity(i, b))) {
            output.extend(tokens[i].iter().zip(tokens[j]).map(|(a, b)| (a + b) / 2.0));
            residual.retain(|&other| other != i && other != j);
        }
    }
    output.extend(residual.iter().chain(&stable).flat_map(|&i| tokens[i]));
    output
}

proptest! {
    #![proptest_config(create_proptest_config())]

    #[test]
    fn each_image_of_a_batch_matches_the_reference(
        batch in 1i64..4, token_count in 1i64..24, lambda in 0.0..1.8, mask_threshold in -1.0..0.5, seed: u16,
    ) {
        let tokens = create_noise(&[batch, token_count, WIDTH as i64], seed);
        let scores = create_noise(&[batch, token_count], seed.wrapping_add(500));
        let live = create_noise(&[batch, token_count], seed.wrapping_add(900)).gt(mask_threshold);
        let merged = select_and_merge(&tokens, &scores, &Tensor::from(lambda), Some(&live), Split::Alternating).compact();
        for image in 0..batch {
            let select_live = |tensor: &Tensor, live: &Tensor| to_vector(&tensor.get(image).index(&[Some(live.get(image))]));
            let inputs = select_live(&tokens, &live);
            let expected = compute_reference_merge(&Vec::from_iter(inputs.chunks(WIDTH)), &select_live(&scores, &live), lambda);
            let actual = select_live(&merged.tokens, &merged.live());
            prop_assert_eq!(actual.len(), expected.len());
            prop_assert!(actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12));
        }
    }
}

#[test]
fn random_split_varies_and_merges_half_of_the_spots() {
    let scores = Tensor::from_slice(&[3., -3., 0., 3., -3., 0., 3., -3.]).repeat([64, 1]);
    let merged = select_and_merge(
        &create_noise(&[64, 8, 3], 0),
        &scores,
        &Tensor::from(1.0),
        None,
        Split::Random,
    );
    let is_merged = merged.roles.eq(Role::Merged as i64);
    assert_eq!(to_vector(&is_merged.sum_dim_intlist(1, false, None)), [3.0; 64]);
    let merge_counts = to_vector(&is_merged.sum_dim_intlist(0, false, None));
    assert!((0..8).all(|i| if i % 3 == 2 {
        merge_counts[i] == 0.0
    } else {
        (1.0..64.0).contains(&merge_counts[i])
    }));
}

#[test]
fn token_gradient_is_exact_and_lambda_gradient_is_straight_through() {
    let (tokens, scores) = (create_noise(&[2, 9, 3], 0), create_noise(&[2, 9], 1));
    let lambda = Tensor::from(0.7).set_requires_grad(true);
    assert_gradient(&tokens, |x| {
        select_and_merge(x, &scores, &lambda.detach(), None, Split::Alternating).tokens
    });

    // A higher threshold merges less, and so moves the output back towards the input.
    let merged = select_and_merge(&tokens, &scores, &lambda, None, Split::Alternating);
    (merged.tokens - &tokens).square().sum(None).backward();
    assert!(lambda.grad().double_value(&[]) < -1e-3);
}

#[test]
fn equal_scores_select_no_spots() {
    let (tokens, scores) = (create_noise(&[1, 6, 3], 0), create_noise(&[1, 6], 0).full_like(0.1));
    let merged = select_and_merge(&tokens, &scores, &Tensor::from(-1.0), None, Split::Alternating);
    assert_eq!(to_vector(&merged.roles), [f64::from(Role::Stable as u8); 6]);
    assert_close(&merged.tokens, &tokens, 0.0);
}

#[test]
fn invalid_arguments_return_typed_errors() {
    let scores = create_noise(&[2, 5], 0);
    assert_matches!(
        select_spots(&scores, &scores, None),
        Err(OpError::Shape { argument: "lambda", .. })
    );
    let spots = select_spots(&scores, &Tensor::from(1.0), None).unwrap();
    let result =
        bipartite_merge(&create_noise(&[2, 6, 3], 0), &scores, &spots, MergeOptions::default());
    assert_matches!(result, Err(OpError::Shape { argument: "scores", .. }));
}
