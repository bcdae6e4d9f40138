//! The log of a running switch. Nobody who writes a line waits for standard error, which may be a
//! pipe that is not read, and a line that repeats is limited.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
use tracing::warn;

const QUEUED_LINES: usize = 1024;
/// In each period a line is written so often, and so many lines are in all.
const PERIOD: Duration = Duration::from_secs(10);
const MAX_REPEATS: usize = 10;
const MAX_LINES: usize = 500;
/// How long a process that is ending waits for its last lines to be taken.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

enum Message {
    Line(Vec<u8>),
    /// Dropping it says that all before it has been written.
    Flush(#[expect(dead_code, reason = "it is only dropped")] Sender<()>),
}

/// Each write is one whole line.
#[derive(Clone)]
pub struct Log {
    messages: Sender<Message>,
    lost: Arc<AtomicU64>,
}

impl Log {
    pub fn start() -> io::Result<Self> {
        // The lock of `io::stderr` would be held while the write waits, and a panic needs it.
        let out = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let ((messages, queue), lost) = (channel::bounded(QUEUED_LINES), Arc::default());
        let log = Self { messages, lost: Arc::clone(&lost) };
        std::thread::Builder::new()
            .name("log".into())
            .spawn(move || write_lines(&queue, out, &lost))?;
        Ok(log)
    }
}

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.messages.try_send(Message::Line(line.into())).is_err() {
            self.lost.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let ((done, written), deadline) = (channel::bounded(0), Instant::now() + FLUSH_PATIENCE);
        if self.messages.send_deadline(Message::Flush(done), deadline).is_ok() {
            _ = written.recv_deadline(deadline);
        }
        Ok(())
    }
}

fn write_lines(queue: &Receiver<Message>, mut out: File, lost: &AtomicU64) {
    loop {
        let (end, mut limiter) = (Instant::now() + PERIOD, Limiter::default());
        while Instant::now() < end {
            match queue.recv_deadline(end) {
                Ok(Message::Line(line)) if limiter.admits(&line) => _ = out.write_all(&line),
                Ok(_) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
        if limiter.left_out > 0 {
            warn!(
                "{} lines were left out of the log, because they repeated or were too many",
                limiter.left_out
            );
        }
        match lost.swap(0, Ordering::Relaxed) {
            0 => {}
            lines => {
                warn!("{lines} lines were left out of the log, because it was not read in time")
            }
        }
    }
}

#[derive(Default)]
struct Limiter {
    repeats: HashMap<Vec<u8>, usize>,
    written: usize,
    left_out: usize,
}

impl Limiter {
    fn admits(&mut self, line: &[u8]) -> bool {
        let after_time = line.splitn(2, |&byte| byte == b' ').last().unwrap_or_default();
        let is_admitted = line.starts_with(b"error: ")
            || self.written < MAX_LINES && {
                let repeats = self.repeats.entry(after_time.into()).or_default();
                *repeats += 1;
                *repeats <= MAX_REPEATS
            };
        self.written += usize::from(is_admitted);
        self.left_out += usize::from(!is_admitted);
        is_admitted
    }
}
