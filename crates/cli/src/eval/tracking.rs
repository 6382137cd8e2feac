//! `passant eval` on MOTChallenge sequences: the tracks that `predict` prints, against the labels.

use std::io::Write;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use passant::video::{self, Frame, Frames, Source};
use passant::{AnyModel, Clip, Describer, Person, Task};
use passant_datasets::mot::Sequence;
use passant_metrics::tracking::{TrackBox, TrackingCounts, TrackingFrame};
use serde_json::{Map, Value, json};

use super::Arguments;
use crate::failure::{Exit, to_usage_error};
use crate::flags::{TableOrJson, open_model};

use crate::terminal;

/// The detector that is scored if no `--model` is given.
const DEFAULT_MODEL: &str = "detector-lite";

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Tracking sequences")]
pub struct TrackingArguments {
    /// Read and score one frame in N
    #[arg(long, value_name = "N")]
    every: Option<NonZeroU32>,
    /// Score only the first N frames of each sequence
    #[arg(long, value_name = "N")]
    max_frames: Option<NonZeroU64>,
}

impl TrackingArguments {
    pub fn is_any_given(self) -> bool {
        self.every.is_some() || self.max_frames.is_some()
    }
}

enum FrameFiles {
    Video(PathBuf),
    Images { paths: Vec<PathBuf>, rate: f64 },
}

impl FrameFiles {
    fn find(sequence: &Sequence) -> Result<Self> {
        let mut videos = sequence.list_files()?;
        videos.retain(|path| video::has_video_extension(path));
        Ok(match &videos[..] {
            [] => Self::Images { paths: sequence.list_images()?, rate: sequence.get_frame_rate()? },
            [path] => Self::Video(path.clone()),
            [first, second, ..] => {
                bail!("a sequence has one video, got {} and {}", first.display(), second.display())
            }
        })
    }

    fn read_frames(
        &self,
        every: NonZeroU32,
    ) -> Result<Box<dyn Iterator<Item = Result<Frame>> + '_>> {
        Ok(match self {
            Self::Video(path) => {
                let options = video::Options { every, ..Default::default() };
                Box::new(Frames::open(Source::File(path.clone()), options)?.map(|frame| Ok(frame?)))
            }
            Self::Images { paths, rate } => Box::new(
                (0..).zip(paths).step_by(every.get() as usize).map(move |(index, path)| {
                    let image = passant::open(path).with_context(|| path.display().to_string())?;
                    Ok(Frame { index, time: index as f64 / rate, rate: None, image })
                }),
            ),
        })
    }
}

/// The number of scored frames, and their counts.
type SequenceResult = (usize, TrackingCounts);

pub fn run(arguments: &Arguments, directories: &[PathBuf]) -> Result<Exit> {
    let describers = open_detectors(arguments).map_err(to_usage_error)?;
    let open_sequence = |directory: &PathBuf| {
        let sequence = Sequence::open(directory)?;
        Ok((FrameFiles::find(&sequence)?, sequence))
    };
    let sequences: Vec<_> =
        directories.iter().map(open_sequence).collect::<Result<_>>().map_err(to_usage_error)?;
    let mut output = std::io::stdout().lock();
    for (index, (model_name, describer)) in describers.iter().enumerate() {
        let mut results = IndexMap::new();
        for (files, sequence) in &sequences {
            let directory = std::path::absolute(&sequence.directory)?;
            let name = directory.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let score = || score_sequence(describer, sequence, files, arguments.tracking);
            let result = arguments.inference.arithmetic().apply(score).context(name.clone())?;
            results.insert(name, result);
        }
        let combined = (results.values().map(|r| r.0).sum(), results.values().map(|r| r.1).sum());
        match arguments.format {
            TableOrJson::Json => {
                let mut line =
                    json!({"model": model_name, "data": arguments.data.to_string_lossy()});
                list_values(&combined).into_iter().for_each(|(key, value)| line[key] = value);
                for (name, result) in &results {
                    line["sequences"][name] = list_values(result).into();
                }
                writeln!(output, "{line}")?;
            }
            TableOrJson::Table => {
                let separator = if index > 0 { "\n" } else { "" };
                writeln!(output, "{separator}{}", terminal::escape_for_terminal(model_name))?;
                write_table(&mut output, &results, &combined)?;
            }
        }
    }
    Ok(Exit::Done)
}

/// Each detector's name, and a describer with it alone: the other models do not change the boxes.
fn open_detectors(arguments: &Arguments) -> Result<Vec<(String, Describer)>> {
    ensure!(
        arguments.split.is_none() && arguments.report.is_none() && !arguments.raw,
        "--split, --report and --raw do not apply to tracking sequences"
    );
    let device = arguments.inference.init_device();
    let open_detector = |name: &Path| {
        let model: AnyModel = open_model(name, device)?;
        let name = name.display().to_string();
        ensure!(
            model.task() == Task::Detect,
            "tracking needs a detector, but {name} is for {}",
            model.task()
        );
        let options = arguments.detection.to_options();
        Ok((name, Describer::default().with(model).with_detection_options(options)))
    };
    match &arguments.models[..] {
        [] => Ok(vec![open_detector(DEFAULT_MODEL.as_ref())?]),
        names => names.iter().map(|name| open_detector(name)).collect(),
    }
}

fn score_sequence(
    describer: &Describer,
    sequence: &Sequence,
    files: &FrameFiles,
    arguments: TrackingArguments,
) -> Result<SequenceResult> {
    let every = arguments.every.unwrap_or(NonZeroU32::MIN);
    let limits = [arguments.max_frames.map(NonZeroU64::get), sequence.get_length()];
    let frame_limit = limits.into_iter().flatten().min().unwrap_or(u64::MAX);
    let expected_count = sequence.count_labelled_frames().min(frame_limit);
    let bar = terminal::create_progress_bar(expected_count as usize);
    let pair_with_labels = |(frame, people): (Frame, Vec<Person>)| {
        let to_track_box = |person: &Person| {
            Some(TrackBox { id: person.track?, corners: person.body?.map(|value| value as f32) })
        };
        TrackingFrame {
            ground_truth: sequence.get_ground_truth(frame.index, frame.image.dimensions().into()),
            predictions: people.iter().filter_map(to_track_box).collect(),
        }
    };
    let mut clip = Clip::new(describer).with_batch_size(passant_sys::get_thread_count().min(8));
    let (mut frames, mut next_index) = (Vec::new(), 0);
    for frame in files.read_frames(every)? {
        let frame = frame?;
        if frame.index >= frame_limit {
            break;
        }
        let (width, height) = frame.image.dimensions();
        if let Some([w, h]) = sequence.get_frame_size().filter(|&size| size != [width, height]) {
            bail!("seqinfo.ini states a frame size of {w}x{h}, but a frame has {width}x{height}");
        }
        next_index = frame.index + u64::from(every.get());
        bar.set_position(frame.index);
        frames.extend(clip.push(frame).into_iter().map(pair_with_labels));
    }
    ensure!(
        next_index >= expected_count,
        "the labels cover {expected_count} frames, but there are at most {next_index}: \
         pass --max-frames to score only the first ones"
    );
    frames.extend(clip.finish().0.into_iter().map(pair_with_labels));
    Ok((frames.len(), TrackingCounts::from_sequence(&frames)))
}

fn list_values((frame_count, counts): &SequenceResult) -> Map<String, Value> {
    let mut values = Map::from_iter([("frames".to_owned(), json!(frame_count))]);
    values.extend(counts.compute_scores().into_iter().map(|(name, score)| (name, json!(score))));
    values.insert("id_switches".into(), counts.id_switches.into());
    values
}

fn write_table(
    output: &mut impl Write,
    results: &IndexMap<String, SequenceResult>,
    combined: &SequenceResult,
) -> std::io::Result<()> {
    let columns: Vec<_> = list_values(combined).keys().cloned().collect();
    let mut rows = vec![[vec!["sequence".to_owned()], columns.clone()].concat()];
    let combined_row = (results.len() > 1).then_some(("combined", combined));
    for (name, result) in results.iter().map(|(name, r)| (name.as_str(), r)).chain(combined_row) {
        let values = list_values(result);
        let format_cell = |column: &String| match values.get(column) {
            Some(value) if value.is_f64() => format!("{:.2}", value.as_f64().unwrap_or_default()),
            value => value.map_or("-".into(), Value::to_string),
        };
        rows.push([name.to_owned()].into_iter().chain(columns.iter().map(format_cell)).collect());
    }
    terminal::write_table(output, &rows)
}
