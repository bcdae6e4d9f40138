//! A running switch, seen from outside its polling loops.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use control::{PortId, Slots};
use dataplane::AddressTable;

use super::Report;
use super::arbiter::SlotCounter;
use super::port::Link;
use super::report::{Noticeboard, gather};

pub struct Monitor {
    pub(super) links: Vec<(String, Link)>,
    pub(super) boards: Vec<Arc<Noticeboard>>,
    pub(super) slots: SlotCounter,
    pub(super) table: Arc<AddressTable>,
}

/// Everything that is known about a switch at one moment.
#[derive(Clone, Debug)]
pub struct Status {
    pub ports: Vec<PortStatus>,
    pub report: Report,
    pub slots: Slots,
    pub addresses: usize,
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
            addresses: self.table.learnt(),
        }
    }
}
