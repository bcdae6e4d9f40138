//! Compiles the shim against the system's DPDK, and generates bindings to it.

use std::env;
use std::path::PathBuf;
use std::process::{Command, exit};

const MISSING: &str = "DPDK 22.11 or later was not found through pkg-config (package `libdpdk`). \
On Debian or Ubuntu: sudo apt-get install libdpdk-dev libclang-dev pkg-config gcc. \
For a DPDK installed elsewhere, set PKG_CONFIG_PATH.";

/// Drivers are plugins that the EAL loads, but in-memory cables call the ring driver directly.
const LIBRARIES: [&str; 8] =
    ["net_ring", "vhost", "ethdev", "mbuf", "mempool", "ring", "timer", "eal"];

fn fail(message: &str) -> ! {
    println!("cargo::error={message}");
    exit(0)
}

/// The `pkg-config` crate would drop `-include` and `-march`, which DPDK's headers need.
fn pkg_config(query: &str) -> Vec<String> {
    match Command::new("pkg-config").args([query, "libdpdk >= 22.11"]).output() {
        Ok(output) if output.status.success() => {
            String::from_utf8_lossy(&output.stdout).split_whitespace().map(String::from).collect()
        }
        _ => fail(MISSING),
    }
}

fn main() {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-env-changed=PKG_CONFIG_PATH");
    let cflags = pkg_config("--cflags");

    let mut shim = cc::Build::new();
    for flag in &cflags {
        shim.flag(flag);
    }
    shim.files(["shim/shim.c", "shim/port.c", "shim/stack.c", "shim/vhost.c", "shim/peers.c"])
        .opt_level(3)
        .compile("shim");
    for directory in pkg_config("--libs-only-L") {
        println!("cargo::rustc-link-search={}", directory.trim_start_matches("-L"));
    }
    for library in LIBRARIES {
        println!("cargo::rustc-link-lib=rte_{library}");
    }
    // Before 23.11, logging was part of the EAL.
    if pkg_config("--libs-only-l").iter().any(|library| library == "-lrte_log") {
        println!("cargo::rustc-link-lib=rte_log");
    }

    let builder = bindgen::builder()
        .header("shim/shim.h")
        .clang_args(&cflags)
        .allowlist_item("(shim|SHIM)_.*")
        .derive_default(true)
        .opaque_type("rte_.*")
        .prepend_enum_name(false)
        .layout_tests(false);
    // bindgen panics when libclang is missing.
    let bindings =
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| builder.generate())) {
            Ok(Ok(bindings)) => bindings,
            Ok(Err(error)) => fail(&format!("cannot read DPDK's headers: {error}")),
            Err(_) => fail(
                "libclang was not found. On Debian or Ubuntu: sudo apt-get install libclang-dev",
            ),
        };
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    bindings.write_to_file(out.join("shim.rs")).expect("OUT_DIR is writable");
}
