//! Still images to records, one batch at a time on each core.

use std::sync::Arc;

use passant_datasets::Prefetch;
use passant_imaging::{FrameReader, Opened, PixelBudget, RgbImage};

use super::{Event, Image, Pipeline};
use crate::input::{Input, InputError, Media};
use crate::{Person, PersonCrops, Prepared, Record};

pub(super) type ImageMapper<T> = Box<dyn Fn(&Input, &Record, Image) -> T + Send + Sync>;

/// The state that all the threads of a run share.
pub(super) struct Worker<T> {
    pub pipeline: Pipeline,
    pub inputs: Vec<Input>,
    pub map_image: Option<ImageMapper<T>>,
    pixel_budget: PixelBudget,
}

/// What a worker thread makes of one input.
pub(super) enum Outcome<T> {
    Record(Record, Option<T>),
    /// It is not a single image, and is left to the consumer's thread, which yields its frames one
    /// at a time. Only a pipe is kept open until then.
    Frames(Option<Media>),
}

/// The model inputs of one image, which outlive its pixels so that they can be batched.
#[derive(Default)]
struct PendingInference {
    crops: Vec<Prepared>,
    people: Vec<PersonCrops>,
}

impl<T: Send + 'static> Worker<T> {
    pub fn new(pipeline: Pipeline, inputs: Vec<Input>, map_image: Option<ImageMapper<T>>) -> Self {
        Self { pipeline, inputs, map_image, pixel_budget: PixelBudget::default() }
    }

    /// The outcome of each input, in order. With enough inputs, each core takes whole batches from
    /// decoding to results, so the cores never wait for each other.
    pub fn start_batches(self: Arc<Self>) -> Prefetch<Vec<Outcome<T>>> {
        let (input_count, thread_count) = (self.inputs.len(), passant_sys::get_thread_count());
        let worker_count = if input_count >= thread_count { thread_count } else { 1 };
        let batch_size = self.pipeline.options.batch_size.get();
        let batch_size = batch_size.min(input_count.div_ceil(8 * worker_count)).max(1);
        Prefetch::new(input_count.div_ceil(batch_size), worker_count, move |batch_index| {
            let start = batch_index * batch_size;
            let inputs = &self.inputs[start..input_count.min(start + batch_size)];
            let run = || self.pipeline.options.arithmetic.apply(|| self.run_batch(inputs));
            if worker_count > 1 { passant_sys::run_single_threaded(run) } else { run() }
        })
    }

    /// A record for each of `pages`, which belong to the input at `input_index`.
    pub fn describe_pages(
        self: Arc<Self>,
        input_index: usize,
        pages: FrameReader,
    ) -> impl Iterator<Item = Event<T>> {
        pages.map_while(move |page| {
            let input = &self.inputs[input_index];
            let describe = || {
                let page = page?;
                let pending = self.prepare_image(input, &page.image)?;
                let (people, (width, height)) = (self.run_models(pending), page.image.dimensions());
                let (source, frame) = (input.get_source(), page.index as u64);
                let time = page.time_seconds.map_or(0.0, super::video::round_to_milliseconds);
                let record = Record::Frame { source, frame, time, width, height, people };
                let image = self.map_image(input, &record, Image::Still(page.image));
                Ok(Event::Record { record, image })
            };
            (!self.pipeline.is_stopped()).then(|| {
                let result = self.pipeline.options.arithmetic.apply(describe);
                result.unwrap_or_else(|error| create_error_event(input, &error))
            })
        })
    }

    pub fn map_image(&self, input: &Input, record: &Record, image: Image) -> Option<T> {
        self.map_image.as_ref().map(|map_image| map_image(input, record, image))
    }

    fn run_batch(&self, inputs: &[Input]) -> Vec<Outcome<T>> {
        let (mut batch, mut outcomes) = (PendingInference::default(), Vec::new());
        for input in inputs.iter().take_while(|_| !self.pipeline.is_stopped()) {
            let (outcome, pending) = self.read_input(input).unwrap_or_else(|error| {
                (Outcome::Record(create_error_record(input, &error), None), Default::default())
            });
            outcomes.push((outcome, pending.crops.len(), pending.people.len()));
            batch.crops.extend(pending.crops);
            batch.people.extend(pending.people);
        }
        let describer = &self.pipeline.describer;
        let mut crop_results = describer.describe_prepared(batch.crops).into_iter();
        let mut photo_results = describer.describe_person_crops(batch.people).into_iter();
        let complete_outcome = |(mut outcome, crop_count, person_count)| {
            if let Outcome::Record(Record::Described { people, .. }, _) = &mut outcome {
                people.extend(crop_results.by_ref().take(crop_count));
                people.extend(photo_results.by_ref().take(person_count));
            }
            outcome
        };
        outcomes.into_iter().map(complete_outcome).collect()
    }

    fn read_input(&self, input: &Input) -> Result<(Outcome<T>, PendingInference), InputError> {
        let options = &self.pipeline.options;
        let media = match input.open_media(&options.stop)? {
            Media::Images(frames) => {
                match self
                    .pixel_budget
                    .read_frames(frames, |image| self.read_still(input, image))?
                {
                    Opened::Still(result) => return result,
                    Opened::Frames(frames) => Media::Images(frames),
                }
            }
            video => video,
        };
        match options.boxes {
            Some(_) => Err(InputError::FramesWithBoxes),
            None => Ok((Outcome::Frames(input.is_pipe().then_some(media)), Default::default())),
        }
    }

    /// Does all that needs the pixels. That includes inference only if the image is to be mapped.
    fn read_still(
        &self,
        input: &Input,
        image: RgbImage,
    ) -> Result<(Outcome<T>, PendingInference), InputError> {
        let mut pending = self.prepare_image(input, &image)?;
        let people = match self.map_image {
            Some(_) => self.run_models(std::mem::take(&mut pending)),
            None => Vec::new(),
        };
        let (width, height) = image.dimensions();
        let record = Record::Described { source: input.get_source(), width, height, people };
        let image = self.map_image(input, &record, Image::Still(image));
        Ok((Outcome::Record(record, image), pending))
    }

    fn prepare_image(
        &self,
        input: &Input,
        image: &RgbImage,
    ) -> Result<PendingInference, InputError> {
        let Pipeline { describer, options } = &self.pipeline;
        let mut pending = PendingInference::default();
        if let Some(crop) = input.crop() {
            let preparer = describer.preparer(crop);
            let preparer =
                if options.is_attributes_only { preparer.attributes_only() } else { preparer };
            pending.crops.push(preparer.prepare(image));
        } else {
            let detections = match &options.boxes {
                Some(get_boxes) => describer
                    .pair_given_boxes(image, &get_boxes(input, image).map_err(InputError::Boxes)?),
                None => describer.detect_people(image),
            };
            pending.people = describer.crop_people(image, &detections);
        }
        Ok(pending)
    }

    fn run_models(&self, pending: PendingInference) -> Vec<Person> {
        let mut people = self.pipeline.describer.describe_prepared(pending.crops);
        people.extend(self.pipeline.describer.describe_person_crops(pending.people));
        people
    }
}

pub(super) fn create_error_event<T>(input: &Input, error: &InputError) -> Event<T> {
    Event::Record { record: create_error_record(input, error), image: None }
}

fn create_error_record(input: &Input, error: &InputError) -> Record {
    Record::Failed { source: input.get_source(), error: error.to_string() }
}
