//! The parsers of the neighbours' protocols, beside `tcpdump` on captures of other makers' equipment.

use std::fs::File;
use std::process::Command;

use dataplane::protocols::rstp::{Bpdu, Kind};
use dataplane::protocols::{Advertisement, End, Lacpdu, Membership};
use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;

/// For each protocol, what `tcpdump` prints when it has decoded a frame of it.
const MARKS: [(&str, &[&str]); 4] = [
    ("STP", &["STP 802.1"]),
    ("LACP", &["LACPv1"]),
    ("LLDP", &["LLDP, length"]),
    ("groups", &["igmp query", "igmp v", "igmp leave", "multicast listener"]),
];

/// The protocol that we take a frame for, and what `tcpdump` must then have printed.
fn decode(frame: &[u8]) -> Option<(&'static str, Vec<String>)> {
    let is_for = |last| frame.starts_with(&[1, 0x80, 0xc2, 0, 0, last]);
    if is_for(0) {
        let Bpdu { kind, vector, times, .. } = Bpdu::parse(frame)?;
        let seconds = |time| f64::from(time) / 256.0;
        let facts = [
            format!("{}.{:04x}", vector.bridge, vector.port),
            format!("root-id {}", vector.root),
            format!("pathcost {}", vector.cost),
            format!(
                "message-age {:.2}s, max-age {:.2}s",
                seconds(times.message_age),
                seconds(times.max_age)
            ),
            format!(
                "hello-time {:.2}s, forwarding-delay {:.2}s",
                seconds(times.hello),
                seconds(times.forward_delay)
            ),
        ];
        // MSTP has the bridge and the port in other places of its text.
        let facts =
            facts.into_iter().skip(usize::from(frame[if frame[12] == 0x81 { 23 } else { 19 }] > 2));
        Some((
            "STP",
            if kind == Kind::Notification {
                vec!["Topology Change".into()]
            } else {
                facts.collect()
            },
        ))
    } else if is_for(2) {
        let Lacpdu { actor, partner } = Lacpdu::parse(frame)?;
        let fact = |End { system, system_priority, key, port, port_priority, .. }| {
            format!(
                "System {system}, System Priority {system_priority}, Key {key}, Port {port}, Port Priority {port_priority}"
            )
        };
        Some(("LACP", vec![fact(actor), fact(partner)]))
    } else if frame.get(12..14)? == [0x88, 0xcc] {
        let (heard, life) = Advertisement::parse(frame)?;
        let mut facts = vec![
            format!("): {}", heard.chassis),
            format!("): {}", heard.port),
            format!("TTL {}s", life.as_secs()),
        ];
        facts.extend(heard.system.into_iter().chain(heard.port_description));
        facts.extend(heard.port_vlan.map(|vlan| format!("port vlan id (PVID): {vlan}")));
        facts.extend(heard.vlans.iter().map(|vlan| format!("vlan id (VID): {vlan}")));
        facts.extend(heard.max_frame.map(|bytes| format!("MTU size {bytes}")));
        facts.extend(heard.pfc.map(|bits| {
            (0..8)
                .fold("Value : ".into(), |text: String, bit| format!("{text}{} ", bits >> bit & 1))
        }));
        Some(("LLDP", facts))
    } else {
        match Membership::parse(frame)? {
            Membership::Query { group, .. } => Some((
                "groups",
                group.iter().map(ToString::to_string).chain(["query".into()]).collect(),
            )),
            Membership::Report(groups) => {
                Some(("groups", groups.iter().map(|(group, _)| group.to_string()).collect()))
            }
            Membership::Hello => None,
        }
    }
}

#[test]
#[ignore = "it needs tcpdump, and CAPTURES, a list of pcap files such as those in tcpdump's tests"]
fn each_parser_agrees_with_tcpdump() {
    let (mut agreed, mut differences) = (std::collections::BTreeMap::<_, usize>::new(), Vec::new());
    for path in std::env::var("CAPTURES").unwrap().split_whitespace() {
        let Some(mut file) = PcapReader::new(File::open(path).unwrap())
            .ok()
            .filter(|file| file.header().datalink == DataLink::ETHERNET)
        else {
            continue;
        };
        let printed = Command::new("tcpdump").args(["-nvvt#", "-r", path]).output().unwrap().stdout;
        let (printed, mut number) = (format!("\n{}", String::from_utf8_lossy(&printed)), 0);
        while let Some(Ok(packet)) = file.next_packet() {
            number += 1;
            let record = printed.split(&format!("\n{number:5}  ")).nth(1).unwrap_or_default();
            let record = record.split(&format!("\n{:5}  ", number + 1)).next().unwrap();
            let text = record.split_whitespace().collect::<Vec<_>>().join(" ");
            let is_damaged =
                ["[|", "invalid", "bad ", "truncated"].iter().any(|word| text.contains(word));
            let theirs = MARKS
                .iter()
                .find(|(_, marks)| marks.iter().any(|mark| text.contains(mark)))
                .map(|(protocol, _)| *protocol);
            // tcpdump also reads the BPDUs of providers' bridges and of Cisco's trees for each VLAN, which have other
            // addresses, and LLDP that lacks a mandatory field. The switch must take none of those.
            let theirs = theirs.filter(|&protocol| match protocol {
                "STP" => packet.data().starts_with(&[1, 0x80, 0xc2, 0, 0, 0]),
                "LLDP" => text.contains("Time to Live TLV"),
                _ => true,
            });
            match decode(packet.data()) {
                _ if is_damaged => {}
                None if theirs.is_none() => {}
                Some((ours, facts))
                    if theirs == Some(ours)
                        && facts.iter().all(|fact| text.contains(fact.trim())) =>
                {
                    *agreed.entry(ours).or_default() += 1
                }
                ours => {
                    differences.push(format!("{path}, frame {number}: {ours:?}, but {text:.600}"))
                }
            }
        }
    }
    println!("{agreed:?}");
    assert!(differences.is_empty() && agreed.len() == MARKS.len(), "{}", differences.join("\n"));
}
