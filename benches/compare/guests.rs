//! TCP between two vhost-user ports, beside Open vSwitch with its userspace TSO.

use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use testbed::{Frontend, Guest, Namespace, frame, gigabits, large_send, median, tempdir};

use crate::contender::{Contender, Running, Threads, osmosis};
use crate::peers::OpenVswitch;
use crate::{Target, interleave, on_load_cpu, spread};

const CONTENDERS: [Contender; 2] = [Contender::OURS, Contender::OpenVswitch];
const MEASURED: Duration = Duration::from_secs(2);
/// That of Linux at an MTU of 1,500, and as many of those as it puts in one send.
const SEGMENT: u16 = 1448;
const SEGMENTS: usize = 45;

/// The switch is the client of both sockets.
fn connect(contender: Contender, sockets: &[PathBuf]) -> Running {
    let device = |(port, path): (usize, &PathBuf)| {
        format!("net_vhost{port},client=1,iface={}", path.display())
    };
    match contender {
        Contender::OpenVswitch => Running::OpenVswitch(OpenVswitch::on_vhost(sockets)),
        _ => Running::Osmosis(osmosis(
            &sockets.iter().enumerate().map(device).collect::<Vec<_>>(),
            Threads::Inline,
            true,
        )),
    }
}

/// One end repeats a large send as fast as it is taken, and the other discards what comes.
fn replayed(contender: Contender) -> f64 {
    let directory = tempdir().unwrap();
    let sockets = ["a", "b"].map(|name| directory.path().join(name));
    let listeners = sockets.each_ref().map(|path| UnixListener::bind(path).unwrap());
    let _switch = connect(contender, &sockets);
    on_load_cpu(|| {
        let [mut sender, mut reader] =
            listeners.each_ref().map(|listener| Frontend::accept(listener, true));
        testbed::wait_for("the reader to be learnt", || {
            reader.send([0; 10], &frame(2, None, &[0x88, 0xb5], 60));
            (sender.discard() > 0).then_some(())
        });
        let (header, packet) = large_send(1, 2, &vec![7; SEGMENTS * usize::from(SEGMENT)], SEGMENT);
        sender.fill(header, &packet);
        let [_, bytes] = [MEASURED / 4, MEASURED].map(|time| {
            let (start, mut bytes) = (Instant::now(), 0);
            while start.elapsed() < time {
                sender.repeat();
                bytes += reader.discard();
            }
            bytes
        });
        8.0 * bytes as f64 / MEASURED.as_secs_f64() / 1e9
    })
}

/// Two Linux guests, which share the CPU of the load. They boot once, and each switch connects in turn.
fn between_guests() -> Vec<Vec<f64>> {
    let (namespace, directory) = (Namespace::create(), tempdir().unwrap());
    let sockets = ["a", "b"].map(|name| directory.path().join(name));
    let first = connect(Contender::OURS, &sockets);
    let boot = |nth: usize| {
        on_load_cpu(|| {
            Guest::boot_on_vhost(&namespace, &sockets[nth], 1, &format!("10.0.0.{}/24", nth + 1))
        })
    };
    let (sender, mut reader) = (std::cell::RefCell::new(boot(0)), boot(1));
    reader.run("/usr/bin/iperf3 -s -D");
    drop(first);
    interleave("guests", &CONTENDERS, |contender| {
        let _switch = connect(contender, &sockets);
        let script = "until ping -c1 -W1 10.0.0.2 >/dev/null 2>&1; do :; done; /usr/bin/iperf3 --json -c 10.0.0.2 -t 3 -O 1";
        gigabits(&sender.borrow_mut().run(script))
    })
}

pub fn compare() -> Vec<Target> {
    let mut cases =
        vec![("replayed large sends", interleave("large sends", &CONTENDERS, replayed))];
    cases.extend(Guest::is_possible().then(|| ("TCP between emulated guests", between_guests())));
    println!("| vhost-user, Gb/s | osmosis | Open vSwitch |\n|---|---|---|");
    let target = |(case, samples): (&str, Vec<Vec<f64>>)| {
        let [ours, theirs] = [0, 1].map(|nth| samples[nth].iter().copied());
        println!("| {case} | {} | {} |", spread(ours.clone(), 2), spread(theirs.clone(), 2));
        Target::new(format!("{case}, ours to Open vSwitch"), median(ours) / median(theirs), 1.0)
    };
    let targets = cases.into_iter().map(target).collect();
    println!();
    targets
}
