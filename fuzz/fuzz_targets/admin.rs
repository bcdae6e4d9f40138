//! Whatever is written to the switch's socket is refused, or is a request that can be checked.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| osmosis::fuzz_admin(input));
