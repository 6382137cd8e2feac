//! A pipe whose blocking reads can be interrupted.

use std::io::{self, Cursor, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

const CHUNK_BYTES: usize = 1 << 16;
const QUEUED_CHUNK_COUNT: usize = 16;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Reads a pipe on another thread, and reports the end of the input once `stop` is set.
pub(super) struct InterruptiblePipe {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
    stop: Arc<AtomicBool>,
}

impl InterruptiblePipe {
    /// `open_pipe` runs on the other thread too, since opening a named pipe waits for its writer.
    pub fn spawn<R: Read>(
        open_pipe: impl FnOnce() -> io::Result<R> + Send + 'static,
        stop: Arc<AtomicBool>,
    ) -> Self {
        let (sender, chunks) = sync_channel(QUEUED_CHUNK_COUNT);
        std::thread::spawn(move || {
            let result = open_pipe().and_then(|mut pipe| {
                let mut buffer = vec![0; CHUNK_BYTES];
                loop {
                    let length = match pipe.read(&mut buffer) {
                        Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                        result => result?,
                    };
                    if length == 0 || sender.send(Ok(buffer[..length].to_vec())).is_err() {
                        return Ok(());
                    }
                }
            });
            if let Err(error) = result {
                // Sending fails only if the receiver has been dropped.
                let _ = sender.send(Err(error));
            }
        });
        Self { chunks, chunk: Cursor::default(), stop }
    }
}

impl Read for InterruptiblePipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64
            && !self.stop.load(Ordering::Relaxed)
        {
            match self.chunks.recv_timeout(POLL_INTERVAL) {
                Ok(chunk) => self.chunk = Cursor::new(chunk?),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.chunk.read(buffer)
    }
}
