//! A fabric's frames, and the entries in them, are refused or are written back with the same meaning.

#![no_main]

use dataplane::carrier::segment::wire::{self, Body, Entry};

/// The addresses, the tag and the EtherType, which the checksum leaves out.
const LINK_HEADER: &[u8] = b"\x02\0\0\0\0\x01\x02\0\0\0\0\0\x81\0\0\x01\x88\xb6";

libfuzzer_sys::fuzz_target!(|input: ([u8; 20], &[u8])| {
    let (header, body) = input;
    _ = wire::parse(body);
    // A fuzzer would never guess the checksum.
    let covered = [&header[..], &(body.len() as u16).to_be_bytes(), body].concat();
    let frame = [LINK_HEADER, &covered, &crc32fast::hash(&covered).to_be_bytes()].concat();
    let Ok((header, body)) = wire::parse(&frame) else { return };
    let mut again = Vec::new();
    wire::emit(&header, body, &mut again);
    assert_eq!(wire::parse(&again), Ok((header, body)));

    let Body::Control { mut entries, .. } = body else { return };
    while let Ok(entry) = Entry::parse(&mut entries) {
        again.clear();
        entry.emit(&mut again);
        assert_eq!(Entry::parse(&mut &again[..]), Ok(entry));
    }
});
