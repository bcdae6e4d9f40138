//! Two nodes, each on a CPU of its own, whose uplinks are the two ends of one memif.

use std::fmt::Write;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use osmosis::traffic::address;
use testbed::{Exclusive, Replay, Switch, TempDir, cpus, median, tempdir, write_pcap};

use crate::{OSMOSIS, ROUNDS, row};

const WARM_UP: Duration = Duration::from_millis(500);
const MEASURED: Duration = Duration::from_secs(2);

struct Pair {
    nodes: [Switch; 2],
    _turn: Exclusive,
}

impl Pair {
    /// `ports` has each one's node and device.
    fn start(speculation: bool, ports: &[(&str, &str)]) -> Self {
        let turn = Exclusive::acquire();
        let mut file = format!(
            "[fabric]\nlink_rate = '100Gb/s'\ndead_after = '8s'\n[bridge]\nloop_detection = false\n[arbiter]\ncore = 'inline'\nspeculation = {speculation}\n"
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

    /// `p0`, on node `a`, sends for ever. `p1`, on node `b`, sends only enough to be learnt.
    fn one_way(frame_len: usize) -> (Self, TempDir) {
        let directory = tempdir().unwrap();
        let devices = Replay { ports: 2, hosts_per_port: 1, frame_len }.devices(directory.path());
        let once = devices[1].trim_end_matches(",infinite_rx=1");
        (Self::start(true, &[("a", &devices[0]), ("b", once)]), directory)
    }

    fn sum(&self, name: &str, values: &[&str]) -> u64 {
        self.nodes.iter().map(|node| node.metrics().sum(name, values)).sum()
    }
}

pub fn rate() -> bool {
    let mpps = median([(); ROUNDS].map(|()| {
        let (pair, _files) = Pair::one_way(64);
        let rate =
            testbed::rate(MEASURED, || pair.nodes[1].metrics().sum("tx_frames_total", &["p1"]));
        assert_eq!(pair.sum("dropped_frames_total", &[]), 0);
        rate / 1e6
    }));
    row("64-byte frames from node to node", format!("{mpps:.1} Mpps"), "3", mpps >= 3.0)
}

pub fn payload() -> bool {
    let (pair, _files) = Pair::one_way(1500);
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
    let pair = Pair::start(speculation, &[("a", "net_ring0"), ("b", "net_ring1"), ("b", &source)]);
    2e6 / testbed::rate(MEASURED, || pair.sum("rx_frames_total", &["uplink"]))
}

pub fn latency() -> bool {
    let rounds = [(); ROUNDS].map(|()| [true, false].map(microseconds_to_cross));
    let [with, without] = [0, 1].map(|case| median(rounds.map(|round| round[case])));
    let measured =
        format!("{with:.1} us with speculation and {without:.1} without: {:.2}", with / without);
    row("Idle latency from port to port", measured, "0.6", with <= 0.6 * without)
}
