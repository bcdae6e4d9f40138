use std::collections::VecDeque;

use dataplane::BURST;
use dpdk::{Device, PortConfig};

use super::*;
use crate::config::Bounded;
use crate::host::{Cpus, start_dpdk};
use crate::live::Footprint;
use crate::traffic::address;

const PORTS: usize = 4;

/// Two workers and the arbiter take turns on one thread, so that its allocations are all of theirs.
#[test]
fn forwarding_allocates_nothing() {
    let port = |index| PortSettings::new(format!("net_ring{index}").parse().unwrap());
    let mut config = Config {
        ports: (0..PORTS).map(port).collect(),
        workers: vec![Bounded(0); 2],
        ..Config::default()
    };
    config.stall_timeout.0 = Duration::from_millis(1);
    config.settle().unwrap();
    let placement =
        Placement { workers: config.workers.clone(), arbiter: ArbiterCore::Pinned(Bounded(0)) };
    let (need, cpus) =
        (Footprint::new(&config, 0), Cpus::allowed().unwrap().housekeeping(&placement));
    let start = || start_dpdk(&config, &need, &cpus, &["--no-huge".into()]).unwrap();
    let eal = thread::scope(|scope| scope.spawn(start).join().unwrap());
    let poller = &eal.enter().unwrap();
    let pool = need.make_pool(eal).unwrap();

    let (mut ports, mut stations) = (Vec::new(), Vec::new());
    for _ in 0..PORTS {
        let [near, far] = Device::cable(eal, 256).unwrap();
        ports.push(Port::from_device(near, pool, 1500).unwrap());
        stations.push(
            far.start(PortConfig { pool, mtu: 1500, rx_queues: 1, descriptors: 256 }).unwrap(),
        );
    }
    let clock = Clock::start();
    let Parts { mut workers, hub, .. } = assemble(&config, &placement, clock, pool, ports);
    let (mut hub, mut rng) = (hub.unwrap(), fastrand::Rng::with_seed(1));
    let (mut unsent, mut burst) = (VecDeque::with_capacity(BURST), Vec::with_capacity(BURST));
    let mut report = Report::default();

    let allocations = allocation_counter::measure(|| {
        for _ in 0..5000 {
            for (index, (_, rx, tx)) in stations.iter_mut().enumerate() {
                // Unicast, broadcast, unknown and runt frames.
                unsent.extend((0..BURST).filter_map(|_| {
                    let destination =
                        if rng.u8(..8) == 0 { [0xff; 6] } else { address(rng.usize(..=PORTS)) };
                    pool.alloc(rng.usize(12..200), |frame| {
                        frame[..6].copy_from_slice(&destination);
                        frame[6..12].copy_from_slice(&address(index));
                    })
                }));
                tx.transmit(poller, &mut unsent, u16::MAX);
                unsent.clear();
                // Station 0 never reads.
                rx[0].receive(poller, &mut burst, if index == 0 { 0 } else { BURST });
                burst.clear();
            }
            workers.iter_mut().for_each(|worker| _ = worker.pass(poller, clock.now()));
            hub.turn(|_| unreachable!());
        }
        workers.iter().for_each(|worker| report.add(&worker.report()));
    });
    assert_eq!(allocations.count_total, 0);
    let total = report.total();
    assert!(
        total.tx_frames > 100_000 && total.flood_copies > 0 && report.stalled.len() == 1,
        "{total:?}"
    );
    assert!(report.cells.iter().all(|&cells| cells > 0));
}
