//! Values that check themselves as they are read, so that an error can name its line.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use derive_more::Display;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// Reads and writes a type as a string, through `FromStr` and `Display`.
macro_rules! as_text {
    ($type:ty, $expecting:literal $(, const $parameter:ident: $kind:ty)?) => {
        impl<'de $(, const $parameter: $kind)?> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
                from.deserialize_str($crate::config::values::Text($expecting, str::parse))
            }
        }

        impl$(<const $parameter: $kind>)? serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
    };
}
pub(super) use as_text;

/// What is expected, and how to parse it.
pub(super) struct Text<T>(pub &'static str, pub fn(&str) -> Result<T, String>);

impl<T> Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.1(text).map_err(E::custom)
    }
}

/// The same for a value that may also be written as a whole number.
pub(super) struct NumberOrText<T>(pub Text<T>);

impl<T> Visitor<'_> for NumberOrText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Visitor::expecting(&self.0, f)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.0.visit_str(&number.to_string())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0.visit_str(text)
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, Serialize)]
pub struct Bounded<const MIN: usize, const MAX: usize>(pub usize);

/// A CPU, as the kernel numbers them.
pub type Cpu = Bounded<0, 1023>;

impl<const MIN: usize, const MAX: usize> FromStr for Bounded<MIN, MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().parse().ok().filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}"))
    }
}

impl<const MIN: usize, const MAX: usize> Visitor<'_> for Bounded<MIN, MAX> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a whole number from {MIN} to {MAX}")
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self, E> {
        number.to_string().parse().map_err(E::custom)
    }
}

impl<'de, const MIN: usize, const MAX: usize> Deserialize<'de> for Bounded<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_i64(Self(MIN))
    }
}

/// A multiple of `STEP`, from 0 to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "i64")]
pub(super) struct Multiple<const STEP: usize, const MAX: usize>(pub usize);

impl<const STEP: usize, const MAX: usize> TryFrom<i64> for Multiple<STEP, MAX> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let number = usize::try_from(number)
            .ok()
            .filter(|&number| number <= MAX && number.is_multiple_of(STEP));
        number.map(Self).ok_or_else(|| format!("expected a multiple of {STEP} from 0 to {MAX}"))
    }
}

/// A duration from `MIN_MILLIS` to a week.
#[derive(Clone, Copy, Debug, Display)]
#[display("{}", humantime::format_duration(*_0))]
pub struct Period<const MIN_MILLIS: u64>(pub Duration);

as_text!(Period<MIN_MILLIS>, "a duration in quotes, such as \"500ms\"", const MIN_MILLIS: u64);

impl<const MIN_MILLIS: u64> FromStr for Period<MIN_MILLIS> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = Duration::from_millis(MIN_MILLIS)..=Duration::from_hours(7 * 24);
        let duration = humantime::parse_duration(text).ok().filter(|value| range.contains(value));
        let [least, most] = [*range.start(), *range.end()].map(Self);
        duration.map(Self).ok_or_else(|| {
            format!("expected a duration with its unit, from \"{least}\" to \"{most}\"")
        })
    }
}

/// Where `/metrics` is served, if anywhere.
#[derive(Clone, Copy, Debug, Display)]
#[display("{}", _0.map_or("off".into(), |address| address.to_string()))]
pub struct MetricsAddress(pub Option<SocketAddr>);

as_text!(MetricsAddress, "an address in quotes, such as \"127.0.0.1:9464\", or \"off\"");

impl Default for MetricsAddress {
    fn default() -> Self {
        Self(Some((Ipv4Addr::LOCALHOST, 9464).into()))
    }
}

impl FromStr for MetricsAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = match text.strip_prefix("localhost:") {
            _ if text == "off" => return Ok(Self(None)),
            Some(port) => port.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into()),
            None => text.parse().ok(),
        };
        let expected = "expected an IP address and a port, such as 127.0.0.1:9464, or `off`";
        address.map(|address| Self(Some(address))).ok_or_else(|| expected.into())
    }
}

/// Where the switch's socket is, if it has one.
#[derive(Clone, Debug, Display)]
#[display("{}", _0.as_deref().unwrap_or("off".as_ref()).display())]
pub struct SocketPath(pub Option<PathBuf>);

as_text!(SocketPath, "a path in quotes, or \"off\"");

impl FromStr for SocketPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const MAX_BYTES: usize = 107;
        match text {
            "off" => Ok(Self(None)),
            _ if (1..=MAX_BYTES).contains(&text.len()) && !text.contains(char::is_control) => {
                Ok(Self(Some(text.into())))
            }
            _ => Err(format!(
                "a socket's path is 1 to {MAX_BYTES} bytes of printable text, or `off`"
            )),
        }
    }
}

/// Bits each second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BitRate(pub u64);

as_text!(BitRate, "a rate in quotes, such as \"10Gb/s\"");

impl FromStr for BitRate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) =
            text.trim().split_at(text.trim().find(char::is_alphabetic).unwrap_or(0));
        // A capital B would mean bytes.
        let scale = match unit.split_at_checked(1) {
            Some(("M" | "m", "b/s" | "bit/s" | "bps" | "bit")) => 1e6,
            Some(("G" | "g", "b/s" | "bit/s" | "bps" | "bit")) => 1e9,
            _ => f64::NAN,
        };
        let rate = number.trim().parse().unwrap_or(f64::NAN) * scale;
        let rate = (1e7..=8e11).contains(&rate).then(|| Self(rate.round() as u64));
        rate.ok_or_else(|| "expected a rate from \"10Mb/s\" to \"800Gb/s\"".into())
    }
}

impl fmt::Display for BitRate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 as f64 {
            rate @ 1e9.. => write!(f, "{}Gb/s", rate / 1e9),
            rate => write!(f, "{}Mb/s", rate / 1e6),
        }
    }
}
