//! Forwarding rates on one CPU, beside Open vSwitch and testpmd. Run it with `scripts/bench`.

mod peers;

use std::fs::File;
use std::process::{Command, ExitCode};
use std::thread::sleep;
use std::time::Duration;

use pcap_file::pcap::PcapReader;
use testbed::{Exclusive, Replay, Switch, cpus, median, rate, tempdir};

use self::peers::{OpenVswitch, Testpmd};

const CASES: [Replay; 3] = [
    Replay { ports: 4, hosts_per_port: 1, frame_len: 64 },
    Replay { ports: 4, hosts_per_port: 256, frame_len: 64 },
    Replay { ports: 16, hosts_per_port: 16, frame_len: 64 },
];
const ROUNDS: usize = 5;
const WARM_UP: Duration = Duration::from_secs(1);
/// Its flow table starts with room for 10,000 flows, and grows by 1,000 every half second.
const OVS_WARM_UP: Duration = Duration::from_secs(10);
const MEASURED: Duration = Duration::from_secs(2);
const LEAST_RATIO: f64 = 1.5;
const MOST_MEGABYTES_FOR_FOUR_PORTS: f64 = 512.0;
const DEBIAN_OVS: &str = "/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk";

#[derive(Clone, Copy, PartialEq)]
enum Contender {
    OpenVswitch,
    Testpmd,
    Osmosis { speculation: bool },
}

struct Sample {
    mpps: f64,
    megabytes: u64,
    granted_share: Option<f64>,
}

/// Millions of frames a second, counted at the outputs.
fn mpps(warm_up: Duration, sent: impl FnMut() -> u64) -> f64 {
    sleep(warm_up);
    rate(MEASURED, sent) / 1e6
}

fn osmosis(devices: &[String], speculation: bool) -> Switch {
    let config = format!(
        "workers = [{}]\n[arbiter]\ncore = 'inline'\nspeculation = {speculation}",
        cpus()[1]
    );
    let devices: Vec<_> = devices.iter().map(String::as_str).collect();
    Switch::start(Command::new(env!("CARGO_BIN_EXE_osmosis")), &config, &devices)
}

impl Contender {
    /// The first is the one that the others are compared with.
    const ALL: [Self; 4] = [
        Self::OpenVswitch,
        Self::Testpmd,
        Self::Osmosis { speculation: true },
        Self::Osmosis { speculation: false },
    ];

    fn name(self) -> &'static str {
        match self {
            Self::OpenVswitch => "Open vSwitch",
            Self::Testpmd => "testpmd io",
            Self::Osmosis { speculation: true } => "osmosis",
            Self::Osmosis { speculation: false } => "osmosis, no speculation",
        }
    }

    fn measure(self, devices: &[String]) -> Sample {
        let (mpps, megabytes, granted_share) = match self {
            Self::OpenVswitch => {
                let binary = std::env::var("OVS_VSWITCHD").unwrap_or(DEBIAN_OVS.into());
                let switch = OpenVswitch::start(&binary, devices);
                (mpps(OVS_WARM_UP, || switch.sent()), switch.daemon.megabytes(), None)
            }
            Self::Testpmd => {
                let mut testpmd = Testpmd::start(devices);
                (mpps(WARM_UP, || testpmd.sent()), testpmd.0.megabytes(), None)
            }
            Self::Osmosis { speculation } => {
                let switch = osmosis(devices, speculation);
                let mpps = mpps(WARM_UP, || switch.metrics().sum("tx_frames_total", &[]));
                let (megabytes, totals) = (switch.process.megabytes(), switch.stop());
                assert_eq!(totals.drops(), []);
                let [granted, speculative] =
                    ["granted", "speculative"].map(|mode| totals.cells(mode) as f64);
                (mpps, megabytes, Some(granted / (granted + speculative)))
            }
        };
        Sample { mpps, megabytes, granted_share }
    }
}

/// Prints a row for each contender, and says whether the targets were met.
fn compare(case: Replay) -> bool {
    let directory = tempdir().unwrap();
    let devices = case.devices(directory.path());
    let round = |round| {
        eprintln!("{case}: round {round} of {ROUNDS}");
        Contender::ALL.map(|contender| contender.measure(&devices))
    };
    let rounds: Vec<_> = (1..=ROUNDS).map(round).collect();
    let samples = |place: usize| rounds.iter().map(move |round| &round[place]);
    let rates = |place| samples(place).map(|sample| sample.mpps);

    let mut is_met = true;
    for (place, contender) in Contender::ALL.into_iter().enumerate() {
        let (mpps, ratio) = (median(rates(place)), median(rates(place)) / median(rates(0)));
        let (least, most) = (rates(place).fold(mpps, f64::min), rates(place).fold(mpps, f64::max));
        let megabytes = median(samples(place).map(|sample| sample.megabytes as f64));
        let granted = samples(place).map(|sample| sample.granted_share).collect::<Option<Vec<_>>>();
        let granted =
            granted.map_or(String::new(), |shares| format!("{:.1}%", 100.0 * median(shares)));
        println!(
            "| {case} | {} | {mpps:.1} | {least:.1} to {most:.1} | {ratio:.2} | {megabytes} | {granted} |",
            contender.name()
        );
        if let Contender::Osmosis { .. } = contender {
            is_met &= ratio >= LEAST_RATIO;
            is_met &= case.ports > 4 || megabytes <= MOST_MEGABYTES_FOR_FOUR_PORTS;
        }
    }
    is_met
}

/// Records what each port sends. A frame may be at another port than its host's only as one of
/// the extra copies that were flooded before that host was learnt.
fn check_ports(case: Replay, speculation: bool) {
    let directory = tempdir().unwrap();
    let recording = |port| directory.path().join(format!("out{port}.pcap"));
    let record = |(port, device)| format!("{device},tx_pcap={}", recording(port).display());
    let devices: Vec<_> = case.devices(directory.path()).iter().enumerate().map(record).collect();
    let switch = osmosis(&devices, speculation);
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
        elsewhere <= 1024 * (case.ports * case.ports) as u64,
        "flooding ends within one replay"
    );
    println!(
        "{case}, speculation {speculation}: all {right} frames left by their host's port; \
         {elsewhere} copies were flooded while learning"
    );
}

fn main() -> ExitCode {
    let _turn = Exclusive::acquire();
    println!("| ports x hosts | switch | Mpps | range | to Open vSwitch | MB | cells granted |");
    println!("|---|---|---|---|---|---|---|");
    let met = CASES.map(compare);
    println!();
    for case in CASES {
        [true, false].into_iter().for_each(|speculation| check_ports(case, speculation));
    }
    if met.contains(&false) {
        eprintln!(
            "Missed: {LEAST_RATIO} times Open vSwitch, in {MOST_MEGABYTES_FOR_FOUR_PORTS} MB for four ports."
        );
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
