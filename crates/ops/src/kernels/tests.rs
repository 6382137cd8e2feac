//! Compares every kernel with libtorch, at irregular shapes, on each instruction set that this CPU
//! supports.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use tch::{Device, Kind, Tensor};

use super::conv::{ConvAlgorithm, ConvArguments, ConvShape, PackedWeights};
use super::dispatch;
use super::epilogue::Epilogue;
use super::matrix::TensorMatrix;
use crate::*;

const ACTIVATIONS: [Activation; 6] = {
    use Activation::*;
    [Identity, Relu, HardSigmoid, HardSwish, Sigmoid, Gelu]
};

/// Returns pseudo-random values from -1 to 1. It avoids libtorch's global generator, which
/// concurrent tests share.
fn create_noise(shape: &[i64], seed: u16) -> Tensor {
    let indices = Tensor::arange(shape.iter().product::<i64>(), (Kind::Double, Device::Cpu));
    (((indices + f64::from(seed) + 1.0) * 12.9898).sin() * 43758.5453)
        .frac()
        .view(shape)
        .to_kind(Kind::Float)
}

fn create_mask(shape: &[i64], seed: u16) -> Tensor {
    create_noise(shape, seed).gt(-0.5)
}

/// Runs `op` on each instruction set, and checks its error relative to the largest magnitude in
/// `expected`.
#[track_caller]
fn assert_close_on_each_isa(arithmetic: Arithmetic, expected: &Tensor, op: impl Fn() -> Tensor) {
    let tolerance = if arithmetic == Arithmetic::Int16 { 4e-3 } else { 5e-5 };
    let compute_max_abs = |x: &Tensor| x.to_kind(Kind::Double).abs().max().double_value(&[]);
    for set in InstructionSet::list_available() {
        let actual = set.apply(|| arithmetic.apply(&op));
        assert_eq!(actual.size(), expected.size());
        let error = compute_max_abs(&(actual - expected)) / compute_max_abs(expected).max(1.0);
        assert!(error <= tolerance, "{set:?} in {arithmetic:?} has a relative error of {error}");
    }
}

#[track_caller]
fn assert_matches_libtorch(op: impl Fn() -> Tensor) {
    assert_close_on_each_isa(Arithmetic::F32, &Arithmetic::Libtorch.apply(&op), op);
}

fn arithmetic_strategy() -> impl Strategy<Value = Arithmetic> {
    select(&[Arithmetic::F32, Arithmetic::Int16])
}

/// Returns the gradients of all `inputs` and the output of `op`, each scaled to about 1,
/// concatenated into one vector.
fn compute_output_and_gradients(inputs: &[Tensor], op: impl Fn(&[Tensor]) -> Tensor) -> Tensor {
    let inputs: Vec<_> =
        inputs.iter().map(|input| input.detach().set_requires_grad(true)).collect();
    let output = op(&inputs);
    let loss = (&output * create_noise(&output.size(), 9)).sum(None);
    let results =
        Tensor::run_backward(&[loss], &inputs, false, false).into_iter().chain([output.detach()]);
    Tensor::cat(
        &results
            .map(|tensor| tensor.flatten(0, -1) / (tensor.abs().max() + 1.0))
            .collect::<Vec<_>>(),
        0,
    )
}

fn convolve_with_libtorch(x: &Tensor, weight: &Tensor, geometry: Geometry) -> Tensor {
    let Geometry { stride, dilation, groups } = geometry;
    let padding = [2, 3].map(|axis| (weight.size()[axis] - 1) / 2 * dilation);
    x.conv2d(weight, None::<Tensor>, stride, padding, dilation, groups)
}

/// Checks a layer with a folded batch norm. `enabled` selects the fused gate, addend and
/// multiplier.
#[track_caller]
fn assert_layer_matches_libtorch(
    arithmetic: Arithmetic,
    inputs: &[&Tensor],
    weight: &Tensor,
    geometry: Geometry,
    (activation, enabled): (Activation, [bool; 3]),
) {
    let (out_channels, concatenated) = (weight.size()[0], Tensor::cat(inputs, 1));
    let [scale, bias] = [3, 4].map(|seed| create_noise(&[out_channels], seed));
    let sizes = convolve_with_libtorch(&concatenated, weight, geometry).size();
    let (gate, addend, multiplier) = (
        create_noise(&[sizes[0], concatenated.size()[1], 1, 1], 5),
        create_noise(&sizes, 6),
        create_noise(&sizes, 7),
    );
    let has_gate = enabled[0] && weight.size()[2..] == [1, 1] && geometry == Geometry::default();
    let (gate, addend, multiplier) = (
        has_gate.then_some(&gate),
        enabled[1].then_some(&addend),
        enabled[2].then_some(&multiplier),
    );
    let fusion = Fusion { gate, addend, activation, multiplier };
    let run_reference = |x: &Tensor| {
        convolve_with_libtorch(x, weight, geometry) * scale.view([-1, 1, 1]) + bias.view([-1, 1, 1])
    };
    let layer = PackedLayer::new(weight, Some(&scale), Some(&bias), geometry).unwrap();
    assert_close_on_each_isa(arithmetic, &fusion.apply_unfused(inputs, run_reference), || {
        layer.convolve(inputs, fusion).unwrap()
    });
}

fn fusion_strategy() -> impl Strategy<Value = (Activation, [bool; 3])> {
    (select(&ACTIVATIONS), any::<[bool; 3]>())
}

proptest! {
    #![proptest_config(Config { cases: 120, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn dense_convolution_of_concatenated_inputs_matches_libtorch(
        batch in 1i64..4, size in [2i64..15, 2i64..15], channels in prop::collection::vec(1i64..45, 1..4),
        outputs in 1i64..75, kernel in select(&[[1, 1], [1, 1], [3, 3], [3, 1], [1, 3], [2, 2], [7, 7]]),
        stride in 1i64..3, arithmetic in arithmetic_strategy(), fusion in fusion_strategy(),
    ) {
        let inputs: Vec<_> = channels.iter().map(|&c| create_noise(&[batch, c, size[0], size[1]], c as u16)).collect();
        let weight = create_noise(&[outputs, channels.iter().sum(), kernel[0], kernel[1]], 1) / kernel[0];
        let geometry = Geometry { stride, ..Geometry::default() };
        assert_layer_matches_libtorch(arithmetic, &inputs.iter().collect::<Vec<_>>(), &weight, geometry, fusion);
    }

    #[test]
    fn grouped_and_depthwise_convolutions_of_a_channel_slice_match_libtorch(
        size in [1i64..20, 1i64..20], groups in 2i64..42, group_channels in select(&[[1, 1], [1, 1], [1, 1], [2, 2], [4, 4], [8, 8], [16, 16], [3, 5], [9, 41]]),
        kernel in select(&[1i64, 3, 3, 3, 5, 7, 9]), stride in 1i64..3, arithmetic in arithmetic_strategy(), fusion in fusion_strategy(),
    ) {
        let all_channels = create_noise(&[2, size[0], size[1], groups * group_channels[0] + 3], 0).permute([0, 3, 1, 2]);
        let weight = create_noise(&[groups * group_channels[1], group_channels[0], kernel, kernel], 1) / kernel;
        let geometry = Geometry { stride, groups, dilation: 1 };
        assert_layer_matches_libtorch(arithmetic, &[&all_channels.narrow(1, 2, groups * group_channels[0])], &weight, geometry, fusion);
    }

    #[test]
    fn each_algorithm_matches_libtorch_on_dilated_convolutions(
        size in [1usize..40, 1usize..25], in_channels in 1usize..70, out_channels in 1usize..70,
        dilation in select(&[1usize, 1, 2, 3, 6, 24]), arithmetic in arithmetic_strategy(),
        algorithm in select(&[ConvAlgorithm::Im2col, ConvAlgorithm::PerTap, ConvAlgorithm::Winograd]),
    ) {
        let shape = ConvShape { in_channels, out_channels, kernel: [3, 3], stride: 1, dilation, groups: 1 };
        let x = create_noise(&[1, in_channels, size[0], size[1]].map(|n| n as i64), 0);
        let (weight, bias) = (create_noise(&[out_channels as i64, in_channels as i64, 3, 3], 1), vec![0.5; out_channels + 16]);
        let geometry = Geometry { dilation: dilation as i64, ..Geometry::default() };
        let expected = (convolve_with_libtorch(&x, &weight, geometry) + 0.5).relu();
        let (x, weight) = (TensorMatrix::from_tensor(&x, 1), TensorMatrix::from_tensor(&weight.permute([0, 2, 3, 1]).flatten(1, 3), 1));
        let epilogue = Epilogue { activation: Activation::Relu, ..Epilogue::default() };
        let args = ConvArguments { shape: &shape, sources: &[x.view()], size, output_size: size, gate: None, bias: &bias, epilogue };
        assert_close_on_each_isa(arithmetic, &expected, || TensorMatrix::create_tensor(&expected.size(), 1, |out| {
            dispatch!(InstructionSet::current().unwrap(), s => {
                PackedWeights::new(s, algorithm, &shape, weight.view(), arithmetic == Arithmetic::Int16).run(s, args, out)
            })
        }));
    }

    #[test]
    fn inverted_residual_matches_libtorch(
        size in [30i64..38, 30i64..38], channels in 3i64..45, expanded_channels in 64i64..80, kernel in select(&[3i64, 5]),
        stride in 1i64..3, has_projection: bool, arithmetic in arithmetic_strategy(),
    ) {
        let (x, activation) = (create_noise(&[1, channels, size[0], size[1]], 0), Activation::HardSwish);
        let weights = [[expanded_channels, channels, 1, 1], [expanded_channels, 1, kernel, kernel], [channels, expanded_channels, 1, 1]].map(|sizes| create_noise(&sizes, 1));
        let geometries = [Geometry::default(), Geometry { stride, groups: expanded_channels, dilation: 1 }, Geometry::default()];
        let run_reference = |x: &Tensor, i: usize| convolve_with_libtorch(x, &weights[i], geometries[i]);
        let mut expected = run_reference(&run_reference(&x, 0).hardswish(), 1).hardswish();
        if has_projection {
            expected = if stride == 1 { run_reference(&expected, 2) + &x } else { run_reference(&expected, 2) };
        }
        let [expand, depthwise, project] = &[0, 1, 2].map(|i| PackedLayer::new(&weights[i], None, None, geometries[i]).unwrap());
        let block = PackedInvertedResidual { expand, depthwise, activation, project: has_projection.then_some((project, stride == 1)) };
        assert_close_on_each_isa(arithmetic, &expected, || block.convolve(&x).unwrap());
    }

    #[test]
    fn linear_layer_matches_libtorch(rows in 1i64..130, inputs in 1i64..200, outputs in 1i64..140, arithmetic in arithmetic_strategy()) {
        let (x, weight, addend) = (create_noise(&[2, rows, inputs], 0), create_noise(&[outputs, inputs], 1), create_noise(&[2, rows, outputs], 2));
        let layer = PackedLayer::new(&weight, None, None, Geometry::default()).unwrap();
        assert_close_on_each_isa(arithmetic, &(x.matmul(&weight.tr()) + &addend), || layer.project(&x, Fusion::with_residual(&addend)).unwrap());
    }

    #[test]
    fn int8_layer_error_is_within_two_percent(rows in 1i64..130, inputs in 2i64..6, outputs in 128i64..200, shift in -2f64..2.0) {
        let (x, weight) = (create_noise(&[rows, 64 * inputs], 0) + shift, create_noise(&[outputs, 64 * inputs], 1));
        let layer = PackedLayer::new(&weight, None, None, Geometry::default()).unwrap().with_int8_allowed(true);
        for x in [x.ones_like() * 1e9, x.zeros_like(), x] {
            let (expected, compute_norm) = (x.matmul(&weight.tr()), |y: &Tensor| y.norm().double_value(&[]));
            for set in InstructionSet::list_available() {
                let actual = set.apply(|| Arithmetic::Int16.apply(|| layer.project(&x, Fusion::default()).unwrap()));
                prop_assert!(compute_norm(&(actual - &expected)) <= 0.02 * compute_norm(&expected) + 1e-9);
            }
        }
    }

    #[test]
    fn int16_attention_matches_libtorch(query_count in 1i64..40, key_count in 120i64..260, head_width in 1i64..40, masked: bool) {
        let [q, k, v] = [(query_count, 0), (key_count, 1), (key_count, 2)].map(|(n, seed)| create_noise(&[1, n, 2 * head_width], seed) * 3);
        let live = masked.then(|| create_mask(&[1, key_count], 3));
        let op = || multi_head_attention(&q, &k, &v, head_width, live.as_ref()).unwrap();
        assert_close_on_each_isa(Arithmetic::Int16, &Arithmetic::Libtorch.apply(op), op);
    }

    #[test]
    fn atrous_convolution_matches_libtorch(size in [1i64..30, 1i64..30], radius in [0i64..3, 0i64..3], dilation in 1i64..20) {
        let (x, bias) = (create_noise(&[2, 21, size[0], size[1]], 0), create_noise(&[19], 2));
        let weight = create_noise(&[19, 21, 2 * radius[0] + 1, 2 * radius[1] + 1], 1);
        assert_matches_libtorch(|| atrous_conv2d(&x, &weight, Some(&bias), dilation).unwrap());
    }

    #[test]
    fn pooling_matches_libtorch_in_both_memory_formats(sizes in [1i64..4, 1i64..70, 1i64..20, 1i64..20], channels_last: bool) {
        let [batch, channels, height, width] = sizes;
        let x = if channels_last { create_noise(&[batch, height, width, channels], 0).permute([0, 3, 1, 2]) } else { create_noise(&sizes, 0) };
        assert_matches_libtorch(|| strip_pool(&x).unwrap().rows);
        assert_matches_libtorch(|| strip_pool(&x).unwrap().columns);
        assert_matches_libtorch(|| global_pool(&x).unwrap());
    }

    #[test]
    fn f32_attention_matches_libtorch(query_count in 1i64..60, key_count in 1i64..60, heads in 1i64..5, head_width in 1i64..40, masked: bool) {
        let [q, k, v] = [(query_count, 0), (key_count, 1), (key_count, 2)].map(|(n, seed)| create_noise(&[2, n, heads * head_width], seed) * 3);
        let live = masked.then(|| create_mask(&[2, key_count], 3));
        assert_matches_libtorch(|| multi_head_attention(&q, &k, &v, head_width, live.as_ref()).unwrap());
    }

    #[test]
    fn gi_star_spot_selection_and_merge_match_libtorch(token_count in 1i64..70, width in 8i64..50, masked: bool, shared: bool, seed: u16) {
        let (tokens, live) = (create_noise(&[3, token_count, width], seed), masked.then(|| create_mask(&[3, token_count], seed)));
        let (values, live) = (create_noise(&[3, token_count], 1), live.as_ref());
        let weights = create_noise(&[3, token_count, token_count][usize::from(shared)..], 2).abs();
        assert_matches_libtorch(|| gi_star(&values, &weights, live).unwrap());
        assert_matches_libtorch(|| attention_gi_star(&tokens, live).unwrap());
        assert_matches_libtorch(|| {
            let spots = select_spots(&values, &Tensor::from(0.7f32), live).unwrap();
            let merged = bipartite_merge(&tokens, &values, &spots, MergeOptions::default()).unwrap();
            let masks = [spots.hot, spots.cold, spots.live, merged.roles].map(|x| x.to_kind(Kind::Float));
            Tensor::cat(&[merged.tokens, Tensor::stack(&masks, 2), spots.gate.unsqueeze(2)], 2)
        });
    }
}

#[test]
fn int16_does_not_overflow_on_constant_one_hot_large_or_zero_inputs() {
    let constant = Tensor::ones([1, 2048, 8, 8], (Kind::Float, Device::Cpu));
    let one_hot = constant.zeros_like().index_fill(1, &Tensor::from_slice(&[5i64]), -1.0);
    for pattern in [&constant, &one_hot] {
        let weight = pattern.narrow(2, 0, 3).narrow(3, 0, 3).repeat([48, 1, 1, 1]);
        for weight in [weight.narrow(2, 0, 1).narrow(3, 0, 1), weight] {
            let layer = PackedLayer::new(&weight, None, None, Geometry::default()).unwrap();
            for x in [0.0, -1.0, 1e12].map(|factor| pattern * factor) {
                let expected = convolve_with_libtorch(&x, &weight, Geometry::default());
                assert_close_on_each_isa(Arithmetic::Int16, &expected, || {
                    layer.convolve(&[&x], Fusion::default()).unwrap()
                });
            }
        }
    }
}

#[test]
fn activations_are_accurate_for_large_inputs_and_propagate_nan() {
    let x = Tensor::cat(
        &[create_noise(&[64], 0) * 8, Tensor::from_slice(&[-1e6f32, -100.0, 100.0, 1e6])],
        0,
    )
    .view([-1, 1]);
    let layer = PackedLayer::new(
        &Tensor::from_slice(&[1f32]).view([1, 1]),
        None,
        None,
        Geometry::default(),
    )
    .unwrap();
    for fusion in ACTIVATIONS.map(Fusion::from) {
        let scale = x.abs().clamp_min(1.0);
        let expected = fusion.apply_unfused(&[&x], Tensor::copy) / &scale;
        assert_close_on_each_isa(Arithmetic::F32, &expected, || {
            layer.project(&x, fusion).unwrap() / &scale
        });
        let compute_nan_mask =
            || layer.project(&(&x * f64::NAN), fusion).unwrap().isnan().to_kind(Kind::Float);
        assert_close_on_each_isa(Arithmetic::F32, &x.ones_like(), compute_nan_mask);
    }
}

#[test]
fn autograd_autocast_and_other_dtypes_fall_back_to_libtorch() {
    let x = create_noise(&[1, 2, 3, 3], 0);
    assert_eq!(can_use_kernels([&x]), InstructionSet::current().is_some());
    assert!(!can_use_kernels([&x.to_kind(Kind::Double)]));
    assert!(!passant_sys::Precision::Bf16.apply(Device::Cpu, || can_use_kernels([&x])));
    assert!(strip_pool(&x.set_requires_grad(true)).unwrap().rows.requires_grad());
}

proptest! {
    #![proptest_config(Config { cases: 80, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn convolution_gradients_match_libtorch(
        arithmetic in arithmetic_strategy(),
        (batch, inputs, outputs) in (1..6i64, 1..75i64, 1..75i64),
        (height, width) in (1..15i64, 1..15i64),
        (kernel, stride, dilation, is_depthwise) in select(&[
            ([1, 1], 1, 1, false), ([3, 3], 1, 1, false), ([3, 3], 1, 6, false), ([3, 1], 1, 1, false),
            ([3, 3], 1, 1, true), ([3, 3], 2, 1, true), ([5, 5], 2, 1, true), ([7, 7], 2, 1, true), ([9, 9], 1, 1, true),
        ]),
    ) {
        let (inputs, outputs, groups) = if is_depthwise { (inputs + 15, inputs + 15, inputs + 15) } else { (inputs, outputs, 1) };
        let geometry = Geometry { stride, dilation, groups };
        let tensors = [create_noise(&[batch, inputs, height, width], 1), create_noise(&[outputs, inputs / groups, kernel[0], kernel[1]], 2), create_noise(&[outputs], 3)];
        let expected = compute_output_and_gradients(&tensors, |t| convolve_with_libtorch(&t[0], &t[1], geometry) + t[2].view([-1, 1, 1]));
        assert_close_on_each_isa(arithmetic, &expected, || {
            compute_output_and_gradients(&tensors, |t| learning::convolve(&t[0], &t[1], Some(&t[2]), geometry).unwrap())
        });
    }

    #[test]
    fn batch_norm_gradients_match_libtorch(
        sizes in [2..5i64, 1..70i64, 2..12i64, 2..12i64],
        activation in select(&[Activation::Identity, Activation::Relu, Activation::HardSwish]),
    ) {
        let tensors = [create_noise(&sizes, 1) + 20.0, create_noise(&sizes[1..2], 2) * 3.0, create_noise(&sizes[1..2], 3)];
        let expected = compute_output_and_gradients(&tensors, |t| {
            let [x, weight, bias] = [0, 1, 2].map(|i| t[i].to_kind(Kind::Double));
            let norm = |x: &Tensor| x.batch_norm(Some(weight), Some(bias), None, None, true, 0.1, 1e-5, false);
            Fusion::from(activation).apply_unfused(&[&x], norm)
        });
        assert_close_on_each_isa(Arithmetic::F32, &expected, || {
            compute_output_and_gradients(&tensors, |t| learning::batch_norm(&t[0], [&t[1], &t[2]], 1e-5, activation).unwrap().output)
        });
    }
}
