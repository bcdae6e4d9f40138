//! Frame sizes, as the RFCs count them.

use std::fmt;
use std::str::FromStr;

use dataplane::frame::ethernet::HEADER;

/// A NIC adds it, and a virtual device has none.
const CHECK_SEQUENCE: usize = 4;
const MAX: usize = 9018;
/// Seven short frames, four middling and a long one.
const IMIX: [usize; 12] = [64, 594, 64, 64, 594, 64, 1518, 64, 594, 64, 64, 594];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Size {
    Bytes(usize),
    Imix,
}

impl Size {
    pub const LEAST: Self = Self::Bytes(64);

    /// Of the frames in buffers, in turn.
    pub fn lens(self) -> Vec<usize> {
        match self {
            Self::Bytes(bytes) => vec![bytes - CHECK_SEQUENCE],
            Self::Imix => IMIX.map(|bytes| bytes - CHECK_SEQUENCE).into(),
        }
    }

    pub fn mtu(self) -> usize {
        self.lens().into_iter().fold(HEADER, usize::max) - HEADER
    }

    pub fn mean(self) -> f64 {
        let lens = self.lens();
        lens.iter().sum::<usize>() as f64 / lens.len() as f64 + CHECK_SEQUENCE as f64
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = text.trim().parse().ok().map(Self::Bytes);
        let bytes = bytes.filter(|size| (Self::LEAST..=Self::Bytes(MAX)).contains(size));
        let imix = text.trim().eq_ignore_ascii_case("imix").then_some(Self::Imix);
        bytes.or(imix).ok_or_else(|| format!("expected a size from 64 to {MAX}, or `imix`"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => bytes.fmt(f),
            Self::Imix => f.write_str("imix"),
        }
    }
}
