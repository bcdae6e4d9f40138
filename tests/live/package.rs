//! The Debian package, and what it ships.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::Command;

use testbed::{Exclusive, Namespace, PATIENCE, Switch, TempDir, has, run, tempdir};

use crate::OSMOSIS;

/// The package of the binary under test, unpacked, and where its program is.
pub fn unpacked() -> (TempDir, PathBuf) {
    let directory = tempdir().unwrap();
    let package = run(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/package"))
        .arg(OSMOSIS)
        .arg(directory.path()));
    run(Command::new("dpkg-deb")
        .args(["--raw-extract", package.trim(), "root"])
        .current_dir(&directory));
    let binary = directory.path().join("root/usr/bin/osmosis");
    (directory, binary)
}

#[test]
fn it_has_its_parts_and_its_acceptance_script_passes_on_a_cable_and_fails_without() {
    if !has(&["root", "dpkg-shlibdeps", "ip", "tc", "ping", "iperf3", "jq"]) {
        return;
    }
    let (_turn, (directory, binary), host) =
        (Exclusive::acquire(), unpacked(), Namespace::create());
    let root = directory.path().join("root");
    for (file, words) in [
        ("DEBIAN/control", "librte-mempool-ring"),
        ("lib/systemd/system/osmosis.service", "Type=notify"),
        ("usr/share/man/man1/osmosis-port-add.1.gz", "KEY=VALUE"),
        ("usr/share/bash-completion/completions/osmosis", "--arbiter-core"),
        ("usr/share/osmosis/switch.toml", "[[port]]"),
        ("usr/share/osmosis/api.schema.json", "if_exists"),
        ("usr/lib/cni/osmosis-cni", "CNI_COMMAND"),
    ] {
        assert!(
            run(Command::new("zcat").arg("--force").arg(root.join(file))).contains(words),
            "{file}"
        );
    }

    host.run("ip link add left type veth peer name right");
    host.run("ip link add loose type veth peer name end");
    let script = |ends: [&str; 2]| {
        let mut script = host.command(root.join("usr/share/osmosis/acceptance").to_str().unwrap());
        script.args(ends).env("OSMOSIS", &binary);
        script
    };
    assert_eq!(
        run(&mut script(["left", "right"]))
            .lines()
            .filter(|line| line.starts_with("ok      ") && !line.contains(':'))
            .count(),
        14
    );
    assert_eq!(script(["left", "nosuchnic0"]).output().unwrap().status.code(), Some(1));
}

#[test]
fn systemd_hears_that_it_is_ready_alive_and_stopping() {
    let (_turn, directory) = (Exclusive::acquire(), tempdir().unwrap());
    let path = directory.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = || {
        let mut message = [0; 100];
        let len = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).trim().to_owned()
    };
    let mut command = Command::new("sh");
    command
        .args(["-c", "WATCHDOG_PID=$$ exec \"$0\" \"$@\"", OSMOSIS])
        .env("NOTIFY_SOCKET", &path)
        .env("WATCHDOG_USEC", "30000000");
    let switch = Switch::start(command, "", &["net_null0,no-rx=1"]);
    assert_eq!([hear(), hear()], ["READY=1", "WATCHDOG=1"]);
    switch.ask_to_stop();
    while hear() != "STOPPING=1" {}
    switch.totals();
}
