//! One ffmpeg process that decodes a video: pixels on standard output, their metadata in its log.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::num::NonZeroU32;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{ChildStdin, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use passant_imaging::RgbImage;

use crate::colour::ColourConverter;
use crate::ffmpeg::{Ffmpeg, get_filter_file_option};
use crate::header::StreamHeader;
use crate::liveness::{Liveness, PaceDetector, get_declared_liveness};
use crate::log::{FrameMetadata, HttpBody, LogState};
use crate::queue::{FrameQueue, NO_PANIC, OverflowPolicy, PopResult, QueuedFrame};
use crate::source::{Input, Transport};
use crate::timeline::Timeline;
use crate::{Frame, VideoError};

const MAX_PIXELS: u64 = 40_000_000;
/// The pixels that are read ahead of a slow consumer to measure whether a source is live.
const READ_AHEAD_BYTES: usize = 512 << 20;
/// The wait between ffmpeg's description of the input and that of its video stream.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// A declared duration may exceed that of the video stream by this much, as when audio is longer.
const DURATION_TOLERANCE_SECONDS: f64 = 2.0;

pub(crate) struct Decoder {
    ffmpeg: Ffmpeg,
    shared: Arc<SharedState>,
    transport: Transport,
    log_thread: Option<JoinHandle<()>>,
    pixel_thread: Option<JoinHandle<Result<(), VideoError>>>,
    /// The time of the last frame that the consumer took.
    last_time: Option<f64>,
}

#[derive(Default)]
struct SharedState {
    queue: FrameQueue,
    log: Mutex<LogState>,
    is_live: Mutex<bool>,
    /// An error from reading the caller's pipe, which ffmpeg sees as a normal end of input.
    pipe_error: Mutex<Option<io::Error>>,
}

impl Decoder {
    /// Starts ffmpeg on `input`, to decode one in `every` frames.
    ///
    /// The filters depend on the stream's colour tags, and a separate probe would double the
    /// start-up time and consume a pipe. So ffmpeg reads its filter graph from a socket, after it
    /// has opened and described the input. The same socket then carries the pixels.
    pub fn spawn(input: Input, every: NonZeroU32) -> Result<Self, VideoError> {
        let Input { arguments, stdin, transport } = input;
        let (socket, child_socket) = UnixStream::pair()?;
        // Only the `trace` level shows HTTP headers.
        let log_level = if transport == Transport::ByteStream { "trace" } else { "info" };
        let mut ffmpeg = Ffmpeg::spawn(log_level, |command| {
            command.args(arguments).args(["-map", "0:V:0", "-map_metadata", "-1"]);
            command.args(["-map_chapters", "-1", get_filter_file_option(), "pipe:1"]);
            command.args(["-noautoscale", "-fps_mode", "passthrough"]);
            command.args(["-enc_time_base", "1/1000000", "-f", "rawvideo", "pipe:1"]);
            command.stdin(if stdin.is_some() { Stdio::piped() } else { Stdio::null() });
            command.stdout(OwnedFd::from(child_socket))
        })?;
        let shared = Arc::new(SharedState::default());
        if let (Some(reader), Some(writer)) = (stdin, ffmpeg.0.stdin.take()) {
            let shared = shared.clone();
            thread::spawn(move || copy_pipe(reader, writer, &shared));
        }
        let (header_sender, headers) = channel();
        let (metadata_sender, metadata) = channel();
        let log_thread = thread::spawn({
            let (lines, shared) = (ffmpeg.take_log_lines(), shared.clone());
            move || read_log(lines, &shared, &header_sender, &metadata_sender)
        });
        let pixel_thread = thread::spawn({
            let shared = shared.clone();
            move || {
                let result = send_filter_graph(&socket, &headers, every).and_then(|header| {
                    read_frames(&socket, &header, &metadata, &shared, transport, every)
                });
                shared.queue.close();
                result
            }
        });
        let (log_thread, pixel_thread) = (Some(log_thread), Some(pixel_thread));
        Ok(Self { ffmpeg, shared, transport, log_thread, pixel_thread, last_time: None })
    }

    pub fn pop_frame(&mut self, timeout: Duration) -> PopResult {
        let result = self.shared.queue.pop(timeout);
        if let PopResult::Frame(item) = &result {
            self.last_time = Some(item.frame.time);
        }
        result
    }

    pub fn has_frames(&self) -> bool {
        self.last_time.is_some()
    }

    pub fn is_live(&self) -> bool {
        *lock(&self.shared.is_live)
    }

    pub fn lock_log(&self) -> MutexGuard<'_, LogState> {
        lock(&self.shared.log)
    }

    /// After the last frame, waits for ffmpeg and returns whether it read the whole video.
    pub fn finish(&mut self) -> Result<(), VideoError> {
        self.pixel_thread.take().map_or(Ok(()), |thread| thread.join().expect(NO_PANIC))?;
        if let Some(thread) = self.log_thread.take() {
            thread.join().expect(NO_PANIC);
        }
        let status = self.ffmpeg.0.wait()?;
        if let Some(error) = lock(&self.shared.pipe_error).take() {
            return Err(error.into());
        }
        let log = self.lock_log();
        let is_local = self.transport == Transport::Local;
        let cause = match log.first_data_loss.as_ref().or(log.first_error.as_ref()) {
            Some(message) if is_local => message.clone(),
            Some(_) => log.get_stream_error_cause().unwrap_or("the data cannot be decoded").into(),
            None => format!("ffmpeg ended with {status}"),
        };
        let is_complete = status.success() && log.first_data_loss.is_none();
        match self.last_time {
            Some(_) if !is_complete => Err(VideoError::Damaged(cause)),
            Some(last_time) => self.check_stream_end(&log, last_time),
            None if is_complete => Err(VideoError::Empty),
            None if is_local && is_unknown_format(&log) => Err(VideoError::UnknownFormat),
            None if log.is_input_open && log.header.is_none() => Err(VideoError::NoVideoStream),
            None if is_local => Err(VideoError::Failed(cause)),
            None => Err(VideoError::ConnectionFailed(cause)),
        }
    }

    /// Detects the early ends for which ffmpeg logs no error: an RTSP or RTMP connection that
    /// closes, and an HTTP body that stops between two chunks.
    fn check_stream_end(&self, log: &LogState, last_time: f64) -> Result<(), VideoError> {
        let lacks_final_chunk = log.http_body == HttpBody::Chunked && !log.is_segmented();
        let end_time = last_time + log.get_frame_interval();
        let cause = match log.duration_seconds {
            None if lacks_final_chunk => "the connection closed before the end of the data".into(),
            Some(duration)
                if (lacks_final_chunk || self.transport == Transport::RealTime)
                    && end_time + DURATION_TOLERANCE_SECONDS < duration =>
            {
                format!("it ended at {end_time:.1} of {duration:.1} seconds")
            }
            _ => return Ok(()),
        };
        Err(VideoError::Damaged(cause))
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        self.shared.queue.close();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect(NO_PANIC)
}

/// Whether an input that gave no frame is no media at all, rather than a damaged video.
fn is_unknown_format(log: &LogState) -> bool {
    let is_unrecognised =
        log.first_error.as_ref().is_some_and(|e| e.contains("Invalid data found"));
    log.is_format_guessed || log.format == "image2" || (!log.is_input_open && is_unrecognised)
}

fn check_size([width, height]: [u32; 2]) -> Result<usize, VideoError> {
    match u64::from(width) * u64::from(height) {
        pixel_count @ ..=MAX_PIXELS => Ok(pixel_count as usize),
        _ => Err(VideoError::TooLarge(width, height)),
    }
}

fn copy_pipe(mut reader: impl Read, mut writer: ChildStdin, shared: &SharedState) {
    // A broken pipe means that ffmpeg has exited, and its log gives the reason.
    if let Err(error) = io::copy(&mut reader, &mut writer)
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        *lock(&shared.pipe_error) = Some(error);
    }
}

/// Sends `None` on `headers` once the input is open, and then the video stream's header.
fn read_log(
    lines: impl Iterator<Item = String>,
    shared: &SharedState,
    headers: &Sender<Option<StreamHeader>>,
    frames: &Sender<FrameMetadata>,
) {
    // Send errors are ignored: the log must be drained even if the receiver has stopped.
    for line in lines {
        let mut log = lock(&shared.log);
        let previous_progress = (log.is_input_open, log.header.is_some());
        if let Some(metadata) = log.parse_line(&line) {
            let _ = frames.send(metadata);
        }
        if (log.is_input_open, log.header.is_some()) != previous_progress {
            let _ = headers.send(log.header.clone());
        }
    }
}

fn send_filter_graph(
    mut socket: &UnixStream,
    headers: &Receiver<Option<StreamHeader>>,
    every: NonZeroU32,
) -> Result<StreamHeader, VideoError> {
    let header = headers.recv().ok().and_then(|_| headers.recv_timeout(HEADER_TIMEOUT).ok()?);
    let header = header.unwrap_or_default();
    if header.is_text() {
        return Err(VideoError::UnknownFormat);
    }
    header.size.map(check_size).transpose()?;
    // These fail only if ffmpeg has exited, and its log gives the reason.
    let _ = socket.write_all(header.build_filter_graph(every).as_bytes());
    let _ = socket.shutdown(Shutdown::Write);
    Ok(header)
}

fn read_frames(
    socket: &UnixStream,
    header: &StreamHeader,
    frames: &Receiver<FrameMetadata>,
    shared: &SharedState,
    transport: Transport,
    every: NonZeroU32,
) -> Result<(), VideoError> {
    let converter = Some(header.colour_space).filter(|c| !c.is_srgb()).map(ColourConverter::new);
    let (format, is_segmented) = {
        let log = lock(&shared.log);
        (log.format.clone(), log.is_segmented())
    };
    let has_discontinuities = transport != Transport::Local && (is_segmented || format == "mpegts");
    let mut timeline = Timeline::new(every, has_discontinuities);
    let (mut pace, mut first_arrival, mut is_live) = (PaceDetector::default(), None, false);
    for metadata in frames {
        let Some(image) = read_image(socket, metadata.size, converter.as_ref())? else { break };
        let arrival = Instant::now();
        let wall_seconds = (arrival - *first_arrival.get_or_insert(arrival)).as_secs_f64();
        let (index, mut time) = timeline.advance_frame(&metadata);
        let liveness = get_declared_liveness(transport, &lock(&shared.log), time);
        is_live = is_live
            || liveness == Liveness::Live
            || (liveness == Liveness::Unknown && pace.record_arrival(&format, wall_seconds, time));
        *lock(&shared.is_live) = is_live;
        if is_live && format == "mpjpeg" {
            // Multipart JPEG has no timestamps, and cameras send it at any rate.
            time = wall_seconds;
        }
        let policy = match liveness {
            // A segment arrives in one burst, so its frames are dropped only once they are late.
            _ if is_live && is_segmented => OverflowPolicy::Replace {
                timeout: Duration::from_secs_f64((time - wall_seconds).clamp(0.0, 10.0)),
            },
            _ if is_live => OverflowPolicy::Replace { timeout: Duration::ZERO },
            Liveness::Unknown => OverflowPolicy::Block { capacity_bytes: READ_AHEAD_BYTES },
            _ => OverflowPolicy::Block { capacity_bytes: 0 },
        };
        let frame = Frame { index, time, rate: metadata.rate, image };
        if shared.queue.push(QueuedFrame { frame, arrival }, policy) {
            pace.clear_arrivals();
        }
    }
    Ok(())
}

/// Reads one frame's pixels. Returns `None` if ffmpeg exits before it has written them all.
fn read_image(
    socket: &UnixStream,
    size @ [width, height]: [u32; 2],
    converter: Option<&ColourConverter>,
) -> Result<Option<RgbImage>, VideoError> {
    let byte_count = check_size(size)? * if converter.is_some() { 6 } else { 3 };
    let mut bytes = Vec::with_capacity(byte_count);
    socket.take(byte_count as u64).read_to_end(&mut bytes)?;
    if let Some(converter) = converter {
        bytes = converter.convert_pixels(&bytes);
    }
    Ok(RgbImage::from_raw(width, height, bytes))
}
