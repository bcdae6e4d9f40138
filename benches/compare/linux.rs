//! Ordinary programs in namespaces: TCP beside the Linux bridge, UDP into a slow port, and many ports.

use std::time::{Duration, Instant};

use osmosis::traffic::fairness;
use testbed::{Namespace, Process, Switch, TapRig, cpus, gigabits, median, run, wait_for};

use crate::contender::{OSMOSIS, Threads, placement};
use crate::{Target, interleave, on_load_cpu, spread};

const MANY_PORTS: usize = 200;
const IDLE_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Way {
    /// It has no CPU of its own, so it is also tried with the reader on the switch's.
    Bridge {
        reader_cpu: usize,
    },
    Veths,
    Taps,
}

/// One stream to 10.0.0.2, from the CPU of the load.
fn tcp(from: &Namespace, to: &Namespace, reader_cpu: usize) -> f64 {
    let mut server = Process::spawn(to.command("iperf3").args([
        "-s",
        "-1",
        "--forceflush",
        "-A",
        &reader_cpu.to_string(),
    ]));
    server.wait_for_output("listening");
    gigabits(&from.run(&format!("iperf3 --json -c 10.0.0.2 -t 2 -O 1 -A {}", cpus()[0])))
}

fn tcp_by(way: Way) -> f64 {
    let config = placement(Threads::Inline, true);
    if let Way::Taps = way {
        let rig = TapRig::start(OSMOSIS, &config, 2);
        return tcp(&rig.hosts[2], &rig.hosts[1], cpus()[0]);
    }
    let middle = Namespace::create();
    let hosts = [1, 2].map(|n| middle.add_host(&format!("veth{n}"), &format!("10.0.0.{n}/24")));
    let Way::Bridge { reader_cpu } = way else {
        let _switch = Switch::start(middle.command(OSMOSIS), &config, &["veth1", "veth2"]);
        return tcp(&hosts[0], &hosts[1], cpus()[0]);
    };
    middle.run("ip link add bridge up type bridge");
    ["veth1", "veth2"]
        .iter()
        .for_each(|veth| _ = middle.run(&format!("ip link set {veth} up master bridge")));
    tcp(&hosts[0], &hosts[1], reader_cpu)
}

pub fn compare() -> Vec<Target> {
    let [load, polling] = cpus();
    let ways = [
        ("the Linux bridge", Way::Bridge { reader_cpu: load }),
        ("the same with the reader on the other CPU", Way::Bridge { reader_cpu: polling }),
        ("osmosis, between veths", Way::Veths),
        ("osmosis, between taps", Way::Taps),
    ];
    let samples = interleave("TCP", &ways, |(_, way)| tcp_by(way));
    println!("| one TCP stream | Gb/s |\n|---|---|");
    ways.iter().zip(&samples).for_each(|((name, _), rates)| {
        println!("| {name} | {} |", spread(rates.iter().copied(), 1))
    });
    let rates: Vec<_> = samples.into_iter().map(median).collect();
    let mut targets = Vec::new();
    for (kind, ours) in [("veths", rates[2]), ("taps", rates[3])] {
        targets.push(Target::new(
            format!("TCP between {kind}, to the Linux bridge"),
            ours / rates[0],
            0.5,
        ));
        targets.push(
            Target::new("the same to the bridge with both CPUs".into(), ours / rates[1], 0.8).aim(),
        );
    }
    let incast = |()| {
        let rig = TapRig::start(OSMOSIS, &placement(Threads::Inline, true), 3);
        on_load_cpu(|| rig.udp_incast(100, 30_000))
    };
    let rounds = interleave("UDP", &[()], incast).remove(0);
    let (indexes, lost) = (
        rounds.iter().map(|round| fairness(&round.0)),
        rounds.iter().map(|round| round.1).sum::<u64>(),
    );
    println!(
        "\nThree UDP senders on taps into 100 Mb/s: {lost} lost, and Jain's index {}.\n",
        spread(indexes.clone(), 4)
    );
    let whole = rounds.iter().filter(|round| round.1 == 0).count() as f64 / rounds.len() as f64;
    targets.push(Target::new(
        "UDP on taps, the share of rounds that lost nothing".into(),
        whole,
        1.0,
    ));
    targets.push(Target::new("UDP on taps, Jain's index".into(), median(indexes), 0.99));
    targets
}

/// Adds veths to a running switch, each with a host, and then removes them.
pub fn many_ports() -> Vec<Target> {
    let middle = Namespace::create();
    let address = |port: usize| format!("10.0.{}.{}", port / 100, 1 + port % 100);
    let hosts: Vec<_> = (0..=MANY_PORTS)
        .map(|port| middle.add_host(&format!("veth{port}"), &format!("{}/16", address(port))))
        .collect();
    let switch =
        Switch::start(middle.command(OSMOSIS), &placement(Threads::Inline, true), &["veth0"]);
    let (at_start, start) = (switch.process.resident_megabytes(), Instant::now());
    (1..=MANY_PORTS).for_each(|port| _ = run(&mut switch.tool(&format!("port add veth{port}"))));
    let adding = start.elapsed() / MANY_PORTS as u32;
    wait_for("every link", || {
        switch.show("ports").iter().all(|port| port["state"] == "up").then_some(())
    });
    let answers = |port: &usize| {
        hosts[port - 1]
            .command("ping")
            .args(["-c1", "-W2", &address(*port)])
            .output()
            .unwrap()
            .status
            .success()
    };
    let reachable = (1..=MANY_PORTS).filter(answers).count();
    let before = switch.process.cpu_time();
    std::thread::sleep(IDLE_TIME);
    let percent =
        100.0 * (switch.process.cpu_time() - before).as_secs_f64() / IDLE_TIME.as_secs_f64();
    let (megabytes, with_ports) = (switch.process.megabytes(), switch.process.resident_megabytes());
    (1..=MANY_PORTS).for_each(|port| _ = run(&mut switch.tool(&format!("port remove p{port}"))));
    std::thread::sleep(Duration::from_secs(1));
    println!(
        "{MANY_PORTS} veths were added, in {adding:.1?} each, and {reachable} answered. The switch had {megabytes} MB with its hugepages, and took {percent:.1}% of a CPU when idle.\n\
        Its ordinary memory went from {at_start} MB to {with_ports}, and back to {} when they were removed.\n",
        switch.process.resident_megabytes()
    );
    switch.stop();
    vec![
        Target::new(
            format!("the share of {MANY_PORTS} added ports that answer"),
            reachable as f64 / MANY_PORTS as f64,
            1.0,
        ),
        Target::new("1 GB to their memory".into(), 1024.0 / megabytes as f64, 1.0),
        Target::new("5% of a CPU to their idle load".into(), 5.0 / percent, 1.0),
    ]
}
