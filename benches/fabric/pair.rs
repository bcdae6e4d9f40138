//! Two nodes, each on a CPU of its own, whose uplinks are the two ends of one memif.

use std::fmt::Write;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use osmosis::traffic::address;
use testbed::{Exclusive, Replay, Switch, TempDir, cpus, median, new_key, tempdir, write_pcap};

use crate::{OSMOSIS, ROUNDS, row};

const WARM_UP: Duration = Duration::from_millis(500);
const MEASURED: Duration = Duration::from_secs(2);

/// The first sends for ever, and the second only enough to be learnt.
fn one_way_devices(frame_len: usize) -> ([String; 2], TempDir) {
    let directory = tempdir().unwrap();
    let devices = Replay { frame_len, ..Replay::new(2, 1) }.devices(directory.path());
    ([devices[0].clone(), devices[1].replace(",infinite_rx=1", "")], directory)
}

struct Pair {
    nodes: [Switch; 2],
    _turn: Exclusive,
}

impl Pair {
    /// `ports` has each one's node and device, and `keys` go in the `[fabric]` table.
    fn start(speculation: bool, keys: &str, ports: &[(&str, &str)]) -> Self {
        let turn = Exclusive::acquire();
        let mut file = format!(
            "[fabric]\n{keys}\nlink_rate = '100Gb/s'\ndead_after = '8s'\n[bridge]\nloop_detection = false\n[arbiter]\ncore = 'inline'\nspeculation = {speculation}\n"
        );
        for (name, role) in [("a", "server"), ("b", "client")] {
            let uplink = format!("net_memif0,role={role},socket=/osmosis-{}", std::process::id());
            writeln!(file, "[[node]]\nname = '{name}'\nuplink = '{uplink}'").unwrap();
        }
        for (node, device) in ports {
            writeln!(file, "[[port]]\nnode = '{node}'\ndevice = '{device}'").unwrap();
        }
        let nodes = [("a", cpus()[0]), ("b", cpus()[1])].map(|(name, cpu)| {
            Switch::start(
                Command::new(OSMOSIS),
                &file,
                &["--node", name, "--workers", &cpu.to_string()],
            )
        });
        sleep(WARM_UP);
        Self { nodes, _turn: turn }
    }

    /// `p0` is on node `a`, and `p1` on node `b`.
    fn one_way(frame_len: usize, keys: &str) -> (Self, TempDir) {
        let ([from, to], directory) = one_way_devices(frame_len);
        (Self::start(true, keys, &[("a", &from), ("b", &to)]), directory)
    }

    fn sum(&self, name: &str, values: &[&str]) -> u64 {
        self.nodes.iter().map(|node| node.metrics().sum(name, values)).sum()
    }
}

fn mpps(switch: &Switch) -> f64 {
    testbed::rate(MEASURED, || switch.metrics().sum("tx_frames_total", &["p1"])) / 1e6
}

fn across_nodes(keys: &str) -> f64 {
    let (pair, _files) = Pair::one_way(64, keys);
    let rate = mpps(&pair.nodes[1]);
    assert_eq!(pair.sum("dropped_frames_total", &[]), 0);
    rate
}

fn on_one_host() -> f64 {
    let (_turn, ([from, to], _files)) = (Exclusive::acquire(), one_way_devices(64));
    let switch = Switch::start(Command::new(OSMOSIS), "arbiter.core = 'inline'", &[&from, &to]);
    sleep(WARM_UP);
    mpps(&switch)
}

pub fn rate() -> bool {
    let (_key, key) = new_key(OSMOSIS);
    let rounds = [(); ROUNDS].map(|()| [on_one_host(), across_nodes(""), across_nodes(&key)]);
    let [local, open, sealed] = [0, 1, 2].map(|case| median(rounds.map(|round| round[case])));
    let measured = format!("{open:.1} Mpps, and {local:.1} on one host: {:.2}", open / local);
    row("64-byte frames from node to node", measured, "0.5", open >= 0.5 * local)
        & row(
            "The same with a key",
            format!("{sealed:.1} Mpps: {:.2}", sealed / open),
            "0.6",
            sealed >= 0.6 * open,
        )
}

pub fn payload() -> bool {
    let (pair, _files) = Pair::one_way(1500, "");
    let bits =
        8.0 * testbed::rate(MEASURED, || pair.nodes[1].metrics().sum("tx_bytes_total", &["p1"]));
    // One scrape of the sender has its acknowledged frames and all that it put on the uplink.
    let [sender, receiver] = pair.nodes.each_ref().map(Switch::metrics);
    let uplink =
        sender.sum("fabric_tx_bytes_total", &[]) + receiver.sum("fabric_tx_bytes_total", &[]);
    let share = sender.sum("tx_bytes_total", &["uplink"]) as f64 / uplink as f64;
    let measured = format!("{:.1}%, at {:.1} Gb/s", 100.0 * share, bits / 1e9);
    row("1,500-byte frames' share of the uplink's bytes, both ways", measured, "85%", share >= 0.85)
}

/// No CPU is left for a tester. So each node has a port that is looped back on itself, and one
/// broadcast is let in. Its two copies then cross for ever, and their rate gives a crossing's time.
fn microseconds_to_cross(speculation: bool) -> f64 {
    let directory = tempdir().unwrap();
    let file = directory.path().join("broadcast.pcap");
    write_pcap(&file, [[&[0xff; 6][..], &address(1), &[0; 52]].concat()]);
    let source = format!("net_pcap0,rx_pcap={}", file.display());
    let pair =
        Pair::start(speculation, "", &[("a", "net_ring0"), ("b", "net_ring1"), ("b", &source)]);
    2e6 / testbed::rate(MEASURED, || pair.sum("rx_frames_total", &["uplink"]))
}

pub fn latency() -> bool {
    let rounds = [(); ROUNDS].map(|()| [true, false].map(microseconds_to_cross));
    let [with, without] = [0, 1].map(|case| median(rounds.map(|round| round[case])));
    let measured =
        format!("{with:.1} us with speculation and {without:.1} without: {:.2}", with / without);
    row("Idle latency from port to port", measured, "0.6", with <= 0.6 * without)
}
