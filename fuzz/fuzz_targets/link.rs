//! A link's frame is refused, or yields no more packets or bytes than it has.

#![no_main]

use dataplane::carrier::routed::wire;

/// The addresses, the EtherType and the version.
const START: &[u8] = b"\x03osmo\x01\x02osmo\x01\x88\xb5\x01";

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    _ = wire::parse(&[START, body].concat());
    // A fuzzer would never guess the checksum.
    let len = (START.len() + size_of::<u16>() + body.len()) as u16;
    let mut frame = [START, &len.to_be_bytes(), body].concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    let Ok((_, status, packets)) = wire::parse(&frame) else { return };
    let lengths: Vec<_> = packets.map(|packet| packet.cargo_len()).collect();
    assert!(lengths.len() <= status.packets() && lengths.iter().sum::<usize>() <= body.len());
});
