//! Whatever a process writes into its ring, what its adapter admits stays within its job.

#![no_main]

use messages::{Adapter, Address, Failure, Identity, JobId, MAX_MTU, Name, Terms, Verdict};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let adapter = |station, job| {
        let address = Address { station: [2, 0, 0, 0, 0, station], ..Address::default() };
        let terms = Terms::new(Name { address, ..Name::default() }, MAX_MTU, 4);
        Adapter::new(Some(Identity { terms, job: JobId([job; 16]) }))
    };
    let mut frame = input.to_vec();
    if adapter(1, 1).admit(&mut frame).is_err() {
        return;
    }
    let mut peer = adapter(2, 1);
    assert_ne!(peer.handle_frame(&frame, || true), Verdict::Refused(Failure::OtherJob));
    peer.poll(|_: [&[u8]; 2]| true);
    assert_ne!(adapter(2, 2).handle_frame(&frame, || true), Verdict::Deliver);
});
