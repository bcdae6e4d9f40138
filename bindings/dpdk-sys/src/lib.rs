//! Raw bindings to `shim/shim.h`, generated against the system's DPDK.
//!
//! No DPDK structure is visible from Rust, so what differs between releases stays in the shim.

#![allow(
    clippy::undocumented_unsafe_blocks,
    unsafe_code,
    missing_docs,
    non_camel_case_types,
    non_upper_case_globals
)]

include!(concat!(env!("OUT_DIR"), "/shim.rs"));
