//! LLDP, against `lldpd`.

use std::os::unix::fs::PermissionsExt;

use testbed::{Namespace, Process, Switch, has, run, tempdir, wait_for};

use crate::OSMOSIS;

#[test]
fn lldpd_and_the_switch_see_each_other_and_a_mismatch_is_named() {
    if !has(&["root", "ip", "lldpd"]) {
        return;
    }
    let (middle, directory) = (Namespace::create(), tempdir().unwrap());
    let host = middle.add_host("veth0", "10.0.0.1/24");
    let file = "bridge.lldp = true\n[[port]]\nname = 'storage'\ndevice = 'veth0'\ntrunk = [20]\nnative = 10\nflow_control = 'pfc'";
    let mut switch = Switch::start(middle.command(OSMOSIS), file, &[]);
    let mut events = Process::spawn(&mut switch.tool("events --json"));

    // Its client gives up root before it connects.
    std::fs::set_permissions(&directory, std::fs::Permissions::from_mode(0o777)).unwrap();
    let (socket, settings) = (directory.path().join("socket"), directory.path().join("settings"));
    std::fs::write(
        &settings,
        "configure system hostname 'far\"side'\nconfigure lldp tx-interval 1\n",
    )
    .unwrap();
    let daemon = Process::spawn(
        host.command("lldpd")
            .args(["-d", "-I", "eth0", "-u"])
            .arg(&socket)
            .arg("-O")
            .arg(&settings),
    );
    let client = |words: &str| {
        let mut command = host.command("lldpcli");
        command.arg("-u").arg(&socket).args(words.split(' '));
        command
    };
    switch.wait_for_row("neighbours", &[("port", "storage"), ("system", "far\"side")]);
    assert_eq!(switch.show("neighbours")[0]["mismatch"], serde_json::Value::Null);
    let seen = wait_for("lldpd to see it", || {
        Some(run(&mut client("-f keyvalue show neighbors details")))
            .filter(|seen| seen.contains("osmosis"))
    });
    for fact in [
        "port.ifname=storage",
        "port.mfs=1518",
        "vlan.vlan-id=10\n",
        "vlan.pvid=yes",
        "vlan.vlan-id=20\n",
        "unknown-tlv=08,FF",
    ] {
        assert!(seen.contains(fact), "{fact} is not in {seen}");
    }

    run(&mut client("configure lldp custom-tlv oui 00,80,c2 subtype 11 oui-info 08,08"));
    switch.process.wait_for_output("it has PFC for priorities 3, and this port for all");
    events.wait_for_output(r#""pfc":[3]"#);
    assert_eq!(middle.enter(|| switch.metrics()).sum("lldp_mismatch", &[]), 1);
    daemon.signal(libc::SIGTERM);
    events.wait_for_output("neighbour_gone");
    switch.stop();
}
