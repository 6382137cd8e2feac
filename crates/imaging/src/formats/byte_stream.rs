//! A buffered reader with lookahead, for inputs that cannot seek.

use std::io::{self, BufRead, ErrorKind, Read};

use crate::ImageError;

/// The limit on the encoded bytes that are held in memory for one image.
pub const MAX_ENCODED_BYTES: u64 = 1 << 30;
const BUFFER_BYTES: usize = 16 << 10;

pub struct ByteStream {
    reader: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    /// The unconsumed bytes are `buffer[start..end]`.
    start: usize,
    end: usize,
}

impl ByteStream {
    pub fn new(reader: impl Read + Send + 'static) -> Self {
        Self { reader: Box::new(reader), buffer: vec![0; BUFFER_BYTES], start: 0, end: 0 }
    }

    /// The next `byte_count` bytes, or fewer at the end of the input, without consuming them.
    pub fn peek(&mut self, byte_count: usize) -> io::Result<&[u8]> {
        while self.end - self.start < byte_count {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            match self.reader.read(&mut self.buffer[self.end..]) {
                Ok(0) => break,
                Ok(read_count) => self.end += read_count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(&self.buffer[self.start..self.end.min(self.start + byte_count)])
    }

    /// Appends `byte_count` bytes to `output`. Returns false if the input ends first.
    pub fn append_to(&mut self, output: &mut Vec<u8>, byte_count: u64) -> Result<bool, ImageError> {
        let allowed_count = (MAX_ENCODED_BYTES + 1).saturating_sub(output.len() as u64);
        let read_count = self.take(byte_count.min(allowed_count)).read_to_end(output)?;
        if output.len() as u64 > MAX_ENCODED_BYTES {
            return Err(ImageError::TooManyBytes);
        }
        Ok(read_count as u64 == byte_count)
    }

    /// Puts `byte` back in front of the unconsumed bytes.
    pub fn unread_byte(&mut self, byte: u8) {
        if self.start == 0 {
            self.buffer.insert(0, byte);
            self.end += 1;
        } else {
            self.start -= 1;
            self.buffer[self.start] = byte;
        }
    }

    pub fn read_remainder(&mut self) -> Result<Vec<u8>, ImageError> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes, u64::MAX)?;
        Ok(bytes)
    }
}

impl Read for ByteStream {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let read_count = self.fill_buf()?.read(output)?;
        self.consume(read_count);
        Ok(read_count)
    }
}

impl BufRead for ByteStream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.peek(1)?;
        Ok(&self.buffer[self.start..self.end])
    }

    fn consume(&mut self, byte_count: usize) {
        self.start += byte_count;
    }
}
