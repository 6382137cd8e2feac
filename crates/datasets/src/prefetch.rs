//! Results computed ahead on worker threads and yielded in order.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

/// An iterator over `work(0)`, `work(1)` and so on. Each worker is at most two results ahead of the
/// reader, so memory does not grow with the amount of work.
pub struct Prefetch<T> {
    workers: Vec<(Receiver<T>, JoinHandle<()>)>,
    remaining: std::ops::Range<usize>,
}

impl<T: Send + 'static> Prefetch<T> {
    /// Starts `workers` threads on `count` items.
    pub fn new(
        count: usize,
        workers: usize,
        work: impl Fn(usize) -> T + Send + Sync + 'static,
    ) -> Self {
        let (work, workers) = (Arc::new(work), workers.max(1).min(count));
        let spawn_worker = |first| {
            let (work, (sender, receiver)) = (work.clone(), sync_channel(1));
            let worker = std::thread::spawn(move || {
                // Sending fails once the receiver is dropped.
                let _ = (first..count).step_by(workers).try_for_each(|i| sender.send(work(i)));
            });
            (receiver, worker)
        };
        Self { workers: (0..workers).map(spawn_worker).collect(), remaining: 0..count }
    }
}

/// Maps `items` through `function` on one thread for each core, and yields the results in order.
pub(crate) fn map_in_chunks<I: Send + Sync + 'static, T: Send + 'static>(
    items: Vec<I>,
    function: impl Fn(&I) -> T + Send + Sync + 'static,
) -> std::iter::Flatten<Prefetch<Vec<T>>> {
    const CHUNK_SIZE: usize = 64;
    let chunk_count = items.len().div_ceil(CHUNK_SIZE);
    let map_chunk = move |chunk: usize| -> Vec<T> {
        items[chunk * CHUNK_SIZE..].iter().take(CHUNK_SIZE).map(&function).collect()
    };
    Prefetch::new(chunk_count, crate::loader::default_workers(), map_chunk).flatten()
}

impl<T> Iterator for Prefetch<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let worker_index = self.remaining.next()? % self.workers.len();
        Some(self.workers[worker_index].0.recv().expect("a prefetching thread panicked"))
    }
}

impl<T> Drop for Prefetch<T> {
    fn drop(&mut self) {
        for (receiver, worker) in self.workers.drain(..) {
            drop(receiver);
            // A worker's panic has been reported already.
            let _ = worker.join();
        }
    }
}
