//! Hosts on taps that the switch has made, and one more on a veth.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::{Namespace, Switch, wait_for};

/// Port `p0` is the veth, and the taps follow. The host on port `pn` is 10.0.0.`n + 1`.
pub struct TapRig {
    /// The switch.
    pub switch: Switch,
    /// By port.
    pub hosts: Vec<Namespace>,
    /// Where the switch runs.
    pub middle: Namespace,
}

impl TapRig {
    /// Starts it, and waits until every port has a link.
    pub fn start(binary: &str, config: &str, taps: usize) -> Self {
        let middle = Namespace::create();
        let mut hosts = vec![middle.add_host("veth", "10.0.0.1/24")];
        let devices: Vec<_> = (0..=taps)
            .map(|port| if port == 0 { "veth".into() } else { format!("tap:tap{port}") })
            .collect();
        let switch = Switch::start(
            middle.command(binary),
            config,
            &devices.iter().map(String::as_str).collect::<Vec<_>>(),
        );
        hosts.extend((1..=taps).map(|port| {
            middle.give_to_host(&format!("tap{port}"), &format!("10.0.0.{}/24", port + 1))
        }));
        for host in &hosts[1..] {
            wait_for("a reply", || {
                host.command("ping")
                    .args(["-c1", "-W1", "10.0.0.1"])
                    .output()
                    .unwrap()
                    .status
                    .success()
                    .then_some(())
            });
        }
        Self { switch, hosts, middle }
    }

    /// Limits the veth to `megabits` a second. Each tap's host then sends to it from a blocking UDP
    /// socket as fast as it can, until `datagrams` have arrived. Returns how many had come from each
    /// by then, and how many were lost in all.
    pub fn udp_incast(&self, megabits: u32, datagrams: u64) -> (Vec<u64>, u64) {
        self.middle.run(&format!(
            "tc qdisc replace dev veth root tbf rate {megabits}mbit burst 16k limit 1m"
        ));
        let reader = self.hosts[0].enter(|| UdpSocket::bind("10.0.0.1:7000").unwrap());
        rustix::net::sockopt::set_socket_recv_buffer_size_force(&reader, 128 << 20).unwrap();
        reader.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
        let (is_over, sent) = (AtomicBool::new(false), AtomicU64::new(0));
        let (mut shares, mut arrived) = (vec![0; self.hosts.len() - 1], 0);
        std::thread::scope(|scope| {
            for (nth, host) in self.hosts[1..].iter().enumerate() {
                let (socket, is_over, sent) =
                    (host.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap()), &is_over, &sent);
                socket.set_write_timeout(Some(crate::PATIENCE)).unwrap();
                scope.spawn(move || {
                    while !is_over.load(Relaxed) {
                        socket.send_to(&[nth as u8; 1000], "10.0.0.1:7000").unwrap();
                        sent.fetch_add(1, Relaxed);
                    }
                });
            }
            let mut datagram = [0; 1000];
            while reader.recv(&mut datagram).is_ok() {
                arrived += 1;
                shares[usize::from(datagram[0])] += u64::from(arrived <= datagrams);
                is_over.store(arrived >= datagrams, Relaxed);
            }
            is_over.store(true, Relaxed);
        });
        (shares, sent.into_inner() - arrived)
    }
}
