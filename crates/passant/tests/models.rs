//! One suite over every preset and every ablation.

use std::assert_matches;

use ndarray::Array2;
use passant::{AnyModel, Arithmetic, Device, Model, ModelError};
use passant_datasets::{Batch, Column, View};
use passant_detect::{Detector, DetectorConfig};
use passant_imaging::Preprocess;
use passant_metrics::{GroundTruthBox, Subject};
use passant_models_agegender::{AgeHead, Downsample, Scgnet, ScgnetConfig, Stem};
use passant_models_par::{Attribute, Rmfa, RmfaConfig, Voting};
use passant_nn::{Mode, ModelCard, ModelFile, Storage, to_tensor};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tch::{Kind, Tensor};

/// Odd grids, so that padding is exercised too.
const INPUT: (u32, u32) = (72, 104);

fn card(name: &str) -> ModelCard {
    ModelCard::new(name, Preprocess::imagenet(INPUT.0, INPUT.1))
}

fn rmfa(name: &str, config: RmfaConfig) -> AnyModel {
    let attributes = ["hat", "bag", "male"].map(|name| Attribute::from(&Column::new(name)));
    Rmfa::new(config, attributes.into(), card(name), Device::Cpu).unwrap().into()
}

fn scgnet(name: &str, config: ScgnetConfig) -> AnyModel {
    Scgnet::new(config, vec![View::Face], card(name), Device::Cpu).unwrap().into()
}

fn tiny() -> ScgnetConfig {
    ScgnetConfig {
        stem: Stem::Patches,
        widths: vec![8, 8],
        depths: vec![1, 2],
        head_width: 4,
        ..ScgnetConfig::lite()
    }
}

fn every_model() -> impl Iterator<Item = AnyModel> {
    let (r, s) = (RmfaConfig::lite, ScgnetConfig::lite);
    let attributes = [
        ("rmfa", RmfaConfig::paper()),
        ("rmfa-lite", r()),
        ("no msem", RmfaConfig { msem: false, ..r() }),
        ("no ffm", RmfaConfig { ffm: false, ..r() }),
        ("no aiim", RmfaConfig { aiim: false, voting: Voting::Max, ..r() }),
        ("baseline", RmfaConfig { pyramid: false, ..r() }),
    ];
    let ages = [
        ("scgnet", ScgnetConfig::paper()),
        ("scgnet-lite", s()),
        ("no csc", ScgnetConfig { csc: false, ..s() }),
        ("conv2", ScgnetConfig { downsample: Downsample::Conv2, ..s() }),
        ("pool3", ScgnetConfig { downsample: Downsample::Pool3, ..s() }),
        ("pool7", ScgnetConfig { downsample: Downsample::Pool7, ..s() }),
        ("no scca", ScgnetConfig { scca_blocks: 0, ..s() }),
        ("base", ScgnetConfig { csc: false, downsample: Downsample::Conv2, scca_blocks: 0, ..s() }),
        ("distribution", ScgnetConfig { age_head: AgeHead::Distribution, ..s() }),
        ("age only", ScgnetConfig { gender: false, ..s() }),
    ];
    attributes
        .into_iter()
        .map(|(n, c)| rmfa(n, c))
        .chain(ages.into_iter().map(|(n, c)| scgnet(n, c)))
        .chain([Detector::new(DetectorConfig::lite(), card("detector"), Device::Cpu)
            .unwrap()
            .into()])
}

fn images(count: i64) -> Tensor {
    Tensor::randn([count, 3, INPUT.1.into(), INPUT.0.into()], (Kind::Float, Device::Cpu))
}

fn infer(model: &dyn Model, images: &Tensor) -> Tensor {
    tch::no_grad(|| model.forward(images, Mode::Eval))
}

/// libtorch has one generator, so tests that draw from it take turns.
fn seeded() -> impl Drop {
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    tch::manual_seed(0);
    turn
}

#[test]
fn every_parameter_gets_a_gradient_and_no_result_depends_on_its_batch() {
    let _turn = seeded();
    for model in every_model() {
        let (name, batch) = (&model.card().name, images(4));
        let labels = Array2::from_shape_fn((4, 3), |(row, column)| match model {
            AnyModel::AgeGender(_) if column < 2 => 20.0 * row as f32,
            _ => ((row + column) % 2) as f32,
        });
        let ground_truth_boxes = [[4.0, 4.0, 24.0, 24.0], [0.0, 0.0, 72.0, 104.0]].map(|corners| {
            GroundTruthBox { subject: Subject::Person, corners, ignore: false, head: None }
        });
        let labels = match model {
            AnyModel::Detector(_) => {
                Batch::encode_targets(INPUT.into(), &vec![ground_truth_boxes.into(); 4], &[])
            }
            _ => labels,
        };
        let loss = model.loss(labels.view(), 0.0);
        loss(&model.forward(&batch, Mode::Train), &to_tensor(labels.view(), Device::Cpu))
            .backward();
        for (part, tensor) in model.parameters().trainable() {
            let size = tensor.grad().defined().then(|| tensor.grad().abs().max().double_value(&[]));
            assert!(
                size.is_some_and(|size| size > 0.0 && size.is_finite()),
                "{name}: {part} has {size:?}"
            );
        }

        // Fresh running statistics shrink the signal until every image gives the same output.
        (0..if name == "rmfa" || name == "scgnet" { 0 } else { 30 })
            .for_each(|_| drop(tch::no_grad(|| model.forward(&batch, Mode::Train))));
        let together = infer(&*model, &batch);
        let between = (together.get(0) - together.get(1)).abs().max().double_value(&[]);
        for index in [0, 3] {
            let alone = infer(&*model, &batch.narrow(0, index, 1)).get(0);
            let gap = (alone - together.get(index)).abs().max().double_value(&[]);
            assert!(
                gap < 1e-4 * together.abs().max().double_value(&[]).max(1.0)
                    && gap < between / 20.0,
                "{name}: {gap} alone, {between} between images"
            );
        }
    }
}

#[track_caller]
fn assert_close(name: &str, found: &Tensor, expected: &Tensor, tolerance: f64) {
    let gap = ((found - expected).abs() / (expected.abs() + 1.0)).max().double_value(&[]);
    assert!(gap < tolerance, "{name} is off by {gap}");
}

#[test]
fn the_kernels_and_torchscript_give_what_libtorch_gives_at_any_batch_and_onnx_has_every_op() {
    let _turn = seeded();
    for model in every_model() {
        let (name, batch) = (&model.card().name, images(3));
        // Packed weights that outlived this change would give the old answers.
        drop(infer(&*model, &batch));
        drop(tch::no_grad(|| model.forward(&batch, Mode::Train)));
        model.parameters().tensors().values_mut().for_each(|tensor| *tensor *= 1.01);
        let plain = Arithmetic::Libtorch.apply(|| infer(&*model, &batch));
        // The papers' networks have layers in 8 bits.
        let integers = if name == "rmfa" || name == "scgnet" { 3e-2 } else { 5e-3 };
        for (arithmetic, tolerance) in [(Arithmetic::F32, 1e-4), (Arithmetic::Int16, integers)] {
            assert_close(name, &arithmetic.apply(|| infer(&*model, &batch)), &plain, tolerance);
        }
        let script = passant_export::torchscript(&*model).unwrap();
        let script = tch::CModule::load_data(&mut script.as_slice()).unwrap();
        assert_close(name, &script.forward_ts(&[&batch]).unwrap(), &model.results(&plain), 1e-5);
        assert!(
            passant_export::onnx(&*model).unwrap().len() > model.parameters().count_trainable()
        );
    }
}

#[test]
fn the_presets_have_the_papers_sizes() {
    let _turn = seeded();
    let attributes = (0..35).map(|i| Attribute::from(&Column::new(i.to_string()))).collect();
    let rmfa = Rmfa::new(RmfaConfig::paper(), attributes, card(""), Device::Cpu).unwrap();
    assert_eq!((rmfa.parameters().count_trainable() as f64 / 1e5).round(), 438.0);
    let scgnet = scgnet("", ScgnetConfig::paper());
    assert!((25_000_000..28_000_000).contains(&scgnet.parameters().count_trainable()));
    assert_eq!(
        scgnet.parameters().trainable().filter(|(name, _)| name.ends_with("lambda")).count(),
        2
    );
}

fn reopen(bytes: &[u8]) -> Result<AnyModel, ModelError> {
    AnyModel::from_file(ModelFile::from_bytes(bytes)?, Device::Cpu)
}

#[test]
fn a_model_file_restores_the_model_exactly() {
    let _turn = seeded();
    for model in [rmfa("a", RmfaConfig::lite()), scgnet("b", tiny())] {
        let (bytes, batch) = (model.to_file().to_bytes(Storage::F32), images(2));
        let restored = reopen(&bytes).unwrap();
        assert!(infer(&*restored, &batch).equal(&infer(&*model, &batch)));
        assert!(restored.to_file().to_bytes(Storage::F32) == bytes);
    }
}

#[test]
fn loading_names_the_tensor_that_is_wrong() {
    let _turn = seeded();
    let model = scgnet("", tiny());
    let error = |change: &dyn Fn(&mut ModelFile)| {
        let mut file = model.to_file();
        change(&mut file);
        reopen(&file.to_bytes(Storage::F32)).err().unwrap().to_string()
    };
    let put = |name: &str, values: &[f32]| {
        error(&|file| drop(file.tensors.insert(name.into(), Tensor::from_slice(values))))
    };
    assert_eq!(
        error(&|file| drop(file.tensors.swap_remove("age.bias"))),
        "the tensor `age.bias` is missing"
    );
    assert_eq!(put("extra", &[1.0]), "the tensor `extra` is not part of this architecture");
    assert_eq!(
        put("age.bias", &[1.0, 2.0]),
        "the tensor `age.bias` has the shape [2], expected [1]"
    );
    assert_eq!(
        put("age.bias", &[f32::NAN]),
        "the tensor `age.bias` holds values that are not finite"
    );
    // A config that would need many gigabytes allocates nothing.
    let huge = |file: &mut ModelFile| {
        file.spec["config"]["widths"] = vec![2048; 6].into();
        file.spec["config"]["depths"] = vec![64; 6].into();
    };
    assert!(error(&huge).contains("has the shape"));
    let newer =
        passant_nn::write_safetensors(&model.parameters().tensors(), r#"{"format": 99}"#.into());
    assert_matches!(reopen(&newer).err(), Some(ModelError::NewerFormat { actual: 99, .. }));
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn a_damaged_model_file_gives_an_error_or_a_model_that_runs(
        place in prop_oneof![0..900usize, 0..8000usize],
        byte in prop_oneof![any::<u8>(), b'0'..=b'9'],
        cut in prop::bool::weighted(0.1),
    ) {
        static FILE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
            let _turn = seeded();
            scgnet("", tiny()).to_file().to_bytes(Storage::F16)
        });
        let mut bytes = FILE.clone();
        bytes[place] = byte;
        bytes.truncate(if cut { place } else { bytes.len() });
        if let Ok(model) = reopen(&bytes) {
            prop_assert!(!cut);
            prop_assert_eq!(model.infer(&[passant::RgbImage::new(9, 9)]).dim(), (1, 2));
        }
    }
}
