//! Datagrams for the uplinks.

use control::{Answer, Cells, Instant, PortSet64};

use super::Node;
use crate::carrier::segment::peer::Peer;
use crate::carrier::segment::wire::{BODY_HEADER, Body, CELL, Entry, Hello, Kind};
use crate::carrier::segment::{Envelope, NodeId};
use crate::crossbar::CargoStore;

/// A path is taken for dead once this many hellos in a row have not come by it.
const MISSED_HELLOS: u32 = 4;

/// Where a node's datagrams go. One that cannot be taken is lost, as on any wire.
pub trait Outlet {
    /// Whether `uplink` should be given more cells. It needs room for control frames beyond that.
    fn has_room(&self, uplink: usize) -> bool;

    /// Has `uplink` send a body of `len` bytes, which `write` writes.
    fn send(
        &mut self,
        uplink: usize,
        envelope: Envelope,
        len: usize,
        write: impl FnOnce(&mut [u8]),
    );
}

#[inline]
fn envelope(node: NodeId, path: usize, kind: Kind) -> Envelope {
    Envelope { node, path: path as u8, kind, is_marked: false }
}

impl<S: CargoStore> Node<S> {
    /// Runs the timers, and hands `outlet` the datagrams that are due.
    #[inline]
    pub fn poll_transmit(&mut self, now: Instant, outlet: &mut impl Outlet) {
        let is_off = std::mem::take(&mut self.arrivals) >= Self::MAX_ARRIVALS;
        if std::mem::replace(&mut self.is_off, is_off) != is_off {
            self.counters.egress_offs += u64::from(is_off);
            self.peers[self.leader.index()].session.has_news = true;
            self.arbiter.switch(self.me, is_off);
        }
        self.poll_timers(now);
        self.poll_ports(now);
        self.reachable.into_iter().for_each(|node| self.tend_paths(now, node, outlet));
        self.arbitrate(now);
        self.send_cells(now, outlet);
        self.send_control(now, outlet);
    }

    #[inline]
    fn tend_paths(&mut self, now: Instant, node: NodeId, outlet: &mut impl Outlet) {
        let Peer { session, paths, sender, lacks_ports, lacks_notices, .. } =
            &mut self.peers[node.index()];
        if sender.suspects != 0 {
            paths.doubt(now, std::mem::take(&mut sender.suspects));
        }
        if paths.deadline(&self.tuning).is_some_and(|due| due <= now) {
            paths.probe(now, &self.tuning, |path, cells| {
                let (uplink, len) =
                    (path % self.uplinks.len(), BODY_HEADER + cells as usize * CELL);
                outlet.send(uplink, envelope(node, path, Kind::Probe), len, |out| {
                    _ = Body::Probe(cells as u8).emit(session.epochs(), out)
                });
                self.uplinks[uplink].spend(now, self.tuning.line.time_for(Cells(cells)));
            });
        }
        if *lacks_ports || lacks_notices.contains(&true) {
            self.introduce(node);
        }
    }

    /// How many of its uplinks lead anywhere.
    #[inline]
    fn working_uplinks(&self) -> u8 {
        let peers =
            self.reachable.into_iter().take(if self.uplinks.len() > 1 { usize::MAX } else { 0 });
        let paths = peers.flat_map(|node| self.peers[node.index()].paths.usable());
        paths
            .fold(0_u8, |uplinks, path| uplinks | 1 << (path % self.uplinks.len()))
            .count_ones()
            .max(1) as u8
    }

    #[inline]
    fn arbitrate(&mut self, now: Instant) {
        if self.leader == self.me {
            self.petition(now);
            self.read_own_entries(now);
        }
        self.arbiter.set_lines(self.me, self.working_uplinks().into());
        self.arbiter.poll(now, |input, output, cells| {
            // Edges that were booked before a node went are still issued.
            if input == self.me || self.reachable.contains(input) {
                let grant = Entry::Answer(self.peers[output.index()].key, Answer::Grant(cells));
                self.peers[input.index()].channel.post(grant);
            }
        });
        self.read_own_entries(now);
    }

    #[inline]
    fn read_own_entries(&mut self, now: Instant) {
        let posted = &mut self.peers[self.me.index()].channel.entries;
        if !posted.is_empty() {
            let mut entries = std::mem::take(&mut self.scratch);
            entries.clear();
            entries.append(posted);
            self.handle_entries(now, self.me, &entries).expect("a node can read what it writes");
            self.scratch = entries;
        }
    }

    /// Posts requests and census to the leader.
    #[inline]
    fn petition(&mut self, now: Instant) {
        let (peers, leader) = (&mut self.peers, self.leader.index());
        let post = |peers: &mut [Peer<S::Frame>], output: NodeId, petition| {
            let entry = Entry::Petition(peers[output.index()].key, petition);
            peers[leader].channel.post(entry);
        };
        for node in self.reachable {
            let request =
                self.petitioner.request(now, node, peers[node.index()].needed(&self.tuning));
            request.into_iter().for_each(|request| post(peers, node, request));
        }
        self.petitioner.poll(now, |output, petition| post(peers, output, petition));
    }

    #[inline]
    fn send_cells(&mut self, now: Instant, outlet: &mut impl Outlet) {
        let Self { tuning, uplinks, counters, .. } = self;
        for node in self.reachable.starting_at(self.send_turn) {
            let peer = &mut self.peers[node.index()];
            while let Some((permitted, mode)) = peer.permitted(tuning) {
                let only = peer.only_path(tuning);
                let is_free = |path: usize| {
                    let uplink = path % uplinks.len();
                    only.is_none_or(|only| only == path)
                        && uplinks[uplink].is_free(now)
                        && outlet.has_room(uplink)
                };
                let Some((path, most)) = peer.paths.choose(is_free) else { break };
                let (uplink, most) = (path % uplinks.len(), most.min(permitted.0) as usize);
                peer.outbox.fill(&mut peer.sender, most * CELL);
                let (first, cells, stamp) =
                    peer.sender.depart(now, most, path as u8, tuning, counters);
                outlet.send(
                    uplink,
                    envelope(node, path, Kind::Data),
                    BODY_HEADER + cells * CELL,
                    |out| {
                        let header = Body::Data { first, stamp, cells: &[] };
                        peer.sender.copy(first, header.emit(peer.session.epochs(), out));
                    },
                );
                let cells = Cells(cells as u32);
                peer.access.spend(cells, mode);
                uplinks[uplink].spend(now, tuning.line.time_for(cells));
                counters.cells[mode as usize] += u64::from(cells.0);
                (self.send_turn, self.has_worked) = (node.successor(), true);
            }
        }
    }

    /// Acknowledgements go by way of the arbiter, in the frame that carries requests. A sender
    /// that follows another arbiter may be out of that one's reach, and is told directly.
    #[inline]
    fn relay_for(&self, sender: NodeId) -> NodeId {
        let shares_leader =
            self.peers[sender.index()].arbiter == self.peers[self.leader.index()].key;
        if shares_leader && self.leader != self.me { self.leader } else { sender }
    }

    /// The peers that there is something to tell, petitions that wait for a timer apart.
    #[inline]
    fn addressees(&self) -> PortSet64 {
        let mut addressees = PortSet64::EMPTY;
        for node in self.others {
            let peer = &self.peers[node.index()];
            if peer.session.has_news || !peer.channel.entries.is_empty() {
                addressees.insert(node);
            }
            if peer.receiver.owes_ack() {
                addressees.insert(self.relay_for(node));
            }
            if peer.session.is_open() && self.petitioner.lacks(node, peer.needed(&self.tuning)) {
                addressees.insert(self.leader);
            }
        }
        addressees
    }

    /// When the next control frame to `node` is due, given the [`addressees`](Self::addressees).
    #[inline]
    fn control_due(&self, node: NodeId, addressees: PortSet64) -> Instant {
        let Peer { channel, hello_period, .. } = &self.peers[node.index()];
        let hello = if addressees.contains(node) {
            channel.sent_at
        } else {
            channel.greeted_at + *hello_period
        };
        let census = (node == self.leader).then(|| self.petitioner.deadline()).flatten();
        hello.min(census.unwrap_or(hello)).max(channel.sent_at + self.tuning.batching)
    }

    #[inline]
    fn send_control(&mut self, now: Instant, outlet: &mut impl Outlet) {
        let addressees = self.addressees();
        for node in self.others {
            if self.control_due(node, addressees) <= now {
                if node == self.leader {
                    self.petition(now);
                }
                self.post_acks(node);
                self.flush(now, node, outlet);
            }
        }
    }

    #[inline]
    fn post_acks(&mut self, relay: NodeId) {
        let senders =
            if relay == self.leader { self.reachable } else { PortSet64::from_iter([relay]) };
        let (own_key, mut channel) = (
            self.peers[self.me.index()].key,
            std::mem::take(&mut self.peers[relay.index()].channel),
        );
        for sender in senders {
            if self.peers[sender.index()].receiver.owes_ack() && self.relay_for(sender) == relay {
                let Peer { key, session, receiver, .. } = &mut self.peers[sender.index()];
                let [mine, theirs] = session.epochs();
                channel.post(Entry::Ack(receiver.acknowledge([*key, own_key], [theirs, mine])));
            }
        }
        self.peers[relay.index()].channel = channel;
    }

    /// Sends all that is posted for `node`, or a hello if nothing is. Now and then the other paths get a hello too.
    #[inline]
    fn flush(&mut self, now: Instant, node: NodeId, outlet: &mut impl Outlet) {
        let (arbiter, uplinks, is_off) =
            (self.peers[self.leader.index()].key, self.working_uplinks(), self.is_off);
        let Peer { session, channel, paths, hello_period, .. } = &mut self.peers[node.index()];
        let hears = paths.heard_since(now - MISSED_HELLOS * *hello_period);
        let patience = self.tuning.dead_after.as_millis().try_into().unwrap_or(u16::MAX);
        let greets_all =
            paths.len() == 1 || session.has_news || channel.greeted_at + *hello_period <= now;
        for path in (0..paths.len()).filter(|&path| greets_all || path == paths.first()) {
            let mut rest = if path == paths.first() { &channel.entries[..] } else { &[] };
            loop {
                let entries =
                    Entry::split_off_whole(&mut rest, self.tuning.min_cells as usize * CELL);
                channel.sent = channel.sent.plus(1);
                let body = Body::Control(
                    Hello { serial: channel.sent, arbiter, is_off, hears, uplinks, patience },
                    entries,
                );
                let (uplink, len) = (path % self.uplinks.len(), BODY_HEADER + entries.len());
                outlet.send(uplink, envelope(node, path, Kind::Control), len, |out| {
                    _ = body.emit(session.epochs(), out)
                });
                if !entries.is_empty() {
                    let bytes = entries.len() + self.tuning.line.frame_overhead as usize;
                    self.uplinks[uplink].spend(now, self.tuning.line.time_for_bytes(bytes));
                    self.arbiter.charge(now, node, bytes);
                }
                if rest.is_empty() {
                    break;
                }
            }
        }
        channel.entries.clear();
        channel.greeted_at = if greets_all { now } else { channel.greeted_at };
        (channel.sent_at, session.has_news) = (now, false);
    }

    pub(super) fn transmit_deadline(&self) -> Instant {
        let addressees = self.addressees();
        let control = self.others.into_iter().map(|node| self.control_due(node, addressees));
        let peers = self.reachable.into_iter().map(|node| &self.peers[node.index()]);
        let cells = peers.filter(|peer| peer.permitted(&self.tuning).is_some()).flat_map(|peer| {
            let paths = peer
                .paths
                .usable()
                .filter(|&path| peer.only_path(&self.tuning).is_none_or(|only| only == path));
            paths.map(|path| self.uplinks[path % self.uplinks.len()].free_at())
        });
        let is_own_business =
            addressees.contains(self.me) || self.is_off || !self.changed.is_empty();
        let census = (self.leader == self.me).then(|| self.petitioner.deadline()).flatten();
        let times =
            control.chain(cells).chain(census).chain(is_own_business.then(Instant::default));
        times.min().unwrap_or(Instant::from_nanos(u64::MAX))
    }
}
