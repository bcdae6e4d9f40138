//! The libfabric provider `osmosis`, which turns a [`messages::Endpoint`] for each of a program's endpoints.
//!
//! All objects of a domain share one lock, so any thread may make any call. Work is done in the
//! program's own calls, and by a thread while the program makes none.

#![allow(unsafe_code)]

mod atomic;
mod attached;
mod collective;
mod counter;
mod domain;
mod endpoint;
mod fabric;
mod ffi;
mod info;
mod progress;
mod queue;
mod region;
mod transfer;
mod vector;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "bindgen wrote it")]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/sys.rs"));
}

const NAME: &std::ffi::CStr = c"osmosis";
/// libfabric passes over a provider that is older than the interface that a program asks for.
const INTERFACE: u32 = 2 << 16 | 6;

/// What libfabric calls when it loads the library. It writes to the result.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut std::ffi::c_void {
    let number = |text: &str| text.parse::<u32>().expect("cargo has checked it");
    let provider = sys::fi_provider {
        version: number(env!("CARGO_PKG_VERSION_MAJOR")) << 16
            | number(env!("CARGO_PKG_VERSION_MINOR")),
        fi_version: INTERFACE,
        name: NAME.as_ptr(),
        getinfo: ffi::entry(info::describe),
        fabric: ffi::entry(fabric::open),
        ..Default::default()
    };
    Box::into_raw(Box::new(provider)).cast()
}
