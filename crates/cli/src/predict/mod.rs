//! `passant predict`.

mod arguments;
pub mod models;
mod session;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, ensure};
use clap::ArgMatches;
use passant::input::{Input, InputList};
use passant::output::{
    Annotation, AnnotationWriter, Destination, Format, ResultOptions, ResultWriter,
    is_unmodified_output,
};
use passant::pipeline::{BoxLookup, Pipeline, PipelineOptions};
use passant::{Detr, Hub};
use passant_datasets::GivenBoxes;

use crate::failure::{Exit, to_usage_error};
use crate::outputs::get_model_path;
use crate::terminal::{self, print_message};
use arguments::Detector;
pub use arguments::{Arguments, DetectionFlags};
use session::Session;

pub fn run(arguments: Arguments, matches: &ArgMatches) -> Result<Exit> {
    let (pipeline, session) = prepare_session(&arguments, matches).map_err(to_usage_error)?;
    let inputs = session.inputs.clone();
    match arguments.annotate {
        Some(_) => session.run(pipeline.run_with_images(inputs, Annotation::render), Some),
        None => session.run(pipeline.run(inputs), |()| None),
    }
}

/// Makes every check, and only then creates or resumes the result files.
fn prepare_session(arguments: &Arguments, matches: &ArgMatches) -> Result<(Pipeline, Session)> {
    let crops = arguments.assign_crops(matches)?;
    let device = arguments.inference.init_device();
    let (mut describer, is_attributes_only) =
        models::build_describer(&arguments.models, &crops, device)?;
    describer = describer.with_detection_options(arguments.detection.to_options());
    describer = describer.with_thresholds(arguments.thresholds.to_set());
    if arguments.detector == Detector::Detr {
        describer = describer.with_detr(Detr::pretrained(&Hub::from_env(), device)?);
    }

    let mut list = InputList::default();
    if let Some(directory) = &arguments.annotate {
        list.exclude_outputs(directory, is_unmodified_output);
    }
    arguments.inputs.iter().zip(&crops).for_each(|(path, &crop)| list.add_path(path, crop));
    let InputList { inputs, skipped, .. } = list;
    let (boxes, box_paths) = read_boxes(arguments, &inputs)?;
    let model_paths: Vec<_> = arguments.models.iter().map(|name| get_model_path(name)).collect();
    let other_paths = model_paths.iter().chain(&box_paths).map(PathBuf::as_path);
    let has_output_files =
        arguments.out.is_some() || arguments.summary.is_some() || arguments.annotate.is_some();
    let input_paths = inputs.iter().map(Input::get_file_path).chain(other_paths);
    let mut guard = arguments.force.create_guard(input_paths.take_while(|_| has_output_files));
    let root = AnnotationWriter::find_root(&arguments.inputs);
    let annotations = (arguments.annotate.as_ref())
        .map(|directory| AnnotationWriter::plan(&mut guard, directory, &root, &inputs))
        .transpose()?;

    let mut inputs = arguments.shard.select_items(inputs);
    let out = arguments.out.as_deref().filter(|path| *path != Path::new("-"));
    let prints_to_terminal = out.is_none() && std::io::stdout().is_terminal();
    let default_format = if prints_to_terminal { Format::Table } else { Format::Jsonl };
    let format = arguments.format.map_or(out.map_or(default_format, Format::from_path), Into::into);
    ensure!(
        format != Format::Mot || inputs.len() <= 1,
        "--format mot has no column for the source, so it takes one video, not {} inputs",
        inputs.len()
    );
    let options = ResultOptions {
        destination: out
            .map_or(Destination::Stream(Box::new(std::io::stdout())), Destination::File),
        format,
        summary_path: arguments.summary.as_deref(),
        crops: &crops,
        describer: &describer,
        settings: match out {
            Some(_) => arguments.collect_settings(&box_paths, &root)?,
            None => Default::default(),
        },
    };
    let stop = Arc::<AtomicBool>::default();
    terminal::stop_on_signal(stop.clone())?;
    let mut notices = Vec::new();
    let results = ResultWriter::open(&mut guard, options, &inputs, &mut notices)?;
    notices.iter().for_each(print_message);
    let (resumed_count, total_count) = (results.resumed_input_count(), inputs.len());
    if resumed_count > 0 {
        print_message(format_args!("resuming after {resumed_count} of {total_count} inputs"));
        inputs.drain(..resumed_count);
    }

    let progress = match prints_to_terminal {
        true => indicatif::ProgressBar::hidden(),
        false => terminal::create_progress_bar(inputs.len()),
    };
    let stream_progress = progress.clone();
    let options = PipelineOptions {
        arithmetic: arguments.inference.arithmetic(),
        batch_size: usize::from(arguments.batch_size).try_into()?,
        frame_step: arguments.every,
        boxes,
        is_attributes_only,
        stop: stop.clone(),
        on_stream_event: Some(Arc::new(move |source, event| {
            stream_progress.suspend(|| print_message(format_args!("{source}: {event}")));
        })),
    };
    let session = Session::new(inputs, skipped, results, annotations, progress, stop);
    Ok((Pipeline::new(describer, options), session))
}

/// The boxes of `--boxes`, and the files that they were read from.
fn read_boxes(
    arguments: &Arguments,
    inputs: &[Input],
) -> Result<(Option<BoxLookup>, Vec<PathBuf>)> {
    let Some(path) = &arguments.boxes else { return Ok((None, Vec::new())) };
    let input_paths: Vec<_> = inputs.iter().map(Input::path).collect();
    let boxes = GivenBoxes::read(path, arguments.images.as_deref(), &input_paths)?;
    boxes.notes.iter().for_each(|note| print_message(format_args!("{}: {note}", path.display())));
    let files = boxes.files.clone();
    let lookup: BoxLookup = Box::new(move |input, image| {
        boxes.get_boxes(input.path(), image.dimensions()).map_err(|error| error.to_string())
    });
    Ok((Some(lookup), files))
}
