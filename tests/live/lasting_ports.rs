//! Ports whose devices come later, and changes that outlast a reload, a restart and a crash.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use testbed::{Exclusive, Namespace, Switch, TempDir, assert_refused, has, run, tempdir, wait_for};

use crate::interfaces::ping;
use crate::{OSMOSIS, threads};

fn with_state(config: &str, state: &Path) -> Switch {
    Switch::start(
        Command::new(OSMOSIS),
        &format!("{}{config}", threads(1, true)),
        &["--state-dir", state.to_str().unwrap()],
    )
}

/// Each port's VLANs, by its name.
fn vlans(switch: &Switch) -> BTreeMap<String, String> {
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    switch.show("ports").iter().map(|port| (text(&port["port"]), text(&port["vlans"]))).collect()
}

/// Ports on interfaces that do not exist need no root.
const FILE: &str = "[[port]]\nname = 'own'\ndevice = 'nosuch0'\ntrunk = [1, 2]\n";

#[test]
fn a_port_waits_for_its_device_and_the_rest_start() {
    if !has(&["root", "ip", "ping"]) {
        return;
    }
    let (_turn, middle) = (Exclusive::acquire(), Namespace::create());
    let first = middle.add_host("veth1", "10.0.0.1/24");
    let mut switch = Switch::start(
        middle.command(OSMOSIS),
        &threads(1, true),
        &["veth1", "veth2", "ffff:ff:1f.7", "tap:eth0@/run/netns/none"],
    );
    switch.process.wait_for_output(
        "port p1 (veth2): absent, because there is no such interface. Did you mean veth1?",
    );
    let states = |switch: &Switch| {
        json!(Vec::from_iter(switch.show("ports").iter().skip(1).map(|port| port["state"].clone())))
    };
    assert_eq!(states(&switch), json!(["absent", "absent", "absent"]));
    for _ in 0..2 {
        let _second = middle.add_host("veth2", "10.0.0.2/24");
        first.run("ip neighbour flush all");
        ping(&first, "10.0.0.2");
        middle.run("ip link delete veth2");
        wait_for("it to be absent again", || (states(&switch)[0] == "absent").then_some(()));
    }
    assert_eq!(run(&mut switch.tool("port add veth9")).matches("port p4 (veth9): ").count(), 2);
    switch.stop();
}

#[test]
fn kept_changes_outlast_a_reload_and_a_restart_and_others_do_not() {
    let (_turn, state) = (Exclusive::acquire(), tempdir().unwrap());
    let mut switch = with_state(FILE, state.path());
    let memif = format!("memif:{}/later/socket", state.path().display());
    std::fs::create_dir(state.path().join("later")).unwrap();
    for words in [
        "port add nosuch1 name=kept vlan=5 --persist",
        "port add nosuch2 name=passing",
        "port add nosuch3 name=gone --persist",
        "port add nosuch4 name=late",
        &format!("port add {memif} name=memif --persist"),
        "port add nosuch4 vlan=9 --may-exist --persist",
        "port set own trunk=",
        "port set own vlan=7 --persist",
        "port set kept vlan=6",
        "port remove gone",
        "port remove gone --if-exists",
    ] {
        run(&mut switch.tool(words));
    }
    let before = vlans(&switch);
    assert_eq!(
        json!(before),
        json!({"kept": "access 6", "late": "access 9", "memif": "all", "own": "access 7", "passing": "all"})
    );
    for (words, status, said) in [
        ("port add nosuch1", 2, "are one device"),
        ("port add nosuch7 name=kept --may-exist", 2, "have one name"),
        ("port set kept trunk=3 --persist", 2, "both `vlan` and `trunk`"),
        ("port set kept mtu=9000 --persist", 2, "Restart the switch"),
        ("port set kept name=other", 2, "cannot be set"),
        ("port set kept vlna=", 2, "Did you mean `vlan`?"),
        ("port set keep vlan=1", 2, "Did you mean `kept`?"),
        ("port remove gone", 2, "there is no port"),
    ] {
        assert_refused(&mut switch.tool(words), status, said);
        assert_eq!(vlans(&switch), before);
    }
    let kept = json!({"kept": "access 5", "late": "access 9", "memif": "all", "own": "access 7"});
    run(&mut switch.tool("reload"));
    assert_eq!(json!(vlans(&switch)), kept);

    // A kept port that cannot be opened does not stop the switch, and is tried again.
    std::fs::remove_dir_all(state.path().join("later")).unwrap();
    switch.restart(Command::new(OSMOSIS));
    assert_eq!(json!(vlans(&switch)), kept);
    switch.process.wait_for_output("there is no folder");
    std::fs::create_dir(state.path().join("later")).unwrap();
    wait_for("its socket", || state.path().join("later/socket").exists().then_some(()));

    std::fs::write(
        switch.file(),
        format!("{}[[port]]\nname = 'kept'\ndevice = 'nosuch8'", threads(1, true)),
    )
    .unwrap();
    run(&mut switch.tool("reload"));
    switch.process.wait_for_output("a change in the state directory is left out");
    assert_eq!(json!(vlans(&switch)), json!({"kept": "all", "late": "access 9", "memif": "all"}));
    let mut second = Command::new(OSMOSIS);
    assert_refused(
        second.args(["run", "--socket", "off", "--state-dir"]).arg(state.path()),
        1,
        "another switch has the state directory",
    );
    switch.stop();
}

#[test]
fn a_kept_change_is_never_hidden_by_the_file_or_dropped_by_a_take_over() {
    let (_turn, state) = (Exclusive::acquire(), tempdir().unwrap());
    let switch = with_state(FILE, state.path());
    run(&mut switch.tool("port remove own"));
    assert_refused(&mut switch.tool("port add nosuch0 --persist"), 2, "Take it out of the file");
    run(&mut switch.tool("port add nosuch1 name=both vlan=10 edge=true --persist"));
    assert_refused(&mut switch.tool("port add nosuch1 name=both"), 2, "--may-exist");
    let file = std::fs::read_to_string(switch.file()).unwrap();
    std::fs::write(switch.file(), format!("{file}\n[[port]]\nname = 'both'\ndevice = 'nosuch1'"))
        .unwrap();
    for words in ["reload", "port set both vlan=30 --persist", "reload"] {
        run(&mut switch.tool(words));
    }
    assert_eq!(vlans(&switch)["both"], "access 30");

    run(&mut switch.tool(&format!("port add memif:{}/memif --persist", state.path().display())));
    let mut forgetful = Command::new(OSMOSIS);
    forgetful.args(["run", "--take-over", "--metrics", "off", "--config"]).arg(switch.file());
    let said = forgetful
        .arg("--socket")
        .arg(switch.file().with_file_name("socket"))
        .output()
        .unwrap()
        .stderr;
    assert!(String::from_utf8_lossy(&said).contains("the same file and --state-dir"));
    assert_eq!(vlans(&switch).len(), 3);
    switch.stop();
}

#[test]
fn the_settings_that_it_shows_give_the_same_switch() {
    let (_turn, state) = (Exclusive::acquire(), tempdir().unwrap());
    let (_key, key) = testbed::new_key(OSMOSIS);
    let nodes = "[[node]]\nname = 'a'\nuplink = 'nosuch9'\n[[node]]\nname = 'b'\nuplink = 'eth0'\n";
    let cases = [
        (format!("[bridge]\nageing = '7s'\n{FILE}"), &[][..]),
        (
            format!(
                "[fabric]\n{key}\n{nodes}[[port]]\nnode = 'b'\ndevice = 'far'\n{FILE}node = 'a'"
            ),
            &["--node", "a"],
        ),
        (
            format!(
                "[network]\ntopology = 'torus:2'\nswitch = 0\n[[link]]\ndevice = 'nosuch9'\n{FILE}"
            ),
            &[],
        ),
    ];
    for (file, flags) in cases {
        let first =
            Switch::start(Command::new(OSMOSIS), &format!("{}{file}", threads(1, true)), flags);
        if !file.contains("[network]") {
            run(&mut first.tool(&format!("port add memif:{}/socket name=a\"b storm_limit=5 static_addresses=02:00:00:00:00:01", state.path().display())));
        }
        run(&mut first.tool("port set own when_full=drop native=2"));
        let look = |switch: Switch| {
            let mut settings = switch.show("config").remove(0);
            settings["settings"]["socket"].take();
            let ports: Vec<_> = switch
                .show("ports")
                .into_iter()
                .map(|port| {
                    ["port", "device", "vlans", "mtu", "when_full"].map(|key| port[key].clone())
                })
                .collect();
            (run(&mut switch.tool("show config")), (settings, ports), switch.stop())
        };
        let (shown, before, _) = look(first);
        assert_eq!(look(Switch::start(Command::new(OSMOSIS), &shown, flags)).1, before);
        assert!(
            shown.contains("native = 2") && shown.contains("\"far\"") == file.contains("far"),
            "{shown}"
        );
    }
}

#[test]
fn after_a_kill_at_any_point_it_restarts_with_every_acknowledged_change() {
    let (_turn, state, mut rng) =
        (Exclusive::acquire(), tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let mut switch = with_state("", state.path());
    let (mut known, mut acknowledged) = (BTreeMap::new(), 0);
    let rounds = std::env::var("KILLS").map_or(12, |rounds| rounds.parse().unwrap());
    for _ in 0..rounds {
        let delay = Duration::from_micros(rng.u64(..60_000));
        // The change that was not answered may or may not have been made.
        let unsure = std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(delay);
                switch.process.signal(libc::SIGKILL);
            });
            loop {
                let (name, vlan, mut next) =
                    (format!("n{}", rng.u8(..20)), rng.u16(1..4095), known.clone());
                let request = match next.insert(name.clone(), format!("access {vlan}")) {
                    None => {
                        json!({"add": {"port": {"name": name, "device": format!("nosuch{name}"), "vlan": vlan}, "persist": true}})
                    }
                    Some(_) if rng.bool() => {
                        json!({"set": {"name": name, "keys": {"vlan": vlan}, "persist": true}})
                    }
                    Some(_) => {
                        next.remove(&name).map(|_| json!({"remove": {"name": name}})).unwrap()
                    }
                };
                let Some(head) =
                    switch.ask(&json!({"version": 2, "request": request})).into_iter().next()
                else {
                    break next;
                };
                assert_eq!(head, json!({"ok": true}));
                (known, acknowledged) = (next, acknowledged + 1);
            }
        });
        switch.restart(Command::new(OSMOSIS));
        let found = vlans(&switch);
        assert!(found == known || found == unsure, "{found:?} is not {known:?}");
        known = found;
    }
    eprintln!("{acknowledged} changes were acknowledged over {rounds} kills");
    assert!(acknowledged > 0);
}

/// A small file system, which goes when this is dropped.
struct Disk(TempDir);

impl Disk {
    fn mount(&self, options: &str) {
        run(Command::new("mount").args(["-t", "tmpfs", "-o", options, "none"]).arg(self.0.path()));
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(self.0.path()).status();
    }
}

#[test]
fn a_full_or_read_only_state_directory_refuses_a_change_whole() {
    if !has(&["root", "mount"]) {
        return;
    }
    let (_turn, disk) = (Exclusive::acquire(), Disk(tempdir().unwrap()));
    disk.mount("size=16k");
    let mut switch = with_state(FILE, disk.0.path());
    run(&mut switch.tool("port add nosuch1 name=kept --persist"));
    let look = |switch: &Switch| {
        (
            vlans(switch),
            std::fs::read(disk.0.path().join("state.toml")).unwrap(),
            disk.0.path().read_dir().unwrap().count(),
        )
    };
    assert!(std::fs::write(disk.0.path().join("filler"), [0; 20_000]).is_err());
    let before = look(&switch);
    for (options, cause) in
        [("remount,rw", "No space left"), ("remount,ro", "Read-only file system")]
    {
        disk.mount(options);
        switch.restart(Command::new(OSMOSIS));
        for words in
            ["port add nosuch2 --persist", "port set own mtu=1400 --persist", "port remove kept"]
        {
            assert_refused(&mut switch.tool(words), 1, cause);
            assert_eq!(look(&switch), before);
        }
    }
    run(&mut switch.tool("port add nosuch2"));
    switch.stop();
}

#[test]
fn a_state_directory_of_version_1_opens_and_a_later_one_is_refused() {
    let (_turn, state) = (Exclusive::acquire(), tempdir().unwrap());
    let sample = include_str!("../samples/state-1/state.toml");
    std::fs::write(state.path().join("state.toml"), sample).unwrap();
    let switch = with_state(FILE, state.path());
    assert_eq!(
        json!(vlans(&switch)),
        json!({"own": "access 7", "web": "access 10", "storage": "trunk 20-29 native 20"})
    );
    switch.stop();
    std::fs::write(
        state.path().join("state.toml"),
        sample.replace("version = 1", "version = 2\nmore = 1"),
    )
    .unwrap();
    assert_refused(
        Command::new(OSMOSIS).args(["run", "--socket", "off", "--state-dir"]).arg(state.path()),
        2,
        "has version 2",
    );
    let switch = Switch::start(
        Command::new(OSMOSIS),
        &format!("spare_ports = 0\n{}", threads(1, true)),
        &[],
    );
    assert_refused(&mut switch.tool("port add nosuch1 --persist"), 1, "no state directory");
    switch.stop();
}
