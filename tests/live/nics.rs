//! What DPDK's drivers for real NICs do, as far as no emulator shows it.

use std::fs;
use std::io::ErrorKind;

use serde_json::Value;
use testbed::{
    Exclusive, FakeBus, FakeNic, Namespace, Switch, frame, has, run, wait_for, write_pcap,
};

use crate::interfaces::{RawSocket, next_frame, ping, socket};
use crate::{OSMOSIS, PATIENT, threads};

const ETHERTYPE: [u8; 2] = [0x88, 0xb5];
/// A port that nobody reads, where station 9 is.
const STOPPED_READER: &str = "[[port]]\ndevice = 'net_memif0,role=server,socket=/osmosis-stopped'\nstatic_addresses = ['02:00:00:00:00:09']";

/// A NIC as port `p0`, with station 0 beyond it, and a veth as `p1`, with station 1.
struct Rig {
    switch: Switch,
    nic: FakeNic,
    stations: [RawSocket; 2],
    middle: Namespace,
    _rest: (FakeBus, [Namespace; 2], Exclusive),
}

impl Rig {
    /// `keys` follow the NIC's `device`, and `ports` the veth's.
    fn start(pmd: &str, quirks: &str, keys: &str, ports: &str) -> Option<Self> {
        let bus = FakeBus::new(OSMOSIS)?;
        let (turn, middle) = (Exclusive::acquire(), Namespace::create());
        let hosts = [("wire", 1), ("veth", 2)].map(|(name, number)| {
            let host = middle.add_host(name, &format!("10.0.0.{number}/24"));
            middle.run(&format!("ip link set {name} mtu 9000 up"));
            host.run("ip link set eth0 mtu 9000");
            host
        });
        let nic = bus.add(
            if pmd.contains("mlx") { "mlx5_core" } else { "vfio-pci" },
            pmd,
            "wire",
            quirks,
        );
        let config = format!(
            "{PATIENT}{}[[port]]\ndevice = '{}'\n{keys}\n[[port]]\ndevice = 'veth'\n{ports}",
            threads(1, true),
            nic.address
        );
        let switch = Switch::start(middle.command(&bus.binary()), &config, &[]);
        let stations = hosts.each_ref().map(|host| socket(host, "eth0"));
        let rig = Self { switch, nic, stations, middle, _rest: (bus, hosts, turn) };
        wait_for("the veth", || (rig.switch.show("ports")[1]["state"] == "up").then_some(()));
        Some(rig)
    }

    fn metric(&self, name: &str, labels: &[&str]) -> u64 {
        self.middle.enter(|| self.switch.metrics()).sum(name, labels)
    }

    fn shows(&self, key: &str) -> Value {
        self.switch.show("ports")[0][key].clone()
    }

    /// Sends a frame of `len` bytes to the other station, and returns what arrives.
    fn carry(&self, from: usize, len: usize) -> Vec<u8> {
        self.stations[from].send(&frame(from, Some(1 - from), &ETHERTYPE, len)).unwrap();
        next_frame(&self.stations[1 - from], |frame| frame[12..14] == ETHERTYPE)
    }

    fn assert_carries(&self, len: usize) {
        (0..2).for_each(|from| {
            assert_eq!(self.carry(from, len), frame(from, Some(1 - from), &ETHERTYPE, len))
        });
    }

    /// Sends a burst from beyond the NIC to the reader that has stopped.
    fn overload(&self) {
        (0..200).for_each(|_| self.stations[0].send(&frame(0, Some(9), &ETHERTYPE, 1000)).unwrap());
    }

    /// Overloads the NIC until a pause comes out of it, and returns the pause's opcode.
    fn provoke_pause(&self) -> [u8; 2] {
        (0..10).for_each(|_| self.overload());
        wait_for("a pause", || match self.stations[0].receive() {
            Ok((frame, _)) => frame[12..].strip_prefix(&[0x88, 8])?.first_chunk().copied(),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::WouldBlock);
                None
            }
        })
    }

    fn stop(self) -> testbed::Totals {
        if self.switch.show("ports").len() > 2 {
            run(&mut self.switch.tool("port remove p2"));
        }
        self.switch.stop()
    }
}

#[test]
fn the_switch_starts_beside_a_driver_that_has_claimed_a_field_of_the_buffers() {
    let Some(rig) = Rig::start("net_ixgbe", "claims_a_field", "", "") else { return };
    rig.assert_carries(64);
    assert_eq!(rig.stop().drops(), []);
}

#[test]
fn a_runt_is_padded_before_it_can_hang_a_nic() {
    let Some(rig) = Rig::start("net_i40e", "hangs_on_runts", "", "") else { return };
    for len in [14, 16, 59] {
        assert_eq!(rig.carry(1, len), frame(1, Some(0), &ETHERTYPE, 60));
    }
    assert_eq!(rig.stop().drops(), []);
}

#[test]
fn a_nic_that_swallows_our_pauses_holds_its_sender_by_its_own() {
    for keys in ["", "flow_control = 'pfc'"] {
        let quirks = "swallows_pauses pauses_at_the_ring";
        let Some(mut rig) = Rig::start("net_i40e", quirks, keys, STOPPED_READER) else { return };
        assert_eq!(rig.provoke_pause(), [0, 1]);
        assert_eq!(
            [rig.shows("holds_by"), rig.shows("tx_pause_frames")],
            [Value::from("nic-pause"), 0.into()]
        );
        rig.switch
            .process
            .wait_for_output("port p0: lossless, and holds its sender by the NIC's own PAUSE");
        rig.stop();
    }
}

#[test]
fn each_nic_says_how_it_really_holds_its_sender() {
    let pfc = "flow_control = 'pfc'";
    for (pmd, quirks, keys, holds_by) in [
        ("net_ixgbe", "", "", "pause"),
        ("net_ixgbe", "", pfc, "pfc"),
        ("net_ixgbe", "", "flow_control = 'off'", "nothing"),
        ("net_ixgbe", "partner_refuses_pauses", "", "nothing"),
        ("net_ice", "has_no_flow_control", "", "pause"),
        ("net_bnxt", "refuses_flow_control", "", "nothing"),
        ("net_iavf", "has_no_flow_control swallows_pauses", pfc, "nothing"),
        ("net_ena", "has_no_flow_control", "", "nothing"),
        ("net_unheard_of", "", "", "nothing"),
    ] {
        let Some(rig) = Rig::start(pmd, quirks, keys, STOPPED_READER) else { return };
        assert_eq!(rig.shows("holds_by"), holds_by, "{pmd}, {quirks}, {keys}");
        assert_eq!(rig.metric("port_lossless", &["p0"]), u64::from(holds_by != "nothing"));
        if holds_by == "nothing" {
            (0..10).for_each(|_| rig.overload());
            rig.assert_carries(64);
        } else {
            assert_eq!(rig.provoke_pause(), [u8::from(holds_by == "pfc"), 1]);
        }
        rig.stop();
    }
}

#[test]
fn a_nic_whose_sender_ignores_pauses_is_read_again() {
    let Some(mut rig) = Rig::start("net_ixgbe", "", "", STOPPED_READER) else { return };
    rig.provoke_pause();
    wait_for("the switch to notice", || {
        rig.nic.set("missed", rig.nic.get("missed") + 1);
        (rig.metric("port_lossless", &["p0"]) == 0).then_some(())
    });
    rig.assert_carries(64);
    rig.switch.process.wait_for_output("port p0: not lossless, because its sender does not obey");
    rig.stop();
}

#[test]
fn the_last_frame_of_a_burst_does_not_wait_for_more_while_the_switch_is_busy() {
    let folder = testbed::tempdir().unwrap();
    let path = folder.path().join("busy.pcap");
    write_pcap(&path, [vec![0; 60]]);
    let busy = format!("[[port]]\ndevice = 'net_pcap0,infinite_rx=1,rx_pcap={}'", path.display());
    let Some(rig) = Rig::start("net_i40e", "keeps_frames", "", &busy) else { return };
    assert_eq!(rig.shows("interrupts"), false);
    rig.assert_carries(64);
    rig.stop();
}

#[test]
fn frames_wait_for_a_cable_and_those_that_a_nic_discards_are_named() {
    let Some(rig) = Rig::start("net_i40e", "", "", "") else { return };
    let send = |numbers: std::ops::Range<u8>| {
        numbers.for_each(|number| {
            rig.stations[1].send(&frame(1, Some(0), &[0x88, 0xb5, number], 64)).unwrap()
        });
    };
    rig.nic.plug(false);
    send(0..20);
    wait_for("the frames to be taken in", || {
        (rig.metric("rx_frames_total", &["p1"]) == 20).then_some(())
    });
    rig.nic.plug(true);
    assert_eq!(rig.metric("device_losses_total", &["p0", "device_link_down"]), 0);
    (0..20).for_each(|number| assert_eq!(next_frame(&rig.stations[0], |_| true)[14], number));

    rig.nic.set("slow_to_notice", 1);
    rig.nic.plug(false);
    send(0..7);
    wait_for("the NIC's count", || {
        (rig.metric("device_losses_total", &["p0", "device_link_down"]) == 7).then_some(())
    });
    assert_eq!(rig.stop().drops(), []);
}

#[test]
fn a_kernel_interface_gets_the_mtu_and_has_its_settings_put_back() {
    let Some(rig) = Rig::start("mlx5_pci", "kernel_mtu", "mtu = 9000", "") else { return };
    assert_eq!(["mtu", "pause"].map(|name| rig.nic.get(name)), [9000, 3]);
    rig.assert_carries(9014);
    rig.switch.stop();
    assert_eq!(["mtu", "pause"].map(|name| rig.nic.get(name)), [1500, 0]);
}

#[test]
fn the_acceptance_script_passes_on_nics_that_hide_the_pauses_that_they_obey() {
    let Some(bus) = FakeBus::new(OSMOSIS).filter(|_| has(&["tc", "ping", "iperf3", "jq"])) else {
        return;
    };
    let (_turn, host) = (Exclusive::acquire(), Namespace::create());
    host.run("ip link add left up type veth peer name right");
    host.run("ip link set right up");
    // On this kernel driver, `doctor` does not ask for an IOMMU.
    let nics = ["left", "right"]
        .map(|wire| bus.add("mlx5_core", "net_ixgbe", wire, "hides_pauses").address);
    let mut script = host.command(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/acceptance"));
    assert!(
        run(script.args(nics).env("OSMOSIS", bus.binary())).contains("ok      the sender is held")
    );
}

#[test]
fn a_fabric_runs_over_virtual_functions_that_carry_only_their_own_address() {
    let [Some(a), Some(b)] = [(); 2].map(|()| FakeBus::new(OSMOSIS)) else { return };
    let (_turn, nodes) = (Exclusive::acquire(), [Namespace::create(), Namespace::create()]);
    nodes[0].cable("wire", &nodes[1], "wire");
    let file = "node = [{ name = 'a', uplink = '0000:ff:00.0' }, { name = 'b', uplink = '0000:ff:00.0' }]\n\
        port = [{ node = 'a', device = 'veth' }, { node = 'b', device = 'veth' }]\n\
        fabric = { dead_after = '5s' }\narbiter = { core = 'inline' }";
    let sides = [(0, "a", &a), (1, "b", &b)].map(|(index, name, bus)| {
        let node: &Namespace = &nodes[index];
        node.run("ip link set wire up");
        bus.add("vfio-pci", "net_iavf", "wire", "is_untrusted has_no_flow_control");
        let host = node.add_host("veth", &format!("10.0.0.{}/24", index + 1));
        (Switch::start(node.command(&bus.binary()), file, &["--node", name]), host)
    });
    ping(&sides[0].1, "-s 3000 10.0.0.2");
    sides.into_iter().for_each(|(switch, _host)| _ = switch.stop());
}

#[test]
fn a_port_that_cannot_be_promiscuous_says_so() {
    let Some(mut rig) = Rig::start("net_ixgbe_vf", "is_untrusted", "", "") else { return };
    rig.switch.process.wait_for_output("its device refused promiscuous mode");
    rig.stations[0].send(&frame(0, None, &ETHERTYPE, 64)).unwrap();
    assert_eq!(next_frame(&rig.stations[1], |_| true), frame(0, None, &ETHERTYPE, 64));
    rig.stop();
}

#[test]
fn a_nic_comes_back_from_a_reset_and_its_counters_do_not_fall() {
    for (pmd, quirks) in [("net_iavf", ""), ("net_ena", "resets_by_timer")] {
        let Some(mut rig) = Rig::start(pmd, quirks, "", "") else { return };
        let miss = |rig: &Rig, frames, total| {
            rig.nic.set("missed", frames);
            wait_for("the count", || {
                (rig.metric("missed_frames_total", &["p0"]) == total).then_some(())
            });
        };
        miss(&rig, 5, 5);
        rig.nic.set("reset", 1);
        wait_for("the reset", || (rig.nic.get("reset") == 0).then_some(()));
        miss(&rig, 2, 7);
        rig.switch.process.wait_for_output("its device has been reset");
        rig.switch.process.wait_for_output("port p0: link up");
        rig.assert_carries(64);
        rig.stop();
    }
}

#[test]
fn a_worker_sleeps_only_if_its_nic_can_wake_it() {
    let Some(rig) = Rig::start("mlx5_pci", "", "", "") else { return };
    assert_eq!(rig.shows("interrupts"), true);
    wait_for("the interrupt to be armed", || (rig.nic.get("was_armed") == 1).then_some(()));
    rig.assert_carries(64);
    rig.stop();

    let Some(rig) = Rig::start("net_unheard_of", "", "", "") else { return };
    let threads = fs::read_dir(rig.switch.process.proc("task")).unwrap();
    let mut statuses = threads.map(|thread| thread.unwrap().path().join("status"));
    let status = statuses
        .find(|path| fs::read_to_string(path).is_ok_and(|text| text.starts_with("Name:\tworker0")))
        .unwrap();
    let sleeps = || {
        let text = fs::read_to_string(&status).unwrap();
        text.lines()
            .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:\t")?.parse::<u64>().ok())
            .unwrap()
    };
    let before = sleeps();
    std::thread::sleep(std::time::Duration::from_millis(500));
    // It would have slept some 250 times. A few are the kernel's doing.
    assert!(sleeps() - before < 20);
    rig.stop();
}

#[test]
fn jumbo_frames_that_a_driver_scatters_are_gathered() {
    let Some(rig) = Rig::start("net_e1000_em", "rounds_buffers_down", "mtu = 9000", "") else {
        return;
    };
    rig.assert_carries(9014);
    assert_eq!(rig.stop().drops(), []);
}

#[test]
fn a_port_is_found_whatever_its_driver_calls_it() {
    let Some(rig) = Rig::start("net_mlx4", "has_another_name", "", "") else { return };
    rig.assert_carries(64);
    run(&mut rig.switch.tool("port remove p0"));
    run(&mut rig.switch.tool("reload"));
    rig.assert_carries(64);
    rig.stop();
}
