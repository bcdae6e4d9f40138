//! Datagrams from the uplinks.

use std::time::Duration;

use control::{Answer, Cells, Instant, Petition};

use super::Node;
use super::members::{TERMS, read_ports};
use crate::carrier::segment::config::HELLOS;
use crate::carrier::segment::peer::Peer;
use crate::carrier::segment::record::{Record, Violation};
use crate::carrier::segment::wire::{Ack, Body, Entry, Epoch, Hello, NodeKey};
use crate::carrier::segment::{Envelope, MAX_UPLINKS, NodeId, Rejection, SessionEnd};
use crate::crossbar::CargoStore;
use crate::transport::Sequence;
use crate::transport::session::Verdict;

/// No file may give a shorter `dead_after`.
const MIN_PATIENCE: Duration = Duration::from_millis(10);

impl<S: CargoStore> Node<S> {
    /// Takes any body that an uplink has opened. The packets in it get their buffers from `store`.
    #[inline]
    pub fn handle_datagram(&mut self, now: Instant, envelope: Envelope, body: &[u8], store: &S) {
        if let Err(why) = self.accept(now, envelope, body, store) {
            self.counters.uplinks.rejected[why as usize] += 1;
        }
    }

    #[inline]
    fn accept(
        &mut self,
        now: Instant,
        envelope: Envelope,
        bytes: &[u8],
        store: &S,
    ) -> Result<(), Rejection> {
        let (from, (epochs, body)) = (envelope.node, Body::parse(envelope.kind, bytes)?);
        if !self.others.contains(from) {
            return Err(Rejection::Stale);
        } else if !self.is_current(now, from, epochs)? {
            return Ok(());
        }
        let peer = &mut self.peers[from.index()];
        match body {
            Body::Control(hello, entries) => self.handle_control(now, envelope, hello, entries)?,
            Body::Probe(cells) => peer.channel.post(Entry::Probed { path: envelope.path, cells }),
            Body::Data { first, stamp, cells } => {
                (self.arrivals, self.has_worked) = (self.arrivals + 1, true);
                peer.receiver.note_arrival(envelope, stamp);
                if self.handle_cells(now, from, first, cells, store).is_err() {
                    self.end_session(from, SessionEnd::Violation);
                    return Err(Rejection::Malformed);
                }
            }
        }
        Ok(())
    }

    /// Whether the datagram belongs to an open session, and is not only a step towards one.
    #[inline]
    fn is_current(
        &mut self,
        now: Instant,
        from: NodeId,
        epochs: [Epoch; 2],
    ) -> Result<bool, Rejection> {
        match self.peers[from.index()].session.judge(now, epochs) {
            Verdict::Stale => Err(Rejection::Stale),
            Verdict::Greeting => Ok(false),
            Verdict::Restarted => {
                self.end_session(from, SessionEnd::Restarted);
                self.peers[from.index()].session.judge(now, epochs);
                Ok(false)
            }
            Verdict::Current => {
                if !self.reachable.contains(from) {
                    self.peers[from.index()].opened_at = now;
                    self.reachable.insert(from);
                    self.choose_leader();
                }
                Ok(true)
            }
        }
    }

    #[inline]
    fn handle_cells(
        &mut self,
        now: Instant,
        from: NodeId,
        first: Sequence,
        cells: &[u8],
        store: &S,
    ) -> Result<(), Violation> {
        let Peer { receiver, outbox, ports, notices, has_listed_ports, .. } =
            &mut self.peers[from.index()];
        receiver.handle_cells(first, cells, store, |record, cargo| {
            let bytes = cargo.as_ref().map_or(&[][..], AsRef::as_ref);
            match record {
                Record::Packet(packet) => {
                    let refusal = self.ports.handle_packet(now, from, packet, cargo);
                    refusal.into_iter().for_each(|refusal| outbox.push(refusal, None));
                }
                Record::Ports(_) => {
                    (*ports, *has_listed_ports) = (read_ports(bytes)?, true);
                    self.changed.insert(from);
                }
                // It is not sent again, so a session that had no buffer for one must start afresh.
                Record::Notice(_, len) if bytes.len() != usize::from(len) => return Err(Violation),
                Record::Notice(subject, _) => {
                    notices
                        .get_mut(usize::from(subject))
                        .into_iter()
                        .for_each(|notice| bytes.clone_into(notice));
                    self.noticed.insert(from);
                    if usize::from(subject) == TERMS {
                        self.counters.peers[from].terms = crc32fast::hash(bytes).max(1);
                    }
                }
            }
            if outbox.is_flooded() { Err(Violation) } else { Ok(()) }
        })
    }

    #[inline]
    fn handle_control(
        &mut self,
        now: Instant,
        envelope: Envelope,
        hello: Hello,
        entries: &[u8],
    ) -> Result<(), Rejection> {
        let (from, own_key) = (envelope.node, self.peers[self.me.index()].key);
        let Hello { serial, arbiter, is_off, hears, uplinks, patience } = hello;
        let peer = &mut self.peers[from.index()];
        let is_overtaken = !entries.is_empty() && !peer.channel.heard.is_before(serial);
        if is_overtaken || !peer.paths.admit(now, envelope.path.into(), serial, hears) {
            return Err(Rejection::Stale);
        }
        let patience = Duration::from_millis(patience.into()).max(MIN_PATIENCE);
        (peer.arbiter, peer.hello_period) =
            (arbiter, patience.min(self.tuning.dead_after) / HELLOS);
        self.arbiter.switch(from, is_off && arbiter == own_key);
        self.arbiter.set_lines(from, uplinks.min(MAX_UPLINKS as u8).into());
        // Hellos have been allowed for in the rate.
        if !entries.is_empty() {
            (peer.channel.heard, self.has_worked) = (serial, true);
            self.arbiter.charge(
                now,
                self.me,
                entries.len() + self.tuning.line.frame_overhead as usize,
            );
        }
        self.handle_entries(now, from, entries)
    }

    /// `from` may be this node, which has no wire to itself.
    #[inline]
    pub(super) fn handle_entries(
        &mut self,
        now: Instant,
        from: NodeId,
        mut entries: &[u8],
    ) -> Result<(), Rejection> {
        while !entries.is_empty() {
            match Entry::parse(&mut entries)? {
                Entry::Petition(output, petition) => {
                    self.handle_petition(from, output, petition)?
                }
                Entry::Answer(output, answer) => {
                    if let Some(output) = self.other(output).filter(|_| from == self.leader) {
                        self.handle_answer(now, output, answer);
                    }
                }
                Entry::Ack(ack) => self.handle_ack(now, ack),
                Entry::Probed { path, cells } => self.peers[from.index()].paths.handle_probed(
                    now,
                    path.into(),
                    cells.into(),
                    &self.tuning,
                ),
            }
        }
        Ok(())
    }

    #[inline]
    fn other(&self, key: NodeKey) -> Option<NodeId> {
        self.places.get(&key).copied().filter(|&node| node != self.me)
    }

    /// Cells for a node that is not in the arbiter's file are granted at once, so that the nodes that
    /// do know it can use it. Nothing is then owed, and a census says so.
    #[inline]
    fn handle_petition(
        &mut self,
        from: NodeId,
        output: NodeKey,
        petition: Petition,
    ) -> Result<(), Rejection> {
        let answer = match (self.places.get(&output), petition) {
            (Some(&place), _) if place == from => return Err(Rejection::Malformed),
            (Some(&place), _) => self.arbiter.handle(from, place, petition),
            (None, Petition::Request(cells)) => Some(Answer::Grant(cells)),
            (None, Petition::Adjust(cells)) => {
                Some(Answer::Grant(Cells(cells.clamp(0, u16::MAX.into()) as u32)))
            }
            (None, Petition::Census(number)) => Some(Answer::Count(number, Cells::ZERO)),
        };
        answer
            .into_iter()
            .for_each(|it| self.peers[from.index()].channel.post(Entry::Answer(output, it)));
        Ok(())
    }

    #[inline]
    fn handle_answer(&mut self, now: Instant, output: NodeId, answer: Answer) {
        self.petitioner.handle_answer(now, output, answer);
        if let Answer::Grant(cells) = answer {
            let peer = &mut self.peers[output.index()];
            peer.access.handle_grant(cells, peer.ready(&self.tuning), &self.tuning);
        }
    }

    #[inline]
    fn handle_ack(&mut self, now: Instant, ack: Ack) {
        let is_own = ack.nodes[0] == self.peers[self.me.index()].key;
        let Some(node) =
            self.other(ack.nodes[usize::from(is_own)]).filter(|&it| self.reachable.contains(it))
        else {
            return;
        };
        let peer = &mut self.peers[node.index()];
        if !is_own {
            peer.channel.post(Entry::Ack(ack));
        } else if peer.session.epochs() == ack.epochs {
            peer.sender.handle_ack(now, ack, &self.tuning, &mut self.counters);
        }
    }
}
