//! Any frame, on any kind of port, is forwarded or counted as dropped. That covers Ethernet headers,
//! tags, pauses, loop probes and ECN marks.

#![no_main]

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use control::{Arbiter, ArbiterConfig, Cells, Discipline, Instant, Matcher, PortId, Request};
use dataplane::bridge::{Bridge, Memory, Origin, Policy, PortRules, Tagging};
use dataplane::crossbar::{
    Account, AdapterConfig, Annotations, Crossbar, FrameStore, Ingress, Ledger, Train, WhenFull,
};
use dataplane::frame::ethernet::Vlan;
use dataplane::protocols::Protocols;

const PORTS: usize = 3;
const CELLS: Cells = Cells(256);
const ADAPTERS: AdapterConfig = AdapterConfig {
    ports: PORTS,
    outputs: PORTS,
    remote_inputs: 0,
    queue_frames: 64,
    lossy_frames: 0,
    slot_cells: CELLS,
    egress_cells: CELLS,
    speculation: false,
    stall_timeout: Duration::MAX,
    flood_patience: Duration::MAX,
};

/// A store whose frames all arrived at time zero, so that they can be late.
#[derive(Default)]
struct Timed(Ledger);

impl FrameStore for Timed {
    type Frame = Rc<[u8]>;

    fn ledger(&mut self) -> &mut Ledger {
        &mut self.0
    }

    fn arrival(_: &Self::Frame) -> Instant {
        Instant::default()
    }

    fn allocate(
        &self,
        len: usize,
        annotations: Annotations,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<Self::Frame> {
        self.0.allocate(len, annotations, fill)
    }

    fn share(&self, frame: &Self::Frame) -> Self::Frame {
        frame.clone()
    }

    fn splice(&self, frame: &mut Self::Frame, range: Range<usize>, bytes: &[u8]) -> bool {
        self.0.splice(frame, range, bytes)
    }
}

struct Outputs {
    arbiter: Arbiter,
    frames: i64,
}

impl Crossbar<Rc<[u8]>> for Outputs {
    fn request(&mut self, request: Request) {
        self.arbiter.handle_request(request);
    }

    fn cross(&mut self, _: Train, frames: impl Iterator<Item = Rc<[u8]>>) {
        self.frames += frames.count() as i64;
    }
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (port, now) = (PortId::new(usize::from(input.0) % PORTS), Instant::default());
    let (mut policy, vlan) = (Policy::new(PortId::new(PORTS)), Vlan::default());
    let taggings = [Tagging::Transparent, Tagging::Access(vlan), Tagging::Trunk(vec![vlan], None)];
    for (index, tagging) in taggings.iter().enumerate() {
        policy.add(PortId::new(index), tagging, PortRules::default());
    }
    let memory = Arc::new(Memory::new(64, Duration::from_secs(300), 1));
    let mut protocols = Protocols::new(memory.clone(), PortId::new(PORTS), 2);
    let mut bridge = Bridge::new(memory, Arc::new(policy));
    let (mut ingress, mut store) =
        (Ingress::new(port, WhenFull::Pause, &ADAPTERS), Timed::default());
    let arbiter = Arbiter::new(ArbiterConfig {
        ports: PORTS,
        matcher: Matcher::plain(Discipline::Islip),
        iterations: 1,
        slot_cells: CELLS,
        egress_cells: CELLS,
        age_limit: None,
    });
    let mut outputs = Outputs { arbiter, frames: 0 };

    // The second copy meets an address table that has learnt from the first.
    let mut burst = vec![Rc::from(input.1); 2];
    bridge.forward_burst(now, &mut burst, Origin::Port(port, None), &mut ingress, &mut store, drop);
    ingress.announce(&mut outputs);
    protocols.turn(now);
    let mut grants = Vec::new();
    while !outputs.arbiter.is_idle() {
        outputs.arbiter.run_slot(|grant| grants.push(grant));
    }
    for grant in grants {
        // A second is late enough for every frame to be marked.
        let late = now + Duration::from_secs(1);
        bridge.send_granted(late, grant, grant.output, &mut ingress, &mut outputs, &mut store);
    }
    let mut total = Account::default();
    store.0.iter().for_each(|account| total += *account);
    assert_eq!(total.balance(), outputs.frames + ingress.queued() as i64);
});
