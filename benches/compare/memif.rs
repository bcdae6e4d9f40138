//! `osmosis bench` on one CPU, and a switch on the other, joined by memifs.

use std::process::Command;

use serde_json::Value;
use testbed::{cpus, median, run, tempdir};

use crate::contender::{Contender, OSMOSIS, Running};
use crate::peers::Vpp;
use crate::{Target, interleave, spread};

/// What `osmosis bench` finds with `flags`, on a switch that has just started.
fn bench(entrant: Contender, ports: usize, flags: &str) -> Vec<Value> {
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
        // VPP has a memif driver of its own.
        Contender::Vpp => Running::Vpp(Vpp::on_memif(&socket, ports)),
        _ => entrant.start(&devices("server")),
    };
    // Its polling thread sends on the second queue.
    let queues = if entrant == Contender::OpenVswitch { "2" } else { "1" };
    let mut command = Command::new(OSMOSIS);
    command.args(["bench", "--json", "--queues", queues, "--cpu", &cpus()[0].to_string()]);
    let rows = run(command.args(flags.split(' ')).args(devices("client")));
    rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect()
}

/// The mesh at three sizes, the latency, and the bystanders. testpmd joins only pairs of ports.
fn round(entrant: Contender) -> Vec<Value> {
    let is_switch = entrant != Contender::Testpmd;
    let (ports, test) = if is_switch { (4, "mesh") } else { (2, "throughput") };
    let mut rows = bench(
        entrant,
        ports,
        &format!("--test {test} --size 64,512,1518 --duration 250ms --patience 50ms"),
    );
    rows.extend(bench(entrant, ports, "--test latency --size 64"));
    rows.extend(
        is_switch.then(|| bench(entrant, 6, "--test bystander --size 64")).into_iter().flatten(),
    );
    rows
}

/// A heading, and the row and field of a round that it is for.
type Figure = (&'static str, usize, &'static str);

const FIGURES: [Figure; 12] = [
    ("64 bytes with no loss, Mpps", 0, "mpps"),
    ("the same flat out, whatever is lost", 0, "flat_out_mpps"),
    ("512 bytes with no loss, Mpps", 1, "mpps"),
    ("the same flat out", 1, "flat_out_mpps"),
    ("1,518 bytes with no loss, Mpps", 2, "mpps"),
    ("the same flat out", 2, "flat_out_mpps"),
    ("one frame in flight, median us", 3, "median_us"),
    ("one frame in flight, 99th percentile", 3, "p99_us"),
    ("beside an overload, median us", 4, "median_us"),
    ("beside an overload, 99th percentile", 4, "p99_us"),
    ("one way while quiet, Mpps", 4, "quiet_mpps"),
    ("one way beside an overload, Mpps", 4, "mpps"),
];

pub fn compare() -> Vec<Target> {
    let others = [Contender::OURS, Contender::Testpmd, Contender::OpenVswitch];
    let entrants: Vec<_> =
        others.into_iter().chain(Vpp::is_there().then_some(Contender::Vpp)).collect();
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
    for (heading, row) in [("what limited 64 bytes", 0), ("512", 1), ("and 1,518", 2)] {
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
        Target::new("1 us to our median".into(), 1.0 / middle(0, 6), 1.0).aim(),
        Target::new(
            "our rate beside an overload to our quiet one".into(),
            middle(0, 11) / middle(0, 10),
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
        targets.extend([0, 2, 4].map(faster).into_iter().chain([6, 7, 9].map(slower)));
    }
    targets
}
