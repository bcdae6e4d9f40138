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
    /// One of those, of a kind that programs may want to tell apart.
    #[display("{_1}")]
    #[serde(untagged, serialize_with = "without_code", skip_deserializing)]
    Coded(Code, Box<Self>),
}

fn without_code<S: serde::Serializer>(
    _: &Code,
    error: &Error,
    to: S,
) -> std::result::Result<S::Ok, S::Error> {
    serde::Serialize::serialize(error, to)
}

/// What kind of error it is. A later release may add more.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The line is no request that this switch knows.
    BadRequest,
    /// A value is wrong, by itself or with the others.
    Invalid,
    /// No port has that name.
    NoSuchPort,
    /// A port has that name or that device already.
    Exists,
    /// The switch cannot make that change while it runs.
    NeedsRestart,
    /// There is no state directory, or it cannot be written.
    NotSaved,
    /// The same request may succeed later.
    Busy,
    /// The request is sound, but this host cannot carry it out.
    #[serde(other)]
    Failed,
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
            Self::Coded(_, error) => error.exit_code(),
        }
    }

    pub fn with_code(self, code: Code) -> Self {
        Self::Coded(code, self.into())
    }

    pub fn code(&self) -> Code {
        match self {
            Self::Usage(_) => Code::Invalid,
            Self::Host(_) => Code::Failed,
            Self::Coded(code, _) => *code,
        }
    }

    /// The error that a switch has sent.
    pub fn received(code: Code, message: String) -> Self {
        let is_ours = !matches!(code, Code::NotSaved | Code::Busy | Code::Failed);
        if is_ours { Self::Usage(message) } else { Self::Host(message) }.with_code(code)
    }

    /// Says what the error is about.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        match self {
            Self::Usage(message) => usage!("{subject}: {message}"),
            Self::Host(message) => failure!("{subject}: {message}"),
            Self::Coded(code, error) => error.about(subject).with_code(code),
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
