//! The packaged binary on DPDK's real PCI drivers, through vfio-pci, in an emulated machine.

use serde_json::{Value, json};
use testbed::{Exclusive, Guest, Namespace, Switch, frame, wait_for};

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
    guest.run(&format!("su {user} -c 'exec osmosis run --json --config /tmp/file --socket /tmp/socket' > /tmp/totals 2> /tmp/log & switch=$!"));
    let log = guest.run("until grep -q 'ready\\|error' /tmp/log; do sleep 0.1; done; cat /tmp/log");
    assert!(log.contains("INFO ready"), "{log}");
}

fn stop(guest: &mut Guest) {
    let totals: Value =
        serde_json::from_str(&guest.run("kill $switch; wait $switch && cat /tmp/totals")).unwrap();
    assert_eq!([&totals["unaccounted_frames"], &totals["buffers_in_use"]], [0, 0]);
}

#[test]
fn two_nics_carry_tcp_tagged_and_untagged_with_and_without_root_and_hugepages() {
    if !Guest::is_possible() {
        return;
    }
    let (_turn, middle, [e1000e, virtio]) =
        (Exclusive::acquire(), Namespace::create(), Guest::NICS);
    let guest = &mut Guest::boot(&middle, &unpacked().1);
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
            "give_to_vfio {e1000e} {virtio}; cat /sys/bus/pci/devices/{e1000e}/numa_node"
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
    let tool = |guest: &mut Guest, words: &str| {
        guest.run(&format!("osmosis {words} --socket /tmp/socket"))
    };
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
