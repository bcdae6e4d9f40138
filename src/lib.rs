//! The program: the only place with threads, clocks, files and sockets.
//!
//! `live` turns the state machines of the `control` and `dataplane` crates on DPDK ports, as
//! `config` describes them and as `host` allows, and `sim` turns them in virtual time.
//! `admin` and `metrics` answer for a live switch. [`traffic`] loads and checks one from outside,
//! for `bench`, the demo, the tests and the benchmarks.

mod admin;
mod clock;
mod commands;
mod config;
mod drawing;
mod error;
mod host;
mod live;
mod metrics;
mod plot;
mod serve;
mod sim;
mod table;
pub mod traffic;

pub use commands::main;
