//! `passant bench`.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use passant::{AnyModel, Device};
use passant_imaging::Preprocess;
use passant_nn::{Mode, normalise};
use passant_ops::{Arithmetic, InstructionSet};
use passant_sys::Precision;
use passant_train::{Corpus, OptimiserState, Recipe};
use serde_json::json;

use crate::failure::{Exit, to_usage_error};
use crate::flags::{InferenceArguments, TableOrJson};
use crate::train::open_model_or_preset;

const DEFAULT_DURATION: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    /// A model file, a built-in model, or the preset rmfa or scgnet with random weights
    #[arg(long)]
    model: PathBuf,
    /// Images in one iteration
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    batch_size: u16,
    /// Timed iterations, after one or more to warm up [default: as many as fit in two seconds]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    iterations: Option<u32>,
    /// Time a training step with AdamW, in place of the forward pass that `predict` runs
    #[arg(long)]
    train: bool,
    #[arg(long, default_value = "table")]
    format: TableOrJson,
    #[command(flatten)]
    inference: InferenceArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let (device, arithmetic) =
        (arguments.inference.init_device(), arguments.inference.arithmetic());
    let model = open_model_or_preset(&arguments.model, device).map_err(to_usage_error)?;
    let (input, batch) = (model.card().preprocess, u32::from(arguments.batch_size));
    let pixels = generate_pixels(input, batch as usize);
    let mut seconds = if arguments.train {
        let recipe = Recipe { precision: Precision::Auto, ..Recipe::default() };
        arithmetic.apply(|| {
            time_iterations(arguments.iterations, build_training_step(&model, &pixels, &recipe))
        })
    } else {
        arithmetic
            .apply(|| time_iterations(arguments.iterations, || drop(model.infer_pixels(&pixels))))
    };
    seconds.sort_by(f64::total_cmp);
    let milliseconds = 1000.0 * seconds[seconds.len() / 2] / f64::from(batch);
    let kernels = InstructionSet::current()
        .filter(|_| device == Device::Cpu && arithmetic != Arithmetic::Libtorch);
    let line = json!({
        "model": arguments.model.display().to_string(),
        "device": format!("{device:?}").to_lowercase(),
        "kernels": kernels.map_or("libtorch".into(), |set| format!("{set}, {arithmetic:?}").to_lowercase()),
        "threads": tch::get_num_threads(),
        "batch_size": batch,
        "iterations": seconds.len(),
        "ms_per_image": (milliseconds * 1000.0).round() / 1000.0,
        "images_per_second": (10_000.0 / milliseconds).round() / 10.0,
        "peak_gmac_per_second": kernels.map(|set| (set.measure_peak_throughput(arithmetic) / 1e9).round()),
    });
    let mut out = std::io::stdout().lock();
    match arguments.format {
        TableOrJson::Json => writeln!(out, "{line}")?,
        TableOrJson::Table => {
            let fields =
                line.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
            let row = |(name, value): (&String, &serde_json::Value)| {
                vec![name.clone(), value.as_str().map_or(value.to_string(), String::from)]
            };
            crate::terminal::write_table(&mut out, &fields.map(row).collect::<Vec<_>>())?;
        }
    }
    Ok(Exit::Done)
}

fn generate_pixels(input: Preprocess, image_count: usize) -> Vec<u8> {
    let values = image_count as u64 * u64::from(input.width * input.height * 3);
    (0..values).map(|i| (i.wrapping_mul(i) / 1021 % 256) as u8).collect()
}

/// The estimated seconds that `recipe` takes on `corpus`, without loading and validation. It
/// overwrites the model's weights.
pub fn estimate_training_seconds(model: &AnyModel, recipe: &Recipe, corpus: &Corpus) -> f64 {
    // Enough to keep a CPU busy, in little time and memory.
    let batch = recipe.batch_size.min(if model.parameters().device().is_cuda() { 256 } else { 16 });
    let [student_image_count, teacher_image_count] =
        corpus.estimate_workload(model.card().preprocess, recipe);
    let pixels = generate_pixels(model.card().preprocess, batch);
    let step_seconds = time_iterations(Some(1), build_training_step(model, &pixels, recipe))[0];
    let teacher_seconds = corpus.teacher.as_ref().map_or(0.0, |teacher| {
        let pixels = generate_pixels(teacher.model().card().preprocess, batch);
        time_iterations(Some(1), || drop(teacher.model().infer_pixels(&pixels)))[0]
    });
    (step_seconds * student_image_count + teacher_seconds * teacher_image_count) / batch as f64
}

/// The duration of each iteration, in seconds.
fn time_iterations(iterations: Option<u32>, mut function: impl FnMut()) -> Vec<f64> {
    let mut repeat = |min_count: u32, min_duration: Duration| {
        let (start, mut seconds) = (Instant::now(), Vec::new());
        while seconds.len() < min_count as usize || start.elapsed() < min_duration {
            let start = Instant::now();
            function();
            seconds.push(start.elapsed().as_secs_f64());
        }
        seconds
    };
    repeat(1, DEFAULT_DURATION / 10);
    iterations
        .map(|count| repeat(count, Duration::ZERO))
        .unwrap_or_else(|| repeat(3, DEFAULT_DURATION))
}

/// The loss is the mean square of the outputs, which works for any model and in any other runtime.
fn build_training_step(model: &AnyModel, pixels: &[u8], recipe: &Recipe) -> impl FnMut() {
    let (device, mut step) = (model.parameters().device(), 0);
    let mut optimiser = OptimiserState::new(model.parameters(), recipe);
    move || {
        let images = normalise(pixels, &model.card().preprocess, device);
        let outputs = recipe.run_with_precision(device, || model.forward(&images, Mode::Train));
        optimiser.run_step(&outputs.square().mean(None), step, 1e-3);
        step += 1;
    }
}
