//! A running switch, seen from outside its polling loops.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use control::{PortId, Slots};
use crossbeam_queue::ArrayQueue;
use dataplane::AddressTable;
use dataplane::fabric::{NodeId, PeerStatus};

use super::Report;
use super::arbiter::SlotCounter;
use super::port::Link;
use super::report::{Noticeboard, gather};
use super::uplink::Dissent;

pub struct Monitor {
    pub(super) links: Vec<(String, Link)>,
    pub(super) boards: Vec<Arc<Noticeboard>>,
    pub(super) slots: SlotCounter,
    pub(super) table: Arc<AddressTable>,
    pub(super) nodes: Arc<[String]>,
    pub(super) me: Option<NodeId>,
    pub(super) dissents: Arc<ArrayQueue<Dissent>>,
}

/// Everything that is known about a switch at one moment.
#[derive(Clone, Debug)]
pub struct Status {
    pub ports: Vec<PortStatus>,
    pub report: Report,
    pub slots: Slots,
    pub addresses: usize,
    /// The names of a fabric's nodes.
    pub nodes: Arc<[String]>,
    me: Option<NodeId>,
}

impl Status {
    /// As it was before any other node had joined, however soon one did.
    #[must_use]
    pub fn without_peers(mut self) -> Self {
        if let (Some(fabric), Some(me)) = (&mut self.report.fabric, self.me) {
            (fabric.peers, fabric.arbiter) = (Default::default(), me);
        }
        self
    }

    /// The other nodes of a fabric, with their names.
    pub fn peers(&self) -> impl Iterator<Item = (&str, PeerStatus)> {
        let others = (0..self.nodes.len()).map(NodeId::new).filter(|&node| Some(node) != self.me);
        others.filter_map(|node| {
            Some((&*self.nodes[node.index()], self.report.fabric.as_ref()?.peers[node]))
        })
    }
}

#[derive(Clone, Debug)]
pub struct PortStatus {
    pub id: PortId,
    pub name: String,
    pub is_up: bool,
    /// Frames lost before the switch saw them.
    pub missed: u64,
}

impl Monitor {
    pub fn status(&self) -> Status {
        self.status_with(gather(&self.boards))
    }

    pub(super) fn status_with(&self, report: Report) -> Status {
        let port = |(index, (name, link)): (usize, &(String, Link))| PortStatus {
            id: PortId::new(index),
            name: name.clone(),
            is_up: link.is_up(),
            missed: link.missed(),
        };
        Status {
            ports: self.links.iter().enumerate().map(port).collect(),
            report,
            slots: Slots(self.slots.load(Ordering::Relaxed)),
            nodes: self.nodes.clone(),
            me: self.me,
            addresses: self.table.learnt(),
        }
    }
}
