//! What users saved under the release that `tests/samples` came from still means the same.

use std::path::Path;

use serde_json::{Value, json};
use testbed::{dissect, has, run};

use crate::osmosis;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples");

fn output(line: &str) -> Value {
    serde_json::from_str(&run(osmosis(&format!("{line} --json")).current_dir(SAMPLES))).unwrap()
}

/// Whether `new` has all that `old` has.
fn includes(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (_, Value::Object(old)) => old.iter().all(|(key, old)| includes(&new[key], old)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| includes(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn files_of_version_1_give_what_they_gave() {
    for line in std::fs::read_to_string(format!("{SAMPLES}/outputs-1.jsonl")).unwrap().lines() {
        let sample: Value = serde_json::from_str(line).unwrap();
        let now = output(sample["command"].as_str().unwrap());
        assert!(
            includes(&now, &sample["output"]) && !includes(&json!({}), &sample["output"]),
            "{sample}\n{now}"
        );
    }
}

#[test]
fn captures_of_wire_version_1_are_dissected() {
    if !has(&["tshark"]) {
        return;
    }
    let read = |name: &str, filter, fields| {
        dissect(&Path::new(SAMPLES).join(format!("{name}-wire-1.pcap")), filter, fields)
    };
    let whole = "osmosis.version osmosis.checksum_ok _ws.expert";
    assert_eq!([read("fabric", "frame", whole), read("network", "frame", whole)], [["1 1 "]; 2]);
    assert_eq!(read("fabric", "osmosis.grant.node == 0", "osmosis.from osmosis.to"), ["0 1"]);
    assert!(read("fabric", "osmosis.kind == 0", "osmosis.terms_text")[0].contains("nodes = a, b"));
    assert_eq!(
        read("network", "osmosis.packet.kind", "osmosis.packet.kind"),
        ["ack", "broadcast", "reservation", "speculative", "verdict"]
    );
}

#[test]
fn captures_of_wire_version_2_are_dissected() {
    if !has(&["tshark"]) {
        return;
    }
    for name in ["fabric", "network"] {
        let file = Path::new(SAMPLES).join(format!("{name}-wire-2.pcap"));
        let fields = "osmosis.version osmosis.checksum_ok _ws.expert";
        assert_eq!(dissect(&file, "frame", fields), ["2 1 "]);
    }
}
