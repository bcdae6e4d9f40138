//! A packet whose offloads are accepted can be written out, in frames no longer than itself. One
//! that is carried whole gives the same frames when it is cut at its output.

#![no_main]

use dataplane::frame::offload::{Finisher, LargeSend, VirtioHeader};

fn frames(finisher: Finisher, packet: &[u8]) -> Vec<Vec<u8>> {
    let write = |index| {
        let mut frame = vec![0; finisher.frame_len(packet, index)];
        assert!(frame.len() <= packet.len());
        finisher.write(packet, index, &mut frame);
        frame
    };
    (0..finisher.frames(packet)).map(write).collect()
}

libfuzzer_sys::fuzz_target!(|input: ([u8; 10], Option<u16>, &[u8])| {
    let (header, segment_size, packet) = input;
    let from_guest = Finisher::for_transport(packet, segment_size.map(usize::from));
    for finisher in [VirtioHeader(header).finisher(packet, 0), from_guest].into_iter().flatten() {
        let (at_input, mut whole) = (frames(finisher, packet), packet.to_vec());
        if let Some(size) = LargeSend::prepare(&mut whole, &finisher) {
            assert_eq!(frames(LargeSend::of(&whole, size).unwrap().finisher(), &whole), at_input);
        }
    }
});
