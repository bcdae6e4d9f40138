//! The tree of switches along which a group's collectives are combined.
//!
//! Every member works it out from the list of members, so nobody has to build it. The first member on
//! each switch lends its port's adapter as the combiner there. The combiners of a cluster form a tree
//! of their own, so that a contribution crosses between clusters only once.

use crate::wire::Parent;
use crate::{Address, Name};

/// A combiner has up to this many members, as many combiners of its cluster, and as many of other clusters.
const RADIX: usize = 32;
pub(crate) const MAX_CHILDREN: usize = 3 * RADIX;

/// One member's part in the tree.
pub(crate) struct Role {
    pub parent: Parent,
    /// If its own adapter is a combiner and is not the root, where that contributes.
    pub above: Option<Parent>,
    /// The members that it depends on directly.
    pub neighbours: Vec<Address>,
}

impl Role {
    /// `None` unless `me` is a member.
    pub fn of(me: Address, members: &[Name]) -> Option<Self> {
        let mut members = members.to_vec();
        // This keeps the order of the ranks on each switch, so the order of a sum does not depend on port numbers.
        members.sort_by_key(|name| (name.cluster, name.address.switch()));
        let on_switches = members.chunk_by(|a, b| a.address.switch() == b.address.switch());
        let combiners: Vec<_> = on_switches.flat_map(|members| members.chunks(RADIX)).collect();

        // By combiner, those that contribute to it.
        let (mut below, mut heads) = (vec![Vec::new(); combiners.len()], Vec::new());
        let mut join = |nodes: &[usize]| {
            nodes
                .iter()
                .enumerate()
                .skip(1)
                .for_each(|(nth, &node)| below[nodes[(nth - 1) / RADIX]].push(node))
        };
        let all: Vec<_> = (0..combiners.len()).collect();
        for cluster in all.chunk_by(|&a, &b| combiners[a][0].cluster == combiners[b][0].cluster) {
            heads.push(cluster[0]);
            join(cluster);
        }
        join(&heads);

        let parent = |node: usize, index: usize| Parent {
            combiner: combiners[node][0].address,
            index: index as u8,
            children: (combiners[node].len() + below[node].len()) as u8,
        };
        let (node, index) = all.iter().find_map(|&node| {
            Some((node, combiners[node].iter().position(|name| name.address == me)?))
        })?;
        if index > 0 {
            return Some(Self {
                parent: parent(node, index),
                above: None,
                neighbours: vec![combiners[node][0].address],
            });
        }
        let above = all.iter().find_map(|&upper| {
            Some(parent(
                upper,
                combiners[upper].len() + below[upper].iter().position(|&lower| lower == node)?,
            ))
        });
        let children = combiners[node][1..]
            .iter()
            .chain(below[node].iter().map(|&lower| &combiners[lower][0]));
        let neighbours =
            children.map(|name| name.address).chain(above.map(|above| above.combiner)).collect();
        Some(Self { parent: parent(node, 0), above, neighbours })
    }
}
