//! Any frame, through the parsers of BPDUs, LACP, LLDP, IGMP and MLD.

#![no_main]

use dataplane::frame::ethernet::Address;
use dataplane::protocols::rstp::Bpdu;
use dataplane::protocols::{Advertisement, Lacpdu, Membership};

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    let source = Address::local(1 << 8);
    if let Some(bpdu) = Bpdu::parse(frame) {
        assert_eq!(Bpdu::parse(&bpdu.emit(source)), Some(bpdu));
    }
    if let Some(pdu) = Lacpdu::parse(frame) {
        assert_eq!(Lacpdu::parse(&pdu.emit(source)), Some(pdu));
    }
    if let Some((heard, _)) = Advertisement::parse(frame) {
        let texts =
            [heard.system, heard.system_description, heard.port_description].into_iter().flatten();
        assert!(
            texts.chain([heard.chassis, heard.port]).all(|text| !text.contains(char::is_control))
        );
    }
    if let Some(Membership::Report(groups)) = Membership::parse(frame) {
        assert!(4 * groups.len() < frame.len());
    }
});
