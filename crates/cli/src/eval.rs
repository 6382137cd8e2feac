//! `passant eval`.

mod data;
mod scores;
mod tracking;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use passant::evaluation::{InputMode, evaluate};
use passant::output::OutputFile;
use passant::{AnyModel, Describer, Device};
use passant_datasets::Dataset;
use passant_datasets::mot::find_sequences;
use passant_metrics::Answers;

use crate::failure::{Exit, to_usage_error};
use crate::flags::{DatasetArguments, InferenceArguments, TableOrJson, find_data, open_model};
use crate::models::ThresholdArguments;
use crate::outputs::{ForceFlag, get_model_path, list_images};
use crate::predict::DetectionFlags;
use crate::terminal::{self, print_message};
use data::EvaluationData;
use scores::ModelScores;
use tracking::TrackingArguments;

#[derive(clap::Args)]
pub struct Arguments {
    /// A model file or a built-in model; repeat it to compare several. Only tracking sequences
    /// have a default: detector-lite
    #[arg(long = "model", value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// A data set's directory, an annotation file, or MOTChallenge sequences
    #[arg(long)]
    data: PathBuf,
    /// train, validation, test or all [default: test, else validation, else all]
    #[arg(long)]
    split: Option<String>,
    /// Score the network's own decisions, as `train` and the papers do, and not what `predict` prints
    #[arg(long, conflicts_with_all = ["confidence", "max_side"])]
    raw: bool,
    /// A model of another task that runs beside each --model, as a further --model of `predict`
    #[arg(long = "with", value_name = "MODEL", conflicts_with = "raw")]
    companion_models: Vec<PathBuf>,
    #[command(flatten)]
    detection: DetectionFlags,
    #[command(flatten)]
    thresholds: ThresholdArguments,
    /// `json` gives one line for each model
    #[arg(long, default_value = "table")]
    format: TableOrJson,
    /// Also write DIR/index.html, with charts, breakdowns and the largest errors
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
    #[command(flatten)]
    force: ForceFlag,
    #[command(flatten)]
    dataset: DatasetArguments,
    #[command(flatten)]
    inference: InferenceArguments,
    #[command(flatten)]
    tracking: TrackingArguments,
}

/// The source of the results that are scored for one `--model`.
enum Predictor {
    /// The network alone.
    Raw(AnyModel),
    /// The models and the post-processing of `predict`.
    Pipeline(Describer),
}

impl Predictor {
    /// `model`, which was opened from `name`, with the built-in models that `predict` adds to it.
    fn build_pipeline(
        name: &Path,
        model: AnyModel,
        mode: InputMode,
        arguments: &Arguments,
        device: Device,
    ) -> Result<Self> {
        let build = |describer: Describer, model| {
            Self::Pipeline(
                describer.with(model).with_detection_options(arguments.detection.to_options()),
            )
        };
        let crop = match mode {
            // The other models do not change the boxes.
            InputMode::Photos => return Ok(build(Describer::default(), model)),
            InputMode::Boxes(crop) | InputMode::Crops(crop) if !model.takes(crop) => {
                print_message(format_args!(
                    "{}: `predict` does not run it on this kind of crop, so its raw outputs are scored",
                    name.display()
                ));
                return Ok(Self::Raw(model));
            }
            InputMode::Boxes(_) => None,
            InputMode::Crops(crop) => Some(crop),
        };
        let names = [&[name.to_owned()], &arguments.companion_models[..]].concat();
        let (describer, _) = crate::predict::models::build_describer(&names, &[crop], device)?;
        Ok(build(describer, model))
    }

    fn compute_answers(&self, data: &Dataset) -> Result<Answers> {
        let bar = terminal::create_progress_bar(data.samples.len());
        let on_progress = |sample_count| bar.inc(sample_count as u64);
        Ok(match self {
            Self::Raw(model) => {
                let data = &mut data.clone();
                if let AnyModel::AgeGender(model) = model {
                    model.expand_face_regions(data);
                }
                model.answers(
                    passant_train::compute_outputs(&**model, data, on_progress)?.view(),
                    data,
                )?
            }
            Self::Pipeline(describer) => evaluate(describer, data, on_progress)?,
        })
    }
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let sequences =
        find_data(Path::new(""), &arguments.data).map_or_default(|path| find_sequences(&path));
    if !sequences.is_empty() {
        return tracking::run(&arguments, &sequences);
    }
    let (predictors, data) = prepare_evaluation(&arguments).map_err(to_usage_error)?;
    let report = reserve_report(&arguments, &data).map_err(to_usage_error)?;
    let mut results = Vec::new();
    for (name, predictor) in arguments.models.iter().zip(&predictors) {
        let arithmetic = arguments.inference.arithmetic();
        let answers = arithmetic.apply(|| predictor.compute_answers(&data.selected))?;
        let is_postprocessed = matches!(predictor, Predictor::Pipeline(_));
        let result = ModelScores::new(name.display().to_string(), answers, &data, is_postprocessed);
        result.print_omissions(&data.selected);
        results.push(result);
    }
    // The scores come first, so that a failure to write the report does not lose them.
    scores::write_results(&mut std::io::stdout().lock(), &results, arguments.format)?;
    if let Some((path, file)) = report {
        let entries: Vec<_> =
            results.iter().map(|result| (result.name.as_str(), &result.answers)).collect();
        let title = terminal::format_scope(&results[0].measurements[0]);
        file.write(passant_report::render(&title, &data.selected, &entries).as_bytes())?;
        print_message(format_args!("wrote {}", path.display()));
    }
    Ok(Exit::Done)
}

/// Opens and checks the models and the data, before any inference.
fn prepare_evaluation(arguments: &Arguments) -> Result<(Vec<Predictor>, EvaluationData)> {
    ensure!(
        !arguments.models.is_empty(),
        "--model is required, unless --data holds MOTChallenge sequences (gt/gt.txt)"
    );
    ensure!(
        !arguments.tracking.is_any_given(),
        "--every and --max-frames apply only to MOTChallenge sequences"
    );
    let device = arguments.inference.init_device();
    let models =
        arguments.models.iter().map(|name| open_model(name, device)).collect::<Result<Vec<_>>>()?;
    let task = models[0].task();
    ensure!(models.iter().all(|model| model.task() == task), "the models must be for one task");

    let data = EvaluationData::open(arguments, &models[0])?;
    let mode = InputMode::for_dataset(&data.selected);
    let mut predictors = Vec::new();
    for (name, mut model) in arguments.models.iter().zip(models) {
        model.labels(&data.selected)?;
        if let AnyModel::Attributes(model) = &mut model {
            model.select_thresholds(arguments.thresholds.to_set());
        }
        predictors.push(match arguments.raw {
            true => Predictor::Raw(model),
            false => Predictor::build_pipeline(name, model, mode, arguments, device)?,
        });
    }
    Ok((predictors, data))
}

/// Checks that the page of `--report` may be written, and returns its path and file.
fn reserve_report(
    arguments: &Arguments,
    data: &EvaluationData,
) -> Result<Option<(PathBuf, OutputFile)>> {
    let Some(directory) = &arguments.report else { return Ok(None) };
    let inputs = (arguments.models.iter().chain(&arguments.companion_models))
        .map(|name| get_model_path(name))
        .chain([find_data(Path::new(""), &arguments.data)?])
        .chain(list_images(&data.complete));
    let path = directory.join("index.html");
    let file = arguments.force.create_guard(inputs).reserve_file(&path)?;
    Ok(Some((path, file)))
}
