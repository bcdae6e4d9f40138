//! The records in a fabric's stream of cells are refused, or are written back with the same meaning.

#![no_main]

use dataplane::carrier::segment::record::Record;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut stream = input;
    while let Ok(Some((port, record))) = Record::parse(&mut stream) {
        let mut again = Vec::new();
        record.emit(port, |bytes| again.extend(bytes));
        assert_eq!(Record::parse(&mut &again[..]), Ok(Some((port, record))));
        // A record that has arrived in part is waited for.
        assert_eq!(Record::parse(&mut &again[..again.len() - 1]), Ok(None));
    }
});
