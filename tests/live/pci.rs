//! The packaged binary on DPDK's real PCI drivers, through vfio-pci, in an emulated machine.

use std::cell::Cell;
use std::time::Duration;

use serde_json::{Value, json};
use testbed::{Exclusive, Guest, Machine, Namespace, Nic, Switch, frame, has, wait_for};

use crate::interfaces::{next_frame, ping, socket, transfer};
use crate::package::unpacked;
use crate::{OSMOSIS, PATIENT};

/// What is cabled to one NIC. Not every kernel has VLAN interfaces, so a switch adds the tags.
struct Side {
    switch: Switch,
    untagged: Namespace,
    tagged: Namespace,
}

impl Side {
    /// Its hosts are 10.0.0.`1 + n` and 10.0.0.`11 + n`.
    fn new(middle: &Namespace, n: usize) -> Self {
        let [untagged, tagged] = [("plain", 1), ("ten", 11)].map(|(name, first)| {
            middle.add_host(&format!("{name}{n}"), &format!("10.0.0.{}/24", first + n))
        });
        let ports = format!(
            "port = [{{ device = 'tap{n}', trunk = [10], native = 1 }}, {{ device = 'plain{n}', vlan = 1 }}, {{ device = 'ten{n}', vlan = 10 }}]"
        );
        Self {
            switch: Switch::start(
                middle.command(OSMOSIS),
                &format!("{PATIENT}arbiter.core = 'inline'\n{ports}"),
                &[],
            ),
            untagged,
            tagged,
        }
    }
}

fn start(guest: &mut Guest, user: &str, file: &str) {
    guest.run(&format!(
        "printf %s \"{PATIENT}{file}\" > /tmp/file; rm -f /tmp/log /tmp/socket.lock"
    ));
    // The variable is for scripts/sanitize, whose own settings do not reach the guest.
    guest.run(&format!("su {user} -c 'ASAN_OPTIONS=detect_leaks=0 exec osmosis run --json --config /tmp/file --socket /tmp/socket' > /tmp/totals 2> /tmp/log & switch=$!"));
    let log = guest.run("until grep -q 'ready\\|error' /tmp/log; do sleep 0.1; done; cat /tmp/log");
    assert!(log.contains("INFO ready"), "{log}");
}

fn stop(guest: &mut Guest) {
    let output = guest.run("kill $switch; wait $switch && cat /tmp/totals || cat /tmp/log");
    let totals: Value = serde_json::from_str(&output).expect(&output);
    assert_eq!([&totals["unaccounted_frames"], &totals["buffers_in_use"]], [0, 0]);
}

#[test]
fn two_nics_carry_tcp_tagged_and_untagged_with_and_without_root_and_hugepages() {
    if !Guest::is_possible() {
        return;
    }
    let (_turn, middle, [e1000e, virtio]) =
        (Exclusive::acquire(), Namespace::create(), Guest::NICS);
    let guest = &mut Guest::boot(
        &middle,
        Machine { nics: [Nic::E1000e, Nic::Virtio], has_iommu: true },
        &unpacked().1,
    );
    let cure = format!("dpdk-devbind.py --bind vfio-pci {e1000e}");
    assert!(guest.run(&format!("osmosis run {e1000e} {virtio}")).contains(&cure));
    let findings = guest.run("osmosis doctor");
    assert!(
        [&cure, "ok       IOMMU", "sudo tee /sys/kernel/mm/hugepages"]
            .iter()
            .all(|words| findings.contains(words)),
        "{findings}"
    );
    assert_eq!(
        guest.run(&format!(
            "give_to_dpdk {e1000e} {virtio}; cat /sys/bus/pci/devices/{e1000e}/numa_node"
        )),
        "-1"
    );
    let [near, far] = [0, 1].map(|n| Side::new(&middle, n));

    // As root, with too few hugepages. The second NIC comes later.
    guest.run("echo 4 > /proc/sys/vm/nr_hugepages");
    start(guest, "root", &format!("arbiter.core = 'inline'\nport = [{{ device = '{e1000e}' }}]"));
    assert!(guest.run("cat /tmp/log").contains("MB of ordinary memory"));
    assert!(
        guest.run(&format!("osmosis port add {virtio} --socket /tmp/socket")).ends_with("added")
    );
    let wire = socket(&middle, "tap1");
    for (from, to, address) in
        [(&near.untagged, &far.untagged, "10.0.0.2"), (&far.tagged, &near.tagged, "10.0.0.11")]
    {
        ping(from, &format!("-s 3000 {address}"));
        transfer(from, to, address, 1);
    }
    next_frame(&wire, |frame| {
        frame[12..18] == [0x81, 0, 0, 10, 8, 0] && frame[27] == libc::IPPROTO_TCP as u8
    });
    stop(guest);

    // As a user, on hugepages, from an access port to a trunk with two queues.
    let file = format!(
        "workers = [0, 1]\nqueue_frames = 512\nport = [{{ device = '{e1000e}', vlan = 10, descriptors = 100 }}, \
         {{ device = '{virtio}', trunk = [10], queues = 2 }}]"
    );
    let findings = guest.run(&format!(
        "echo \"{file}\" > /tmp/file; su user -c 'osmosis doctor --config /tmp/file'"
    ));
    assert!(
        findings.contains("sudo chown $USER /dev/vfio/")
            && findings.contains("--memlock=unlimited"),
        "{findings}"
    );
    guest.run(
        "echo 100 > /proc/sys/vm/nr_hugepages; chown user /dev/vfio/[0-9]*; ulimit -l unlimited",
    );
    start(guest, "user", &file);
    for _ in 0..2 {
        ping(&near.untagged, "10.0.0.12");
        transfer(&near.untagged, &far.tagged, "10.0.0.12", 1);
        transfer(&far.tagged, &near.untagged, "10.0.0.1", 1);
        assert!((tool(guest, "port remove p0") + &tool(guest, "reload")).ends_with("added"));
    }
    let facts = |line| {
        let port: Value = serde_json::from_str(line).unwrap();
        json!(["driver", "descriptors", "rss", "interrupts"].map(|key| &port[key]))
    };
    let ports = tool(guest, "show ports --json");
    assert_eq!(
        ports.lines().map(facts).collect::<Vec<_>>(),
        [json!(["net_e1000_em", 104, false, true]), json!(["net_virtio", 1024, true, true])]
    );

    // Frames for a port that nobody reads make the NIC send PAUSE, which stops at the near switch.
    tool(guest, "port add net_memif0,role=server vlan=10 static_addresses=02:00:00:00:00:09");
    let sender = socket(&near.untagged, "eth0");
    wait_for("a pause", || {
        (0..20).for_each(|_| sender.send(&frame(1, Some(9), &[0x88, 0xb5], 1500)).unwrap());
        near.switch.show("drops").into_iter().find(|row| row["reason"] == "link_local")
    });
    tool(guest, "port remove p2");
    stop(guest);
}

fn tool(guest: &mut Guest, words: &str) -> String {
    guest.run(&format!("osmosis {words} --socket /tmp/socket"))
}

fn ports(guest: &mut Guest) -> Vec<Value> {
    tool(guest, "show ports --json")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn wait_for_link(guest: &mut Guest, port: usize, has_link: bool) {
    wait_for("a link to change", || {
        ((ports(guest)[port]["state"] != "no link") == has_link).then_some(())
    });
}

/// A host on each tap. Host `n` is 10.0.0.`n + 1`.
fn hosts(middle: &Namespace) -> [Namespace; 2] {
    [0, 1].map(|n| middle.give_to_host(&format!("tap{n}"), &format!("10.0.0.{}/24", n + 1)))
}

fn carry_tcp(hosts: &[Namespace; 2]) {
    for (from, to, address) in [(0, 1, "10.0.0.2"), (1, 0, "10.0.0.1")] {
        ping(&hosts[from], &format!("-s 3000 {address}"));
        transfer(&hosts[from], &hosts[to], address, 1);
    }
}

/// Sends frames to a NIC whose cable is out. Each must arrive in order once it is back.
fn pull_cable(guest: &mut Guest, hosts: &[Namespace; 2], nic: usize) {
    const FRAMES: u8 = 100;
    const STREAMED: usize = 300;
    let [sender, reader] = [1 - nic, nic].map(|host| socket(&hosts[host], "eth0"));
    let numbered = |number: u8| frame(1, Some(7), &[0x88, 0xb5, number], 200);
    let dropped = |guest: &mut Guest| {
        ports(guest).iter().map(|port| port["dropped"].as_u64().unwrap()).sum::<u64>()
    };
    let before = dropped(guest);
    // Those that the NIC takes before it knows of the cut are lost as if they had been on the cable.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(50));
            guest.plug(nic, false);
        });
        for _ in 0..STREAMED {
            sender.send(&frame(1, Some(7), &[0x88, 0xb6], 200)).unwrap();
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    wait_for_link(guest, nic, false);
    let queued = |guest: &mut Guest| {
        ports(guest).iter().map(|port| port["queued"].as_u64().unwrap()).sum::<u64>()
    };
    (0..FRAMES).for_each(|number| sender.send(&numbered(number)).unwrap());
    wait_for("the frames to wait", || (queued(guest) >= FRAMES.into()).then_some(()));
    guest.plug(nic, true);
    wait_for_link(guest, nic, true);
    let streamed = Cell::new(0);
    let is_numbered = |frame: &[u8]| {
        streamed.set(streamed.get() + usize::from(frame[12..14] == [0x88, 0xb6]));
        frame[12..14] == [0x88, 0xb5]
    };
    (0..FRAMES).for_each(|number| assert_eq!(next_frame(&reader, is_numbered), numbered(number)));
    assert_eq!(dropped(guest), before);
    println!(
        "{}: {} of {STREAMED} frames, one each millisecond, were lost at the cut",
        ports(guest)[nic]["driver"],
        STREAMED - streamed.get()
    );
}

/// `expected` has each port's driver, and how it holds its sender.
fn carry_traffic_and_pull_cables(machine: Machine, expected: [[&str; 2]; 2]) {
    let (_turn, middle) = (Exclusive::acquire(), Namespace::create());
    let guest = &mut Guest::boot(&middle, machine, &unpacked().1);
    let (hosts, [first, second]) = (hosts(&middle), Guest::NICS);
    guest.run(&format!("give_to_dpdk {first} {second}"));
    if !machine.has_iommu {
        let refusal = guest.run(&format!("osmosis run {first} {second}"));
        assert!(
            refusal.contains("without an IOMMU it needs") && refusal.contains("of hugepages"),
            "{refusal}"
        );
        let refusal = guest.run(&format!("su user -c 'osmosis run --socket off {first}'"));
        assert!(refusal.contains("CAP_SYS_ADMIN"), "{refusal}");
    }
    guest.run("echo 150 > /proc/sys/vm/nr_hugepages");
    let file = format!(
        "arbiter.core = 'inline'\nspare_ports = 0\nport = [{{ device = '{first}', mtu = 4000 }}, {{ device = '{second}', mtu = 4000 }}]"
    );
    start(guest, "root", &file);
    (0..2).for_each(|port| wait_for_link(guest, port, true));
    hosts.iter().for_each(|host| _ = host.run("ip link set eth0 mtu 4000"));
    carry_tcp(&hosts);
    let seen: Vec<_> =
        ports(guest).iter().map(|port| json!([port["driver"], port["holds_by"]])).collect();
    assert_eq!(json!(seen), json!(expected));
    (0..2).for_each(|nic| pull_cable(guest, &hosts, nic));
    carry_tcp(&hosts);
    stop(guest);
}

#[test]
#[ignore = "scripts/emulated-nics runs it"]
fn e1000e_and_vmxnet3_without_an_iommu_carry_jumbo_frames_and_outlive_their_cables() {
    if Guest::is_possible() {
        let machine = Machine { nics: [Nic::E1000e, Nic::Vmxnet3], has_iommu: false };
        carry_traffic_and_pull_cables(
            machine,
            [["net_e1000_em", "pause"], ["net_vmxnet3", "nothing"]],
        );
    }
}

#[test]
#[ignore = "scripts/emulated-nics runs it"]
fn igb_and_virtio_carry_jumbo_frames_and_outlive_their_cables() {
    if Guest::is_possible() {
        let machine = Machine { nics: [Nic::Igb, Nic::Virtio], has_iommu: true };
        carry_traffic_and_pull_cables(
            machine,
            [["net_e1000_igb", "pause"], ["net_virtio", "nothing"]],
        );
    }
}

#[test]
#[ignore = "scripts/emulated-nics runs it"]
fn a_virtual_function_carries_its_own_address_and_outlives_a_reset_and_its_cable() {
    if !Guest::is_possible() {
        return;
    }
    let (_turn, middle) = (Exclusive::acquire(), Namespace::create());
    let guest = &mut Guest::boot(
        &middle,
        Machine { nics: [Nic::Igb, Nic::Virtio], has_iommu: true },
        &unpacked().1,
    );
    let (hosts, [igb, virtio]) = (hosts(&middle), Guest::NICS);
    let function = guest.run(&format!(
        "cd /sys/bus/pci/devices/{igb}; echo 1 > sriov_numvfs; ip link set eth0 up; basename $(readlink virtfn0)"
    ));
    guest.run(&format!("give_to_dpdk {function} {virtio}; echo 150 > /proc/sys/vm/nr_hugepages"));
    assert_eq!(guest.run("/iproute2/ip link set eth0 vf 0 mac 02:00:00:00:00:01 spoofchk off"), "");
    // The PF does not let a function be promiscuous, so the one host behind the switch has its address.
    hosts[1].run("ip link set eth0 address 02:00:00:00:00:01");
    start(
        guest,
        "root",
        &format!(
            "arbiter.core = 'inline'\nport = [{{ device = '{function}' }}, {{ device = '{virtio}' }}]"
        ),
    );
    (0..2).for_each(|port| wait_for_link(guest, port, true));
    carry_tcp(&hosts);
    assert_eq!(
        json!(["driver", "holds_by"].map(|key| ports(guest)[0][key].clone())),
        json!(["net_e1000_igb_vf", "nothing"])
    );
    guest.run("ip link set eth0 down; ip link set eth0 up");
    wait_for("the reset", || {
        guest.run("cat /tmp/log").contains("its device has been reset").then_some(())
    });
    carry_tcp(&hosts);
    pull_cable(guest, &hosts, 0);
    stop(guest);
}

#[test]
#[ignore = "scripts/emulated-nics runs it"]
fn the_packaged_unit_runs_under_systemd_with_and_without_an_iommu() {
    if !Guest::is_possible() || !has(&["mmdebstrap"]) {
        return;
    }
    let (_turn, (folder, _)) = (Exclusive::acquire(), unpacked());
    let mut files = std::fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path());
    let package =
        files.find(|path| path.extension().is_some_and(|extension| extension == "deb")).unwrap();
    for has_iommu in [true, false] {
        let middle = Namespace::create();
        let guest = &mut Guest::boot_debian(
            &middle,
            Machine { nics: [Nic::E1000e, Nic::Virtio], has_iommu },
            &package,
        );
        let (hosts, [first, second]) = (hosts(&middle), Guest::NICS);
        guest.run(&format!(
            "give_to_dpdk {first} {second}; udevadm settle; echo 150 > /proc/sys/vm/nr_hugepages
             echo \"port = [{{ device = '{first}' }}, {{ device = '{second}' }}]\" > /etc/osmosis/osmosis.toml"
        ));
        if !has_iommu {
            let log = guest.run("systemctl start osmosis; systemctl stop osmosis; journalctl --no-pager -o cat -u osmosis");
            let cure = log.split('`').find(|part| part.contains("no-iommu.conf")).expect(&log);
            guest.run(&format!("{}; systemctl reset-failed", cure.replace("sudo ", "")));
        }
        let state = guest.run("systemctl start osmosis; systemctl is-active osmosis || journalctl --no-pager -u osmosis");
        assert_eq!(state, "active");
        carry_tcp(&hosts);
        let process = guest.run(
            "cd /proc/$(systemctl show -P MainPID osmosis); stat -c %U .; grep 'open files' limits",
        );
        assert!(process.starts_with("osmosis\n") && process.contains("65536"), "{process}");
        assert_eq!(guest.run("systemctl reload osmosis && osmosis show | grep -c ' up '"), "2");
        let log = guest.run("systemctl stop osmosis; systemctl show -P Result osmosis; journalctl --no-pager -o cat -u osmosis");
        assert!(log.starts_with("success") && log.contains("\n0 frames unaccounted for"), "{log}");
    }
}
