//! A packet whose offloads are accepted can be written out, in frames no longer than itself.

#![no_main]

use dataplane::frame::offload::{Finisher, Offloads};

// The numbers are 16 bits wide in the kernel's header too.
libfuzzer_sys::fuzz_target!(|input: (Option<(u16, u16)>, Option<u16>, &[u8])| {
    let (checksum, segment_size, packet) = input;
    let offloads = Offloads {
        checksum: checksum.map(|(start, offset)| (start.into(), offset.into())),
        segment_size: segment_size.map(usize::from),
    };
    let Ok(finisher) = Finisher::new(packet, offloads) else { return };
    for index in 0..finisher.frames(packet) {
        let mut frame = vec![0; finisher.frame_len(packet, index)];
        assert!(frame.len() <= packet.len());
        finisher.write(packet, index, &mut frame);
    }
});
