//! Benchmarks each model's forward pass as `predict` runs it, for each `Arithmetic`.

use criterion::{Criterion, Throughput};
use passant::{AnyModel, Arithmetic, Device, ModelError};
use passant_imaging::Preprocess;
use passant_models_agegender::{Scgnet, ScgnetConfig, View};
use passant_models_par::{Attribute, Rmfa, RmfaConfig};
use passant_nn::ModelCard;

fn main() -> Result<(), ModelError> {
    passant_sys::keep_freed_memory();
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let create_card =
        |name, width, height| ModelCard::new(name, Preprocess::imagenet(width, height));
    let create_attribute =
        |i| Attribute { name: format!("{i}"), column: None, group: None, threshold: 0.5 };
    let paper_models: [AnyModel; 2] = [
        Rmfa::new(
            RmfaConfig::paper(),
            (0..35).map(create_attribute).collect(),
            create_card("rmfa", 192, 256),
            Device::Cpu,
        )?
        .into(),
        Scgnet::new(
            ScgnetConfig::paper(),
            vec![View::Face],
            create_card("scgnet", 224, 224),
            Device::Cpu,
        )?
        .into(),
    ];
    let builtin_models = AnyModel::BUILTIN.map(|name| AnyModel::open(name, Device::Cpu));
    for model in builtin_models.into_iter().chain(paper_models.map(Ok)) {
        let model = model?;
        let (preprocess, mut group) =
            (model.card().preprocess, criterion.benchmark_group(&model.card().name));
        for batch_size in [1, 16] {
            let pixels: Vec<_> = (0..batch_size * preprocess.width * preprocess.height * 3)
                .map(|i| (i % 251) as u8)
                .collect();
            group.throughput(Throughput::Elements(batch_size.into()));
            for arithmetic in [Arithmetic::Int16, Arithmetic::F32, Arithmetic::Libtorch] {
                group.bench_function(format!("{arithmetic:?}/{batch_size}"), |bencher| {
                    arithmetic.apply(|| bencher.iter(|| model.infer_pixels(&pixels)));
                });
            }
        }
    }
    criterion.final_summary();
    Ok(())
}
passant_sys::spin_briefly!();
