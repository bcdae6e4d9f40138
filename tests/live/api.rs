//! The socket's protocol, as a program sees it, and the tools that diagnose a running switch.

use std::io::Write;
use std::process::{Command, Stdio};

use osmosis::traffic::{Load, Pace};
use serde_json::{Value, json};
use testbed::{Edge, Process, Switch, assert_refused, cpus, frame, has, run, tempdir, wait_for};

use crate::fabric::patient_fabric;
use crate::{OSMOSIS, PATIENT, raw_rig, rig};

fn call(switch: &Switch, request: Value) -> Vec<Value> {
    switch.ask(&json!({"version": 2, "request": request}))
}

/// Each value must match the definition that it is paired with, by a validator that is not ours.
fn matches_schema(values: &[(&str, Value)]) -> bool {
    const SCRIPT: &str = "import json, jsonschema, sys
schema, values = json.load(sys.stdin)
for name, value in values:
    jsonschema.validate(value, dict(schema, allOf=[{'$ref': '#/$defs/' + name}]))";
    let schema: Value = serde_json::from_str(&run(Command::new(OSMOSIS).arg("schema"))).unwrap();
    let mut python = Command::new("/usr/bin/python3")
        .args(["-c", SCRIPT])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    write!(python.stdin.take().unwrap(), "{}", json!([schema, values])).unwrap();
    python.wait().unwrap().success()
}

fn follow(switch: &Switch) -> Process {
    let mut events = Process::spawn(&mut switch.tool("events --json"));
    events.wait_for_output("following");
    events
}

/// Waits for an event that has these fields, and returns it.
fn hear(events: &Process, wanted: Value) -> Value {
    let has_fields =
        |event: &Value| wanted.as_object().unwrap().iter().all(|(key, value)| event[key] == *value);
    wait_for(&wanted.to_string(), || {
        events.stdout().lines().filter_map(|line| serde_json::from_str(line).ok()).find(has_fields)
    })
}

#[test]
fn released_requests_get_their_replies_and_versioned_ones_get_codes() {
    let rig = raw_rig("", &[""]);
    let switch = &rig.switch;
    assert_eq!(
        switch.ask(&json!({"add_port": "device = 'net_null0,no-rx=1'"})),
        [json!({"Ok": null}), json!({"change": "port p1 (net_null0): added"})]
    );
    assert_eq!(
        switch.ask(&json!({"enable_port": ["p1", false]}))[1]["change"],
        "port p1: taken down"
    );
    assert_eq!(switch.ask(&json!({"show": "ports"}))[2]["state"], "down");
    assert_eq!(switch.ask(&json!({"remove_port": "p1"}))[0], json!({"Ok": null}));
    assert_eq!(
        switch.ask(&json!({"remove_port": "p1"})),
        [json!({"Err": {"Usage": "there is no port \"p1\". The ports are p0"}})]
    );
    assert_eq!(switch.ask(&json!("reload")), [json!({"Ok": null})]);
    for (request, code) in [
        (json!("nonsense"), "bad_request"),
        (json!({"remove": {"name": "p0", "force": true}}), "bad_request"),
        (json!({"set": {"name": "p0", "keys": {"vlan": 5000}}}), "invalid"),
        (json!({"set": {"name": "p7"}}), "no_such_port"),
        (json!({"add": {"port": {"name": "p0", "device": "other"}}}), "exists"),
        (json!({"set": {"name": "p0", "keys": {"mtu": 9000}}}), "needs_restart"),
        (json!({"set": {"name": "p0", "persist": true}}), "not_saved"),
    ] {
        let head = call(switch, request).remove(0);
        assert_eq!(json!([head["ok"], head["error"]["code"]]), json!([false, code]), "{head}");
    }
    assert_eq!(
        switch.ask(&json!({"version": 3, "request": "about"}))[0]["error"]["code"],
        "bad_request"
    );
    rig.finish();
}

#[test]
fn events_tell_of_ports_links_moves_and_stalls_and_all_replies_match_the_schema() {
    let ports = [("", ""), ("", ""), ("", "rsize=4")];
    let mut rig = testbed::RawRig::start(
        OSMOSIS,
        &format!("stall_timeout = '50ms'\n{}", crate::threads(1, true)),
        &ports,
    );
    let events = follow(&rig.switch);
    let add = json!({"add": {"port": {"name": "new", "device": "nosuch0"}, "may_exist": true}});
    let mut seen = vec![("Call", json!({"version": 2, "request": add}))];
    seen.extend(["Head", "ChangeRow"].into_iter().zip(call(&rig.switch, add)));
    seen.push(("Event", hear(&events, json!({"event": "port_added", "port": "new"}))));
    seen.push(("Event", hear(&events, json!({"event": "link", "port": "new", "absent": true}))));
    for port in [0, 1] {
        rig.ports[port].send(frame(7, None, &[], 60));
        rig.ports[1 - port].receive();
    }
    seen.push((
        "Event",
        hear(&events, json!({"event": "address_moved", "from": "p0", "to": "p1"})),
    ));
    rig.ports[2].send(frame(2, None, &[], 60));
    rig.ports[0].receive();
    rig.ports[0].offer(&vec![frame(0, Some(2), &[], 60); 100]);
    seen.push(("Event", hear(&events, json!({"event": "stall", "port": "p2", "stalled": true}))));
    for (kind, view) in [
        ("PortRow", "ports"),
        ("AddressRow", "addresses"),
        ("DropRow", "drops"),
        ("ArbiterRow", "arbiter"),
        ("ConfigRow", "config"),
    ] {
        seen.push((kind, call(&rig.switch, json!({"show": view})).remove(1)));
    }
    seen.extend([
        ("AboutRow", call(&rig.switch, json!("about")).remove(1)),
        ("Head", call(&rig.switch, json!(0)).remove(0)),
    ]);
    rig.ports.pop();
    hear(&events, json!({"event": "link", "port": "p2", "up": false}));
    run(&mut rig.switch.tool("port remove new"));
    hear(&events, json!({"event": "port_removed", "port": "new"}));
    if has(&["/usr/lib/python3/dist-packages/jsonschema"]) {
        assert!(
            matches_schema(&seen)
                && !matches_schema(&[("Call", json!({"version": 2, "request": {"add": {}}}))])
        );
    }
    rig.finish();
}

#[test]
fn events_tell_of_nodes() {
    let Some(mut fabric) = patient_fabric("", Edge::Memif, &[0]) else { return };
    fabric.start(0, 1);
    let events = follow(fabric.switch(0));
    fabric.start(1, 1);
    hear(&events, json!({"event": "node", "node": "b", "up": true}));
    fabric.start(2, 1);
    fabric.kill(1);
    fabric.start(1, 1);
    hear(&events, json!({"event": "node", "node": "b", "up": false}));
    fabric.finish();
}

#[test]
fn a_capture_has_only_the_frames_that_its_filter_matches() {
    let (mut rig, directory) = (raw_rig("", &["", ""]), tempdir().unwrap());
    let file = directory.path().join("capture.pcapng");
    assert_refused(
        rig.switch.tool("capture -w /dev/null").args(["--filter", "tcp prot 80"]),
        2,
        "syntax error",
    );
    // The filter reads further than the capture keeps.
    let mut capture = rig.switch.tool("capture --frames rx --count 2 --snap 20");
    let mut capture = Process::spawn(
        capture.args(["--filter", "ether proto 0x88b5 and ether[30] = 7", "-w"]).arg(&file),
    );
    capture.wait_for_output("capturing");
    for (mark, byte) in [(b'A', 6), (b'B', 7), (b'C', 8), (b'D', 7)] {
        let mut frame = frame(0, None, &[0x88, 0xb5, mark, mark, mark, mark], 60);
        frame[30] = byte;
        rig.ports[0].send(frame);
    }
    assert!(wait_for("the capture to end", || capture.exit()).success());
    let bytes = std::fs::read(file).unwrap();
    assert_eq!(
        b"ABCD".map(|mark| bytes.windows(4).any(|bytes| bytes == [mark; 4])),
        [false, true, false, true]
    );
    rig.finish();
}

#[test]
fn the_doctor_names_who_holds_whom_lossy_ports_and_a_shared_cpu() {
    if !has(&["taskset", "yes"]) {
        return;
    }
    let mut rig = rig(PATIENT, 3);
    run(&mut rig.switch.tool("port set p2 when_full=drop"));
    rig.run_until(&Load::incast(2, 1500, Pace::BytesPerSecond(0)), |_, switch| {
        switch.show("ports")[1]["held_by"] == json!(["p0"])
    });
    let hog = format!("exec taskset -c {} yes >/dev/null", cpus()[1]);
    let _hog = Process::spawn(Command::new("sh").args(["-c", &hog]));
    let warnings = wait_for("the doctor to see the load", || {
        let findings = run(&mut rig.switch.tool("doctor"));
        Some(Vec::from_iter(
            findings.lines().filter_map(|line| line.strip_prefix("warning  ")).map(String::from),
        ))
        .filter(|it| it.len() > 2)
    });
    assert_eq!(
        warnings[..2],
        ["ports that are not lossless: p2", "held senders: port p0 holds p1"]
    );
    assert!(warnings[2].contains("other programs took"), "{warnings:?}");
    assert_refused(
        Command::new(OSMOSIS).args(["doctor", "--socket", "/nonexistent"]),
        1,
        "no switch is running",
    );
    rig.finish_without_loss();
}
