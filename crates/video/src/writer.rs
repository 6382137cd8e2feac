//! Writes frames to an MP4 file.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::process::Stdio;
use std::thread::JoinHandle;

use passant_imaging::{Filter, RgbImage, paste, resize};

use crate::ffmpeg::{Ffmpeg, build_file_url, contains_text};
use crate::log::LogLine;
use crate::mp4::find_box;
use crate::{Frame, VideoError};

/// A longer gap between frames is shortened to this.
const MAX_GAP_SECONDS: f64 = 10.0;
/// The value of the encoder tag. Unlike a comment, a tool that edits the video replaces this tag,
/// so a user's edited copy is not marked.
const MARK: &str = "Written by Passant";
/// Players need 4:2:0 chroma, which needs even sides.
const OUTPUT_FILTERS: &str = "pad=ceil(iw/2)*2:ceil(ih/2)*2,\
    scale=out_color_matrix=bt709:out_range=tv,format=yuv420p,\
    setparams=range=tv:colorspace=bt709:color_primaries=bt709:color_trc=bt709";

/// Writes a silent BT.709 video at a constant rate. Frames are repeated or omitted to keep their
/// times.
pub struct Writer {
    ffmpeg: Ffmpeg,
    /// Returns the first error in ffmpeg's log.
    log_thread: Option<JoinHandle<Option<String>>>,
    size: (u32, u32),
    rate: f64,
    /// The output index at which `pending_image` starts, counting shortened gaps in full.
    output_index: f64,
    pending_image: Option<RgbImage>,
}

impl Writer {
    /// Replaces `path`, whatever its extension, with an MP4 of the size and rate of `first_frame`.
    pub fn create(path: &Path, first_frame: &Frame) -> Result<Self, VideoError> {
        let rate = first_frame.rate.filter(|rate| (0.1..=120.0).contains(rate)).unwrap_or(30.0);
        let size @ (width, height) = first_frame.image.dimensions();
        let mut ffmpeg = Ffmpeg::spawn("error", |command| {
            command.args([
                "-f",
                "rawvideo",
                "-pix_fmt",
                "rgb24",
                "-s",
                &format!("{width}x{height}"),
            ]);
            command.args(["-r", &rate.to_string(), "-i", "pipe:0", "-vf", OUTPUT_FILTERS]);
            command.args(["-colorspace", "bt709", "-color_primaries", "bt709"]);
            command.args(["-color_trc", "bt709", "-metadata", &format!("encoding_tool={MARK}")]);
            command.args(["-q:v", "3", "-preset", "veryfast", "-y", "-f", "mp4"]);
            command.arg(build_file_url(path)).stdin(Stdio::piped()).stdout(Stdio::null())
        })?;
        let errors = ffmpeg.take_log_lines().filter_map(|line| {
            let line = LogLine::parse(&line);
            line.is_error().then(|| line.text.to_owned())
        });
        // `reduce` drains the log, which `next` would not.
        let log_thread = Some(std::thread::spawn(move || errors.reduce(|first, _| first)));
        Ok(Self { ffmpeg, log_thread, size, rate, output_index: 0.0, pending_image: None })
    }

    /// Shows `frame` from its time until the next frame's. A frame of another size than the first
    /// is letterboxed.
    pub fn write(&mut self, frame: Frame) -> Result<(), VideoError> {
        let output_index = (frame.time * self.rate).round().max(self.output_index);
        let repeat_count = (output_index - self.output_index).min(MAX_GAP_SECONDS * self.rate);
        self.write_pending_image(repeat_count as usize)?;
        self.output_index = output_index;
        self.pending_image = Some(letterbox_image(frame.image, self.size));
        Ok(())
    }

    /// Completes the file, which cannot be played before.
    pub fn finish(mut self) -> Result<(), VideoError> {
        self.write_pending_image(1)?;
        self.wait_for_exit()
    }

    fn write_pending_image(&mut self, repeat_count: usize) -> Result<(), VideoError> {
        let (Some(image), Some(stdin)) = (&self.pending_image, &mut self.ffmpeg.0.stdin) else {
            return Ok(());
        };
        let result = (0..repeat_count).try_for_each(|_| stdin.write_all(image));
        result.or_else(|error| self.wait_for_exit().and(Err(VideoError::Failed(error.to_string()))))
    }

    fn wait_for_exit(&mut self) -> Result<(), VideoError> {
        // `wait` closes ffmpeg's standard input first.
        let status = self.ffmpeg.0.wait()?;
        match self.log_thread.take().and_then(|thread| thread.join().ok()?) {
            None if status.success() => Ok(()),
            cause => Err(VideoError::Failed(cause.unwrap_or(status.to_string()))),
        }
    }
}

/// Whether `file` is an MP4 that a [`Writer`] completed. It reads only a few box headers and the tags.
pub fn is_marked(mut file: impl Read + Seek) -> io::Result<bool> {
    const MAX_TAG_BYTES: u64 = 4096;
    let mut range = 0..file.seek(SeekFrom::End(0))?;
    for kind in [b"moov", b"udta"] {
        let Some(payload_range) = find_box(&mut file, range, kind)? else { return Ok(false) };
        range = payload_range;
    }
    let mut tags = Vec::new();
    file.seek(SeekFrom::Start(range.start))?;
    file.take(MAX_TAG_BYTES.min(range.end - range.start)).read_to_end(&mut tags)?;
    Ok(contains_text(&tags, MARK))
}

/// Scales `image` to fit `width` x `height` at its own aspect ratio, centred on black.
fn letterbox_image(image: RgbImage, (width, height): (u32, u32)) -> RgbImage {
    if image.dimensions() == (width, height) {
        return image;
    }
    let scale = f64::min(
        f64::from(width) / f64::from(image.width()),
        f64::from(height) / f64::from(image.height()),
    );
    let scale_side = |side, limit| ((f64::from(side) * scale).round() as u32).clamp(1, limit);
    let (new_width, new_height) =
        (scale_side(image.width(), width), scale_side(image.height(), height));
    let mut canvas = RgbImage::new(width, height);
    let scaled = resize(&image, new_width, new_height, Filter::Bilinear);
    paste(&mut canvas, &scaled, [(width - new_width) / 2, (height - new_height) / 2]);
    canvas
}
