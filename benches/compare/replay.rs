//! Forwarding rates with no generator in the way: each port replays a file.

use std::fs::File;
use std::thread::sleep;
use std::time::Duration;

use pcap_file::pcap::PcapReader;
use testbed::{Replay, median, rate, tempdir};

use crate::contender::{Contender, Threads, osmosis};
use crate::peers::Vpp;
use crate::{Target, interleave, spread};

pub const FEW: Replay = Replay::new(4, 1);
pub const MANY: Replay = Replay::new(4, 256);
pub const WIDE: Replay = Replay::new(16, 16);
const FULL: Replay = Replay::new(4, 16_384);
/// Files that long overflow the CPU's cache by themselves, whatever addresses are in them.
const LONG: Replay = Replay { frames: FULL.frames, ..MANY };
const WARM_UP: Duration = Duration::from_millis(500);
/// Its flow table starts with room for 10,000 flows, and grows by 1,000 every half second.
const OVS_WARM_UP: Duration = Duration::from_secs(10);
const MEASURED: Duration = Duration::from_secs(2);
const MAX_MEGABYTES: f64 = 512.0;

/// Prints a row for each entry, and returns its median Mpps and megabytes.
fn compare(entries: &[(Replay, Contender)]) -> Vec<(f64, f64)> {
    let measure = |(case, contender): (Replay, Contender)| {
        let directory = tempdir().unwrap();
        let mut running = contender.start(&case.devices(directory.path()));
        let has_many_flows = contender == Contender::OpenVswitch && case.hosts_per_port > 1;
        sleep(if has_many_flows { OVS_WARM_UP } else { WARM_UP });
        (rate(MEASURED, || running.sent()) / 1e6, running.stop() as f64)
    };
    let samples = interleave(&entries[0].0.to_string(), entries, measure);
    (0..entries.len())
        .map(|nth| {
            let ((case, contender), rates) =
                (entries[nth], samples[nth].iter().map(|sample| sample.0));
            let megabytes = median(samples[nth].iter().map(|sample| sample.1));
            println!("| {case} | {contender} | {} | {megabytes} |", spread(rates.clone(), 1));
            (median(rates), megabytes)
        })
        .collect()
}

fn heading() {
    println!("| ports x hosts | switch | Mpps | MB |\n|---|---|---|---|");
}

pub fn rates() -> Vec<Target> {
    heading();
    let (mut targets, vpp) = (Vec::new(), Vpp::is_there().then_some(Contender::Vpp));
    for (case, to_ovs, to_testpmd) in [(FEW, 2.0, 0.6), (MANY, 4.0, 0.5), (WIDE, 4.0, 0.5)] {
        let contenders =
            [Contender::OURS, Contender::OpenVswitch, Contender::Testpmd].into_iter().chain(vpp);
        let rates = compare(&contenders.map(|contender| (case, contender)).collect::<Vec<_>>());
        let [ours, ovs, testpmd] = *rates.first_chunk().unwrap();
        targets.extend(
            rates
                .get(3)
                .map(|vpp| Target::new(format!("{case}, ours to VPP"), ours.0 / vpp.0, 1.0)),
        );
        targets.extend([
            Target::new(format!("{case}, ours to Open vSwitch"), ours.0 / ovs.0, to_ovs),
            Target::new(format!("{case}, ours to testpmd"), ours.0 / testpmd.0, to_testpmd).aim(),
            Target::new(
                format!("{case}, {MAX_MEGABYTES} MB to our memory"),
                MAX_MEGABYTES / ours.1,
                1.0,
            ),
        ]);
    }
    let ours = |case| (case, Contender::OURS);
    let [full, many, long] = *compare(&[ours(FULL), ours(MANY), ours(LONG)]).first_chunk().unwrap();
    targets.push(Target::new(format!("{FULL} to {MANY}"), full.0 / many.0, 0.5));
    targets.push(Target::new(format!("{FULL} to {LONG}"), full.0 / long.0, 0.5));
    println!();
    for case in [FEW, MANY, WIDE, FULL] {
        [true, false].into_iter().for_each(|speculation| check_ports(case, speculation));
    }
    println!();
    targets
}

/// Records what each port sends. A frame may be at another port than its host's only as one of
/// the extra copies that were flooded before that host was learnt.
fn check_ports(case: Replay, speculation: bool) {
    let directory = tempdir().unwrap();
    let recording = |port| directory.path().join(format!("out{port}.pcap"));
    let record = |(port, device)| format!("{device},tx_pcap={}", recording(port).display());
    let devices: Vec<_> = case.devices(directory.path()).iter().enumerate().map(record).collect();
    let switch = osmosis(&devices, Threads::Inline, speculation);
    sleep(Duration::from_millis(200));
    let totals = switch.stop();

    let (mut right, mut elsewhere) = (0, 0);
    for port in 0..case.ports {
        let mut file = PcapReader::new(File::open(recording(port)).unwrap()).unwrap();
        while let Some(packet) = file.next_packet() {
            *if Replay::home_port(packet.unwrap().data()) == port {
                &mut right
            } else {
                &mut elsewhere
            } += 1;
        }
    }
    assert_eq!((right, elsewhere), (totals.sum("rx_frames"), totals.sum("flood_copies")));
    assert!(
        elsewhere <= (case.frames * case.ports * case.ports) as u64,
        "flooding ends within one replay"
    );
    println!(
        "{case}, speculation {speculation}: all {right} frames left by their host's port; \
         {elsewhere} copies were flooded while learning"
    );
}
