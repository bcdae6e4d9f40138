//! Pings to an idle host while another reader is overloaded or has stopped. Run it with `scripts/bench`.

use std::net::UdpSocket;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use testbed::{Exclusive, Namespace, RawPort, Switch, cpus, median, tempdir};

const OSMOSIS: &str = env!("CARGO_BIN_EXE_osmosis");
const ROUNDS: usize = 3;
const PINGS: usize = 200;
const DATAGRAMS_PER_SECOND: f64 = 6000.0;
/// Long enough for every buffer on the way to fill.
const WARM_UP: Duration = Duration::from_secs(6);
const LONGEST_LOAD: Duration = Duration::from_secs(30);
const MAX_MILLISECONDS: f64 = 10.0;
const SLOW_ADDRESS: &str = "02:00:00:00:00:09";

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Bridge,
    OneSwitch,
    VethTrunk,
    MemifTrunk,
    Fabric,
}

#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Shaped,
    FrozenMemif,
    FrozenVhost,
}

const CASES: [(&str, Way, Reader); 9] = [
    ("the Linux bridge", Way::Bridge, Reader::Shaped),
    ("three veths", Way::OneSwitch, Reader::Shaped),
    ("the other port of the slow one's node, across a fabric", Way::Fabric, Reader::Shaped),
    ("another VLAN behind a veth trunk", Way::VethTrunk, Reader::Shaped),
    ("another VLAN behind a memif trunk, `drop`", Way::MemifTrunk, Reader::Shaped),
    ("a frozen memif reader, `drop`", Way::OneSwitch, Reader::FrozenMemif),
    ("the same behind a memif trunk", Way::MemifTrunk, Reader::FrozenMemif),
    ("a frozen vhost reader, `drop`", Way::OneSwitch, Reader::FrozenVhost),
    ("the same behind a memif trunk", Way::MemifTrunk, Reader::FrozenVhost),
];

/// The answers that came, and their 95th percentile in milliseconds.
fn ping_under_load(sender: &Namespace, pinger: &Namespace) -> (usize, f64) {
    let (socket, is_done) =
        (sender.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap()), AtomicBool::new(false));
    let load = || {
        let (start, mut sent) = (Instant::now(), 0.0);
        while !is_done.load(Ordering::Relaxed) && start.elapsed() < LONGEST_LOAD {
            while sent < start.elapsed().as_secs_f64() * DATAGRAMS_PER_SECOND {
                socket.send_to(&[0; 1400], "10.0.0.9:9").unwrap();
                sent += 1.0;
            }
            sleep(Duration::from_millis(1));
        }
    };
    let output = std::thread::scope(|scope| {
        scope.spawn(load);
        sleep(WARM_UP);
        let output = pinger
            .command("ping")
            .args(["-i0.02", "-W5", &format!("-c{PINGS}"), "10.0.0.3"])
            .output();
        is_done.store(true, Ordering::Relaxed);
        String::from_utf8(output.unwrap().stdout).unwrap()
    });
    let time = |line: &str| line.split_once("time=")?.1.strip_suffix(" ms")?.parse::<f64>().ok();
    let mut times: Vec<_> = output.lines().filter_map(time).collect();
    times.sort_by(f64::total_cmp);
    (times.len(), times.get(times.len() * 95 / 100).copied().unwrap_or(f64::INFINITY))
}

fn measure(way: Way, reader: Reader) -> (usize, f64) {
    let (middle, folder) = (Namespace::create(), tempdir().unwrap());
    let names = [("sender", 1), ("pinger", 2), ("idle", 3), ("slow", 9)];
    let [sender, pinger, _idle, slow] =
        names.map(|(name, number)| middle.add_host(name, &format!("10.0.0.{number}/24")));
    slow.run(&format!("ip link set eth0 address {SLOW_ADDRESS}"));
    sender.run(&format!("ip neighbour add 10.0.0.9 lladdr {SLOW_ADDRESS} dev eth0"));
    middle.run("tc qdisc add dev slow root tbf rate 20mbit burst 32k limit 64k");

    let memif = |name| format!("socket-abstract=no,socket={}/{name}", folder.path().display());
    let vhost = format!("{}/guest", folder.path().display());
    let device = match reader {
        Reader::Shaped => "slow".into(),
        Reader::FrozenMemif => format!("net_memif1,role=server,{}", memif("guest")),
        Reader::FrozenVhost => format!("net_vhost0,iface={vhost}"),
    };
    let when_slow =
        if reader == Reader::Shaped && way != Way::MemifTrunk { "hold" } else { "drop" };
    let slow_port = format!(
        "{{ device = '{device}', vlan = 10, when_slow = '{when_slow}', static_addresses = ['{SLOW_ADDRESS}'] }}"
    );
    // The timeout would free the senders of a frozen reader by itself.
    let start = |cpu: usize, ports: String| {
        let config = format!(
            "stall_timeout = '60s'\nworkers = [{}]\narbiter.core = 'inline'\nport = [{ports}]",
            cpus()[cpu]
        );
        Switch::start(middle.command(OSMOSIS), &config, &[])
    };
    let access = |name, vlan| format!("{{ device = '{name}', vlan = {vlan} }}");
    let trunked = |near: &str, far: &str| {
        let trunk = |device| format!("{{ device = '{device}', trunk = [10, 20] }}");
        vec![
            start(1, [trunk(far), slow_port.clone(), access("idle", 20)].join(", ")),
            start(0, [trunk(near), access("sender", 10), access("pinger", 20)].join(", ")),
        ]
    };
    let _switches = match way {
        Way::Bridge => {
            middle.run("ip link add br0 up type bridge");
            names
                .iter()
                .for_each(|(name, _)| _ = middle.run(&format!("ip link set {name} master br0 up")));
            middle.run(&format!("bridge fdb add {SLOW_ADDRESS} dev slow master static"));
            Vec::new()
        }
        Way::OneSwitch => {
            vec![start(1, [access("sender", 10), slow_port.clone(), access("idle", 10)].join(", "))]
        }
        Way::Fabric => {
            middle.cable("near", &middle, "far");
            let on =
                |node: &str, port: String| port.replacen('{', &format!("{{ node = '{node}',"), 1);
            let ports = [
                on("a", access("sender", 10)),
                on("b", slow_port.clone()),
                on("b", access("idle", 10)),
            ]
            .join(", ");
            let config = format!(
                "stall_timeout = '60s'\narbiter.core = 'inline'\nnode = [{{ name = 'a', uplink = 'near' }}, {{ name = 'b', uplink = 'far' }}]\nport = [{ports}]"
            );
            let start = |(node, cpu): (&str, usize)| {
                Switch::start(
                    middle.command(OSMOSIS),
                    &config,
                    &["--node", node, "--workers", &cpu.to_string()],
                )
            };
            ["a", "b"].into_iter().zip(cpus()).map(start).collect()
        }
        Way::VethTrunk => {
            middle.cable("near", &middle, "far");
            trunked("near", "far")
        }
        Way::MemifTrunk => trunked(
            &format!("net_memif0,{}", memif("trunk")),
            &format!("net_memif0,role=server,{}", memif("trunk")),
        ),
    };
    let _frozen = match reader {
        Reader::Shaped => None,
        Reader::FrozenMemif => Some(RawPort::open("net_memif", &memif("guest")).connected()),
        Reader::FrozenVhost => {
            Some(RawPort::open("net_virtio_user", &format!("path={vhost}")).connected())
        }
    };
    ping_under_load(
        &sender,
        if matches!(way, Way::Bridge | Way::OneSwitch | Way::Fabric) { &sender } else { &pinger },
    )
}

fn main() -> ExitCode {
    let _turn = Exclusive::acquire();
    // An argument chooses the cases that have it in their names.
    let word = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    let cases = || CASES.into_iter().filter(|(name, ..)| name.contains(&word));
    let rounds = [(); ROUNDS]
        .map(|()| cases().map(|(_, way, reader)| measure(way, reader)).collect::<Vec<_>>());
    println!("| case | answers of {PINGS}, worst round | 95th percentile, ms |\n|---|---|---|");
    let mut is_met = true;
    for (index, (name, ..)) in cases().enumerate() {
        let answers = rounds.iter().map(|round| round[index].0).min().unwrap_or(0);
        let time = median(rounds.iter().map(|round| round[index].1));
        println!("| {name} | {answers} | {time:.3} |");
        is_met &= answers == PINGS && time < MAX_MILLISECONDS;
    }
    ExitCode::from(u8::from(!is_met))
}
