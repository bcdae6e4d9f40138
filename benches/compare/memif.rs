//! `osmosis bench` on one CPU, and a switch on the other, joined by memifs.

use std::fmt;
use std::process::Command;

use serde_json::Value;
use testbed::{cpus, median, run, tempdir};

use crate::contender::{Contender, OSMOSIS};
use crate::peers::Vpp;
use crate::{Target, interleave, spread};

/// VPP has a memif driver of its own.
#[derive(Clone, Copy, PartialEq)]
enum Entrant {
    Dpdk(Contender),
    Vpp,
}

impl fmt::Display for Entrant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Dpdk(contender) => contender.fmt(f),
            Self::Vpp => f.write_str("VPP"),
        }
    }
}

/// What `osmosis bench` finds with `flags`, on a switch that has just started.
fn bench(entrant: Entrant, ports: usize, flags: &str) -> Vec<Value> {
    let directory = tempdir().unwrap();
    let socket = directory.path().join("memif");
    let devices = |role: &str| {
        let device = |id| {
            format!(
                "net_memif{id},role={role},id={id},socket-abstract=no,socket={}",
                socket.display()
            )
        };
        (0..ports).map(device).collect::<Vec<_>>()
    };
    let _switch = match entrant {
        Entrant::Dpdk(contender) => (Some(contender.start(&devices("server"))), None),
        Entrant::Vpp => (None, Some(Vpp::start(&socket, ports))),
    };
    // Its polling thread sends on the second queue.
    let queues = if entrant == Entrant::Dpdk(Contender::OpenVswitch) { "2" } else { "1" };
    let mut command = Command::new(OSMOSIS);
    command.args(["bench", "--json", "--queues", queues, "--cpu", &cpus()[0].to_string()]);
    let rows = run(command.args(flags.split(' ')).args(devices("client")));
    rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect()
}

/// The mesh at two sizes, the latency, and the bystanders. testpmd joins only pairs of ports.
fn round(entrant: Entrant) -> Vec<Value> {
    let is_switch = entrant != Entrant::Dpdk(Contender::Testpmd);
    let (ports, test) = if is_switch { (4, "mesh") } else { (2, "throughput") };
    let mut rows = bench(entrant, ports, &format!("--test {test} --size 64,1518 --duration 500ms"));
    rows.extend(bench(entrant, ports, "--test latency --size 64"));
    rows.extend(
        is_switch.then(|| bench(entrant, 6, "--test bystander --size 64")).into_iter().flatten(),
    );
    rows
}

/// A heading, and the row and field of a round that it is for.
type Figure = (&'static str, usize, &'static str);

const FIGURES: [Figure; 10] = [
    ("64 bytes with no loss, Mpps", 0, "mpps"),
    ("the same flat out, whatever is lost", 0, "flat_out_mpps"),
    ("1,518 bytes with no loss, Mpps", 1, "mpps"),
    ("the same flat out", 1, "flat_out_mpps"),
    ("one frame in flight, median us", 2, "median_us"),
    ("one frame in flight, 99th percentile", 2, "p99_us"),
    ("beside an overload, median us", 3, "median_us"),
    ("beside an overload, 99th percentile", 3, "p99_us"),
    ("one way while quiet, Mpps", 3, "quiet_mpps"),
    ("one way beside an overload, Mpps", 3, "mpps"),
];

pub fn compare() -> Vec<Target> {
    let dpdk = [Contender::OURS, Contender::Testpmd, Contender::OpenVswitch].map(Entrant::Dpdk);
    let entrants: Vec<_> = dpdk.into_iter().chain(Vpp::binary().map(|_| Entrant::Vpp)).collect();
    if !entrants.contains(&Entrant::Vpp) {
        eprintln!("VPP is left out, since `vpp` is not installed and VPP names no binary.");
    }
    let rounds = interleave("memif", &entrants, round);
    let samples = |entrant: usize, (_, row, field): Figure| {
        rounds[entrant].iter().filter_map(move |rows| rows.get(row)?[field].as_f64())
    };
    let line = |heading: &str, cell: &dyn Fn(usize) -> String| {
        println!(
            "| {heading} | {} |",
            (0..entrants.len()).map(cell).collect::<Vec<_>>().join(" | ")
        )
    };
    line("memif", &|entrant| entrants[entrant].to_string());
    line("---", &|_| "---".into());
    for figure in FIGURES {
        let cell =
            |entrant| samples(entrant, figure).next().map(|_| spread(samples(entrant, figure), 2));
        line(figure.0, &|entrant| cell(entrant).unwrap_or_default());
    }
    for (heading, row) in [("what limited 64 bytes", 0), ("and 1,518", 1)] {
        let limits = |entrant: usize| {
            rounds[entrant]
                .iter()
                .map(|rows| rows[row]["limit"].as_str().unwrap())
                .collect::<Vec<_>>()
        };
        line(heading, &|entrant| limits(entrant).join(", "));
    }
    println!();

    let middle = |entrant, figure: usize| median(samples(entrant, FIGURES[figure]));
    let mut targets = vec![
        Target::new("1 us to our median".into(), 1.0 / middle(0, 4), 1.0).aim(),
        Target::new(
            "our rate beside an overload to our quiet one".into(),
            middle(0, 9) / middle(0, 8),
            0.9,
        ),
    ];
    for (peer, name) in entrants.iter().enumerate().skip(2) {
        let slower = |figure: usize| {
            Target::new(
                format!("{name} to ours: {}", FIGURES[figure].0),
                middle(peer, figure) / middle(0, figure),
                1.0,
            )
        };
        let faster = |figure: usize| {
            Target::new(
                format!("ours to {name}: {}", FIGURES[figure].0),
                middle(0, figure) / middle(peer, figure),
                1.0,
            )
        };
        targets.extend([0, 2].map(faster).into_iter().chain([4, 5, 7].map(slower)));
    }
    targets
}
