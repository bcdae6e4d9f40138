//! Errors, as CNI has them.

/// Those below 100 are the specification's.
#[derive(Clone, Copy)]
pub enum Code {
    Version = 1,
    Environment = 4,
    Io = 5,
    Undecodable = 6,
    Configuration = 7,
    TryLater = 11,
    Failed = 100,
}

#[derive(serde::Deserialize)]
pub struct Error {
    pub code: u32,
    pub msg: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Code {
    pub fn error(self, message: impl Into<String>) -> Error {
        Error { code: self as u32, msg: message.into() }
    }
}
