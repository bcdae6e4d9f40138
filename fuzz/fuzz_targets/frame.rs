//! Any frame, on any kind of port, is forwarded or counted as dropped. That covers Ethernet headers,
//! tags, pauses, loop probes and ECN marks.

#![no_main]

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use control::{Arbiter, ArbiterConfig, Cells, Discipline, Instant, Matcher, PortId, Request};
use dataplane::bridge::{Bridge, Memory, Origin, Policy, PortRules, Tagging, TimedGrant};
use dataplane::crossbar::{Account, AdapterConfig, Crossbar, Ingress, Ledger, Train, WhenFull};
use dataplane::frame::ethernet::Vlan;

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
    let mut bridge =
        Bridge::new(Arc::new(Memory::new(64, Duration::from_secs(300), 1)), Arc::new(policy));
    let (mut ingress, mut ledger) =
        (Ingress::new(port, WhenFull::Pause, &ADAPTERS), Ledger::default());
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
    bridge.forward_burst(
        now,
        &mut burst,
        Origin::Port(port, None),
        &mut ingress,
        &mut ledger,
        drop,
    );
    ingress.announce(&mut outputs);
    let mut grants = Vec::new();
    while !outputs.arbiter.is_idle() {
        outputs.arbiter.run_slot(|grant| grants.push(grant));
    }
    for grant in grants {
        // A second is late enough for every frame to be marked.
        let grant = TimedGrant {
            grant,
            port: grant.output,
            now: now + Duration::from_secs(1),
            arrival: |_: &Rc<[u8]>| now,
        };
        bridge.send_granted(grant, &mut ingress, &mut outputs, &mut ledger);
    }
    let mut total = Account::default();
    ledger.iter().for_each(|account| total += *account);
    assert_eq!(total.balance(), outputs.frames + ingress.queued() as i64);
});
