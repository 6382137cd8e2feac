//! Compares the ops with PySAL, naive reference implementations and finite differences.

mod convolutions;
mod gi_star;
mod merge;

use proptest::test_runner::{Config, RngSeed};
use tch::{Device, Kind, Tensor};

fn create_proptest_config() -> Config {
    Config { cases: 100, rng_seed: RngSeed::Fixed(1), ..Config::default() }
}

/// Returns pseudo-random f64 values from -1 to 1. It avoids libtorch's global generator, which
/// concurrent tests share.
fn create_noise(shape: &[i64], seed: u16) -> Tensor {
    let count = shape.iter().product::<i64>();
    let indices = Tensor::arange(count, (Kind::Double, Device::Cpu)) + f64::from(seed) + 1.0;
    ((indices * 12.9898).sin() * 43758.5453).frac().view(shape)
}

fn to_vector(tensor: &Tensor) -> Vec<f64> {
    tensor.to_kind(Kind::Double).reshape(-1).try_into().unwrap()
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(actual.size(), expected.size());
    let max_error = (actual - expected).abs().max().double_value(&[]);
    assert!(max_error <= tolerance, "the maximum error {max_error} exceeds {tolerance}");
}

/// Compares autograd with central differences, at every element of `input`.
#[track_caller]
fn assert_gradient(input: &Tensor, op: impl Fn(&Tensor) -> Tensor) {
    const STEP: f64 = 1e-6;
    let compute_loss = |x: &Tensor| {
        let output = op(x);
        (create_noise(&output.size(), 99) * output).sum(None)
    };
    let variable = input.copy().set_requires_grad(true);
    compute_loss(&variable).backward();
    let estimate_derivative = |index| {
        let step = input.zeros_like();
        let _ = step.view(-1).get(index).fill_(STEP);
        (compute_loss(&(input + &step)) - compute_loss(&(input - &step))).double_value(&[])
            / (2.0 * STEP)
    };
    let derivatives: Vec<_> = (0..input.numel() as i64).map(estimate_derivative).collect();
    assert!(
        derivatives.iter().any(|derivative| derivative.abs() > 1e-3),
        "the output of `op` does not depend on `input`"
    );
    assert_close(&variable.grad().view(-1), &Tensor::from_slice(&derivatives), 1e-6);
}
