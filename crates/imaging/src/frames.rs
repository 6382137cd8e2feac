//! Reads the frames or pages of a file or a pipe.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use crate::content::Format;
use crate::formats::byte_stream::ByteStream;
use crate::formats::jpeg::EncodedJpeg;
use crate::formats::{PendingFrame, PendingFrames, concatenated, gif, heif, tiff};
use crate::{Content, ImageError, PREFIX_BYTES, RgbImage, classify};

/// Larger images are refused from their header.
pub const MAX_PIXELS: u64 = 250_000_000;

/// Reads an image by its content, whatever its name, as the upright sRGB image that a viewer
/// shows. Of several frames or pages it reads the first; an animated GIF is [`ImageError::Video`].
pub fn open(path: impl AsRef<Path>) -> Result<RgbImage, ImageError> {
    Ok(FrameReader::open(path)?.take_first_frame()?.decode()?.0)
}

/// Like [`open`], for a file in memory.
pub fn decode(bytes: &[u8]) -> Result<RgbImage, ImageError> {
    Ok(FrameReader::from_reader(Cursor::new(bytes.to_vec()))?.take_first_frame()?.decode()?.0)
}

/// The width and height of what [`open`] returns, without decoding any pixels.
pub fn read_dimensions(path: impl AsRef<Path>) -> Result<(u32, u32), ImageError> {
    let file = Arc::new(File::open(path)?);
    let mut stream = ByteStream::new(Arc::clone(&file));
    let size = match Format::identify(stream.peek(Format::SIGNATURE_BYTES)?) {
        // This stops before the scan data, which is most of the file.
        Some(Format::Jpeg) => EncodedJpeg::read_header(&mut stream)?.into_frame()?.size,
        _ => FrameReader::from_stream(stream, Some(file))?.take_first_frame()?.size,
    };
    Ok(size.into())
}

/// One frame of an animation or a stream, or one page.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The position in the file, from 0.
    pub index: usize,
    /// When an animation shows this frame. Pages and concatenated images have no time.
    pub time_seconds: Option<f64>,
    /// Upright and in sRGB. The frames of one file may differ in size.
    pub image: RgbImage,
}

/// Iterates over every frame or page, decoding one at a time. It yields at least one item. A frame
/// that fails is an `Err` that uses up its index, and later frames follow if they can be located.
pub struct FrameReader {
    format: Option<Format>,
    source: PendingFrames,
    lookahead: VecDeque<Result<PendingFrame, ImageError>>,
    next_index: usize,
}

impl FrameReader {
    /// Opens a file and identifies its format. Nothing is decoded yet.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ImageError> {
        let file = Arc::new(File::open(path)?);
        Self::from_stream(ByteStream::new(Arc::clone(&file)), Some(file))
    }

    /// Reads from a pipe. JPEG, PNG, WebP and BMP images are held one at a time, so the pipe may
    /// be endless. Other formats are buffered whole. Either buffer is limited to 1 GiB.
    pub fn from_reader(pipe: impl Read + Send + 'static) -> Result<Self, ImageError> {
        Self::from_stream(ByteStream::new(pipe), None)
    }

    /// Whether another item follows. On a pipe this blocks until that frame has arrived.
    pub fn has_next(&mut self) -> bool {
        self.has_at_least(1)
    }

    /// Whether the frames are unrelated pages (TIFF, HEIF) and not a sequence in time.
    pub fn is_paged(&self) -> bool {
        matches!(self.format, Some(Format::Tiff | Format::Heif))
    }

    fn from_stream(mut stream: ByteStream, file: Option<Arc<File>>) -> Result<Self, ImageError> {
        let prefix = stream.peek(PREFIX_BYTES)?;
        match classify(prefix) {
            Content::Still | Content::Frames => {}
            Content::Video => return Err(ImageError::Video),
            Content::Unknown if prefix.is_empty() => return Err(ImageError::Empty),
            Content::Unknown => return Err(ImageError::NotAnImage),
        }
        let format = Format::identify(prefix);
        let source: PendingFrames = match format {
            Some(Format::Tiff) => tiff::locate_pages(match file {
                Some(file) if file.metadata()?.is_file() => tiff::Storage::File(file),
                _ => tiff::Storage::Memory(Arc::new(stream.read_remainder()?)),
            })?,
            Some(Format::Heif) => heif::locate_images(stream.read_remainder()?)?,
            Some(Format::Gif) => gif::locate_frames(stream.read_remainder()?)?,
            _ => concatenated::locate_frames(stream),
        };
        Ok(Self {
            format,
            source: Box::new(source.fuse()),
            lookahead: VecDeque::new(),
            next_index: 0,
        })
    }

    pub(crate) fn has_at_least(&mut self, frame_count: usize) -> bool {
        let missing_count = frame_count.saturating_sub(self.lookahead.len());
        self.lookahead.extend(self.source.by_ref().take(missing_count));
        if self.lookahead.is_empty() && self.next_index == 0 {
            let format = self.format.unwrap_or(Format::Jpeg);
            self.lookahead.push_back(Err(format.report_damage("it holds no image")));
        }
        self.lookahead.len() >= frame_count
    }

    pub(crate) fn take_first_frame(mut self) -> Result<PendingFrame, ImageError> {
        if self.format == Some(Format::Gif) && self.has_at_least(2) && self.lookahead[1].is_ok() {
            return Err(ImageError::Video);
        }
        self.has_next();
        self.lookahead.pop_front().unwrap_or(Err(ImageError::Empty))
    }
}

impl Iterator for FrameReader {
    type Item = Result<Frame, ImageError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.has_next();
        let decoded = self.lookahead.pop_front()?.and_then(PendingFrame::decode);
        let index = self.next_index;
        self.next_index += 1;
        Some(decoded.map(|(image, time_seconds)| Frame { index, time_seconds, image }))
    }
}
