//! `GET /metrics` for Prometheus, and `/readyz` and `/healthz` for whatever supervises the switch.

mod families;
mod family;
mod http;
mod messages;
mod network;
mod protocols;

use std::net::{SocketAddr, TcpListener};

use itertools::Itertools;
use prometheus::TextEncoder;

use self::http::Page;
use super::Server;
use crate::error::{Result, failure, usage};
use crate::runtime::{Handle, Switch};

/// An address that is ours, and at which nothing answers yet.
pub struct MetricsServer(pub TcpListener);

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
    pub fn serve(self, server: &Server) -> Result<SocketAddr> {
        let (address, switch) = (self.0.local_addr(), server.manager.switch.clone());
        http::serve(self.0, server.gate.clone(), move |page| render(&switch, page))
            .and(address)
            .map_err(|error| failure!("cannot serve metrics: {error}"))
    }
}

fn render(switch: &Handle, page: Page) -> Result<String> {
    let status = switch.with(Switch::status)?;
    let metrics = || TextEncoder::new().encode_to_string(&families::of(&status));
    match (page, status.hung_threads().join(", ")) {
        (Page::Metrics, _) => metrics().map_err(|error| failure!("{error}")),
        (Page::Health, hung) if hung.is_empty() => Ok("ok\n".into()),
        (Page::Health, hung) => Err(failure!("not polling: {hung}")),
    }
}
