//! A video or an animation to records and tracks.

use std::collections::VecDeque;
use std::sync::Arc;

use passant_imaging::FrameReader;
use passant_video::{Frame, Frames, Options, StreamEvent};

use super::batch::{Worker, create_error_event};
use super::{Event, Image, PipelineOptions, TrackRecord};
use crate::input::{Input, InputError, Media};
use crate::{Clip, Describer, Person, Record, Track};

/// The frame rate of a sequence without timestamps, such as MJPEG. Players assume the same.
const DEFAULT_FRAME_RATE: f64 = 25.0;

pub(super) fn round_to_milliseconds(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}

enum Decoder {
    Ffmpeg(Box<Frames>),
    Images { frames: FrameReader, frame_step: usize },
}

impl Decoder {
    fn open(media: Media, input: &Input, options: &PipelineOptions) -> Result<Self, InputError> {
        Ok(match media {
            Media::Images(frames) => {
                Self::Images { frames, frame_step: options.frame_step.get() as usize }
            }
            Media::Video(source) => {
                let name = input.get_source();
                let on_event = options.on_stream_event.clone().map(|callback| {
                    Arc::new(move |event: &StreamEvent| callback(&name, event)) as Arc<_>
                });
                let (every, stop) = (options.frame_step, options.stop.clone());
                let options = Options { every, stop, on_event, ..Options::default() };
                Self::Ffmpeg(Box::new(Frames::open(source, options)?))
            }
        })
    }

    fn read_frame(&mut self) -> Option<Result<Frame, InputError>> {
        let (frames, frame_step) = match self {
            Self::Ffmpeg(frames) => return Some(frames.next()?.map_err(Into::into)),
            Self::Images { frames, frame_step } => (frames, *frame_step),
        };
        let frame = frames
            .find(|frame| frame.as_ref().map_or(true, |frame| frame.index % frame_step == 0))?;
        Some(frame.map_err(Into::into).map(|frame| Frame {
            index: frame.index as u64,
            time: frame.time_seconds.unwrap_or(frame.index as f64 / DEFAULT_FRAME_RATE),
            rate: frame.time_seconds.is_none().then(|| DEFAULT_FRAME_RATE / frame_step as f64),
            image: frame.image,
        }))
    }

    fn is_live(&self) -> bool {
        matches!(self, Self::Ffmpeg(frames) if frames.is_live())
    }
}

/// The frame rate of an animation, which states only the time of each frame.
#[derive(Default)]
struct FrameRateEstimator {
    previous_time: Option<f64>,
    /// The rate at which none of the frames so far would be dropped.
    highest_rate: Option<f64>,
}

impl FrameRateEstimator {
    fn add_time(&mut self, time: f64) {
        let previous_time = self.previous_time.replace(time);
        let rate = previous_time.map(|previous| round_to_milliseconds(time - previous).recip());
        if rate.is_some_and(f64::is_finite) && rate > self.highest_rate {
            self.highest_rate = rate;
        }
    }
}

/// The events of the input at `input_index`.
pub(super) struct VideoEvents<'a, T> {
    describer: &'a Describer,
    worker: Arc<Worker<T>>,
    input_index: usize,
    /// `None` after the last frame.
    decoder: Option<Decoder>,
    /// `None` before the first frame, and after the last.
    clip: Option<Clip<'a>>,
    /// An error is held back until the next read, so that a final one follows all the frames.
    error: Option<InputError>,
    is_live: bool,
    frame_rate: FrameRateEstimator,
    queue: VecDeque<Event<T>>,
}

impl<T: Send + 'static> Iterator for VideoEvents<'_, T> {
    type Item = Event<T>;

    fn next(&mut self) -> Option<Event<T>> {
        while self.queue.is_empty() && self.decoder.is_some() {
            let arithmetic = self.worker.pipeline.options.arithmetic;
            arithmetic.apply(|| self.process_next_frame());
        }
        self.queue.pop_front()
    }
}

impl<'a, T: Send + 'static> VideoEvents<'a, T> {
    pub fn open(
        describer: &'a Describer,
        worker: Arc<Worker<T>>,
        input_index: usize,
        media: Media,
    ) -> Result<Self, InputError> {
        let decoder = Decoder::open(media, &worker.inputs[input_index], &worker.pipeline.options)?;
        let (decoder, queue) = (Some(decoder), VecDeque::new());
        Ok(Self {
            describer,
            worker,
            input_index,
            decoder,
            clip: None,
            error: None,
            is_live: false,
            frame_rate: FrameRateEstimator::default(),
            queue,
        })
    }

    fn process_next_frame(&mut self) {
        let frame = self.decoder.as_mut().and_then(Decoder::read_frame);
        // After a stop, an error may be only the effect of a pipe that was cut short.
        let frame = frame.filter(|_| !self.worker.pipeline.is_stopped());
        let earlier_error = self.error.take();
        match frame {
            Some(Ok(frame)) => {
                if !self.is_live && self.decoder.as_ref().is_some_and(Decoder::is_live) {
                    self.is_live = true;
                    self.queue.push_back(Event::LiveStream);
                }
                self.frame_rate.add_time(frame.time);
                // A stream's frames do not wait for a batch to fill.
                let is_stream = self.worker.inputs[self.input_index].is_stream();
                let batch_size = if is_stream { 1 } else { passant_sys::get_thread_count().min(8) };
                let mut clip = self
                    .clip
                    .take()
                    .unwrap_or_else(|| Clip::new(self.describer).with_batch_size(batch_size));
                let frames = clip.push(frame);
                self.enqueue_results(frames, clip.take_tracks());
                self.clip = Some(clip);
            }
            Some(Err(error)) => self.error = Some(error),
            None => {
                self.decoder = None;
                let (frames, tracks) = self.clip.take().map_or_default(Clip::finish);
                self.enqueue_results(frames, tracks);
            }
        }
        if let Some(error) = earlier_error {
            self.queue.push_back(create_error_event(&self.worker.inputs[self.input_index], &error));
        }
    }

    fn enqueue_results(&mut self, frames: Vec<(Frame, Vec<Person>)>, tracks: Vec<Track>) {
        let input = &self.worker.inputs[self.input_index];
        for (mut frame, people) in frames {
            frame.rate = frame.rate.or(self.frame_rate.highest_rate);
            let (source, (width, height)) = (input.get_source(), frame.image.dimensions());
            let time = round_to_milliseconds(frame.time);
            let record = Record::Frame { source, frame: frame.index, time, width, height, people };
            let image = self.worker.map_image(input, &record, Image::Frame(frame));
            self.queue.push_back(Event::Record { record, image });
        }
        for mut track in tracks {
            track.times = track.times.map(round_to_milliseconds);
            self.queue.push_back(Event::Track(Box::new(TrackRecord {
                source: input.get_source(),
                track,
            })));
        }
    }
}
