use std::collections::VecDeque;

use dataplane::crossbar::BURST;
use dpdk::{Device, PortConfig, Queues};

use super::*;
use crate::config::{Bounded, PortSettings};
use crate::drivers::HoldsBy;
use crate::drivers::link::Condition;
use crate::drivers::{Carrier, Pools};
use crate::host::{Cpus, start_dpdk};
use crate::runtime::footprint;
use crate::runtime::outlet::{Outlet, SharedQueues};
use crate::runtime::plan::{OpenPort, plan};
use crate::runtime::worker::WorkerEnds;
use crate::telemetry::capture::Kind;
use crate::traffic::address;

const PORTS: usize = 4;

/// Two workers and the arbiter take turns on one thread, so that its allocations are all of theirs.
#[test]
fn forwarding_allocates_nothing() {
    let keys = [
        "vlan = 10",
        "vlan = 10\nflow_control = 'pfc'",
        "trunk = [20]\nnative = 10",
        "trunk = [10]",
    ];
    let port = |index: usize| {
        PortSettings::parse(&format!("device = 'net_ring{index}'\n{}", keys[index])).unwrap()
    };
    let mut config = Config::with_only((0..PORTS).map(port).collect());
    config.workers = vec![Bounded(0); 2];
    config.stall_timeout.0 = Duration::from_millis(1);
    config.settle().unwrap();
    let placement =
        Placement { workers: config.workers.clone(), arbiter: ArbiterCore::Pinned(Bounded(0)) };
    let (need, cpus) = (footprint(&config, 0), Cpus::allowed().unwrap().housekeeping(&placement));
    let start = || start_dpdk(&config, &[], &need, &cpus, &["--no-huge".into()]).unwrap();
    let eal = thread::scope(|scope| scope.spawn(start).join().unwrap());
    drop(eal.enter().unwrap());
    let poller = &eal.enter().unwrap();
    assert!(eal.enter().is_err(), "a thread has one poller at a time");
    let pools = Pools::new(eal, &config, need).unwrap();
    let pool = pools.nearest(&config.ports[0]).1;

    let Parts { shared: Shared { clock, layout, .. }, mut workers, arbiter } =
        assemble(&config, &placement, &pools).unwrap();
    let ports = || layout.outputs().into_iter().zip(&config.ports);
    let plan = plan(
        &config,
        &layout,
        &ports()
            .map(|(id, settings)| OpenPort {
                id,
                settings,
                condition: Condition {
                    carrier: Carrier::Up(None),
                    holds_by: if id.index() == 3 { HoldsBy::Nothing } else { HoldsBy::Ring },
                    interface_mtu: None,
                },
                flow_control: settings.flow_control(),
                way: Some(id),
            })
            .collect::<Vec<_>>(),
    );
    let filter = Filter {
        ports: layout.outputs(),
        kinds: vec![Kind::Rx, Kind::Tx, Kind::Drop],
        max_bytes: 64,
    };
    for worker in &mut workers {
        worker.engine.follow(&plan);
        worker.captures().push(CaptureWriter::new(0, filter.clone(), None).0);
    }
    let mut stations = Vec::new();
    for (port, settings) in ports() {
        let [near, far] = Device::cable(eal, 256).unwrap();
        let ends = Port::from_device(near, settings, &pools, false).unwrap().ends.unwrap();
        let queues = SharedQueues::new(ends.transmitters);
        _ = workers[layout.owners[port].worker()].plug(
            port,
            None,
            WorkerEnds { receivers: ends.receivers, outlet: Some(Outlet::Shared(queues.clone())) },
        );
        let outlet = Some(Outlet::Shared(queues));
        _ = workers[1 - layout.owners[port].worker()].plug(
            port,
            None,
            WorkerEnds { receivers: Vec::new(), outlet },
        );
        stations.push(far.configure(PortConfig::plain(pool)).unwrap().start().unwrap());
    }
    let (mut live, mut rng) = (arbiter.unwrap().0, fastrand::Rng::with_seed(1));
    let (mut unsent, mut burst) = (VecDeque::with_capacity(BURST), Vec::with_capacity(BURST));
    let (mut reports, mut spare) =
        (Vec::with_capacity(2), vec![Vec::with_capacity(64), Vec::with_capacity(64)]);

    let allocations = allocation_counter::measure(|| {
        for _ in 0..5000 {
            for (index, Queues { rx, tx, .. }) in stations.iter_mut().enumerate() {
                // Unicast, broadcast, unknown and runt frames.
                unsent.extend((0..BURST).filter_map(|_| {
                    let destination =
                        if rng.u8(..8) == 0 { [0xff; 6] } else { address(rng.usize(..=PORTS)) };
                    pool.alloc(rng.usize(12..200), |frame| {
                        frame[..6].copy_from_slice(&destination);
                        frame[6..12].copy_from_slice(&address(index));
                        frame[12..].fill(0);
                    })
                }));
                tx.transmit(poller, &mut unsent, u16::MAX);
                unsent.clear();
                // Station 0 never reads.
                rx[0].receive(poller, &mut burst, if index == 0 { 0 } else { BURST });
                burst.clear();
            }
            for worker in &mut workers {
                let now = clock.now();
                worker.set_time(now);
                worker.pass(poller, now);
            }
            live.turn(|_| unreachable!());
        }
        reports
            .extend(workers.iter().zip(spare.drain(..)).map(|(worker, voqs)| worker.report(voqs)));
    });
    let mut report = Report::default();
    reports.iter().for_each(|own| report.add(own));
    assert_eq!(allocations.count_total, 0);
    let total = report.total();
    assert!(
        total.tx_frames > 100_000 && total.flood_copies > 0 && report.stalled.len() == 1,
        "{total:?}"
    );
    assert!(report.cells.iter().all(|&cells| cells > 0));
}
