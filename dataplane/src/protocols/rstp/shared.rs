//! One spanning tree bridge for all nodes of a fabric. A switch that stands alone is its only node.
//!
//! Each node keeps a *notice* before the others. In it, every node reports its ports and the last BPDU that
//! each has heard. The node with the lowest number *leads*: it runs RSTP for all those ports, and its notice
//! also has their states and the last BPDU for each to send.
//!
//! RSTP relies on one port having stopped before another starts or agrees. So the leader holds back all
//! that could open a way, until each node has confirmed the ports that it was told to stop.

use std::collections::BTreeMap;
use std::time::Duration;

use control::{MAX_RADIX, PortId};
use serde::{Deserialize, Serialize};

use super::{Bpdu, PortSettings, PortStatus, Rstp, Settings, State};

/// The last of some BPDUs, and how many they have been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
struct Latest(u32, Option<Bpdu>);

impl Latest {
    fn push(&mut self, bpdu: Bpdu) {
        *self = Self(self.0.wrapping_add(1), Some(bpdu));
    }

    /// The BPDU of `newer`, unless this has seen it.
    fn catch_up(&mut self, newer: Self) -> Option<Bpdu> {
        newer.1.filter(|_| std::mem::replace(self, newer) != newer)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
struct Report {
    settings: PortSettings,
    /// Times that its link has come or gone, since a notice can replace one that nobody has read.
    link_changes: u32,
    heard: Latest,
    was_edge: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
struct Order {
    /// Those of the report that it answers.
    link_changes: u32,
    status: PortStatus,
    send: Latest,
}

/// A node's number, and that of a port there.
type Key = (u32, u16);

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Notice {
    node: u32,
    reports: BTreeMap<u16, Report>,
    /// The `epoch` of the leader's notice that this node has applied.
    applied: u64,
    /// The rest is the leader's. This grows whenever a port is told to stop.
    epoch: u64,
    orders: BTreeMap<Key, Order>,
    changes: u64,
}

/// What the leader keeps for one port.
#[derive(Default)]
struct Led {
    number: u16,
    report: Report,
    /// The epoch in which it was last told to stop, and a BPDU that is being held back.
    stopped_in: u64,
    waiting: Option<Bpdu>,
}

pub struct SpanningTree {
    pub settings: Settings,
    pub notice: Notice,
    /// By their places in the fabric.
    pub peers: BTreeMap<PortId, Notice>,
    /// While this node leads.
    leading: Option<(Rstp, BTreeMap<Key, Led>)>,
    /// What each of its own ports was last told.
    followed: BTreeMap<u16, Order>,
}

impl SpanningTree {
    /// `seed` must differ from one start to the next.
    pub fn new(settings: Settings, node: u32, seed: u32) -> Self {
        let notice = Notice { node, epoch: u64::from(seed) << 24, ..Notice::default() };
        Self { settings, notice, peers: BTreeMap::new(), leading: None, followed: BTreeMap::new() }
    }

    /// Says what this node's logical ports are now.
    pub fn set_ports(&mut self, ports: impl Iterator<Item = (PortId, PortSettings)>) {
        let mut before = std::mem::take(&mut self.notice.reports);
        for (port, settings) in ports.map(|(port, settings)| (port.index() as u16, settings)) {
            let mut report = before.remove(&port).unwrap_or_default();
            if report.settings.is_enabled != settings.is_enabled {
                report = Report {
                    link_changes: report.link_changes.wrapping_add(1),
                    heard: Latest(report.heard.0, None),
                    ..Report::default()
                };
            }
            self.notice.reports.insert(port, Report { settings, ..report });
        }
        self.followed.retain(|port, _| self.notice.reports.contains_key(port));
    }

    /// Call [`turn`](Self::turn) after each, or a later one replaces it.
    pub fn handle_bpdu(&mut self, port: PortId, bpdu: Bpdu) {
        self.notice.reports.entry(port.index() as u16).and_modify(|report| {
            report.heard.push(bpdu);
            report.was_edge = false;
        });
    }

    /// Brings its ports' [`status`](Self::status) up to date, and returns the BPDUs to send once that is applied.
    pub fn turn(&mut self, elapsed: Duration) -> Vec<(PortId, Bpdu)> {
        let leader = self
            .peers
            .iter()
            .min_by_key(|(_, peer)| peer.node)
            .filter(|(_, peer)| peer.node < self.notice.node)
            .map(|(&place, _)| place);
        match leader {
            None => self.lead(elapsed),
            Some(_) => (self.leading, self.notice.orders) = Default::default(),
        }
        let Notice { epoch, ref orders, changes, .. } =
            *leader.map_or(&self.notice, |place| &self.peers[&place]);
        let mut bpdus = Vec::new();
        for (&port, report) in &self.notice.reports {
            let followed = self.followed.entry(port).or_default();
            match orders
                .get(&(self.notice.node, port))
                .filter(|order| order.link_changes == report.link_changes)
            {
                Some(order) => {
                    bpdus.extend(
                        followed
                            .send
                            .catch_up(order.send)
                            .map(|bpdu| (PortId::new(port.into()), bpdu)),
                    );
                    followed.status = order.status;
                }
                // Hosts need not wait for a new leader.
                None if report.was_edge => {}
                None => {
                    followed.status =
                        PortStatus { flushes: followed.status.flushes, ..PortStatus::default() }
                }
            }
        }
        (self.notice.applied, self.notice.changes) = (epoch, changes);
        for (report, followed) in self.notice.reports.values_mut().zip(self.followed.values()) {
            report.was_edge = followed.status.is_edge;
        }
        bpdus
    }

    fn lead(&mut self, elapsed: Duration) {
        let (rstp, ports) =
            self.leading.get_or_insert_with(|| (Rstp::new(self.settings), BTreeMap::new()));
        // A node of a fabric has fewer ports than a crossbar's radix, so each place has its own numbers.
        let first_number = |place: PortId| ((place.index() + 1) * MAX_RADIX / 2 + 1) as u16;
        let nodes = self
            .peers
            .iter()
            .map(|(&place, peer)| (first_number(place), peer))
            .chain([(1, &self.notice)]);
        let reports = nodes.flat_map(|(first, node)| {
            node.reports.iter().map(move |(&port, &report)| {
                ((node.node, port), (first.wrapping_add(port), report))
            })
        });
        let reports: BTreeMap<_, _> = reports.collect();
        ports.retain(|key, led| {
            reports.get(key).is_some_and(|(number, report)| {
                (*number, report.link_changes) == (led.number, led.report.link_changes)
            })
        });
        let kept: Vec<_> = ports.values().map(|led| led.number).collect();
        rstp.retain_ports(|number| kept.contains(&number));
        rstp.settings = self.settings;
        for (&key, &(number, report)) in &reports {
            let is_new = !ports.contains_key(&key);
            // A BPDU that was heard before this node led may be old.
            let led = ports.entry(key).or_insert(Led { number, report, ..Led::default() });
            rstp.set_port(number, report.settings);
            if is_new && report.was_edge {
                rstp.assume_edge(number);
            }
            led.report
                .heard
                .catch_up(report.heard)
                .into_iter()
                .for_each(|bpdu| rstp.handle_bpdu(number, bpdu));
        }
        rstp.handle_time(elapsed);
        rstp.settle();

        let (bpdus, Notice { epoch, orders, changes, .. }): (BTreeMap<_, _>, _) =
            (rstp.poll_transmit().collect(), &mut self.notice);
        orders.retain(|key, _| ports.contains_key(key));
        *changes = rstp.changes;
        for (&key, led) in ports.iter_mut() {
            let (order, wanted) = (orders.entry(key).or_default(), rstp.status(led.number));
            if wanted.state < order.status.state {
                *epoch += 1;
                led.stopped_in = *epoch;
            }
            // Only an edge port cannot be part of a loop.
            let state =
                if wanted.is_edge { wanted.state } else { wanted.state.min(order.status.state) };
            (order.status, order.link_changes) =
                (PortStatus { state, ..wanted }, led.report.link_changes);
            led.waiting = bpdus.get(&led.number).copied().or(led.waiting);
        }
        let is_behind = |peer: &Notice| {
            let mut theirs = ports.range((peer.node, 0)..=(peer.node, u16::MAX));
            theirs.any(|(_, led)| {
                led.stopped_in > 0 && !(led.stopped_in..=*epoch).contains(&peer.applied)
            })
        };
        if !self.peers.values().any(is_behind) {
            for (order, led) in orders.values_mut().zip(ports.values_mut()) {
                order.status.state = rstp.status(led.number).state;
                led.waiting.take().into_iter().for_each(|bpdu| order.send.push(bpdu));
            }
        }
    }

    /// Those of this node's ports.
    pub fn status(&self) -> impl Iterator<Item = (PortId, PortStatus)> {
        self.followed.iter().map(|(&port, order)| (PortId::new(port.into()), order.status))
    }

    pub fn status_of(&self, port: PortId) -> PortStatus {
        self.followed
            .get(&(port.index() as u16))
            .map_or_else(PortStatus::default, |order| order.status)
    }

    pub fn state(&self, port: PortId) -> State {
        self.status_of(port).state
    }

    /// The topology changes that the leader has counted.
    pub fn changes(&self) -> u64 {
        self.notice.changes
    }
}
