//! Passes a pipeline's events to the writers, and prints the messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use indicatif::ProgressBar;
use passant::Record;
use passant::input::{Input, SkippedFiles};
use passant::output::{Annotation, AnnotationWriter, OutputError, ResultWriter};
use passant::pipeline::Event;

use crate::failure::Exit;
use crate::terminal::print_message;

pub struct Session {
    /// The inputs that remain to be read.
    pub inputs: Vec<Input>,
    skipped: SkippedFiles,
    results: ResultWriter,
    annotations: Option<AnnotationWriter>,
    progress: ProgressBar,
    stop: Arc<AtomicBool>,
    has_output_errors: bool,
}

impl Session {
    pub fn new(
        inputs: Vec<Input>,
        skipped: SkippedFiles,
        results: ResultWriter,
        annotations: Option<AnnotationWriter>,
        progress: ProgressBar,
        stop: Arc<AtomicBool>,
    ) -> Self {
        Self { inputs, skipped, results, annotations, progress, stop, has_output_errors: false }
    }

    /// `get_annotation` takes what a record's image was mapped to.
    pub fn run<T>(
        mut self,
        events: impl Iterator<Item = Event<T>>,
        get_annotation: impl Fn(T) -> Option<Annotation>,
    ) -> Result<Exit> {
        let (mut input_index, mut has_input_failed, mut finished_count) = (0, false, 0);
        for event in events {
            match event {
                Event::InputStarted { index } => (input_index, has_input_failed) = (index, false),
                Event::LiveStream => self.results.mark_live_results(),
                Event::Record { record, image } => {
                    if let Record::Failed { source, error } = &record {
                        self.print_message(format_args!("error: {source}: {error}"));
                        has_input_failed = true;
                    }
                    let input = &self.inputs[input_index];
                    self.results.write_record(input, &record);
                    if let Some((writer, annotation)) =
                        self.annotations.as_mut().zip(image.and_then(&get_annotation))
                        && let Err(error) = writer.write_annotation(input, annotation)
                    {
                        self.report_output_error(&error);
                    }
                }
                Event::Track(track) => self.results.write_track(&track),
                Event::InputFinished { index } => {
                    self.finish_annotation(!has_input_failed);
                    self.results.finish_input(&self.inputs[index]);
                    self.progress.inc(1);
                    finished_count += 1;
                }
                _ => {}
            }
            if self.results.has_failed() {
                // The current video still yields its tracks, for the summary.
                self.stop.store(true, Ordering::Relaxed);
            }
        }
        let is_interrupted = finished_count < self.inputs.len();
        self.finish(is_interrupted)
    }

    fn finish(mut self, is_interrupted: bool) -> Result<Exit> {
        // A job that resumes writes its unfinished video again.
        if !self.results.is_resumable() {
            self.finish_annotation(false);
        }
        self.progress.finish_and_clear();
        let has_failures = self.has_output_errors || self.results.failure_count() > 0;
        let mut notices = Vec::new();
        let result = self.results.finish(is_interrupted, &mut notices);
        notices.iter().for_each(print_message);
        if self.skipped.count_files() > 0 {
            print_message(&self.skipped);
        }
        result?;
        Ok(match (is_interrupted, has_failures) {
            (true, _) => Exit::Interrupted,
            (false, true) => Exit::Failed,
            (false, false) => Exit::Done,
        })
    }

    fn finish_annotation(&mut self, is_complete: bool) {
        match self.annotations.as_mut().map(|writer| writer.finish_input(is_complete)) {
            Some(Ok(Some(notice))) => self.print_message(notice),
            Some(Err(error)) => self.report_output_error(&error),
            _ => {}
        }
    }

    /// The results continue without the file.
    fn report_output_error(&mut self, error: &OutputError) {
        self.print_message(format_args!("error: {error}"));
        self.results.freeze_checkpoint();
        self.has_output_errors = true;
    }

    fn print_message(&self, message: impl std::fmt::Display) {
        self.progress.suspend(|| print_message(message));
    }
}
