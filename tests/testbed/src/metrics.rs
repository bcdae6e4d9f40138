//! Reading a `/metrics` page.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

/// The body of a page, which must be there.
pub fn http(address: SocketAddr, path: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    match reply.split_once("\r\n\r\n") {
        Some((head, body)) if head.contains(" 200 ") => Ok(body.into()),
        _ => Err(io::Error::other(reply)),
    }
}

/// A page's text.
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series `osmosis_{name}` whose labels have these `values`. There must be one.
    /// Fractions are rounded up.
    pub fn sum(&self, name: &str, values: &[&str]) -> u64 {
        let sample = |line: &str| {
            let (labels, value) =
                line.strip_prefix("osmosis_")?.strip_prefix(name)?.rsplit_once(' ')?;
            let is_named = labels.is_empty() || labels.starts_with('{');
            let matches = values.iter().all(|value| labels.contains(&format!("=\"{value}\"")));
            (is_named && matches).then(|| value.parse::<f64>().unwrap().ceil() as u64)
        };
        self.0
            .lines()
            .filter_map(sample)
            .reduce(|a, b| a + b)
            .unwrap_or_else(|| panic!("no {name} {values:?}"))
    }
}
