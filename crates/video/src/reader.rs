//! The frames of a video, across the reconnections of a live stream.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use passant_imaging::RgbImage;

use crate::decoder::Decoder;
use crate::log::{HttpBody, LogState};
use crate::queue::{PopResult, QueuedFrame};
use crate::source::Input;
use crate::{Source, VideoError};

/// How often `Options::stop` is checked.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The stall timeout grows by this for each skipped frame, which allows 5 frames a second.
const SKIPPED_FRAME_TIMEOUT: Duration = Duration::from_millis(200);
/// About 90 seconds in total, in which a camera can restart.
const DEFAULT_RETRY_DELAYS_MS: [u64; 8] = [500, 1000, 2000, 4000, 8000, 15_000, 30_000, 30_000];

/// One upright, progressive sRGB image with square pixels.
#[derive(Debug)]
pub struct Frame {
    /// Its index in the video, from 0, counting frames that were skipped or dropped.
    pub index: u64,
    /// Seconds since the first frame, by the video's own timestamps.
    pub time: f64,
    /// The declared rate of the frames that are read, per second.
    pub rate: Option<f64>,
    /// The pixels. Frames of one video may differ in size.
    pub image: RgbImage,
}

/// A change in the connection to a live stream.
#[derive(Clone, Debug, PartialEq)]
pub enum StreamEvent {
    /// The connection ended, or an attempt to restore it failed.
    Disconnected {
        /// The reason, which contains no part of the URL.
        cause: String,
        /// The number of the next attempt, from 1.
        attempt: usize,
        /// The wait before that attempt.
        retry_delay: Duration,
    },
    /// Frames arrive again.
    Reconnected {
        /// The index of the first frame after the gap.
        frame_index: u64,
        /// The time without frames, which that frame's `time` includes.
        gap_seconds: f64,
    },
}

impl fmt::Display for StreamEvent {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Disconnected { cause, attempt, retry_delay } => {
                write!(formatter, "{cause}; reconnecting in {retry_delay:?} (attempt {attempt})")
            }
            Self::Reconnected { frame_index, gap_seconds } => write!(
                formatter,
                "reconnected at frame {frame_index} after a gap of {gap_seconds:.1} seconds"
            ),
        }
    }
}

/// Receives each [`StreamEvent`], on the thread that iterates over [`Frames`].
pub type EventCallback = Arc<dyn Fn(&StreamEvent) + Send + Sync>;

/// How to read a video.
#[derive(Clone)]
pub struct Options {
    /// Read one frame in this many.
    pub every: NonZeroU32,
    /// A stream that sends nothing for this long has stalled.
    pub stall_timeout: Duration,
    /// The wait before each attempt to reconnect to a live stream. A frame resets the count.
    pub retry_delays: Vec<Duration>,
    /// Called when a live stream disconnects or reconnects.
    pub on_event: Option<EventCallback>,
    /// Setting this from any thread ends the frames early, without an error.
    pub stop: Arc<AtomicBool>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            every: NonZeroU32::MIN,
            stall_timeout: Duration::from_secs(15),
            retry_delays: DEFAULT_RETRY_DELAYS_MS.map(Duration::from_millis).into(),
            on_event: None,
            stop: Arc::default(),
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Options")
            .field("every", &self.every)
            .field("stall_timeout", &self.stall_timeout)
            .field("retry_delays", &self.retry_delays)
            .finish_non_exhaustive()
    }
}

/// The frames of a video, then at most one error.
///
/// A finite source gives every frame. A live one drops the frames that the caller is too slow for,
/// and reconnects when its connection ends.
pub struct Frames {
    /// `None` after the end.
    decoder: Option<Decoder>,
    /// An error in the input that was found before ffmpeg started.
    input_error: Option<VideoError>,
    options: Options,
    /// The URL or device of a stream.
    stream_name: Option<String>,
    /// Whether the stream is being copied to a temporary file.
    is_cached: bool,
    is_live: bool,
    /// The attempts to reconnect since the last frame.
    retry_count: usize,
    /// The index, time and arrival of the last frame.
    last_frame: Option<(u64, f64, Instant)>,
    /// Added to the index and time of the current connection's frames.
    offsets: (u64, f64),
}

impl Frames {
    /// Starts ffmpeg. An error in the video itself is an item of the iterator.
    pub fn open(source: Source, options: Options) -> Result<Self, VideoError> {
        let (input, stream_name) = match source {
            Source::File(path) => (Input::from_file(&path), None),
            Source::Pipe(bytes) => (Input::from_pipe(bytes), None),
            Source::Stream(name) => (Input::from_stream(&name, options.stall_timeout), Some(name)),
        };
        let (decoder, input_error) = match input {
            Ok(input) => (Some(Decoder::spawn(input, options.every)?), None),
            Err(error) => (None, Some(error)),
        };
        let (retry_count, last_frame, offsets) = (0, None, (0, 0.0));
        Ok(Self {
            decoder,
            input_error,
            options,
            stream_name,
            is_cached: false,
            is_live: false,
            retry_count,
            last_frame,
            offsets,
        })
    }

    /// Whether the frames so far show that the source is live. Most streams show it with their
    /// first frame; HTTP or TCP with neither a length nor a duration takes about two seconds.
    pub fn is_live(&self) -> bool {
        self.is_live
    }

    fn read_frame(&mut self) -> Result<Option<Frame>, VideoError> {
        let mut wait_start = Instant::now();
        while let Some(mut decoder) = self.decoder.take().filter(|_| !self.is_stopped()) {
            let result = match decoder.pop_frame(POLL_INTERVAL) {
                PopResult::Frame(item) => {
                    self.is_live |= decoder.is_live();
                    self.decoder = Some(decoder);
                    return Ok(Some(self.renumber_frame(item)));
                }
                PopResult::TimedOut if !self.is_stalled(&decoder, wait_start.elapsed()) => {
                    self.decoder = Some(decoder);
                    continue;
                }
                PopResult::TimedOut => Err(VideoError::Stalled(wait_start.elapsed().as_secs())),
                PopResult::Closed => decoder.finish(),
            };
            self.handle_end(decoder, result)?;
            wait_start = Instant::now();
        }
        Ok(None)
    }

    fn is_stopped(&self) -> bool {
        self.options.stop.load(Ordering::Relaxed)
    }

    fn is_stalled(&self, decoder: &Decoder, wait: Duration) -> bool {
        let Options { stall_timeout, every, .. } = self.options;
        let timeout = stall_timeout.saturating_add(SKIPPED_FRAME_TIMEOUT * (every.get() - 1));
        // A download may be slow without having stalled. ffmpeg times out its socket instead.
        let log = decoder.lock_log();
        let is_download =
            self.is_cached || (log.http_body == HttpBody::Sized && !log.is_segmented());
        self.stream_name.is_some() && !is_download && wait > timeout
    }

    /// Continues the indices and times of the earlier connections.
    fn renumber_frame(&mut self, QueuedFrame { mut frame, arrival }: QueuedFrame) -> Frame {
        if let Some((index, time, last_arrival)) = self.last_frame.filter(|_| self.retry_count > 0)
        {
            let gap_seconds = (arrival - last_arrival).as_secs_f64();
            self.offsets =
                (index + u64::from(self.options.every.get()), time + gap_seconds - frame.time);
            let frame_index = frame.index + self.offsets.0;
            self.report_event(&StreamEvent::Reconnected { frame_index, gap_seconds });
        }
        frame.index += self.offsets.0;
        frame.time += self.offsets.1;
        (self.retry_count, self.last_frame) = (0, Some((frame.index, frame.time, arrival)));
        frame
    }

    /// Starts another decoder if the video continues after `decoder` has ended with `result`.
    fn handle_end(
        &mut self,
        decoder: Decoder,
        result: Result<(), VideoError>,
    ) -> Result<(), VideoError> {
        let log = decoder.lock_log();
        let is_disconnected =
            self.retry_count > 0 || (self.is_live && !is_declared_end(&log, &result));
        let cause = log.get_stream_error_cause();
        // A server without range requests cannot seek back from an index that follows the data.
        let needs_cache = !decoder.has_frames()
            && log.is_input_open
            && log.header.is_some()
            && log.format.starts_with("mov,")
            && log.http_body == HttpBody::Sized;
        drop(log);
        drop(decoder);
        match result {
            Err(error @ VideoError::TooLarge(..)) => return Err(error),
            Err(error @ VideoError::Stalled(_)) if is_disconnected => {
                self.wait_before_retry(error.to_string())?;
            }
            _ if is_disconnected => {
                self.wait_before_retry(cause.unwrap_or("the connection was closed").into())?;
            }
            _ if needs_cache => self.is_cached = true,
            result => return result,
        }
        if let Some(name) = self.stream_name.as_ref().filter(|_| !self.is_stopped()) {
            let open_input = if self.is_cached { Input::from_download } else { Input::from_stream };
            let input = open_input(name, self.options.stall_timeout)?;
            self.decoder = Some(Decoder::spawn(input, self.options.every)?);
        }
        Ok(())
    }

    fn wait_before_retry(&mut self, cause: String) -> Result<(), VideoError> {
        let Some(&retry_delay) = self.options.retry_delays.get(self.retry_count) else {
            return Err(VideoError::RetriesExhausted { attempt_count: self.retry_count, cause });
        };
        self.retry_count += 1;
        self.report_event(&StreamEvent::Disconnected {
            cause,
            attempt: self.retry_count,
            retry_delay,
        });
        let start = Instant::now();
        while let Some(remaining) = retry_delay.checked_sub(start.elapsed())
            && !self.is_stopped()
        {
            std::thread::sleep(remaining.min(POLL_INTERVAL));
        }
        Ok(())
    }

    fn report_event(&self, event: &StreamEvent) {
        if let Some(callback) = &self.options.on_event {
            callback(event);
        }
    }
}

/// Whether the server ended a live stream deliberately.
fn is_declared_end(log: &LogState, result: &Result<(), VideoError>) -> bool {
    match result {
        Err(VideoError::Stalled(_)) => false,
        _ if log.is_segmented() => !log.has_playlist_reload_failed,
        _ => log.http_body == HttpBody::ChunkedComplete && log.format != "mpjpeg",
    }
}

impl Iterator for Frames {
    type Item = Result<Frame, VideoError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.input_error.take().map(Err).or_else(|| self.read_frame().transpose())
    }
}
