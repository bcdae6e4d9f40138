//! A link's frame is refused, or yields no more packets or bytes than it has.

#![no_main]

use control::topology::SwitchId;
use control::{Instant, PortId};
use dataplane::carrier::routed::wire::{self, Origin};

/// The addresses, the EtherType and the version.
const START: &[u8] = b"\x03osmo\x01\x02osmo\x01\x88\xb5\x02";

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let origin = Origin { terms: 0, switch: SwitchId(0), port: PortId::new(0) };
    _ = wire::open(Instant::default(), &mut [START, body].concat(), origin, None);
    let Ok((status, packets)) = wire::parse(body) else { return };
    let lengths: Vec<_> = packets.map(|packet| packet.cargo_len()).collect();
    assert!(lengths.len() <= status.packets() && lengths.iter().sum::<usize>() <= body.len());
});
