//! The queue between the thread that reads ffmpeg's frames and their consumer.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::Frame;

/// A frame and the time at which ffmpeg delivered it.
pub(crate) struct QueuedFrame {
    pub frame: Frame,
    pub arrival: Instant,
}

/// What a new frame does when the consumer is behind.
#[derive(Clone, Copy)]
pub(crate) enum OverflowPolicy {
    /// It waits until the queue is empty or holds at most `capacity_bytes` of pixels with it.
    Block { capacity_bytes: usize },
    /// It waits up to `timeout` for the queue to empty, and then replaces the queued frames.
    Replace { timeout: Duration },
}

pub(crate) enum PopResult {
    Frame(QueuedFrame),
    TimedOut,
    Closed,
}

#[derive(Default)]
pub(crate) struct FrameQueue {
    state: Mutex<QueueState>,
    changed: Condvar,
}

#[derive(Default)]
struct QueueState {
    frames: VecDeque<QueuedFrame>,
    byte_count: usize,
    is_closed: bool,
}

impl FrameQueue {
    /// Appends `item`, and returns whether the queue was full.
    pub fn push(&self, item: QueuedFrame, policy: OverflowPolicy) -> bool {
        let frame_bytes = item.frame.image.len();
        let (capacity_bytes, timeout) = match policy {
            OverflowPolicy::Block { capacity_bytes } => (capacity_bytes, Duration::MAX),
            OverflowPolicy::Replace { timeout } => (0, timeout),
        };
        let is_full = |state: &mut QueueState| {
            !state.is_closed
                && !state.frames.is_empty()
                && state.byte_count + frame_bytes > capacity_bytes
        };
        let mut state = self.lock_state();
        let was_full = is_full(&mut state);
        (state, _) = self.changed.wait_timeout_while(state, timeout, is_full).expect(NO_PANIC);
        if is_full(&mut state) {
            state.frames.clear();
            state.byte_count = 0;
        }
        if !state.is_closed {
            state.byte_count += frame_bytes;
            state.frames.push_back(item);
            self.changed.notify_all();
        }
        was_full
    }

    /// Removes the oldest frame. A closed queue still gives the frames that it holds.
    pub fn pop(&self, timeout: Duration) -> PopResult {
        let is_waiting = |state: &mut QueueState| state.frames.is_empty() && !state.is_closed;
        let (mut state, _) = self
            .changed
            .wait_timeout_while(self.lock_state(), timeout, is_waiting)
            .expect(NO_PANIC);
        match state.frames.pop_front() {
            Some(item) => {
                state.byte_count -= item.frame.image.len();
                self.changed.notify_all();
                PopResult::Frame(item)
            }
            None if state.is_closed => PopResult::Closed,
            None => PopResult::TimedOut,
        }
    }

    /// Wakes both sides. Later frames are discarded.
    pub fn close(&self) {
        self.lock_state().is_closed = true;
        self.changed.notify_all();
    }

    fn lock_state(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().expect(NO_PANIC)
    }
}

pub(crate) const NO_PANIC: &str = "no thread of the reader panics";
