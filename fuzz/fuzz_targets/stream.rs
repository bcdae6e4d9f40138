//! The records in a fabric's stream of cells are refused, or are written back with the same meaning.

#![no_main]

use dataplane::carrier::segment::record::Codec;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut stream, mut reader) = (input, Codec::default());
    while let Ok(Some(record)) = reader.parse(&mut stream) {
        let mut again = Vec::new();
        Codec::default().emit(record, &mut again);
        assert_eq!(Codec::default().parse(&mut &again[..]), Ok(Some(record)));
        // A record that has arrived in part is waited for.
        assert_eq!(Codec::default().parse(&mut &again[..again.len() - 1]), Ok(None));
    }
});
