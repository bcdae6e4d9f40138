//! One switch's part of the tree that all broadcasts share.
//!
//! It is the breadth-first tree from the lowest switch that can be reached, so switches that know
//! of the same faults find the same one. A packet that never turns back on a tree cannot deadlock.

use super::faults::Faults;
use crate::topology::{Span, SwitchId, Topology};
use crate::{PortId, PortSet64};

/// The endpoints of a subtree: the numbers that they lie between, and how many they are.
#[derive(Clone, Copy, Debug)]
struct Reach {
    start: u32,
    end: u32,
    count: u32,
}

#[derive(Debug)]
pub(super) struct Branches {
    parent: Option<PortId>,
    own: Reach,
    children: Vec<(PortId, Reach)>,
}

/// Each switch that `root` reaches, after its parent, with its port towards that.
pub(super) fn grow(
    root: SwitchId,
    topology: &Topology,
    faults: &Faults,
) -> Vec<(SwitchId, Option<PortId>)> {
    let (mut tree, mut next) = (vec![(root, None)], 0);
    let mut is_in: Vec<_> = topology.switches().map(|switch| switch == root).collect();
    while let Some(&(switch, _)) = tree.get(next) {
        for (port, far) in topology.electrical_links(switch).iter().enumerate() {
            if !is_in[far.switch.index()] && faults.is_up(topology, switch, PortId::new(port)) {
                is_in[far.switch.index()] = true;
                tree.push((far.switch, Some(far.port)));
            }
        }
        next += 1;
    }
    tree
}

impl Branches {
    pub fn of(me: SwitchId, topology: &Topology, faults: &Faults) -> Self {
        let root = grow(me, topology, faults).iter().fold(me, |root, (other, _)| root.min(*other));
        let reach = |switch| match topology.endpoints_of(switch) {
            none if none.is_empty() => Reach { start: u32::MAX, end: 0, count: 0 },
            own => Reach { start: own.start, end: own.end, count: own.len() as u32 },
        };
        let mut reaches: Vec<_> = topology.switches().map(reach).collect();
        let (mut parent, mut children) = (None, Vec::new());
        for (switch, port) in grow(root, topology, faults).into_iter().rev() {
            let Some(port) = port else { continue };
            let (above, below) = (topology.links(switch)[port.index()], reaches[switch.index()]);
            let Reach { start, end, count } = &mut reaches[above.switch.index()];
            (*start, *end, *count) =
                (below.start.min(*start), below.end.max(*end), *count + below.count);
            if switch == me {
                parent = Some(port);
            } else if above.switch == me {
                children.push((above.port, below));
            }
        }
        Self { parent, own: reaches[me.index()], children }
    }

    /// The links beyond which some of `span` may be.
    pub fn towards(&self, Span { first, last }: Span) -> PortSet64 {
        let Reach { start, end, count } = self.own;
        let is_all_below = start <= first.0 && last.0 < end && count == end - start;
        let children =
            self.children.iter().filter(|(_, below)| below.start <= last.0 && first.0 < below.end);
        children.map(|(port, _)| *port).chain(self.parent.filter(|_| !is_all_below)).collect()
    }
}
