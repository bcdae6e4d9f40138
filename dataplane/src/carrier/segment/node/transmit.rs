//! Frames for the uplink.

use control::{Answer, Cells, Instant, PortSet64};

use super::{ANNOUNCE_PERIOD, Node};
use crate::carrier::segment::NodeId;
use crate::carrier::segment::peer::Peer;
use crate::carrier::segment::wire::{self, Body, Entry, Header};
use crate::frame::ethernet::FRAMING;

impl<F: AsRef<[u8]>> Node<F> {
    /// Hands `send` the frames that are due. It gets data only while `room` frames have not been
    /// reached, and beyond that may drop what it cannot take.
    #[inline]
    pub fn poll_transmit(&mut self, now: Instant, room: usize, mut send: impl FnMut(&[u8])) {
        let is_off = std::mem::take(&mut self.arrivals) >= Self::MAX_ARRIVALS;
        if std::mem::replace(&mut self.is_off, is_off) != is_off {
            self.counters.egress_offs += u64::from(is_off);
            self.peers[self.leader.index()].session.has_news = true;
            self.arbiter.switch(self.me, is_off);
        }
        self.arbitrate(now);
        self.send_cells(now, room, &mut send);
        self.send_control(now, &mut send);
    }

    #[inline]
    fn arbitrate(&mut self, now: Instant) {
        if self.leader == self.me {
            self.petition(now);
            self.read_own_outbox(now);
        }
        self.arbiter.poll(now, |input, output, cells| {
            // Edges that were booked before a node went are still issued.
            if input == self.me || self.reachable.contains(input) {
                self.peers[input.index()].channel.post(Entry::Answer(output, Answer::Grant(cells)));
            }
        });
        self.read_own_outbox(now);
    }

    #[inline]
    fn read_own_outbox(&mut self, now: Instant) {
        let outbox = &mut self.peers[self.me.index()].channel.outbox;
        if !outbox.is_empty() {
            let mut entries = std::mem::take(&mut self.scratch);
            entries.clear();
            entries.append(outbox);
            self.handle_entries(now, self.me, &entries).expect("a node can read what it writes");
            self.scratch = entries;
        }
    }

    #[inline]
    fn needed(&self, node: NodeId) -> Cells {
        let peer = &self.peers[node.index()];
        peer.access.needed(peer.sender.ready())
    }

    /// Posts requests and census to the leader.
    #[inline]
    fn petition(&mut self, now: Instant) {
        for node in self.reachable {
            if let Some(request) = self.petitioner.request(now, node, self.needed(node)) {
                self.peers[self.leader.index()].channel.post(Entry::Petition(node, request));
            }
        }
        let channel = &mut self.peers[self.leader.index()].channel;
        self.petitioner
            .poll(now, |output, petition| channel.post(Entry::Petition(output, petition)));
    }

    #[inline]
    fn send_cells(&mut self, now: Instant, mut room: usize, send: &mut impl FnMut(&[u8])) {
        let Self { tuning, uplink, counters, frame, scratch, .. } = self;
        for node in self.reachable.starting_at(self.send_turn) {
            let Peer { session, access, sender, .. } = &mut self.peers[node.index()];
            while room > 0
                && uplink.is_free(now)
                && let Some((cells, mode)) = access.permitted(sender.ready(), tuning)
            {
                let (first, stamp) = sender.fill(
                    now,
                    cells.min(Cells(tuning.line.cells_per_frame)),
                    scratch,
                    counters,
                );
                let cells = Cells::covering(scratch.len() as u32);
                let header = Header {
                    vlan: self.data_vlan,
                    to: Some(node),
                    epochs: session.epochs(),
                    ..self.header
                };
                wire::emit(&header, Body::Data { first, stamp, cells: scratch }, frame);
                send(self.addresses.apply(self.me, frame));
                access.spend(cells, mode);
                uplink.spend(now, tuning.line.time_for(cells));
                counters.cells[mode as usize] += u64::from(cells.0);
                counters.data_bytes += frame.len() as u64;
                (self.send_turn, self.has_worked, room) = (node.successor(), true, room - 1);
            }
        }
    }

    /// Acknowledgements go by way of the arbiter, in the frame that carries requests. A sender
    /// that follows another arbiter may be out of that one's reach, and is told directly.
    #[inline]
    fn relay_for(&self, sender: NodeId) -> NodeId {
        let shares_leader = self.peers[sender.index()].arbiter == Some(self.leader);
        if shares_leader && self.leader != self.me { self.leader } else { sender }
    }

    /// The peers that there is something to tell, petitions that wait for a timer apart.
    #[inline]
    fn addressees(&self) -> PortSet64 {
        let mut addressees = PortSet64::EMPTY;
        for node in self.others {
            let Peer { session, channel, receiver, .. } = &self.peers[node.index()];
            if session.has_news || !channel.outbox.is_empty() {
                addressees.insert(node);
            }
            if receiver.owes_ack() {
                addressees.insert(self.relay_for(node));
            }
            if session.is_open() && self.petitioner.lacks(node, self.needed(node)) {
                addressees.insert(self.leader);
            }
        }
        addressees
    }

    /// When the next control frame to `node` is due, given the [`addressees`](Self::addressees).
    #[inline]
    fn control_due(&self, node: NodeId, addressees: PortSet64) -> Instant {
        let sent_at = self.peers[node.index()].channel.sent_at;
        let hello =
            if addressees.contains(node) { sent_at } else { sent_at + self.tuning.hello_period };
        let census = (node == self.leader).then(|| self.petitioner.deadline()).flatten();
        hello.min(census.unwrap_or(hello)).max(sent_at + self.tuning.batching)
    }

    #[inline]
    fn send_control(&mut self, now: Instant, send: &mut impl FnMut(&[u8])) {
        if self.announce_at <= now {
            self.announce_at = now + ANNOUNCE_PERIOD;
            for peer in &mut self.peers {
                peer.refused_at.take_if(|at| now.since(*at) > 2 * ANNOUNCE_PERIOD);
            }
            wire::emit(&self.header, Body::Announcement(&self.announcement), &mut self.frame);
            send(self.addresses.apply(self.me, &mut self.frame));
            self.counters.control_bytes += self.frame.len() as u64;
        }
        let addressees = self.addressees();
        for node in self.others {
            if self.control_due(node, addressees) <= now {
                if node == self.leader {
                    self.petition(now);
                }
                self.post_acks(node);
                self.flush(now, node, send);
            }
        }
    }

    #[inline]
    fn post_acks(&mut self, relay: NodeId) {
        let senders =
            if relay == self.leader { self.reachable } else { PortSet64::from_iter([relay]) };
        for sender in senders {
            if self.peers[sender.index()].receiver.owes_ack() && self.relay_for(sender) == relay {
                let Peer { session, receiver, .. } = &mut self.peers[sender.index()];
                let [mine, theirs] = session.epochs();
                self.scratch.clear();
                Entry::Ack(receiver.acknowledge([sender, self.me], [theirs, mine]))
                    .emit(&mut self.scratch);
                self.peers[relay.index()].channel.post_bytes(&self.scratch);
            }
        }
    }

    /// Sends all that is posted for `node`, or a hello if nothing is.
    #[inline]
    fn flush(&mut self, now: Instant, node: NodeId, send: &mut impl FnMut(&[u8])) {
        let Peer { session, channel, .. } = &mut self.peers[node.index()];
        let header = Header { to: Some(node), epochs: session.epochs(), ..self.header };
        let mut rest = &channel.outbox[..];
        loop {
            let entries = Entry::split_off_whole(&mut rest, self.entry_bytes_per_frame);
            channel.sent = channel.sent.wrapping_add(1);
            let body = Body::Control {
                serial: channel.sent,
                arbiter: self.leader,
                is_off: self.is_off,
                entries,
            };
            wire::emit(&header, body, &mut self.frame);
            send(self.addresses.apply(self.me, &mut self.frame));
            self.counters.control_bytes += self.frame.len() as u64;
            if !entries.is_empty() {
                self.uplink.spend(now, self.tuning.line.time_for_bytes(self.frame.len() + FRAMING));
                self.arbiter.charge(now, node, self.frame.len() + FRAMING);
            }
            if rest.is_empty() {
                break;
            }
        }
        channel.outbox.clear();
        (channel.sent_at, session.has_news) = (now, false);
    }

    pub(super) fn transmit_deadline(&self) -> Instant {
        let addressees = self.addressees();
        let control = self.others.into_iter().map(|node| self.control_due(node, addressees));
        let may_send =
            |peer: &Peer<F>| peer.access.permitted(peer.sender.ready(), &self.tuning).is_some();
        let cells = self
            .reachable
            .into_iter()
            .any(|node| may_send(&self.peers[node.index()]))
            .then(|| self.uplink.free_at());
        let is_own_business = addressees.contains(self.me) || self.is_off;
        let census = (self.leader == self.me).then(|| self.petitioner.deadline()).flatten();
        control
            .chain(cells)
            .chain(census)
            .chain(is_own_business.then(Instant::default))
            .fold(self.announce_at, Instant::min)
    }
}
