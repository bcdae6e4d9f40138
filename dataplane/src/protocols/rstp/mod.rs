//! The Rapid Spanning Tree Protocol of IEEE 802.1D-2004, clause 17. Every link is taken to be point to point.
//!
//! This file has the machines that look across ports: role selection, role transitions and topology change.

mod bpdu;
mod port;
pub(super) mod shared;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::bpdu::{Bpdu, BridgeId, Kind, Times, Vector};
use self::port::{HELLO, Info, Port};
pub use self::port::{PortSettings, Role, State};
use super::Timer;

/// What a bridge is, and the timers that it gives the tree if it is the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the standard's")]
pub struct Settings {
    pub id: BridgeId,
    pub max_age: Duration,
    pub forward_delay: Duration,
}

/// One port, seen from outside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub struct PortStatus {
    /// What it is to the tree.
    pub role: Role,
    /// What it does with frames.
    pub state: State,
    /// Whether it is taken to lead to no bridge.
    pub is_edge: bool,
    /// Whether its neighbour knows only classic STP.
    pub is_classic: bool,
    /// That of the designated port of its link.
    pub vector: Vector,
    /// This changes when the addresses that were learnt on it are to be forgotten.
    pub flushes: u32,
}

/// One bridge. Its ports have numbers from 1 to 4,095.
///
/// A driver gives it its ports, their BPDUs and the time. After any of those it calls [`settle`](Self::settle),
/// applies each port's [`status`](Self::status), and only then sends what [`poll_transmit`](Self::poll_transmit) gives.
#[derive(Debug)]
pub struct Rstp {
    /// They may be changed at any time.
    pub settings: Settings,
    ports: BTreeMap<u16, Port>,
    /// The topology changes that it has noticed or been told of.
    pub changes: u64,
}

impl Rstp {
    /// It has no ports.
    pub fn new(settings: Settings) -> Self {
        Self { settings, ports: BTreeMap::new(), changes: 0 }
    }

    /// Adds a port, or changes it.
    pub fn set_port(&mut self, number: u16, settings: PortSettings) {
        self.ports.entry(number).or_default().configure(number, settings);
    }

    /// Has a port that has just been added start as an edge, because it was one to the bridge that had it before.
    pub(super) fn assume_edge(&mut self, number: u16) {
        self.ports.entry(number).and_modify(|port| port.oper_edge = true);
    }

    /// Removes the ports that `stays` does not choose.
    pub(super) fn retain_ports(&mut self, stays: impl Fn(u16) -> bool) {
        self.ports.retain(|&number, _| stays(number));
    }

    /// Takes a BPDU that a port has received.
    pub fn handle_bpdu(&mut self, number: u16, bpdu: Bpdu) {
        self.ports.entry(number).and_modify(|port| port.handle_bpdu(bpdu));
    }

    /// Runs its timers.
    pub fn handle_time(&mut self, elapsed: Duration) {
        self.ports.values_mut().for_each(|port| port.handle_time(elapsed));
    }

    /// Runs the machines until none has anything more to do.
    pub fn settle(&mut self) {
        self.select_roles();
        let numbers: Vec<_> = self.ports.keys().copied().collect();
        while numbers.iter().fold(false, |has_moved, &number| self.transition(number) | has_moved) {
        }
        numbers.into_iter().for_each(|number| self.note_changes(number));
    }

    fn select_roles(&mut self) {
        let Settings { id, max_age, forward_delay } = self.settings;
        let is_own = |vector: Vector| vector.bridge.address() == id.address();
        let ways = self.ports.values().filter(|port| {
            port.info == Info::Received && !is_own(port.vector) && port.vector.root < id
        });
        let way = |port: &Port| {
            (
                Vector { cost: port.vector.cost.saturating_add(port.settings.cost), ..port.vector },
                port.id,
            )
        };
        let best = ways.min_by_key(|port| way(port)).map(|port| (way(port), port.times));
        let (Vector { root, cost, .. }, root_port, times) = match best {
            Some(((vector, port), times)) => {
                let seconds =
                    times.message_age.saturating_add(Times::SECOND * 3 / 2) / Times::SECOND;
                (vector, Some(port), Times { message_age: seconds * Times::SECOND, ..times })
            }
            None => (
                Vector { root: id, ..Vector::default() },
                None,
                Times {
                    max_age: Times::of(max_age),
                    forward_delay: Times::of(forward_delay),
                    ..Times::default()
                },
            ),
        };
        for port in self.ports.values_mut() {
            (port.designated, port.designated_times) = (
                Vector { root, cost, bridge: id, port: port.id },
                Times { hello: Times::of(HELLO), ..times },
            );
            let role = match port.info {
                Info::Disabled => Role::Disabled,
                Info::Received if root_port == Some(port.id) => Role::Root,
                Info::Received if port.vector <= port.designated && is_own(port.vector) => {
                    Role::Backup
                }
                Info::Received if port.vector <= port.designated => Role::Alternate,
                _ => Role::Designated,
            };
            if std::mem::replace(&mut port.role, role) == Role::Disabled {
                port.fd_while = port.forward_delay();
            }
            match role {
                Role::Designated => port.update_info(),
                Role::Root => port.rr_while = port.forward_delay(),
                _ => {
                    (port.state, port.fd_while, port.rr_while) =
                        (State::Discarding, port.forward_delay(), Timer::default());
                    port.rb_while =
                        if role == Role::Backup { Timer(2 * HELLO) } else { port.rb_while };
                }
            }
        }
    }

    /// Takes one step of a port's role transitions, and says whether there was one to take.
    fn transition(&mut self, number: u16) -> bool {
        let port = &self.ports[&number];
        let others =
            || self.ports.iter().filter(|&(&other, _)| other != number).map(|(_, other)| other);
        let answers = !matches!(port.role, Role::Designated | Role::Disabled);
        let may_agree = answers
            && if port.agree {
                port.proposed
            } else {
                others().all(|other| other.synced || other.role == Role::Root)
            };
        let is_re_rooted =
            port.role == Role::Root && others().all(|other| other.rr_while.is_over());

        let port = self.ports.get_mut(&number).expect("it has just been read");
        let (is_open, forwards) = (port.state > State::Discarding, port.state == State::Forwarding);
        let advance = |port: &mut Port| {
            (port.state, port.fd_while) = if is_open {
                (State::Forwarding, Timer::default())
            } else {
                (State::Learning, port.forward_delay())
            }
        };
        match port.role {
            _ if answers && port.proposed && !port.agree => {
                port.proposed = false;
                self.ports.values_mut().for_each(|port| port.sync = true);
            }
            _ if may_agree => {
                (port.proposed, port.sync, port.agree, port.new_info) = (false, false, true, true)
            }
            Role::Root if !forwards && !port.re_root => {
                self.ports.values_mut().for_each(|port| port.re_root = true)
            }
            Role::Root if forwards && port.re_root => port.re_root = false,
            Role::Root
                if !forwards
                    && (port.fd_while.is_over() || (is_re_rooted && port.rb_while.is_over())) =>
            {
                advance(port)
            }
            Role::Root => return false,
            Role::Designated => {
                let was_root = port.re_root && !port.rr_while.is_over();
                if !forwards && !port.agreed && !port.proposing && !port.oper_edge {
                    port.begin_to_propose();
                } else if if port.synced {
                    port.sync
                } else {
                    !is_open || port.agreed || port.oper_edge
                } {
                    (port.rr_while, port.synced, port.sync) = (Timer::default(), true, false);
                } else if port.re_root && !was_root {
                    port.re_root = false;
                } else if (port.sync || was_root || port.disputed) && !port.oper_edge && is_open {
                    (port.state, port.disputed, port.fd_while) =
                        (State::Discarding, false, port.forward_delay());
                } else if (port.fd_while.is_over() || port.agreed || port.oper_edge)
                    && !was_root
                    && !port.sync
                    && !forwards
                {
                    advance(port);
                    port.agreed |= port.state == State::Forwarding && port.send_rstp;
                    port.proposing &= port.state != State::Forwarding;
                } else {
                    return false;
                }
            }
            _ if port.sync || port.re_root || !port.synced => {
                (port.synced, port.sync, port.re_root) = (true, false, false)
            }
            _ => return false,
        }
        // A port that learns or forwards without an agreement is no longer in step with the root port.
        self.ports.entry(number).and_modify(|port| {
            port.synced &= port.state == State::Discarding || port.agreed || port.oper_edge
        });
        true
    }

    /// The topology change machine of one port.
    fn note_changes(&mut self, number: u16) {
        let port = self.ports.get_mut(&number).expect("it is a port's");
        let (is_in_tree, rcvd_tcn) = (
            matches!(port.role, Role::Root | Role::Designated),
            std::mem::take(&mut port.rcvd_tcn),
        );
        let is_told = std::mem::take(&mut port.rcvd_tc) || rcvd_tcn;
        let was_in = std::mem::replace(&mut port.is_in_topology, false);
        if !is_in_tree || port.oper_edge {
            if was_in {
                (port.flushes, port.tc_while, port.tc_ack) =
                    (port.flushes.wrapping_add(1), Timer::default(), false);
            }
            return;
        }
        port.is_in_topology = was_in || port.state == State::Forwarding;
        let is_detected = port.is_in_topology && !was_in;
        if is_detected || (was_in && rcvd_tcn) {
            port.new_tc_while();
        }
        if was_in && rcvd_tcn && port.role == Role::Designated {
            (port.tc_ack, port.new_info) = (true, true);
        }
        if is_detected || (was_in && is_told) {
            self.changes += 1;
            for (_, other) in self
                .ports
                .iter_mut()
                .filter(|(other, port)| **other != number && port.is_in_topology)
            {
                other.new_tc_while();
                other.flushes = other.flushes.wrapping_add(1);
            }
        }
    }

    /// How a port stands.
    pub fn status(&self, number: u16) -> PortStatus {
        self.ports.get(&number).map_or_else(PortStatus::default, |port| PortStatus {
            role: port.role,
            state: port.state,
            is_edge: port.oper_edge,
            is_classic: port.settings.is_enabled && !port.send_rstp,
            vector: if port.settings.is_enabled { port.vector } else { port.designated },
            flushes: port.flushes,
        })
    }

    /// The BPDUs that are due, each with its port.
    pub fn poll_transmit(&mut self) -> impl Iterator<Item = (u16, Bpdu)> {
        self.ports.iter_mut().filter_map(|(&number, port)| Some((number, port.poll_transmit()?)))
    }
}
