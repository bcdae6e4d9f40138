//! Why a command failed, in words for its user.

use std::fmt;
use std::process::ExitCode;

/// A message that names the cause and the cure.
#[derive(Debug, derive_more::Display, serde::Deserialize, serde::Serialize)]
pub enum Error {
    /// The command line or a file is wrong.
    Usage(String),
    /// The request is sound, but this host cannot carry it out.
    Host(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// An [`Error::Usage`], formatted.
macro_rules! usage {
    ($($text:tt)*) => { $crate::error::Error::Usage(format!($($text)*)) };
}

/// An [`Error::Host`], formatted.
macro_rules! failure {
    ($($text:tt)*) => { $crate::error::Error::Host(format!($($text)*)) };
}

pub(crate) use {failure, usage};

impl Error {
    pub fn exit_code(&self) -> ExitCode {
        match self {
            Self::Usage(_) => ExitCode::from(2),
            Self::Host(_) => ExitCode::FAILURE,
        }
    }

    /// Says what the error is about.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        match self {
            Self::Usage(message) => usage!("{subject}: {message}"),
            Self::Host(message) => failure!("{subject}: {message}"),
        }
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // The comparison is quadratic, and no name is this long.
    let word = word.chars().take(64).collect::<String>().to_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::jaro_winkler(&word, name), name));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

/// Some libraries give the cause of an error only as its source.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    itertools::Itertools::dedup(causes.map(ToString::to_string)).collect::<Vec<_>>().join(": ")
}
