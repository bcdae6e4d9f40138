//! A switch that carries numbered frames over memif and taps, while something is done to it.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use osmosis::traffic::Load;

use crate::memif::assert_intact;
use crate::{MemifRig, Namespace, PATIENCE, Switch, run, run_until, wait_for};

/// Ports `p0` and `p1` are memifs from the file. `p2` and `p3` are taps that were added by command.
pub struct LoadedRig {
    /// The switch, and the memifs' other ends.
    pub rig: MemifRig,
    hosts: [Namespace; 2],
}

impl LoadedRig {
    /// Starts it, and waits until the taps' hosts reach each other.
    pub fn start(binary: &str, config: &str) -> Self {
        let rig = MemifRig::start(binary, config, &["vlan = 20"; 2]);
        let hosts = [1, 2].map(|number| {
            let host = Namespace::create();
            run(&mut rig.switch.tool(&format!("port add tap:eth0@{} vlan=10", host.path())));
            host.run(&format!("ip address add 10.0.0.{number}/24 dev eth0"));
            host
        });
        hosts[0].run("ping -c 1 -w 60 10.0.0.2");
        Self { rig, hosts }
    }

    /// Returns the longest that the taps' reader waited. No datagram may be lost, doubled or reordered.
    fn over_taps(hosts: &[Namespace; 2], is_lossless: bool, is_done: &AtomicBool) -> Duration {
        let [sender, reader] =
            hosts.each_ref().map(|host| host.enter(|| UdpSocket::bind("0.0.0.0:7000").unwrap()));
        rustix::net::sockopt::set_socket_recv_buffer_size_force(&reader, 256 << 20).unwrap();
        reader
            .set_read_timeout(Some(PATIENCE))
            .and(sender.set_write_timeout(Some(PATIENCE)))
            .unwrap();
        // A tap without backpressure keeps only a few hundred while it is not read.
        let (window, mut longest, mut sent, mut arrived) =
            (if is_lossless { 2000 } else { 100 }, Duration::ZERO, 0_u64, 0_u64);
        sender.set_nonblocking(true).unwrap();
        while !is_done.load(Relaxed) || arrived < sent {
            while !is_done.load(Relaxed)
                && sent < arrived + window
                && sender.send_to(&sent.to_be_bytes().repeat(100), "10.0.0.2:7000").is_ok()
            {
                sent += 1;
            }
            let (mut number, start) = ([0; 8], Instant::now());
            if arrived < sent {
                reader.recv(&mut number).expect("a datagram is lost");
                assert_eq!(u64::from_be_bytes(number), arrived, "the next datagram");
                (arrived, longest) = (arrived + 1, longest.max(start.elapsed()));
            }
        }
        longest
    }

    /// Runs `disturb` under load, in which nothing may be lost. Returns the longest delay on memif and on taps.
    pub fn under_load(&mut self, disturb: impl FnOnce(&mut Switch) + Send) -> [Duration; 2] {
        let (Self { rig: MemifRig { switch, tester, .. }, hosts }, is_done) =
            (self, AtomicBool::new(false));
        let (is_lossless, load) =
            (switch.show("ports")[2]["holds_by"] == "backpressure", Load::all_to_all(2, 500));
        std::thread::scope(|scope| {
            let taps = scope.spawn(|| Self::over_taps(hosts, is_lossless, &is_done));
            let mut tally = run_until(tester, &load, |tally| tally.delivered() > 10_000);
            let disturbance = scope.spawn(|| disturb(switch));
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                tally += run_until(tester, &load, |_| disturbance.is_finished());
                tally += run_until(tester, &load, |tally| tally.delivered() > 10_000);
                tally += tester.drain(PATIENCE);
            }));
            is_done.store(true, Relaxed);
            outcome.unwrap();
            assert_intact(&tally);
            assert_eq!(tester.in_flight(), 0, "frames were lost");
            wait_for("the taps", || taps.is_finished().then_some(()));
            [tally.latency(1.0), taps.join().unwrap()]
        })
    }
}
