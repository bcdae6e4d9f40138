//! `show`, `top`, `capture`, and the socket that they use.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use osmosis::traffic::{Load, Pace};
use serde_json::{Value, json};
use testbed::{Edge, Exclusive, Process, assert_refused, frame, has, http, run, tempdir, wait_for};

use crate::fabric::patient_fabric;
use crate::{OSMOSIS, PATIENT, raw_rig, rig};

#[test]
fn show_and_top_say_who_waits_for_whom() {
    let mut rig = rig(PATIENT, 3);
    rig.run_until(&Load::incast(2, 64, Pace::BytesPerSecond(0)), |_, switch| {
        switch.show("ports")[1]["state"] == "holding"
    });
    let voq = rig.switch.show("queues").into_iter().find(|queue| queue["queue"] == "voq").unwrap();
    assert_eq!([&voq["input"], &voq["output"], &voq["lane"]], ["p1", "p0", "low"]);
    assert_eq!(voq["frames"], rig.switch.metrics().sum("voq_frames", &[]));
    assert_eq!(rig.switch.show("addresses").len(), 3);

    let text = |words| run(&mut rig.switch.tool(words));
    for (words, line) in [
        ("show", "p1 holding net_memif"),
        ("show addresses", "02:00:00:00:00:02 p2 learnt 0"),
        ("show queues", "the output's reader to take earlier frames"),
        ("show drops", "No frame has been lost."),
        ("show arbiter", "algorithm flppr"),
        ("top --interval 100ms", "1 ██ ·· ·· p1"),
    ] {
        let shown = text(words);
        assert!(shown.split_whitespace().collect::<Vec<_>>().join(" ").contains(line), "{shown}");
    }
    let row: Value =
        serde_json::from_str(text("top --interval 100ms --json").lines().nth(1).unwrap()).unwrap();
    assert_eq!([&row["rx_kpps"], &row["voq_frames"]], [&json!(0.0), &json!({"p0": voq["frames"]})]);
    assert_refused(&mut rig.switch.tool("show fabric"), 2, "not a node of a fabric");
    assert_eq!(
        ["/readyz", "/healthz"].map(|path| http(rig.switch.address, path).unwrap()),
        ["ok\n"; 2]
    );
    assert_eq!(rig.switch.socket().metadata().unwrap().permissions().mode() & 0o777, 0o660);
    rig.finish_without_loss();
}

#[test]
fn a_node_shows_its_fabric_and_changes_only_its_own_ports() {
    let Some(fabric) = patient_fabric("", Edge::Memif, &[0, 1, 2]) else { return };
    let mut fabric = fabric.started(1);
    let node = fabric.switch(1);
    let rows: Vec<_> = node
        .show("fabric")
        .iter()
        .map(|row| json!([row["node"], row["state"], row["arbiter"]]))
        .collect();
    assert_eq!(
        rows,
        [json!(["a", "up", true]), json!(["b", "this node", false]), json!(["c", "up", false])]
    );
    assert_refused(&mut node.tool("port add net_null0 node=a"), 2, "Add the port on its own node");
    std::fs::write(
        node.file(),
        std::fs::read_to_string(node.file()).unwrap().replace("mtu = 9000", "mtu = 9000\nvlan = 3"),
    )
    .unwrap();
    assert_eq!(run(&mut node.tool("reload")), "port p1 (net_memif1): changed\n");
    fabric.finish();
}

#[test]
fn a_capture_has_each_frames_port_direction_and_fate() {
    if !has(&["tshark"]) {
        return;
    }
    let (mut rig, directory) =
        (raw_rig("", &["vlan = 10\nname = 'guest'", "trunk = [10]"]), tempdir().unwrap());
    let [all, drops] = ["all", "drops"].map(|name| directory.path().join(name));
    let mut piped = Command::new("sh");
    piped.args([
        "-c",
        "\"$0\" capture --socket \"$1\" --frames drop --port guest --snap 20 -c 1 | cat > \"$2\"",
        OSMOSIS,
    ]);
    let mut captures = [
        Process::spawn(rig.switch.tool("capture").arg("-w").arg(&all)),
        Process::spawn(piped.arg(rig.switch.socket()).arg(&drops)),
    ];
    captures.iter_mut().for_each(|capture| capture.wait_for_output("capturing"));
    rig.ports[0].send(frame(0, None, &[0x88, 0xb5], 100));
    rig.ports[1].receive();
    rig.ports[0].send(frame(0, None, &[0x81, 0, 0, 20], 200));
    assert!(wait_for("the first drop", || captures[1].exit()).success());
    captures[0].signal(libc::SIGINT);
    assert!(wait_for("the capture to end", || captures[0].exit()).success());

    let read = |file| {
        let fields = ["interface_name", "packet_flags_direction", "len", "cap_len", "comment"];
        let mut tshark = Command::new("tshark");
        run(tshark
            .args(["-T", "fields", "-r"])
            .arg(file)
            .args(fields.map(|field| format!("-eframe.{field}"))))
        .replace('\t', " ")
    };
    let why =
        "dropped as vlan: this port does not carry its VLAN; see `vlan`, `trunk` and `native`";
    let expected = format!(
        "guest 0x00000001 100 100 \np1 0x00000002 104 104 \nguest 0x00000001 200 200 \nguest  200 200 {why}\n"
    );
    assert_eq!([read(&all), read(&drops)], [expected, format!("guest  200 20 {why}\n")]);
    assert_refused(
        rig.switch.tool("capture --port nowhere").arg("-w").arg(&all),
        2,
        "The ports are guest, p1",
    );
    rig.finish();
}

#[test]
fn a_capture_that_nobody_reads_holds_up_no_frame() {
    let mut rig = rig(PATIENT, 2);
    let mut capture = rig
        .switch
        .tool("capture")
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    std::io::Read::read_exact(capture.stderr.as_mut().unwrap(), &mut [0]).unwrap();
    rig.run_until(&Load::all_to_all(2, 1500), |tally, _| tally.delivered() > 50_000);
    rig.finish_without_loss();
    let output = capture.wait_with_output().unwrap();
    assert!(output.status.success() && output.stdout.len() < 20_000_000);
}

#[test]
fn a_second_copy_is_refused_and_a_killed_switch_is_replaced() {
    let (_turn, directory) = (Exclusive::acquire(), tempdir().unwrap());
    let osmosis = |words: &str| {
        let mut command = Command::new(OSMOSIS);
        command.args(words.split(' ')).args(["--socket", "socket"]).current_dir(&directory);
        command
    };
    let memif = format!(
        "net_memif0,role=server,socket={}/memif,socket-abstract=no",
        directory.path().display()
    );
    let line = &format!("run --metrics off {memif} net_vhost0,iface=vhost net_pcap0,tx_pcap=out");
    assert_refused(&mut osmosis("show"), 1, "no switch is running at socket");
    for _ in 0..2 {
        let mut switch = Process::spawn(&mut osmosis(line));
        switch.wait_for_output("ready");
        std::fs::write(directory.path().join("out"), "precious").unwrap();
        assert_refused(&mut osmosis(line), 1, "a switch is running already");
        assert_eq!(std::fs::read(directory.path().join("out")).unwrap(), b"precious");
        assert_eq!(run(&mut osmosis("show ports --json")).lines().count(), 3);
        assert_refused(&mut osmosis("reload"), 2, "no file to reload");
        drop(switch);
        assert!(
            ["socket", "memif", "vhost"].iter().all(|name| directory.path().join(name).exists())
        );
    }
}
