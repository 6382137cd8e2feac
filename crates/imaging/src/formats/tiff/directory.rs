//! TIFF's chain of image file directories, and a view of the file with some entries replaced.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tiff::tags::Tag;

use crate::exif::ByteOrder;

const LONG_FIELD_TYPE: u64 = 4;

#[derive(Clone)]
pub enum Storage {
    File(Arc<File>),
    Memory(Arc<Vec<u8>>),
}

/// Reads a file as if `patches`, each an offset and its bytes, had been written to it.
#[derive(Clone)]
pub struct PatchedFile {
    storage: Storage,
    position: u64,
    patches: Vec<(u64, Vec<u8>)>,
}

#[derive(Clone)]
pub struct Directory {
    file: PatchedFile,
    order: ByteOrder,
    /// The size of an offset or a value count: 4 bytes, or 8 in BigTIFF.
    word_size: usize,
    entries_offset: u64,
    entries: Vec<u8>,
    /// The offset of the next directory, or 0 after the last.
    pub next_offset: u64,
}

impl Directory {
    /// An empty directory whose `next_offset` is that of the file's first directory.
    pub fn read_header(storage: Storage) -> io::Result<Self> {
        let mut file = PatchedFile { storage, position: 0, patches: Vec::new() };
        let signature = file.read_range(0, 4)?;
        let order = ByteOrder::from_header(&signature).ok_or(io::ErrorKind::InvalidData)?;
        let word_size = if order.read(&signature[2..]) == 43 { 8 } else { 4 };
        let next_offset = order.read(&file.read_range(word_size as u64, word_size)?);
        Ok(Self { file, order, word_size, entries_offset: 0, entries: Vec::new(), next_offset })
    }

    pub fn read_next(&self) -> io::Result<Self> {
        let Self { order, word_size, next_offset: offset, .. } = *self;
        let mut file = PatchedFile { patches: Vec::new(), ..self.file.clone() };
        let count_size = if word_size == 8 { 8 } else { 2 };
        let entry_count = u16::try_from(order.read(&file.read_range(offset, count_size)?))
            .map_err(|_| io::Error::other("a directory has more than 65,535 entries"))?;
        let entries_offset = offset + count_size as u64;
        let entries_size = usize::from(entry_count) * self.get_entry_size();
        let mut entries = file.read_range(entries_offset, entries_size + word_size)?;
        let next_offset = order.read(&entries.split_off(entries_size));
        // With the header pointing here, a decoder opens this directory in constant time.
        file.patches.push((word_size as u64, order.write(offset, word_size)));
        Ok(Self { file, order, word_size, entries_offset, entries, next_offset })
    }

    /// The value of a tag that holds one integer.
    pub fn get_integer(&self, tag: Tag) -> Option<u32> {
        let (_, entry) = self.find_entry(tag)?;
        self.order.read_scalar(&entry[2..4], &entry[4 + self.word_size..])?.try_into().ok()
    }

    /// Makes an existing entry read as the single integer `value` in [`Self::open_view`].
    pub fn override_integer(&mut self, tag: Tag, value: u32) {
        let Some((index, _)) = self.find_entry(tag) else { return };
        let fields = [(LONG_FIELD_TYPE, 2), (1, self.word_size), (value.into(), 4)];
        let bytes = fields.map(|(field, byte_count)| self.order.write(field, byte_count)).concat();
        let offset = self.entries_offset + (index * self.get_entry_size()) as u64 + 2;
        self.file.patches.push((offset, bytes));
    }

    /// The file, with this directory as its first.
    pub fn open_view(&self) -> io::BufReader<PatchedFile> {
        io::BufReader::new(PatchedFile { position: 0, ..self.file.clone() })
    }

    fn get_entry_size(&self) -> usize {
        4 + 2 * self.word_size
    }

    fn find_entry(&self, tag: Tag) -> Option<(usize, &[u8])> {
        let mut entries = self.entries.chunks_exact(self.get_entry_size()).enumerate();
        entries.find(|(_, entry)| self.order.read(&entry[..2]) == u64::from(tag.to_u16()))
    }
}

impl PatchedFile {
    fn read_range(&mut self, offset: u64, byte_count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; byte_count];
        self.position = offset;
        self.read_exact(&mut bytes).map(|()| bytes)
    }
}

impl Read for PatchedFile {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let start = self.position;
        let read_count = match &self.storage {
            Storage::File(file) => file.read_at(output, start)?,
            Storage::Memory(bytes) => {
                bytes.get(start as usize..).unwrap_or_default().read(output)?
            }
        };
        self.position += read_count as u64;
        for (patch_offset, bytes) in &self.patches {
            for (offset, byte) in (*patch_offset..).zip(bytes) {
                if (start..self.position).contains(&offset) {
                    output[(offset - start) as usize] = *byte;
                }
            }
        }
        Ok(read_count)
    }
}

impl Seek for PatchedFile {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let (base, distance) = match (target, &self.storage) {
            (SeekFrom::Start(offset), _) => (offset, 0),
            (SeekFrom::Current(distance), _) => (self.position, distance),
            (SeekFrom::End(distance), Storage::File(file)) => (file.metadata()?.len(), distance),
            (SeekFrom::End(distance), Storage::Memory(bytes)) => (bytes.len() as u64, distance),
        };
        self.position = base.checked_add_signed(distance).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
