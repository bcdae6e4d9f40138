//! A fabric's datagrams, and the entries in them, are refused or are written back with the same meaning.

#![no_main]

use dataplane::carrier::segment::wire::{Body, Entry, HEADER, Header};

libfuzzer_sys::fuzz_target!(|datagram: &[u8]| {
    let Ok(header) = Header::parse(datagram) else { return };
    let mut again = vec![0; datagram.len()];
    header.emit(&mut again);
    assert_eq!(Header::parse(&again), Ok(header));

    let Ok((epochs, body)) = Body::parse(header.kind, &datagram[HEADER..]) else { return };
    body.emit(epochs, &mut again[HEADER..]);
    assert_eq!(Body::parse(header.kind, &again[HEADER..]), Ok((epochs, body)));

    let Body::Control(_, mut entries) = body else { return };
    while let Ok(entry) = Entry::parse(&mut entries) {
        again.clear();
        entry.emit(&mut again);
        assert_eq!(Entry::parse(&mut &again[..]), Ok(entry));
    }
});
