//! Reservations in both directions, and the frames that have landed.

use control::{Cells, Instant, PortId, PortSet64};

use super::Node;
use crate::carrier::segment::peer::Peer;
use crate::carrier::segment::source::Outlets;
use crate::carrier::segment::{Landed, NodeId, SessionEnd};
use crate::crossbar::{BURST, Ingress, Permit};

/// From one remote port. So many can speculate, and their buffers stay in the CPU's cache.
const BURSTS_PER_UNLOAD: usize = 4;

impl<F: AsRef<[u8]>> Node<F> {
    /// Hands the frames that have landed to `forward` in bursts, with their node and the input of the local
    /// crossbar that stands for their port. If `remote_inputs` are fewer than the remote ports, some of
    /// those share one. `stalled` is as for [`Ingress::is_ready`]. Says whether it has left
    /// frames for the next call that there may be room for.
    #[inline]
    pub fn unload(
        &mut self,
        now: Instant,
        remote_inputs: &mut [Ingress<F>],
        stalled: control::PortSet,
        mut forward: impl FnMut(NodeId, &mut Landed, &mut Ingress<F>),
    ) -> bool {
        for _ in 0..BURSTS_PER_UNLOAD {
            let mut was_busy = false;
            for node in self.others.starting_at(self.unload_turn) {
                let Peer { sinks, busy, sender, rank, .. } = &mut self.peers[node.index()];
                for port in *busy {
                    let (sink, remote_input) =
                        (&mut sinks[port.index()], (*rank + port.index()) % remote_inputs.len());
                    let remote_input = &mut remote_inputs[remote_input];
                    if remote_input.is_ready(now, stalled)
                        && sink.unload(BURST, sender, |frames| forward(node, frames, remote_input))
                            > 0
                    {
                        (self.unload_turn, was_busy) = (node.successor(), true);
                    }
                    sink.expire(now, sender);
                    busy.set(port, sink.is_busy());
                }
            }
            if !was_busy {
                return false;
            }
        }
        true
    }

    /// Runs the timers and the reservations, and hands over what the adapters may now send.
    #[inline]
    pub fn poll_permits(&mut self, now: Instant, permits: &mut Vec<Permit>) {
        for node in self.reachable {
            let peer = &mut self.peers[node.index()];
            if peer.session.heard_at().is_some_and(|heard| heard + self.tuning.dead_after <= now) {
                self.end_session(node, SessionEnd::Silent);
            } else if !peer.sender.poll_timer(now, &mut self.counters) {
                // A session that has carried nothing holds nobody, and may go on trying.
                if self.proven.contains(node) {
                    self.end_session(node, SessionEnd::RetryLimit);
                } else {
                    self.counters.peers[node].session_end = Some(SessionEnd::RetryLimit);
                }
            } else if peer.sender.is_proven() && peer.receiver.is_proven() {
                self.proven.insert(node);
                self.awaited.remove(node);
            }
        }
        for node in self.awaited {
            if self.awaited_until(node) <= now {
                self.awaited.remove(node);
                self.start_afresh(node);
            }
        }
        self.grant_reservations(now);
        let unreachable = self.unreachable();
        for node in self.others {
            let Peer { source, sender, .. } = &mut self.peers[node.index()];
            let mut out =
                Outlets { sender, permits: &mut self.permits, counters: &mut self.counters };
            source.poll(now, !unreachable.contains(node), &mut out);
        }
        permits.append(&mut self.permits);
    }

    /// The link counts as full while seven eighths of it are used, over about a window's time.
    #[inline]
    pub(super) fn note_link_use(&mut self, now: Instant, bytes: usize) {
        let memory = self.tuning.window_time;
        let until =
            self.full_until.max(now - memory) + self.tuning.line.time_for_bytes(bytes + bytes / 7);
        self.full_until = until.min(now + memory);
    }

    /// The next remote port, round-robin, with what it could be granted.
    ///
    /// One that is behind with earlier grants is passed over, unless the link is full. Then the
    /// link is why it is behind, and the others wait for it. If they did not, shares would follow
    /// the fabric's arbiter, which is fair to nodes and knows nothing of ports.
    #[inline]
    fn next_grantable(&self, is_link_full: bool) -> Option<(NodeId, PortId, Cells)> {
        let of_node = |node: NodeId| {
            let Peer { sinks, busy, sender, .. } = &self.peers[node.index()];
            let busy =
                if sender.is_choked() || !self.is_granting { PortSet64::EMPTY } else { *busy };
            busy.into_iter().filter_map(move |port| {
                let sink = &sinks[port.index()];
                let cells = sink.grantable(&self.tuning);
                (cells.is_some() || (is_link_full && sink.is_behind(&self.tuning)))
                    .then_some((node, port, cells))
            })
        };
        let candidates = self.reachable.into_iter().flat_map(of_node);
        let (node, port, cells) = candidates
            .min_by_key(|&(node, port, _)| ((node, port) <= self.grant_turn, node, port))?;
        Some((node, port, cells?))
    }

    /// Times are granted a little ahead, so that the link does not idle while a grant travels,
    /// and only a little, so that a newcomer does not wait behind them.
    #[inline]
    fn grants_from(&self) -> Instant {
        self.next_free.free_at() - self.tuning.slack
    }

    #[inline]
    fn grant_reservations(&mut self, now: Instant) {
        while self.grants_from() <= now
            && let Some((node, port, cells)) = self.next_grantable(now < self.full_until)
        {
            let delay = self.next_free.spend(now, self.tuning.line.time_for(cells)).since(now);
            let Peer { sinks, sender, .. } = &mut self.peers[node.index()];
            sinks[port.index()].grant(
                cells,
                delay.as_nanos().try_into().unwrap_or(u32::MAX),
                sender,
            );
            self.grant_turn = (node, port);
        }
    }

    pub(super) fn reservation_deadline(&self) -> Option<Instant> {
        let peers = self.reachable.into_iter().map(|node| &self.peers[node.index()]);
        let sinks =
            peers.flat_map(|peer| peer.busy.into_iter().map(|port| &peer.sinks[port.index()]));
        let grant = match self.next_grantable(true) {
            Some(_) => Some(self.grants_from()),
            None => self.next_grantable(false).map(|_| self.grants_from().max(self.full_until)),
        };
        sinks.filter_map(|sink| sink.deadline()).chain(grant).min()
    }
}
