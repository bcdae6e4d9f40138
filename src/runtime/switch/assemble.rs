//! Joining workers, arbiter and uplink into a switch that no thread turns yet.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crossbeam_queue::ArrayQueue;
use dataplane::bridge::{Bridge, Memory};
use dataplane::engine::Signals;
use dataplane::protocols::Protocols;

use crate::clock::Clock;
use crate::config::{ArbiterCore, Config, Idle};
use crate::drivers::Pools;
use crate::host::Placement;
use crate::runtime::arbiter::{ArbiterLink, LiveArbiter, SlotCounter, Successor};
use crate::runtime::idle::{Idler, Wakeup};
use crate::runtime::layout::Layout;
use crate::runtime::uplink::fabric::{LiveNode, Refusals};
use crate::runtime::uplink::network::LiveRouter;
use crate::runtime::uplink::{Interconnect, Outbound, UplinkHandle};
use crate::runtime::wiring::Mesh;
use crate::runtime::worker::{Worker, WorkerParts};

/// What the threads have in common with each other and with the outside.
pub struct Shared {
    pub clock: Clock,
    pub layout: Layout,
    pub wakeup: Arc<Wakeup>,
    pub memory: Arc<Memory>,
    pub protocols: Arc<Mutex<Protocols>>,
    pub slots: SlotCounter,
    pub successor: Successor,
    pub refusals: Refusals,
    /// Whether the node has notices from other nodes that have not been taken.
    pub has_notices: Arc<AtomicBool>,
    pub signals: Signals,
}

impl Shared {
    pub fn protocols(&self) -> MutexGuard<'_, Protocols> {
        self.protocols.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Parts {
    pub shared: Shared,
    pub workers: Vec<Worker>,
    /// Unless it is inline.
    pub arbiter: Option<(LiveArbiter, Idler)>,
}

pub fn assemble(config: &Config, placement: &Placement, pools: &Pools) -> io::Result<Parts> {
    let count = placement.workers.len();
    let (layout, bridge) = (Layout::new(config, count), &config.bridge);
    let memory = Arc::new(Memory::new(bridge.addresses.0, bridge.ageing.0, fastrand::u64(..)));
    // A small table, or a kernel without transparent hugepages, does without.
    _ = linux::prefer_hugepages(memory.table.slots());
    let protocols = Protocols::new(memory.clone(), layout.uplink(), fastrand::u64(..));
    let shared = Shared {
        clock: Clock::start(),
        layout,
        wakeup: Wakeup::new()?,
        memory,
        protocols: Arc::new(Mutex::new(protocols)),
        slots: SlotCounter::default(),
        successor: Arc::new(ArrayQueue::new(1)),
        refusals: Arc::new(ArrayQueue::new(control::MAX_RADIX)),
        has_notices: Arc::default(),
        signals: Signals::default(),
    };
    let Shared { layout, wakeup, memory, slots, successor, refusals, has_notices, signals, .. } =
        &shared;
    let idler = |cpu| {
        Idler::new(
            placement.is_shared(cpu),
            config.messages.is_some(),
            Some(wakeup).filter(|_| config.idle == Idle::Sleep),
        )
    };

    let mut live = LiveArbiter::new(&config.arbiter, layout, successor.clone(), slots.clone());
    let first_remote = usize::from(placement.arbiter == ArbiterCore::Inline);
    let mut links: Vec<_> =
        (first_remote..count).map(|worker| live.connect(worker, &layout.adapters)).collect();
    let arbiter = match placement.arbiter {
        ArbiterCore::Pinned(cpu) => Some((live, idler(cpu)?)),
        ArbiterCore::Inline => {
            links.insert(0, ArbiterLink::Inline(Box::new(live)));
            None
        }
    };

    let node = config.membership.as_ref().map(|member| {
        let (node, uplinks) = LiveNode::new(
            member,
            memory.clone(),
            &layout.adapters,
            pools,
            refusals,
            has_notices.clone(),
        );
        (Interconnect::Fabric(node.into()), uplinks)
    });
    let router = config.network_membership.as_ref().map(|member| {
        let pools = member.links.iter().map(|link| pools.nearest(link).1);
        (
            Interconnect::Network(
                LiveRouter::new(member, memory.clone(), &layout.adapters, pools).into(),
            ),
            Vec::new(),
        )
    });
    let star = |(to, uplinks)| {
        UplinkHandle::star(to, uplinks, Outbound::of(config, &layout.adapters), layout)
    };

    let mut uplinks = node.or(router).map(star).unwrap_or_default().into_iter();
    let policy = Arc::new(config.bridge.policy(layout.uplink()));
    let worker = |(index, wiring): (usize, Mesh)| {
        let parts = WorkerParts {
            index,
            bridge: Bridge::new(memory.clone(), policy.clone()),
            protocols: shared.protocols.clone(),
            wiring,
            signals: signals.clone(),
            uplink: uplinks.next(),
            idler: idler(placement.workers[index])?,
        };
        Ok(Worker::new(config, layout, pools, parts))
    };
    let workers =
        Mesh::join(layout, links).into_iter().enumerate().map(worker).collect::<io::Result<_>>()?;
    Ok(Parts { shared, workers, arbiter })
}
