//! The cables: they delay frames, and may lose them.

use std::collections::VecDeque;
use std::ops::Range;

use control::PortId;
use control::topology::{Shape, SwitchId};
use dataplane::carrier::routed::{Packet, Router, Status};

use super::{Cabling, Failure, PACKET_BYTES, Payload, start_of};

/// What a reservation, a grant or an acknowledgement takes. A link's status takes nothing.
const CONTROL_BYTES: i32 = PACKET_BYTES as i32 / 16;

/// The bytes that a line may still send in this slot. A packet may overdraw it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Allowance(i32);

impl Allowance {
    /// Runs one slot, in which `send` gives each packet's cargo length. Says whether any went.
    #[inline]
    pub fn spend(&mut self, mut send: impl FnMut() -> Option<usize>) -> bool {
        let whole = self.0.min(0) + i32::from(PACKET_BYTES);
        self.0 = whole;
        while self.0 > 0
            && let Some(len) = send()
        {
            self.0 -= (len as i32).max(CONTROL_BYTES);
        }
        self.0 < whole
    }
}

/// One direction of a cable.
#[derive(Default)]
struct Wire {
    /// Each with the slot in which it arrives.
    frames: VecDeque<(u32, Status)>,
    packets: VecDeque<Packet<Payload>>,
}

/// A switch's end of a cable.
pub(super) struct Plug {
    port: PortId,
    /// Of the wire in, and of the wire out.
    places: [usize; 2],
    delay: u32,
    allowance: Allowance,
    cuts: Box<[Range<u32>]>,
}

pub(super) struct Wires {
    /// By the switch and the port that they lead to.
    all: Vec<Wire>,
    loss: f64,
    rng: fastrand::Rng,
}

impl Plug {
    pub fn all_of(switch: SwitchId, cabling: &Cabling) -> Vec<Self> {
        let Cabling { topology, delays, failures, switch_time, .. } = cabling;
        let plug = |(port, far): (usize, &control::topology::FarEnd)| {
            let port = PortId::new(port);
            let is_long = matches!(topology.shape(), Shape::Dragonfly(dragonfly) if dragonfly.group_of(switch) != dragonfly.group_of(far.switch));
            let dark =
                topology.circuit_at(switch, port).filter(|it| it.is_new).map(|_| 0..*switch_time);
            let is_cut = |failure: &&Failure| {
                [(switch, Some(far.switch)), (far.switch, Some(switch))]
                    .contains(&(failure.switch, failure.neighbour))
            };
            let cuts = failures.iter().filter(is_cut).map(|failure| failure.slots.clone());
            Self {
                port,
                places: [topology.place_of(switch, port), topology.place_of(far.switch, far.port)],
                delay: delays[usize::from(is_long)],
                allowance: Allowance::default(),
                cuts: cuts.chain(dark).collect(),
            }
        };
        topology.links(switch).iter().enumerate().map(plug).collect()
    }
}

impl Wires {
    pub fn new(cabling: &Cabling, rng: fastrand::Rng) -> Self {
        let wires = (0..2 * cabling.topology.cables().count()).map(|_| Wire::default());
        Self { all: wires.collect(), loss: cabling.loss, rng }
    }

    /// Gives the frame that arrives in this slot to `router`, if that is alive.
    #[inline]
    pub fn receive(&mut self, slot: u32, plug: &Plug, router: Option<&mut Router<Payload>>) {
        let Wire { frames, packets } = &mut self.all[plug.places[0]];
        let Some((_, status)) = frames.front().filter(|(arrival, _)| *arrival <= slot) else {
            return;
        };
        if let Some(router) = router {
            router.handle_frame(start_of(slot), plug.port, status, packets.iter().copied());
        }
        packets.drain(..status.packets());
        frames.pop_front();
    }

    #[inline]
    pub fn transmit(&mut self, slot: u32, plug: &mut Plug, router: &mut Router<Payload>) {
        let Wire { frames, packets } = &mut self.all[plug.places[1]];
        plug.allowance.spend(|| {
            let packet = router.poll_packet(start_of(slot), plug.port, usize::MAX)?;
            packets.push_back(*packet);
            Some(packet.cargo_len())
        });
        let Some(status) = router.poll_status(start_of(slot), plug.port) else { return };
        let is_lost = self.loss > 0.0 && self.rng.f64() < self.loss;
        if is_lost || plug.cuts.iter().any(|cut| cut.contains(&slot)) {
            packets.truncate(packets.len() - status.packets());
        } else {
            frames.push_back((slot + plug.delay, status));
        }
    }
}
