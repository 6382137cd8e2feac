//! The fixtures come from `backbones.py` and `siglip.py` in `tests/reference`, which make the same
//! weights and input.

use passant_nn::{Backbone, BackboneKind, Hub, Mode, Parameters};
use serde_json::Value;
use tch::{Device, Tensor};

const KINDS: [(&str, BackboneKind); 2] =
    [("resnext50", BackboneKind::ResNeXt50), ("mobilenetv3", BackboneKind::MobileNetV3)];

fn generate_noise(seed: u32, shape: &[i64]) -> Tensor {
    let mix = |x: u32| (x ^ (x >> 16)).wrapping_mul(0x45D_9F3B);
    let value = |i: i64| (mix(mix(seed.wrapping_add(i as u32))) >> 8) as f32 / 8_388_608.0 - 1.0;
    Tensor::from_slice(&(0..shape.iter().product()).map(value).collect::<Vec<_>>()).view(shape)
}

fn generate_weight(name: &str, shape: &[i64]) -> Tensor {
    let adler = |(a, b): (u32, u32), byte| {
        ((a + u32::from(byte)) % 65521, (b + a + u32::from(byte)) % 65521)
    };
    let (low, high) = name.bytes().fold((1, 0), adler);
    let values = generate_noise(high << 16 | low, shape);
    if shape.len() > 1 {
        return values * (2.0 / (shape[1..].iter().product::<i64>() as f64).sqrt());
    }
    values * 0.2 + f64::from(!name.ends_with("bias") && !name.ends_with("running_mean"))
}

fn fill_generated_weights(_: BackboneKind, parameters: &Parameters) {
    for (name, mut tensor) in parameters.tensors() {
        tensor.copy_(&generate_weight(name.strip_prefix("backbone.").unwrap(), &tensor.size()));
    }
}

fn assert_matches(
    kind: BackboneKind,
    input: &[i64],
    expected: &Value,
    tolerance: f64,
    fill: impl Fn(BackboneKind, &Parameters),
) {
    let build = |scope: &passant_nn::Scope| Backbone::new(&scope.at("backbone"), kind, usize::MAX);
    let (backbone, parameters) = Parameters::build(None, Device::Cpu, build).unwrap();
    fill(kind, &parameters);
    let stages = tch::no_grad(|| backbone.forward(&generate_noise(1, input), Mode::Eval));
    let expected = expected.as_array().unwrap();
    assert_eq!(stages.len(), expected.len());
    for (stage, (actual, expected)) in stages.iter().zip(expected).enumerate() {
        assert_eq!(Value::from(actual.size()), expected["shape"]);
        let (flat, values) = (actual.reshape(-1), expected["values"].as_array().unwrap());
        for (index, value) in values.iter().enumerate() {
            let actual = flat.double_value(&[(index * flat.numel() / values.len()) as i64]);
            assert!(
                (actual - value.as_f64().unwrap()).abs() < tolerance,
                "{kind:?} stage {stage}: expected {value}, got {actual}"
            );
        }
    }
}

fn assert_matches_timm(weights: &str, fill: impl Fn(BackboneKind, &Parameters)) {
    let fixture: Value = serde_json::from_str(include_str!("../fixtures/backbones.json")).unwrap();
    for (key, kind) in KINDS {
        assert_matches(kind, &[2, 3, 67, 45], &fixture[key][weights], 1e-4, &fill);
    }
}

#[test]
fn every_stage_matches_timm() {
    assert_matches_timm("formula", fill_generated_weights);
}

#[test]
fn every_stage_of_siglip_matches_transformers() {
    let fixture: Value = serde_json::from_str(include_str!("../fixtures/siglip.json")).unwrap();
    assert_matches(
        BackboneKind::Siglip,
        &[1, 3, 224, 224],
        &fixture["formula"],
        1e-3,
        fill_generated_weights,
    );
}

#[test]
#[ignore = "downloads 120 MB of weights"]
fn every_stage_matches_timm_with_the_published_weights() {
    assert_matches_timm("published", |kind, parameters| {
        kind.load_pretrained(parameters, &Hub::from_env()).unwrap();
    });
}
