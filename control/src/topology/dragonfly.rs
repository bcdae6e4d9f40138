//! The dragonfly of Kim, Dally, Scott and Abts.
//!
//! A switch's first ports go to the others of its group, and the rest to other groups. A group's
//! global links are dealt out to the groups after it in turn, for as many whole rounds as they last.

use std::fmt;

use super::{FarEnd, Order, Route, Size, SwitchId};

/// So a route goes up a level after each global link, and between two local ones.
const LOCAL: Order = Order::ranked(0);
const GLOBAL: Order = Order::ranked(1);

/// `p` endpoints and `h` global links on each switch, and `a` switches in each group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dragonfly {
    p: u64,
    a: u64,
    h: u64,
    groups: u64,
}

impl Dragonfly {
    pub(crate) fn new(p: u64, a: u64, h: u64, groups: Option<u64>) -> Result<Self, String> {
        let most = a * h + 1;
        match groups.unwrap_or(most) {
            groups if (2..=most).contains(&groups) => Ok(Self { p, a, h, groups }),
            groups => Err(format!(
                "its groups have {} global links each, so there can be 2 to {most} of them. The nearest that would work is {}",
                most - 1,
                Self { p, a, h, groups: groups.clamp(2, most) }
            )),
        }
    }

    /// How many there are.
    pub fn groups(&self) -> usize {
        self.groups as usize
    }

    /// The one that `switch` is in. Its switches are numbered in a row.
    #[inline]
    pub fn group_of(&self, switch: SwitchId) -> usize {
        (switch.0 / self.a as u32) as usize
    }

    /// Between any two groups.
    #[inline]
    fn parallel_links(&self) -> u64 {
        self.a * self.h / (self.groups - 1)
    }

    pub(crate) fn size(&self) -> Size {
        let &Self { p, a, h, groups } = self;
        let (switches, global) = (a * groups, self.parallel_links() * (groups - 1));
        Size {
            endpoints: p.saturating_mul(switches),
            switches,
            radix: p + a - 1 + h.min(global),
            cables: groups.saturating_mul(a * (a - 1) + global) / 2,
            hops: if a == 1 { 2 } else { 4 },
        }
    }

    #[inline]
    fn local_port(from: u64, to: u64) -> u64 {
        to - u64::from(to > from)
    }

    /// The group and the link in it at the far end of a group's global `link`.
    #[inline]
    fn across(&self, group: u64, link: u64) -> (u64, u64) {
        let (others, step) = (self.groups - 1, link % (self.groups - 1));
        ((group + step + 1) % self.groups, link - step + (others - 1 - step))
    }

    pub(crate) fn cable(&self, switch: u64, links: &mut Vec<FarEnd>) -> u64 {
        let (&Self { p, a, h, groups }, group, me) = (self, switch / self.a, switch % self.a);
        let local = |other| FarEnd::new(group * a + other, Self::local_port(other, me), LOCAL);
        links.extend((0..a).filter(|&other| other != me).map(local));
        let global = |link| {
            let (group, link) = self.across(group, link);
            FarEnd::new(group * a + link / h, a - 1 + link % h, GLOBAL)
        };
        let used = self.parallel_links() * (groups - 1);
        links.extend((me * h..used.min((me + 1) * h)).map(global));
        p
    }

    /// Appends the way into another `group`, and returns the switch at which it enters.
    #[inline]
    pub(crate) fn route_to_group(
        &self,
        from: SwitchId,
        group: usize,
        route: &mut Route,
        pick: &mut impl FnMut(usize) -> usize,
    ) -> SwitchId {
        let (&Self { a, h, groups, .. }, own) = (self, self.group_of(from) as u64);
        let step = (group as u64 + groups - own - 1) % groups;
        let link = step + (groups - 1) * pick(self.parallel_links() as usize) as u64;
        self.route(from, SwitchId((own * a + link / h) as u32), route, pick);
        route.push((a - 1 + link % h) as usize);
        SwitchId((group as u64 * a + self.across(own, link).1 / h) as u32)
    }

    /// Appends a minimal way.
    #[inline]
    pub(crate) fn route(
        &self,
        mut from: SwitchId,
        to: SwitchId,
        route: &mut Route,
        pick: &mut impl FnMut(usize) -> usize,
    ) {
        let group = self.group_of(to);
        if self.group_of(from) != group {
            from = self.route_to_group(from, group, route, pick);
        }
        if from != to {
            let place = |switch: SwitchId| u64::from(switch.0) - group as u64 * self.a;
            route.push(Self::local_port(place(from), place(to)) as usize);
        }
    }

    pub(crate) fn smaller(&self) -> impl Iterator<Item = Self> {
        let largest = self.p.max(self.a).max(self.h);
        (1..largest).rev().map(move |scale| {
            let [p, a, h] =
                [self.p, self.a, self.h].map(|n| ((n * scale + largest / 2) / largest).max(1));
            Self { p, a, h, groups: self.groups.min(a * h + 1) }
        })
    }
}

impl fmt::Display for Dragonfly {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { p, a, h, groups } = self;
        write!(f, "dragonfly:{p},{a},{h}")?;
        if *groups == a * h + 1 { Ok(()) } else { write!(f, ",{groups}") }
    }
}
