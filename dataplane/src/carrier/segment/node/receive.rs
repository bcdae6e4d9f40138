//! Frames from the uplink.

use control::{Answer, Instant};

use super::Node;
use crate::carrier::segment::peer::Data;
use crate::carrier::segment::wire::{self, Ack, Body, Entry, Header};
use crate::carrier::segment::{NodeId, Rejection, SessionEnd};
use crate::frame::ethernet::FRAMING;
use crate::transport::session::Verdict;

impl<F: AsRef<[u8]>> Node<F> {
    /// Takes any bytes from the uplink. If they announce a node whose terms differ, it returns
    /// that node's name and terms, a line for each.
    #[inline]
    pub fn handle_frame<'a>(&mut self, now: Instant, frame: &'a [u8]) -> Option<&'a [u8]> {
        let mut mismatch = None;
        let outcome = wire::parse(frame).and_then(|(header, body)| {
            let checked = self.check(&header, body);
            if let (Err(Rejection::Disagrees), Body::Announcement(text)) = (checked, body) {
                mismatch = Some(text);
                self.note_refusal(now, text);
            }
            checked.and_then(|()| self.accept(now, &header, body, frame.len()))?;
            self.addresses.set(header.from, wire::unusual_source(&header, frame));
            Ok(())
        });
        if let Err(why) = outcome {
            self.counters.rejected[why as usize] += 1;
        }
        mismatch
    }

    /// The node goes by the name in its `announcement`, since its number may be one of the differences.
    #[cold]
    fn note_refusal(&mut self, now: Instant, announcement: &[u8]) {
        let name = announcement.split(|&byte| byte == b'\n').next();
        for peer in self.peers.iter_mut().filter(|peer| Some(peer.name.as_bytes()) == name) {
            peer.refused_at = Some(now);
        }
    }

    #[inline]
    fn check(&self, header: &Header, body: Body) -> Result<(), Rejection> {
        let (vlan, to) = match body {
            Body::Announcement(_) => (self.header.vlan, None),
            Body::Control { .. } => (self.header.vlan, Some(self.me)),
            Body::Data { .. } => (self.data_vlan, Some(self.me)),
        };
        if header.fabric != self.header.fabric || header.to != to {
            Err(Rejection::Foreign)
        } else if header.terms != self.header.terms {
            Err(Rejection::Disagrees)
        } else if header.from == self.me {
            Err(Rejection::Twin)
        } else if header.vlan != vlan || !self.others.contains(header.from) {
            Err(Rejection::Foreign)
        } else {
            Ok(())
        }
    }

    #[inline]
    fn accept(
        &mut self,
        now: Instant,
        header: &Header,
        body: Body,
        len: usize,
    ) -> Result<(), Rejection> {
        let from = header.from;
        match body {
            Body::Announcement(_) => {}
            _ if !self.is_current(now, header)? => {}
            Body::Control { serial, arbiter, is_off, entries } => {
                let peer = &mut self.peers[from.index()];
                if !peer.channel.admit(serial) {
                    return Err(Rejection::Stale);
                }
                peer.arbiter = Some(arbiter);
                self.arbiter.switch(from, is_off && arbiter == self.me);
                // Hellos have been allowed for in the rate.
                if !entries.is_empty() {
                    self.has_worked = true;
                    self.arbiter.charge(now, self.me, len + FRAMING);
                }
                self.handle_entries(now, from, entries)?;
            }
            Body::Data { first, stamp, cells } => {
                (self.arrivals, self.has_worked) = (self.arrivals + 1, true);
                self.note_link_use(now, len + FRAMING);
                let (peer, data) = (&mut self.peers[from.index()], Data { first, stamp, cells });
                let (permits, counters) = (&mut self.permits, &mut self.counters);
                if peer.handle_cells(now, data, &self.tuning, permits, counters).is_err() {
                    self.end_session(from, SessionEnd::Violation);
                    return Err(Rejection::Malformed);
                }
            }
        }
        Ok(())
    }

    /// Whether the frame belongs to an open session, and is not only a step towards one.
    #[inline]
    fn is_current(
        &mut self,
        now: Instant,
        &Header { from, epochs, .. }: &Header,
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
                    self.reachable.insert(from);
                    self.choose_leader();
                }
                Ok(true)
            }
        }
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
                Entry::Petition(output, petition)
                    if output != from && output.index() < self.peers.len() =>
                {
                    if let Some(answer) = self.arbiter.handle(from, output, petition) {
                        self.peers[from.index()].channel.post(Entry::Answer(output, answer));
                    }
                }
                Entry::Answer(output, answer) if self.others.contains(output) => {
                    if from == self.leader {
                        self.handle_answer(now, output, answer);
                    }
                }
                Entry::Ack(ack) => self.handle_ack(now, ack),
                _ => return Err(Rejection::Malformed),
            }
        }
        Ok(())
    }

    #[inline]
    fn handle_answer(&mut self, now: Instant, output: NodeId, answer: Answer) {
        self.petitioner.handle_answer(now, output, answer);
        if let Answer::Grant(cells) = answer {
            let peer = &mut self.peers[output.index()];
            peer.access.handle_grant(cells, peer.sender.ready(), &self.tuning);
        }
    }

    #[inline]
    fn handle_ack(&mut self, now: Instant, ack: Ack) {
        let [sender, receiver] = ack.nodes;
        if sender == self.me && self.reachable.contains(receiver) {
            let peer = &mut self.peers[receiver.index()];
            if peer.session.epochs() == ack.epochs {
                peer.sender.handle_ack(now, ack, &mut self.counters);
            }
        } else if self.reachable.contains(sender) {
            self.peers[sender.index()].channel.post(Entry::Ack(ack));
        }
    }
}
