//! Generates bindings to the system's libfabric, and gives the library the name that libfabric looks for.

use std::io::ErrorKind;
use std::path::PathBuf;

use bindgen::callbacks::{IntKind, ParseCallbacks};

const HEADERS: [&str; 11] = [
    "fabric",
    "fi_atomic",
    "fi_cm",
    "fi_collective",
    "fi_domain",
    "fi_endpoint",
    "fi_errno",
    "fi_rma",
    "fi_tagged",
    "fi_trigger",
    "providers/fi_prov",
];

/// Flags all have 64 bits, whatever their value.
#[derive(Debug)]
struct WideFlags;

impl ParseCallbacks for WideFlags {
    fn int_macro(&self, name: &str, _: i64) -> Option<IntKind> {
        Some(if name.starts_with("FI_E") && name != "FI_EVENT" {
            IntKind::U32
        } else {
            IntKind::U64
        })
    }
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-lib=fabric");
    // A program may exit with a domain open, and then its thread still runs when libfabric unloads the provider.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");

    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    let includes = HEADERS.map(|header| format!("#include <rdma/{header}.h>\n")).concat();
    let builder = bindgen::builder()
        .header_contents("provider.h", &includes)
        .allowlist_file(".*/rdma/.*")
        .parse_callbacks(Box::new(WideFlags))
        .prepend_enum_name(false)
        .derive_default(true)
        .layout_tests(false)
        .generate_comments(false);
    let Ok(bindings) = builder.generate() else {
        return println!(
            "cargo::error=libfabric's headers were not found. On Debian or Ubuntu: sudo apt-get install libfabric-dev"
        );
    };
    bindings.write_to_file(out.join("sys.rs")).expect("cargo made the directory");

    // A crate's name cannot have a hyphen, so the name is a link beside the programs.
    let programs = out.ancestors().nth(3).expect("it is PROFILE/build/CRATE/out");
    match std::os::unix::fs::symlink(
        "deps/libosmosis_provider.so",
        programs.join("libosmosis-fi.so"),
    ) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            println!("cargo::error=cannot link libosmosis-fi.so: {error}")
        }
        _ => {}
    }
}
