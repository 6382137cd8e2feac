//! The writer of a run's records and summary.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::checkpoint::compute_model_digest;
use super::job::JobFiles;
use super::{Format, Notice, OutputError, OutputGuard, RecordEncoder, TrackEncoder};
use crate::input::Input;
use crate::pipeline::TrackRecord;
use crate::{Crop, Describer, Record};

/// Paths that name an open descriptor of this process, whatever it leads to.
const DESCRIPTOR_PATHS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];

const CROP_KINDS: [(Option<Crop>, &str); 3] =
    [(None, "none"), (Some(Crop::Person), "person"), (Some(Crop::Face), "face")];

/// Where records are written.
pub enum Destination<'a> {
    /// A file, which an interrupted job resumes.
    File(&'a Path),
    /// Standard output, or any other writer.
    Stream(Box<dyn Write>),
}

/// What a [`ResultWriter`] writes.
pub struct ResultOptions<'a> {
    /// Where the records go.
    pub destination: Destination<'a>,
    /// The format of the records.
    pub format: Format,
    /// A file for the finished tracks, whose name decides its format.
    pub summary_path: Option<&'a Path>,
    /// The kinds of input, where `None` is a photo or a video.
    pub crops: &'a [Option<Crop>],
    /// The models that give the results.
    pub describer: &'a Describer,
    /// Every other setting that affects the results, by name. A job resumes only with equal ones.
    pub settings: serde_json::Map<String, Value>,
}

enum Sink {
    /// An index into [`JobFiles::files`].
    File(usize),
    /// A writer, and its name in errors.
    Stream(Box<dyn Write>, PathBuf),
    /// A stream after its first error.
    Failed(OutputError),
}

/// Writes records and tracks. A file grows as `NAME.partial` and gets its name in
/// [`Self::finish`]. If the records go to a file, the same job resumes after an interruption, a
/// crash or a write error, at the first input that it had not finished.
pub struct ResultWriter {
    records: (Sink, RecordEncoder),
    summary: Option<(Sink, TrackEncoder)>,
    job: Option<JobFiles>,
    /// The first error of a file. After it, only streams are written.
    file_error: Option<OutputError>,
    resumed_input_count: usize,
    failure_count: usize,
}

impl ResultWriter {
    /// Checks the paths, then resumes or creates the files, so call it after all other checks.
    /// `inputs` are those of the whole job. Results of a live stream that a killed run left are
    /// moved aside, with an entry in `notices`.
    pub fn open(
        guard: &mut OutputGuard,
        options: ResultOptions,
        inputs: &[Input],
        notices: &mut Vec<Notice>,
    ) -> Result<Self, OutputError> {
        let ResultOptions { destination, format, summary_path, crops, describer, mut settings } =
            options;
        let attribute_names = &describer.attribute_names();
        let mut file_paths = Vec::new();
        let sink = match destination {
            Destination::File(path) => open_sink(guard, path, &mut file_paths)?,
            Destination::Stream(writer) => Sink::Stream(writer, "the results".into()),
        };
        let records = (sink, RecordEncoder::new(format, inputs, crops, attribute_names));
        let summary = match summary_path {
            Some(path) => {
                let encoder = TrackEncoder::new(Format::from_path(path), attribute_names);
                Some((open_sink(guard, path, &mut file_paths)?, encoder))
            }
            None => None,
        };
        let headers = (
            records.1.encode_header(),
            summary.as_ref().map_or_default(|(_, encoder)| encoder.encode_header()),
        );
        let crop_kinds = CROP_KINDS.iter().filter(|(crop, _)| crops.contains(crop));
        settings.extend([
            ("version".into(), json!(env!("CARGO_PKG_VERSION"))),
            ("format".into(), json!(format)),
            ("summary".into(), json!(summary_path.map(Path::to_string_lossy))),
            ("crop".into(), crop_kinds.map(|&(_, name)| name).collect()),
        ]);
        // What has gone to a stream cannot be taken back.
        let is_resumable = file_paths.len() == 1 + usize::from(summary.is_some());
        let settings = match is_resumable {
            true => {
                settings.insert("model".into(), compute_model_digest(describer).into());
                settings.into()
            }
            false => Value::Null,
        };
        let (job, is_resumed) = (!file_paths.is_empty())
            .then(|| JobFiles::open(guard, &file_paths, settings, inputs, notices))
            .transpose()?
            .unzip();
        let (resumed_input_count, failure_count) = (job.as_ref())
            .map_or((0, 0), |job| (job.checkpoint.input_count, job.checkpoint.failure_count));
        let mut writer =
            Self { records, summary, job, file_error: None, resumed_input_count, failure_count };
        if is_resumed != Some(true) {
            writer.update_job(JobFiles::save_checkpoint);
            writer.write_lines(Part::Summary, &headers.1, false);
            writer.write_lines(Part::Records, &headers.0, false);
        }
        Ok(writer)
    }

    /// How many inputs an earlier run has finished. The caller skips them.
    pub fn resumed_input_count(&self) -> usize {
        self.resumed_input_count
    }

    /// The number of error records, with those of an earlier run.
    pub fn failure_count(&self) -> usize {
        self.failure_count
    }

    /// Whether the same job would continue the files if this run stopped now.
    pub fn is_resumable(&self) -> bool {
        self.job.as_ref().is_some_and(JobFiles::is_resumable)
    }

    /// Whether the records can no longer be written, so that further work is wasted. Every write
    /// error is held until [`Self::finish`].
    pub fn has_failed(&self) -> bool {
        match self.records.0 {
            Sink::File(_) => self.file_error.is_some(),
            Sink::Stream(..) => false,
            Sink::Failed(_) => true,
        }
    }

    /// Writes a record of `input`.
    pub fn write_record(&mut self, input: &Input, record: &Record) {
        let is_failure = matches!(record, Record::Failed { .. });
        self.failure_count += usize::from(is_failure);
        if self.job.is_some() && !is_failure && input.is_pipe() {
            self.mark_live_results();
        }
        self.write_lines(Part::Records, &self.records.1.encode_record(record), !is_failure);
    }

    /// Writes a track, if there is a summary.
    pub fn write_track(&mut self, track: &TrackRecord) {
        let Some((_, encoder)) = &self.summary else { return };
        self.write_lines(Part::Summary, &encoder.encode_track(track), true);
    }

    /// Records that the results that follow cannot be computed again, so that no later run
    /// discards them.
    pub fn mark_live_results(&mut self) {
        self.update_job(JobFiles::mark_live_results);
    }

    /// Records that all the results of `input` have been written.
    pub fn finish_input(&mut self, input: &Input) {
        let failure_count = self.failure_count;
        self.update_job(|job| job.finish_input(input, failure_count));
    }

    /// Makes a resumed job repeat the current input and all after it, as it must if another of the
    /// input's outputs could not be written.
    pub fn freeze_checkpoint(&mut self) {
        self.job.iter_mut().for_each(|job| job.is_frozen = true);
    }

    /// Completes the files or, if the job can be resumed after an interruption or an error, leaves
    /// them unfinished. `notices` gets what the user needs to know of them.
    pub fn finish(
        self,
        is_interrupted: bool,
        notices: &mut Vec<Notice>,
    ) -> Result<(), OutputError> {
        match self.job {
            Some(job) if self.file_error.is_some() || (is_interrupted && job.is_resumable()) => {
                notices.extend(job.suspend());
            }
            Some(job) => job.commit(!is_interrupted && self.failure_count == 0, notices)?,
            None => {}
        }
        let sinks = self.summary.map(|(sink, _)| sink).into_iter().chain([self.records.0]);
        let mut stream_errors = sinks
            .filter_map(|sink| if let Sink::Failed(error) = sink { Some(error) } else { None });
        self.file_error.or_else(|| stream_errors.next()).map_or(Ok(()), Err)
    }

    fn write_lines(&mut self, part: Part, lines: &[u8], is_result: bool) {
        let sink = match (part, &mut self.summary) {
            (Part::Records, _) => &mut self.records.0,
            (Part::Summary, Some((sink, _))) => sink,
            (Part::Summary, None) => return,
        };
        match sink {
            Sink::Stream(writer, name) => {
                if let Err(cause) = writer.write_all(lines).and_then(|()| writer.flush()) {
                    *sink = Sink::Failed(OutputError::Io { path: name.clone(), cause });
                }
            }
            Sink::Failed(_) => {}
            &mut Sink::File(index) => {
                self.update_job(|job| {
                    job.files[index].append(lines)?;
                    job.files[index].has_results |= is_result;
                    job.save_checkpoint_if_due()
                });
            }
        }
    }

    fn update_job(&mut self, update: impl FnOnce(&mut JobFiles) -> Result<(), OutputError>) {
        if let (Some(job), None) = (&mut self.job, &self.file_error) {
            self.file_error = update(job).err();
        }
    }
}

#[derive(Clone, Copy)]
enum Part {
    Records,
    Summary,
}

/// Opens a pipe, a terminal or `/dev/null`, which holds nothing to replace. Any other `path` is
/// added to `file_paths`.
fn open_sink<'a>(
    guard: &OutputGuard,
    path: &'a Path,
    file_paths: &mut Vec<&'a Path>,
) -> Result<Sink, OutputError> {
    let file_type = path.metadata().map(|metadata| metadata.file_type());
    let is_device = file_type.is_ok_and(|kind| kind.is_fifo() || kind.is_char_device());
    if is_device || DESCRIPTOR_PATHS.iter().any(|prefix| path.starts_with(prefix)) {
        guard.check_stream(path)?;
        let file = File::options().append(true).open(path).map_err(OutputError::io(path))?;
        return Ok(Sink::Stream(Box::new(file), path.into()));
    }
    // `--summary a.mp4 b.mp4` means two videos and a forgotten name.
    if passant_video::has_video_extension(path) || passant_imaging::has_image_extension(path) {
        guard.check_file(path)?;
        return Err(OutputError::MediaName(path.into()));
    }
    file_paths.push(path);
    Ok(Sink::File(file_paths.len() - 1))
}
