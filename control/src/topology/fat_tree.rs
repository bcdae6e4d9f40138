//! A fat tree of switches that all have one radix.
//!
//! Switches are numbered tier by tier from the leaves, and within a tier subtree by subtree. Below
//! the top, a switch's first ports go up and the rest down. The port that leads down to a leaf is
//! the same on every switch of a tier, so a route stays right whichever way it climbs.

use std::fmt;
use std::ops::Range;

use super::{FarEnd, Order, Route, Size, SwitchId};

const MAX_LEVELS: u64 = 16;

/// The top tier has a port for each of `pods` subtrees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FatTree {
    radix: u64,
    levels: u64,
    pods: u64,
}

impl FatTree {
    pub(crate) fn new(radix: u64, levels: u64, pods: Option<u64>) -> Result<Self, String> {
        let (tree, even) =
            (Self { radix, levels, pods: pods.unwrap_or(radix) }, (radix & !1).max(2));
        let nearest =
            Self { radix: even, levels: levels.min(MAX_LEVELS), pods: tree.pods.clamp(2, even) };
        let problem = match () {
            () if tree == nearest => return Ok(tree),
            () if radix != even => "half of a switch's ports go up, so its radix is even".into(),
            () if levels > MAX_LEVELS => format!("there are at most {MAX_LEVELS} levels"),
            () => format!("the top level has ports for 2 to {radix} pods"),
        };
        Err(format!("{problem}. The nearest that would work is {nearest}"))
    }

    #[inline]
    fn half(&self) -> u64 {
        self.radix / 2
    }

    #[inline]
    fn top(&self) -> u64 {
        self.levels - 1
    }

    /// The switches at the top of one subtree of `tier`. Below the top, also the leaves under it.
    #[inline]
    fn width(&self, tier: u64) -> u64 {
        self.half().saturating_pow(tier as u32)
    }

    /// In each tier below the top.
    #[inline]
    fn per_tier(&self) -> u64 {
        self.pods.saturating_mul(self.width(self.top().saturating_sub(1)))
    }

    /// Counted from zero at the leaves.
    #[inline]
    pub fn tier_of(&self, switch: SwitchId) -> u64 {
        (u64::from(switch.0) / self.per_tier()).min(self.top())
    }

    /// A switch's tier, its subtree, and its place in that.
    #[inline]
    fn locate(&self, switch: SwitchId) -> [u64; 3] {
        let tier = self.tier_of(switch);
        let index = u64::from(switch.0) - tier * self.per_tier();
        [tier, index / self.width(tier), index % self.width(tier)]
    }

    pub(crate) fn size(&self) -> Size {
        let (below, tops) = (self.per_tier().saturating_mul(self.top()), self.width(self.top()));
        Size {
            endpoints: self.pods.saturating_mul(tops),
            switches: below.saturating_add(tops),
            radix: if self.levels == 1 { self.pods } else { self.radix },
            cables: below.saturating_mul(self.half()),
            hops: 2 * self.levels - 1,
        }
    }

    /// The subtree of the next tier that `subtree` is in, and the port that leads down from there.
    #[inline]
    fn parent(&self, tier: u64, subtree: u64) -> (u64, u64) {
        let half = self.half();
        if tier + 1 == self.top() { (0, subtree) } else { (subtree / half, half + subtree % half) }
    }

    #[inline]
    pub(crate) fn up_ports(&self, switch: SwitchId) -> Range<usize> {
        0..if self.tier_of(switch) == self.top() { 0 } else { self.half() as usize }
    }

    pub(crate) fn cable(&self, switch: u64, links: &mut Vec<FarEnd>) -> u64 {
        let switch = SwitchId(switch as u32);
        let [tier, subtree, place] = self.locate(switch);
        let number =
            |tier, subtree, place| tier * self.per_tier() + subtree * self.width(tier) + place;
        let up = |port| {
            let (parent, down) = self.parent(tier, subtree);
            let place = place + port as u64 * self.width(tier);
            FarEnd::new(number(tier + 1, parent, place), down, Order::ranked(tier as u32))
        };
        links.extend(self.up_ports(switch).map(up));
        let children = if tier == self.top() { self.pods } else { self.half() };
        let Some(below) = tier.checked_sub(1) else { return children };
        let down = |child| {
            let (width, order) =
                (self.width(below), Order::ranked((2 * self.levels - tier) as u32));
            FarEnd::new(
                number(below, subtree * self.half() + child, place % width),
                place / width,
                order,
            )
        };
        links.extend((0..children).map(down));
        0
    }

    /// Appends a shortest way to the leaf `to`.
    #[inline]
    pub(crate) fn route(
        &self,
        from: SwitchId,
        to: SwitchId,
        route: &mut Route,
        pick: &mut impl FnMut(usize) -> usize,
    ) {
        let [mut tier, mut subtree, _] = self.locate(from);
        let holding = |tier| u64::from(to.0) / self.width(tier);
        while tier < self.top() && subtree != holding(tier) {
            route.push(pick(self.half() as usize));
            (subtree, tier) = (self.parent(tier, subtree).0, tier + 1);
        }
        (0..tier).rev().for_each(|tier| route.push(self.parent(tier, holding(tier)).1 as usize));
    }

    pub(crate) fn smaller(&self) -> impl Iterator<Item = Self> {
        let with = |radix: u64, levels| Self { radix, levels, pods: self.pods.min(radix) };
        let narrower = (2..self.half()).rev().map(move |half| with(2 * half, self.levels));
        narrower.chain((1..self.levels).rev().map(move |levels| with(self.radix.min(4), levels)))
    }
}

impl fmt::Display for FatTree {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { radix, levels, pods } = self;
        write!(f, "fat-tree:{radix},{levels}")?;
        if pods == radix { Ok(()) } else { write!(f, ",{pods}") }
    }
}
