//! TCP between two hosts on different nodes, beside the kernel's VXLAN. Everything shares two CPUs.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use testbed::{Edge, Fabric, Namespace, Process, Underlay, cpus, gigabits, median, new_key};

use crate::{OSMOSIS, ROUNDS, row};

/// The percentages that the network loses.
const LOSSES: [f64; 3] = [0.0, 0.1, 2.0];
const REQUEST_TIME: Duration = Duration::from_secs(2);
const SHARED_MEGABITS: u32 = 200;

#[derive(Clone, Copy, PartialEq)]
enum Way<'a> {
    Vxlan,
    Open(Underlay, &'a str),
    Sealed,
}

/// The hosts at 10.0.0.1 and 10.0.0.2 have an MTU of 1,450, which VXLAN needs.
fn join(way: Way, loss: f64) -> Fabric {
    let ((_key, key), homes) = (new_key(OSMOSIS), &[0, 1]);
    let (underlay, binary, keys) = match way {
        Way::Vxlan => (Underlay::Kernel, OSMOSIS, ""),
        Way::Open(underlay, binary) => (underlay, binary, ""),
        Way::Sealed => (Underlay::Kernel, OSMOSIS, &*key),
    };
    let mut fabric = Fabric::build_on(
        (underlay, 1),
        binary,
        &format!("[fabric]\nlink_rate = '40Gb/s'\n{keys}"),
        Edge::Hosts,
        homes,
    );
    fabric.file = fabric.file.replace("mtu = 9000", "");
    fabric.hosts.iter().for_each(|host| _ = host.run("ip link set eth0 mtu 1450"));
    if loss > 0.0 {
        fabric.lose(loss);
    }
    for node in [0, 1] {
        if way != Way::Vxlan {
            fabric.start(node, 1);
            continue;
        }
        let (remote, namespace) = (underlay.address(1 - node, 0, 2), &fabric.nodes[node]);
        namespace.run("ip link add br0 up type bridge");
        namespace.run(&format!(
            "ip link add vxlan0 up master br0 type vxlan id 1 dstport 4789 remote {remote}"
        ));
        namespace.run(&format!("ip link set port{node} up master br0"));
    }
    fabric.wait_for_sessions();
    fabric.hosts[0].run("ping -c 1 -w 20 10.0.0.2");
    fabric
}

/// The Gb/s of one stream.
fn stream(from: &Namespace, to: &Namespace, address: &str, seconds: u32) -> f64 {
    let [first, last] = cpus().map(|cpu| cpu.to_string());
    let mut server =
        Process::spawn(to.command("iperf3").args(["-s", "-1", "--forceflush", "-A", &last]));
    server.wait_for_output("listening");
    gigabits(
        &from.run(&format!("iperf3 --json -C cubic -c {address} -t {seconds} -O 1 -A {first}")),
    )
}

/// The median and the 99th percentile of the time to echo 100 bytes, in milliseconds.
fn requests(fabric: &Fabric) -> [f64; 2] {
    let listener = fabric.hosts[1].enter(|| TcpListener::bind("10.0.0.2:0").unwrap());
    let mut client =
        fabric.hosts[0].enter(|| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    let server = listener.accept().unwrap().0;
    let echo = std::thread::spawn(move || std::io::copy(&mut &server, &mut &server).unwrap());
    let (start, mut times) = (Instant::now(), Vec::new());
    // Each lost request takes TCP 200 ms, so a lossy case needs longer for enough samples.
    while start.elapsed() < REQUEST_TIME || times.len() < 500 {
        let asked = Instant::now();
        client.write_all(&[0; 100]).unwrap();
        client.read_exact(&mut [0; 100]).unwrap();
        times.push(asked.elapsed().as_secs_f64() * 1e3);
    }
    drop(client);
    echo.join().unwrap();
    times.sort_by(f64::total_cmp);
    [50, 99].map(|percent| times[times.len() * percent / 100])
}

pub fn beside_vxlan() -> bool {
    let baseline = std::env::var("BASELINE").ok();
    let mut ways = vec![
        ("VXLAN", Way::Vxlan),
        ("osmosis over UDP", Way::Open(Underlay::Kernel, OSMOSIS)),
        ("osmosis over UDP, sealed", Way::Sealed),
        ("osmosis on a segment", Way::Open(Underlay::Segment, OSMOSIS)),
    ];
    ways.extend(
        baseline
            .as_deref()
            .map(|binary| ("The baseline on a segment", Way::Open(Underlay::Segment, binary))),
    );
    let mut is_met = true;
    for loss in LOSSES {
        let measure = |&(_, way): &(&str, Way)| {
            let fabric = join(way, loss);
            let [typical, slow] = requests(&fabric);
            [stream(&fabric.hosts[0], &fabric.hosts[1], "10.0.0.2", 2), typical, slow]
        };
        let rounds = [(); ROUNDS].map(|()| ways.iter().map(measure).collect::<Vec<_>>());
        let figure = |way: usize, nth: usize| median(rounds.iter().map(|round| round[way][nth]));
        for (way, (name, _)) in ways.iter().enumerate() {
            let [rate, typical, slow] = [0, 1, 2].map(|nth| figure(way, nth));
            row(
                &format!("{name}, {loss}% loss"),
                format!("{rate:.2} Gb/s; requests {typical:.3} and {slow:.3} ms"),
                "",
                true,
            );
        }
        if baseline.is_some() && loss == 0.0 {
            let [routed, flat] = [1, 3].map(|way| figure(way, 0) / figure(4, 0));
            is_met = row(
                "TCP over UDP and on a segment, to the baseline",
                format!("{routed:.1} and {flat:.1}"),
                "3",
                routed.min(flat) >= 3.0,
            );
        }
    }
    is_met
}

/// A stream through the fabric and one outside it share a slow link of the router's.
pub fn share_of_a_bottleneck() -> bool {
    let rounds = [(); ROUNDS].map(|()| {
        let fabric = join(Way::Open(Underlay::Kernel, OSMOSIS), 0.0);
        fabric.cut_large_sends();
        fabric.network.run(&format!(
            "tc qdisc add dev to_a root tbf rate {SHARED_MEGABITS}mbit burst 16k limit 256k"
        ));
        std::thread::scope(|scope| {
            let inside = scope.spawn(|| stream(&fabric.hosts[1], &fabric.hosts[0], "10.0.0.1", 8));
            let outside =
                stream(&fabric.nodes[2], &fabric.nodes[0], &Underlay::Kernel.address(0, 0, 2), 8);
            outside / (outside + inside.join().unwrap())
        })
    });
    let share = median(rounds);
    row(
        "Another's TCP stream, as a share of a congested link",
        format!("{share:.2}"),
        "0.33",
        share >= 0.33,
    )
}
