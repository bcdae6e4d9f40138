//! Errors, with what DPDK logged about them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{CString, c_char, c_int};
use std::sync::{Mutex, PoisonError};
use std::{fmt, io};

const KEPT_LINES: usize = 256;

static LOG: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

/// Some drivers warn that they cannot reach secondary processes, of which there are none.
fn is_news(line: &str) -> bool {
    !line.is_empty() && !line.contains("mp action callback")
}

thread_local! {
    /// What DPDK has logged during the call that this thread is making.
    static CALL_LOG: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

fn keep(lines: impl IntoIterator<Item = String>) {
    let mut log = LOG.lock().unwrap_or_else(PoisonError::into_inner);
    for line in lines {
        if log.len() == KEPT_LINES {
            log.pop_front();
        }
        log.push_back(line);
    }
}

/// # Safety
/// `text` points to `len` readable bytes.
pub(crate) unsafe extern "C" fn keep_log(text: *const c_char, len: usize) {
    // SAFETY: the caller's promise.
    let text = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text.cast(), len) });
    let lines = text.lines().filter(|line| is_news(line));
    let mut lines = lines.map(|line| line.trim_end_matches('.').to_owned());
    // A thread that is ending has no call under way.
    _ = CALL_LOG.try_with(|log| log.borrow_mut().as_mut().map(|log| log.extend(&mut lines)));
    keep(lines);
}

/// The latest lines that DPDK has logged and that no call or [`Error`] has taken yet.
pub fn take_log() -> Vec<String> {
    LOG.lock().unwrap_or_else(PoisonError::into_inner).drain(..).collect()
}

/// Logs a failure that nobody is left to return to.
pub(crate) fn log_failure(what: &str, outcome: Result<(), Error>) {
    keep(outcome.err().map(|error| format!("cannot {what}: {error}")));
}

/// A failed call. DPDK's error numbers say little, so it carries the log as well.
#[derive(Debug)]
pub struct Error {
    cause: io::Error,
    log: Vec<String>,
}

impl Error {
    /// The kind of the error number.
    pub fn kind(&self) -> io::ErrorKind {
        self.cause.kind()
    }

    /// Whether a device was named that has several ports.
    pub fn is_ambiguous(&self) -> bool {
        self.cause.raw_os_error() == Some(libc::ENOTUNIQ)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.log.is_empty() {
            self.cause.fmt(f)
        } else {
            write!(f, "DPDK says: {}", self.log.join("; "))
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self { cause, log: Vec::new() }
    }
}

impl From<io::ErrorKind> for Error {
    fn from(kind: io::ErrorKind) -> Self {
        io::Error::from(kind).into()
    }
}

/// Makes a call that returns zero or an error number. An error has only the lines that DPDK logged
/// during that call, and on this thread.
pub(crate) fn check(call: impl FnOnce() -> c_int) -> Result<(), Error> {
    CALL_LOG.set(Some(Vec::new()));
    let (result, log) = (call(), CALL_LOG.take().unwrap_or_default());
    if result != 0 {
        return Err(Error { cause: io::Error::from_raw_os_error(result.abs()), log });
    }
    keep(log);
    Ok(())
}

pub(crate) fn c_string(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|error| io::Error::from(error).into())
}
