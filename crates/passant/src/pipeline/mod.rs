//! Inputs in, records out: the batching and video pipeline behind `passant predict`.
//!
//! ```no_run
//! use passant::input::InputList;
//! use passant::pipeline::{Event, Pipeline, PipelineOptions};
//!
//! # fn run(describer: passant::Describer) {
//! let mut list = InputList::default();
//! list.add_path("holiday".as_ref(), None);
//! let pipeline = Pipeline::new(describer, PipelineOptions::default());
//! for event in pipeline.run(list.inputs) {
//!     if let Event::Record { record, .. } = event {
//!         println!("{} people", record.people().len());
//!     }
//! }
//! # }
//! ```

mod batch;
mod event;
#[cfg(feature = "builtin")]
mod models;
mod video;

use std::iter::{once, once_with};
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use passant_video::StreamEvent;

use crate::input::{Input, InputError, Media};
use crate::{Arithmetic, Describer, PixelBox, Record, RgbImage, Subject};
use batch::{ImageMapper, Outcome, Worker, create_error_event};
pub use event::{Event, Image, TrackRecord};
#[cfg(feature = "builtin")]
pub use models::{ModelSelectionError, SelectedModels, select_models};
use video::VideoEvents;

/// Takes a stream's name, without credentials, and what happened to it.
pub type StreamCallback = Arc<dyn Fn(&str, &StreamEvent) + Send + Sync>;

/// Returns the known boxes of an input's image, or the message of its error record.
pub type BoxLookup =
    Box<dyn Fn(&Input, &RgbImage) -> Result<Vec<(Subject, PixelBox)>, String> + Send + Sync>;

/// The settings of a [`Pipeline`]. Build it with `..Default::default()`.
pub struct PipelineOptions {
    /// The arithmetic on a CPU.
    pub arithmetic: Arithmetic,
    /// The most images that are described together.
    pub batch_size: NonZeroUsize,
    /// Reads one frame in this many of a video.
    pub frame_step: NonZeroU32,
    /// Describes the people in these boxes, instead of detecting them.
    pub boxes: Option<BoxLookup>,
    /// Shows a person crop to the attribute model alone, which is faster.
    pub is_attributes_only: bool,
    /// Setting this, from any thread, ends the run. A video first yields its remaining tracks.
    pub stop: Arc<AtomicBool>,
    /// Called when a live stream drops or returns.
    pub on_stream_event: Option<StreamCallback>,
}

impl Default for PipelineOptions {
    fn default() -> Self {
        Self {
            arithmetic: Arithmetic::Int16,
            batch_size: const { NonZeroUsize::new(16).unwrap() },
            frame_step: NonZeroU32::MIN,
            boxes: None,
            is_attributes_only: false,
            stop: Arc::default(),
            on_stream_event: None,
        }
    }
}

/// Describes any number of inputs on all cores. Clones share the models.
#[derive(Clone)]
pub struct Pipeline {
    describer: Arc<Describer>,
    options: Arc<PipelineOptions>,
}

impl Pipeline {
    /// A pipeline that runs the models of `describer`.
    pub fn new(describer: impl Into<Arc<Describer>>, options: PipelineOptions) -> Self {
        Self { describer: describer.into(), options: Arc::new(options) }
    }

    /// The events of `inputs`, in order. An input that fails yields [`Record::Failed`], and the
    /// run continues. Memory does not grow with the number of inputs or frames.
    pub fn run(&self, inputs: Vec<Input>) -> impl Iterator<Item = Event> {
        self.generate_events(inputs, None)
    }

    /// Like [`Self::run`], but a record comes with what `map_image` makes of its image.
    ///
    /// For photos, `map_image` runs on the worker threads, so it is the place to draw, crop and
    /// encode. `|_, _, image| image` yields the images themselves. Each worker then holds up to two
    /// batches of them, so choose a small `batch_size`.
    pub fn run_with_images<T: Send + 'static>(
        &self,
        inputs: Vec<Input>,
        map_image: impl Fn(&Input, &Record, Image) -> T + Send + Sync + 'static,
    ) -> impl Iterator<Item = Event<T>> {
        self.generate_events(inputs, Some(Box::new(map_image)))
    }

    fn generate_events<T: Send + 'static>(
        &self,
        inputs: Vec<Input>,
        map_image: Option<ImageMapper<T>>,
    ) -> impl Iterator<Item = Event<T>> {
        let worker = Arc::new(Worker::new(self.clone(), inputs, map_image));
        let outcomes = worker.clone().start_batches().flatten().enumerate();
        outcomes.take_while(|_| !self.is_stopped()).flat_map(move |(index, outcome)| {
            let events = match outcome {
                Outcome::Record(record, image) => Box::new(once(Event::Record { record, image })),
                Outcome::Frames(media) => {
                    self.describe_frames(worker.clone(), index, media).unwrap_or_else(|error| {
                        Box::new(once(create_error_event(&worker.inputs[index], &error)))
                    })
                }
            };
            let finished =
                once_with(move || (!self.is_stopped()).then_some(Event::InputFinished { index }));
            once(Event::InputStarted { index }).chain(events).chain(finished.flatten())
        })
    }

    /// The events of the input at `index`, which is opened unless `media` is given.
    fn describe_frames<T: Send + 'static>(
        &self,
        worker: Arc<Worker<T>>,
        index: usize,
        media: Option<Media>,
    ) -> Result<Box<dyn Iterator<Item = Event<T>> + '_>, InputError> {
        let input = &worker.inputs[index];
        Ok(match media.map_or_else(|| input.open_media(&self.options.stop), Ok)? {
            Media::Images(pages) if pages.is_paged() || input.crop().is_some() => {
                Box::new(worker.describe_pages(index, pages))
            }
            media => Box::new(VideoEvents::open(&self.describer, worker, index, media)?),
        })
    }

    fn is_stopped(&self) -> bool {
        self.options.stop.load(Ordering::Relaxed)
    }
}
