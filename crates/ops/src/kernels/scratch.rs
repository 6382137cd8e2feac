//! Scratch buffers that are aligned to cache lines and reused between calls.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut, Range};

use super::simd::MAX_LANES;

/// An f32 buffer that starts at a cache line boundary.
#[derive(Default)]
pub struct AlignedBuffer {
    values: Vec<f32>,
    aligned_range: Range<usize>,
}

impl AlignedBuffer {
    /// Sets the length. The contents are then unspecified.
    pub fn resize(&mut self, length: usize) {
        if self.values.len() < length + MAX_LANES {
            self.values = vec![0.0; length + MAX_LANES];
        }
        let start = self.values.as_ptr().align_offset(MAX_LANES * size_of::<f32>()).min(MAX_LANES);
        self.aligned_range = start..start + length;
    }
}

impl Deref for AlignedBuffer {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.values[self.aligned_range.clone()]
    }
}

impl DerefMut for AlignedBuffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.values[self.aligned_range.clone()]
    }
}

thread_local! {
    /// A stack, so that the most recently used buffer, which is still cached, is reused first.
    static BUFFER_POOL: RefCell<Vec<AlignedBuffer>> = const { RefCell::new(Vec::new()) };
}

/// A buffer from this thread's pool, which returns to the pool on drop.
pub struct ScratchBuffer(pub AlignedBuffer);

impl ScratchBuffer {
    /// Returns a buffer of `length` unspecified values.
    pub fn new(length: usize) -> Self {
        let mut buffer = BUFFER_POOL.with_borrow_mut(Vec::pop).unwrap_or_default();
        buffer.resize(length);
        Self(buffer)
    }
}

impl Drop for ScratchBuffer {
    fn drop(&mut self) {
        BUFFER_POOL.with_borrow_mut(|pool| pool.push(std::mem::take(&mut self.0)));
    }
}
