//! Frames from a switch's neighbours, and for them.

use control::topology::Level;
use control::{Instant, PortId};

use super::{Look, Router};
use crate::carrier::routed::packet::Body;
use crate::carrier::routed::{Class, Packet, Status};

impl<P> Router<P> {
    /// Takes a frame from the link at `port`. If `packets` ends early, the rest are sent again.
    #[inline]
    pub fn handle_frame(
        &mut self,
        now: Instant,
        port: PortId,
        status: &Status,
        packets: impl Iterator<Item = Packet<P>>,
    ) {
        let link = &mut self.trunks[port.index()].link;
        let before = (link.is_up(), link.failures());
        let is_current =
            link.handle_status(now, status, |ticket| drop(self.store.remove(ticket as usize)));
        if before != (link.is_up(), link.failures()) {
            self.note_link(now, port);
        }
        if is_current {
            for packet in packets.take(status.packets()) {
                if !self.is_sound(&packet) {
                    break;
                } else if self.trunks[port.index()].link.accept(packet.channel()) {
                    self.arrive(now, port, packet);
                }
            }
            self.trunks[port.index()].link.end_frame(status);
        }
    }

    /// Whether all that it names is there to be looked up.
    #[inline]
    fn is_sound(&self, packet: &Packet<P>) -> bool {
        let levels = if packet.class() == Class::Broadcast { Level(1) } else { self.levels };
        let switch =
            if let Body::Bulletin(bulletin) = packet.body { bulletin.switch } else { self.me };
        packet.level < levels
            && packet.from.max(packet.to).index() < self.topology.endpoints()
            && switch.index() < self.topology.switches().len()
    }

    #[inline]
    fn arrive(&mut self, now: Instant, port: PortId, mut packet: Packet<P>) {
        let charge = Some((port, packet.channel()));
        packet.age = packet.age.plus(self.trunks[port.index()].link.one_way());
        match packet.body {
            Body::Bulletin(bulletin) => {
                self.refund(charge);
                self.hear(now, bulletin);
            }
            Body::Verdict { .. } => {
                self.refund(charge);
                self.handle_verdict(now, port, &packet);
            }
            Body::Broadcast { .. } => {
                let ticket = self.keep(now, packet, charge);
                self.fan_out(now, ticket, port);
            }
            _ => {
                let mut look = Look { queues: &self.queues, rng: &mut self.rng };
                let to = || self.topology.home(packet.to);
                self.navigator.reconsider(&mut packet.route, to, &mut look);
                let ticket = self.keep(now, packet, charge);
                self.forward(now, ticket, Some(port));
            }
        }
    }

    /// The next packet for the frame being made for `port`, if its cargo is no longer than `room`.
    #[inline]
    pub fn poll_packet(&mut self, now: Instant, port: PortId, room: usize) -> Option<&Packet<P>> {
        let (trunk, store) = (&mut self.trunks[port.index()], &self.store);
        let fits = |&ticket: &u32| store[ticket as usize].packet.cargo_len() <= room;
        if let Some(&ticket) = trunk.link.repeat(fits) {
            return Some(&self.store[ticket as usize].packet);
        }
        let first = Class::Control.at(Level(0));
        let news = self.navigator.bulletins().get(trunk.told).filter(|_| trunk.link.is_open(first));
        let (channel, ticket) = if let Some(&bulletin) = news {
            trunk.told += 1;
            (first, self.keep(now, Packet::bulletin(bulletin), None))
        } else {
            let open = trunk.link.open(self.queues.waiting(port));
            let channel = self.queues.choose(port, open)?;
            fits(&self.queues.first(port, channel).0).then_some(())?;
            (channel, self.dequeue(now, port, channel))
        };
        self.trunks[port.index()].link.send(channel, ticket);
        let charge = self.store[ticket as usize].charge.take();
        self.refund(charge);
        let packet = &mut self.store[ticket as usize].packet;
        packet.route.advance();
        self.counters.hops[packet.route.course as usize] += u64::from(packet.cargo.is_some());
        Some(packet)
    }

    /// Ends the frame for `port`. Without a status, there is no frame to send.
    #[inline]
    pub fn poll_status(&mut self, now: Instant, port: PortId) -> Option<Status> {
        self.trunks[port.index()].link.poll_status(now, !self.queues.waiting(port).is_empty())
    }
}
