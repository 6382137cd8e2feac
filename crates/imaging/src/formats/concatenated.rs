//! Splits a stream of concatenated JPEG, PNG, WebP or BMP files, such as MJPEG. A single file is a
//! stream of one. The auxiliary images that cameras append to a JPEG are not frames.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use super::byte_stream::ByteStream;
use super::jpeg::{EncodedJpeg, JpegHeader};
use super::{PendingFrames, bmp, png, webp, wrap_single_frame};
use crate::ImageError;
use crate::content::Format;

/// Enough for the name and the length field of a block in a Samsung trailer.
const GAP_TAIL_BYTES: usize = 64;

pub fn locate_frames(stream: ByteStream) -> PendingFrames {
    let mut splitter = Some(Splitter { stream, previous: None });
    let files = std::iter::from_fn(move || match splitter.as_mut()?.read_next_file() {
        Ok(frames) => frames,
        Err(error) => {
            // After a failed read, the position in the stream is unknown.
            splitter = None;
            Some(wrap_single_frame(Err(error)))
        }
    });
    Box::new(files.flatten())
}

struct Splitter {
    stream: ByteStream,
    /// The last frame, if it was a JPEG. Its `auxiliary_count` counts down as images are skipped.
    previous: Option<JpegHeader>,
}

/// What lies between the end of one image and the start of the next.
#[derive(Clone, Copy, PartialEq)]
enum Gap {
    /// Nothing, padding, multipart headers, or a trailer whose end was recognised.
    Separator,
    /// Binary data of an unknown kind, which may contain the image.
    Binary,
    /// The header of a block in a Samsung trailer, whose payload is the image.
    BlockHeader,
}

impl Splitter {
    fn read_next_file(&mut self) -> Result<Option<PendingFrames>, ImageError> {
        while let Some((format, gap)) = self.find_signature()? {
            let stream = &mut self.stream;
            let frames = match format {
                Format::Png => png::locate_frames(png::read_file(stream)?),
                Format::WebP => webp::locate_frames(webp::read_file(stream)?),
                Format::Bmp => bmp::locate_frames(bmp::read_file(stream)?),
                _ => {
                    let jpeg = EncodedJpeg::read(stream)?;
                    if self.is_auxiliary(&jpeg.header, gap) {
                        continue;
                    }
                    self.previous = Some(jpeg.header);
                    return Ok(Some(wrap_single_frame(jpeg.into_frame())));
                }
            };
            // A PNG inside a JPEG's trailer is a mask or a depth map.
            if gap == Gap::Separator || self.previous.is_none() {
                self.previous = None;
                return Ok(Some(frames.unwrap_or_else(|error| wrap_single_frame(Err(error)))));
            }
        }
        Ok(None)
    }

    /// Whether `image` belongs to the previous frame as its gain map, depth map, other stereo view
    /// or preview, or is a chance match of the signature in binary data.
    fn is_auxiliary(&mut self, image: &JpegHeader, gap: Gap) -> bool {
        if gap == Gap::BlockHeader || (gap == Gap::Binary && image.size.is_none()) {
            return true;
        }
        let Some(previous) = &mut self.previous else { return false };
        if previous.auxiliary_count > 0 && image.auxiliary_count == 0 {
            previous.auxiliary_count -= 1;
            return true;
        }
        // Some cameras append a preview without declaring it.
        let is_embedded =
            gap == Gap::Binary || (previous.orientation.is_some() && !image.has_metadata);
        let is_smaller =
            image.size.zip(previous.size).is_some_and(|(a, b)| a[0] < b[0] && a[1] < b[1]);
        is_embedded && is_smaller && image.orientation.is_none()
    }

    /// Advances to the next image signature.
    fn find_signature(&mut self) -> io::Result<Option<(Format, Gap)>> {
        let (mut gap, mut tail) = (Gap::Separator, VecDeque::new());
        loop {
            let upcoming = self.stream.peek(Format::SIGNATURE_BYTES)?;
            let Some(&byte) = upcoming.first() else { return Ok(None) };
            match Format::identify(upcoming) {
                Some(format @ (Format::Jpeg | Format::Png | Format::WebP)) => {
                    let is_block = ends_with_block_header(tail.make_contiguous());
                    return Ok(Some((format, if is_block { Gap::BlockHeader } else { gap })));
                }
                // This signature is too short to search for in other data.
                Some(Format::Bmp) if tail.is_empty() => return Ok(Some((Format::Bmp, gap))),
                _ if upcoming.get(4..8) == Some(b"ftyp") && self.skip_boxes()? => {
                    gap = Gap::Separator;
                    continue;
                }
                _ => self.stream.consume(1),
            }
            if tail.len() == GAP_TAIL_BYTES {
                tail.pop_front();
            }
            tail.push_back(byte);
            if byte == b'T' && tail.make_contiguous().ends_with(b"SEFT") {
                gap = Gap::Separator;
            } else if !matches!(byte, 0 | 0xFF | b'\t' | b'\n' | b'\r' | b' '..=b'~') {
                gap = Gap::Binary;
            }
        }
    }

    /// Skips the MP4 clip of a motion photo, which may hold JPEG frames. Returns whether it did.
    fn skip_boxes(&mut self) -> io::Result<bool> {
        let mut has_skipped = false;
        while let Some(size) = parse_box_size(self.stream.peek(16)?) {
            io::copy(&mut (&mut self.stream).take(size), &mut io::sink())?;
            has_skipped = true;
        }
        Ok(has_skipped)
    }
}

fn parse_box_size(header: &[u8]) -> Option<u64> {
    let (size, rest) = header.split_first_chunk()?;
    let (box_type, rest) = rest.split_first_chunk::<4>()?;
    let size = match u32::from_be_bytes(*size) {
        0 => u64::MAX,
        1 => u64::from_be_bytes(*rest.first_chunk()?),
        size => size.into(),
    };
    (size >= 8 && box_type.iter().all(u8::is_ascii_lowercase)).then_some(size)
}

/// Whether `tail` ends with a name that follows its own length as a little-endian `u32`.
fn ends_with_block_header(tail: &[u8]) -> bool {
    let name_length = tail.iter().rev().take_while(|byte| byte.is_ascii_graphic()).count();
    name_length >= 4
        && tail[..tail.len() - name_length].ends_with(&(name_length as u32).to_le_bytes())
}
