//! The way in for `fuzz/`, which cannot see this module's private types.

use serde_json::json;

use super::Request;
use crate::config::{Config, PortSettings};
use crate::telemetry::capture::Record;

/// Reads `bytes` as a request, as the table of a port to add, and as the records of a capture.
/// It panics if one of them is taken and does not keep its meaning when it is written again.
pub fn fuzz_admin(bytes: &[u8]) {
    if let Ok(request) = serde_json::from_slice::<Request>(bytes) {
        let again: Request = serde_json::from_value(json!(request)).expect("it was a request");
        assert_eq!(json!(again), json!(request));
    }
    if let Ok(port) = PortSettings::parse(&String::from_utf8_lossy(bytes)) {
        let table = toml::to_string(&port).expect("it was read from TOML");
        assert_eq!(PortSettings::parse(&table).ok().as_ref(), Some(&port));
        _ = Config::default().with_port(port);
    }
    let mut records = bytes;
    while Record::read(&mut records).is_ok() {}
}
