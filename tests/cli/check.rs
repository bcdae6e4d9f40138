//! `osmosis check`, and so the file.

use std::process::Command;

use serde_json::{Value, json};
use testbed::{TempDir, run, tempdir};

use crate::{assert_refused, osmosis};

const PORT: &str = "[[port]]\ndevice = 'net_null0'\n";

fn check(contents: impl AsRef<[u8]>) -> (Command, TempDir) {
    let directory = tempdir().unwrap();
    std::fs::write(directory.path().join("switch.toml"), contents).unwrap();
    let mut command = osmosis("check switch.toml");
    command.current_dir(directory.path());
    (command, directory)
}

fn json(contents: impl AsRef<[u8]>) -> Value {
    serde_json::from_str(&run(check(contents).0.arg("--json"))).unwrap()
}

#[test]
fn everything_but_the_device_has_a_default() {
    let settings = &json(PORT)["settings"];
    assert_eq!(
        settings["port"],
        json!([{"name": "p0", "device": "net_null0", "when_full": "pause", "when_slow": "hold", "mtu": 1500, "flow_control": "off", "queues": 1}])
    );
    assert_eq!([&settings["metrics"], &settings["stall_timeout"]], ["127.0.0.1:9464", "500ms"]);
    assert_eq!(
        [&settings["arbiter"]["algorithm"], &settings["arbiter"]["speculation"]],
        [&json!("flppr"), &json!(true)]
    );
}

const THREE_PORTS: &str =
    "[[port]]\ndevice = 'nosuch0'\n[[port]]\ndevice = 'nosuch1'\n[[port]]\ndevice = 'nosuch2'\n";
const BOND: &str = "[[bond]]\nname = 'b'\nports = ['p0', 'p1']\n";

#[test]
fn what_it_prints_is_a_file_that_means_the_same() {
    let examples =
        [include_str!("../../examples/switch.toml"), include_str!("../../examples/fabric.toml")];
    let mut files = Vec::from(examples.map(String::from));
    files.push(format!(
        "workers = [1, 2]\nstall_timeout = '1.5s'\narbiter.core = 3\n{PORT}name = 'a\"\\ ü'"
    ));
    files.push(format!(
        "[bridge]\nspanning_tree = 'rstp'\naddress = '02:00:00:00:00:01'\nlldp = true\n{THREE_PORTS}{BOND}trunk = ['5-9']\npath_cost = 7\n[[mirror]]\nfrom = ['b']\nvlans = [5]\nto = 'p2'"
    ));
    for file in files {
        assert_eq!(json(run(&mut check(&file).0)), json(&file));
    }
}

#[test]
fn a_bom_and_other_line_endings_change_nothing() {
    let clean = format!("stall_timeout = '2s' # why\n{PORT}");
    for saved in
        [format!("\u{feff}{clean}"), clean.replace('\n', "\r\n"), clean.replace('\n', "\r")]
    {
        assert_eq!(json(saved), json(&clean));
    }
}

#[test]
fn memory_follows_the_queues_and_the_mtu() {
    let megabytes = |file: String| json(file)["memory_mb"].as_u64().unwrap();
    let plain = megabytes(PORT.into());
    assert!(
        megabytes(format!("{PORT}mtu = 9000")) > plain
            && megabytes(format!("queue_frames = 8192\n{PORT}")) > plain
    );
}

#[test]
fn mistakes_in_bonds_mirrors_and_the_spanning_tree_are_named() {
    let mirror = |keys: &str| format!("[[mirror]]\n{keys}");
    for (keys, words) in [
        (BOND.replace("p1", "p9"), "p9"),
        (BOND.replace("p1", "p0"), "is in bond b already"),
        (BOND.replace("'p0', 'p1'", ""), "a bond has from 1 to 8"),
        (BOND.replace("'b'", "'p2'"), "a port has the same name"),
        (format!("vlan = 5\n{}", BOND.replace("p1", "p2")), "Move it to the bond"),
        (format!("{BOND}mode = 'active-backup'\nlacp_rate = 'fast'"), "are for `mode"),
        (
            "mtu = 9000\n[[port]]\ndevice = 'nosuch3'\nmtu = 1500\n[[bond]]\nname = 'b'\nports = ['p2', 'p3']".into(),
            "differ in `mtu`",
        ),
        (mirror("to = 'p2'\nvlans = [1]\ndirection = 'rx'"), "Name some, or remove it"),
        (mirror("to = 'p2'"), "Give it `from` or `vlans`"),
        (mirror("to = 'p2'\nfrom = ['p2']"), "cannot be in a `from`"),
        (format!("{BOND}{}", mirror("to = 'p1'\nfrom = ['p2']")), "a port of its own"),
        (mirror("to = 'p2'\nvlans = [1]\n").repeat(9), "the limit is 8"),
        ("[bridge]\npriority = 100".into(), "4096"),
        ("[bridge]\nspanning_tree = 'rstp'\nmax_age = '40s'".into(), "forward_delay"),
        ("[bridge]\nmulticast_querier = true".into(), "multicast_snooping"),
    ] {
        assert_refused(&mut check(format!("{THREE_PORTS}{keys}")).0, 2, words);
    }
}

#[test]
fn mistakes_are_named_with_their_line_and_cure() {
    let many: String =
        (0..33).map(|port| format!("[[port]]\ndevice = 'net_null{port}'\n")).collect();
    let cases = [
        (
            format!("stal_timeout = '1s'\n{PORT}"),
            "line 1: unknown key `stal_timeout`. Did you mean `stall_timeout`?",
        ),
        (format!("{PORT}MTU = 9000"), "line 3: unknown key `MTU`. Did you mean `mtu`?"),
        (format!("{PORT}when_full = 'paws'"), "unknown value `paws`. Did you mean `pause`?"),
        (format!("[arbiter]\nalgorithm = 'zz'\n{PORT}"), "Here it can be flppr, islip, drrm"),
        (format!("{PORT}mtu = 9203"), "line 3: expected a whole number from 68 to 9202"),
        (format!("{PORT}mtu = -1"), "from 68 to 9202"),
        (format!("{PORT}mtu = 99999999999999999999999"), "line 3"),
        (format!("{PORT}mtu = '9000'"), "expected a whole number from 68 to 9202"),
        (format!("{PORT}name = ''"), "1 to 64 printable characters"),
        (format!("stall_timeout = 500\n{PORT}"), "a duration in quotes"),
        (format!("stall_timeout = '0s'\n{PORT}"), "from \"1ms\" to \"7days\""),
        (format!("metrics = '9464'\n{PORT}"), "an IP address and a port"),
        (format!("arbiter.core = 'own'\n{PORT}"), "or `inline`"),
        (format!("{PORT}{PORT}"), "port p0 (net_null0) and port p1 (net_null0) are one device"),
        (format!("{PORT}name = 'p1'\n[[port]]\ndevice = 'eth9'"), "have one name"),
        (format!("{PORT}vlan = 4095"), "from 1 to 4094"),
        (format!("{PORT}vlan = 1\ntrunk = [2]"), "A trunk's untagged VLAN is `native`"),
        (format!("{PORT}native = 1"), "`native` is for a `trunk`"),
        (format!("{PORT}trunk = []"), "its `trunk` is empty"),
        (format!("{PORT}trunk = ['20-10']"), "a range of them such as"),
        (format!("{PORT}trunk = [{}]", "'1-4094',".repeat(10_000)), "List each once"),
        (format!("{PORT}static_addresses = ['02:00:00:00:01']"), "a MAC address looks like"),
        (
            format!("{PORT}static_addresses = ['ff:ff:ff:ff:ff:ff']"),
            "not zero, multicast or broadcast",
        ),
        (
            format!("{PORT}static_addresses = ['02:00:00:00:00:0A', '02-00-00-00-00-0a']"),
            "is given twice",
        ),
        (
            format!("{PORT}trunk = [5]\nstatic_addresses = ['02:00:00:00:00:01']"),
            "does not carry the VLAN",
        ),
        (
            format!("{PORT}flow_control = 'pfc'\nspeed = '100Gb/s'"),
            "Make `queue_frames` at least 2048",
        ),
        ("[[port]]\ndevice = 'eth1'\nqueues = 2".into(), "has one receive queue"),
        (
            "[[port]]\ndevice = 'net_vhost0,iface=a,queues=4'\nqueues = 2".into(),
            "has 4 receive queues",
        ),
        (format!("bridge.high_priorities = [8]\n{PORT}"), "from 0 to 7"),
        ("[[port]]\nname = 'a'".into(), "missing key `device`"),
        ("[port]\ndevice = 'eth1'".into(), "[[port]] for each port"),
        ("[[port]]\ndevice = 'net_memif0,bsize=2048'\nmtu = 9000".into(), "Make it at least 9022"),
        ("[[port]]\ndevice = '3b:00'".into(), "a PCI address looks like"),
        ("[[port\n".into(), "line 1"),
        (many, "33 ports are too many; the limit is 32"),
        (format!("a = {}", "[".repeat(100_000)), "line 1"),
        (format!("{} = 1", "k".repeat(500_000)), "unknown key"),
        ("#".repeat((1 << 20) + 1), "over the limit of 1 MiB"),
    ];
    for (file, words) in cases {
        assert_refused(&mut check(file).0, 2, words);
    }
    assert_refused(&mut check(b"\xff\xfem\0e\0").0, 2, "UTF-16");
    assert_refused(&mut check(b"\n# caf\xe9\n").0, 2, "line 2 is not UTF-8");
    assert_refused(&mut osmosis("check /dev/zero"), 2, "over the limit");
    assert_refused(&mut osmosis("check missing.toml"), 2, "missing.toml: cannot read the file");
}
