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
    Flush(Sender<()>),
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
        let write = move || write_lines(&queue, out, &lost);
        std::thread::Builder::new().name("log".into()).spawn(write)?;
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
                Ok(Message::Flush(_done)) => limiter.write_last_repeats(&mut out),
                Ok(Message::Line(_)) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
        limiter.write_last_repeats(&mut out);
        if let lines @ 1.. = limiter.left_out {
            warn!("{lines} lines were left out of the log, because they repeated or were too many");
        }
        if let lines @ 1.. = lost.swap(0, Ordering::Relaxed) {
            warn!("{lines} lines were left out of the log, because it was not read in time");
        }
    }
}

#[derive(Default)]
struct Limiter {
    repeats: HashMap<Vec<u8>, usize>,
    /// The latest of each line that has been left out for repeating, oldest first.
    last_repeats: Vec<Vec<u8>>,
    written: usize,
    left_out: usize,
}

fn after_time(line: &[u8]) -> &[u8] {
    line.splitn(2, |&byte| byte == b' ').last().unwrap_or_default()
}

impl Limiter {
    /// The error that ends the process is never left out.
    fn admits(&mut self, line: &[u8]) -> bool {
        let text = after_time(line);
        let repeats = self.repeats.get(text).copied().unwrap_or(0);
        if repeats == MAX_REPEATS {
            self.last_repeats.retain(|other| after_time(other) != text);
            self.last_repeats.push(line.into());
        } else if self.written < MAX_LINES || line.starts_with(b"error: ") {
            self.repeats.insert(text.into(), repeats + 1);
            self.written += 1;
            return true;
        }
        self.left_out += 1;
        false
    }

    /// Otherwise the last word on a link that has flapped could be the wrong one.
    fn write_last_repeats(&mut self, out: &mut impl Write) {
        self.left_out -= self.last_repeats.len();
        self.last_repeats.drain(..).for_each(|line| _ = out.write_all(&line));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flapping_link_is_limited_and_ends_in_its_last_state() {
        let (mut limiter, mut out) = (Limiter::default(), Vec::new());
        for time in 0..101 {
            let line = format!("{time} {}\n", ["down", "up"][time % 2]);
            out.extend(line.bytes().filter(|_| time < 2 * MAX_REPEATS));
            assert_eq!(limiter.admits(line.as_bytes()), time < 2 * MAX_REPEATS);
        }
        limiter.write_last_repeats(&mut out);
        assert!(out.ends_with(b"19 up\n99 up\n100 down\n") && limiter.left_out == 79);
    }
}
