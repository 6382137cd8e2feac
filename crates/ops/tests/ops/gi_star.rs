use std::assert_matches;

use passant_ops::{OpError, attention_gi_star, gi_star};
use passant_sys::Precision;
use proptest::prelude::*;
use tch::{Device, Kind, Tensor};

use crate::{assert_close, assert_gradient, create_noise, create_proptest_config, to_vector};

/// The fixture comes from `tests/reference/gi_star.py`.
#[test]
fn binary_weights_match_pysal() {
    let fixture: serde_json::Value =
        serde_json::from_str(include_str!("../fixtures/gi_star.json")).unwrap();
    for case in fixture["cases"].as_array().unwrap() {
        let read_tensor = |name: &str| {
            Tensor::from_slice(&serde_json::from_value::<Vec<f64>>(case[name].clone()).unwrap())
        };
        let token_count = read_tensor("values").size()[0];
        for (kind, tolerance) in [(Kind::Double, 1e-10), (Kind::Float, 1e-5)] {
            let values = read_tensor("values").to_kind(kind).unsqueeze(0);
            let scores =
                gi_star(&values, &read_tensor("weights").view([token_count, token_count]), None)
                    .unwrap();
            assert_close(&scores.get(0), &read_tensor("scores"), tolerance);
        }
    }
}

/// Equation 12 as printed in the paper.
fn compute_reference_score(a: &[f64], w: &[f64]) -> f64 {
    let n = a.len() as f64;
    let mean = a.iter().sum::<f64>() / n;
    let sigma = (a.iter().map(|a| (a - mean).powi(2)).sum::<f64>() / n).sqrt();
    let (sum, squares) = (w.iter().sum::<f64>(), w.iter().map(|w| w * w).sum::<f64>());
    let weighted: f64 = a.iter().zip(w).map(|(a, w)| a * w).sum();
    (weighted - mean * sum) / (sigma * ((n * squares - sum * sum) / (n - 1.0)).sqrt())
}

proptest! {
    #![proptest_config(create_proptest_config())]

    #[test]
    fn attention_scores_match_equation_12_over_the_live_tokens(
        mut live in prop::collection::vec(any::<bool>(), 2..12), seed: u16,
    ) {
        live[..2].fill(true);
        let mask = Tensor::stack(&[Tensor::from_slice(&live), Tensor::from_slice(&live).ones_like()], 0);
        let tokens = create_noise(&[2, live.len() as i64, 4], seed) * 2.0;
        let scores = attention_gi_star(&tokens, Some(&mask)).unwrap().get(0);

        let live_tokens = tokens.get(0).index(&[Some(mask.get(0))]);
        let norms = to_vector(&live_tokens.norm_scalaropt_dim(2, 1, false));
        let weights = to_vector(&(live_tokens.matmul(&live_tokens.tr()) / 2.0f64).softmax(1, None));
        let mut rows = weights.chunks(norms.len());
        let expected: Vec<_> = live.iter().map(|&l| if l { compute_reference_score(&norms, rows.next().unwrap()) } else { 0.0 }).collect();
        assert_close(&scores, &Tensor::from_slice(&expected), 1e-7);
    }
}

#[test]
fn degenerate_inputs_score_zero_with_finite_gradients() {
    let rows = create_noise(&[1, 7, 5], 0).to_kind(Kind::Float);
    let equal_norms = &rows / rows.norm_scalaropt_dim(2, 2, true) * 3.3;
    for tokens in [equal_norms, rows.narrow(1, 0, 1), rows.zeros_like()] {
        let tokens = tokens.copy().set_requires_grad(true);
        let scores = attention_gi_star(&tokens, None).unwrap();
        assert!(to_vector(&scores).iter().all(|&score| score == 0.0), "{scores}");
        scores.sum(None).backward();
        assert!(to_vector(&tokens.grad()).iter().all(|derivative| derivative.is_finite()));
    }
    let uniform = Tensor::full([7, 7], 1.0 / 7.0, (Kind::Float, Device::Cpu));
    assert_eq!(to_vector(&gi_star(&rows.select(2, 0), &uniform, None).unwrap()), [0.0; 7]);
}

#[test]
fn scores_stay_in_f32_under_mixed_precision() {
    let tokens = create_noise(&[2, 9, 8], 0).to_kind(Kind::Float);
    let bf16_scores =
        Precision::Bf16.apply(Device::Cpu, || attention_gi_star(&tokens, None).unwrap());
    assert_close(&bf16_scores, &attention_gi_star(&tokens, None).unwrap(), 1e-5);
}

#[test]
fn gradients_match_finite_differences() {
    let (values, weights) = (create_noise(&[2, 5], 0), create_noise(&[2, 5, 5], 1).abs());
    let live = Tensor::from_slice(&[true, true, false, true, true]).repeat([2, 1]);
    assert_gradient(&values, |x| gi_star(x, &weights, Some(&live)).unwrap());
    assert_gradient(&weights, |w| gi_star(&values, w, None).unwrap());
    assert_gradient(&create_noise(&[2, 5, 3], 2), |x| attention_gi_star(x, Some(&live)).unwrap());
}

#[test]
fn invalid_arguments_return_typed_errors() {
    let values = create_noise(&[2, 5], 0);
    let result = gi_star(&values, &create_noise(&[4, 4], 0), None);
    assert_matches!(result, Err(OpError::Shape { argument: "weights", .. }));
    let result = gi_star(&values, &create_noise(&[5, 5], 0), Some(&values));
    assert_matches!(result, Err(OpError::Kind { argument: "live", .. }));
    assert_matches!(attention_gi_star(&values, None), Err(OpError::Shape { .. }));
    assert_matches!(
        attention_gi_star(&create_noise(&[2, 0, 3], 0), None),
        Err(OpError::Shape { .. })
    );
}
