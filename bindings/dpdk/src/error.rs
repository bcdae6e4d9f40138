//! Errors, with what DPDK logged about them.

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

/// # Safety
/// `text` points to `len` readable bytes.
pub(crate) unsafe extern "C" fn keep_log(text: *const c_char, len: usize) {
    // SAFETY: the caller's promise.
    let text = unsafe { std::slice::from_raw_parts(text.cast(), len) };
    let mut log = LOG.lock().unwrap_or_else(PoisonError::into_inner);
    for line in String::from_utf8_lossy(text).lines().filter(|line| is_news(line)) {
        if log.len() == KEPT_LINES {
            log.pop_front();
        }
        log.push_back(line.trim_end_matches('.').to_owned());
    }
}

/// The latest lines that DPDK has logged and that no call or [`Error`] has taken yet.
pub fn take_log() -> Vec<String> {
    LOG.lock().unwrap_or_else(PoisonError::into_inner).drain(..).collect()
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

pub(crate) fn check(result: c_int) -> Result<(), Error> {
    match result {
        0 => Ok(()),
        _ => Err(Error { cause: io::Error::from_raw_os_error(result.abs()), log: take_log() }),
    }
}

pub(crate) fn c_string(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|error| Error { cause: error.into(), log: Vec::new() })
}
