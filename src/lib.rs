//! The program: the only place with threads, clocks, files and sockets.
//!
//! `runtime` turns the state machines of the `control` and `dataplane` crates on `drivers`, as
//! `config` describes them and as `host` allows, and `sim` turns them in virtual time.
//! `telemetry` is what the workers record, and `admin` answers for a live switch.
//! [`traffic`] loads and checks one from outside,
//! for `bench`, the demo, the tests and the benchmarks.

mod admin;
mod clock;
mod commands;
mod config;
mod drivers;
mod error;
mod host;
mod output;
mod runtime;
mod sim;
mod telemetry;
pub mod traffic;

#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use admin::fuzz::fuzz_admin;
pub use commands::main;
