//! The switch's Unix socket, which the other commands and `osmosis-cni` talk to.
//!
//! A client sends one [`Request`] as a line of JSON. The reply is a line that says whether it was
//! carried out, a line for each row of the result, and an empty line. Events or a capture's records follow.

mod capture;
mod client;
mod endpoints;
mod events;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod handover;
mod manager;
pub mod metrics;
pub mod protocols;
mod request;
pub mod rows;
mod schema;
mod serve;
mod server;
mod socket;
mod trace;
mod upgrade;
mod views;

pub use self::client::Client;
pub use self::endpoints::MessageSocket;
use self::events::Events;
pub use self::handover::Predecessor;
pub use self::manager::{Manager, Reload, combine};
pub use self::request::{CaptureRequest, Request};
pub use self::schema::schema;
pub use self::server::Server;
pub use self::socket::Socket;
pub use self::upgrade::Invocation;
pub use self::views::View;
