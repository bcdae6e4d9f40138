//! `GET /metrics`, for Prometheus.

mod families;
mod http;

use std::net::{SocketAddr, TcpListener};
use std::sync::Weak;

use prometheus::TextEncoder;

use crate::error::{Result, failure, usage};
use crate::live::Monitor;

/// An address that is ours, and at which nothing answers yet.
pub struct MetricsServer(TcpListener);

impl MetricsServer {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        TcpListener::bind(address).map(Self).map_err(|error| {
            let problem = format!("cannot serve metrics at {address}: {error}");
            let cure = "Choose another address with --metrics, or `--metrics off`";
            match error.kind() {
                std::io::ErrorKind::AddrNotAvailable => usage!("{problem}. {cure}"),
                _ => failure!("{problem}. {cure}"),
            }
        })
    }

    /// Answers in the background for as long as the process lives. Returns the address.
    pub fn serve(self, monitor: Weak<Monitor>) -> Result<SocketAddr> {
        let render = move || {
            let status = monitor.upgrade()?.status();
            TextEncoder::new().encode_to_string(&families::of(&status)).ok()
        };
        let address = self.0.local_addr();
        http::serve(self.0, render)
            .and(address)
            .map_err(|error| failure!("cannot serve metrics: {error}"))
    }
}
