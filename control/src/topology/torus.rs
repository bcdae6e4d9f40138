//! A torus, routed one dimension after another.
//!
//! The first coordinate changes fastest in a switch's number. Each dimension has a port forwards
//! and then one backwards, but a ring of two is a single cable.

use std::fmt;

use super::{FarEnd, Order, Route, Size, SwitchId};

const MAX_DIMENSIONS: usize = 16;

/// The length of each dimension's rings, and the endpoints on each switch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Torus {
    rings: Vec<u64>,
    endpoints: u64,
}

fn ports_for(ring: u64) -> u64 {
    (ring - 1).min(2)
}

impl Torus {
    pub(crate) fn new(rings: Vec<u64>, endpoints: u64) -> Result<Self, String> {
        let mut sound: Vec<_> =
            rings.iter().copied().filter(|&ring| ring > 1).take(MAX_DIMENSIONS).collect();
        if sound.is_empty() {
            sound.push(2);
        }
        let nearest = Self { rings: sound, endpoints };
        if nearest.rings == rings {
            return Ok(nearest);
        }
        Err(format!(
            "a torus has up to {MAX_DIMENSIONS} dimensions, each of 2 switches or more. The nearest that would work is {nearest}"
        ))
    }

    /// The length of each dimension.
    pub fn rings(&self) -> &[u64] {
        &self.rings
    }

    /// A switch's place in each dimension.
    #[inline]
    pub fn coordinates(&self, SwitchId(mut rest): SwitchId) -> impl Iterator<Item = u64> {
        self.rings.iter().map(move |&ring| {
            let place = rest % ring as u32;
            rest /= ring as u32;
            place.into()
        })
    }

    pub(crate) fn size(&self) -> Size {
        let switches = self.rings.iter().fold(1, |all: u64, &ring| all.saturating_mul(ring));
        let links: u64 = self.rings.iter().copied().map(ports_for).sum();
        Size {
            endpoints: switches.saturating_mul(self.endpoints),
            switches,
            radix: links + self.endpoints,
            cables: switches.saturating_mul(links) / 2,
            hops: 1 + self.rings.iter().map(|ring| ring / 2).sum::<u64>(),
        }
    }

    pub(crate) fn cable(&self, switch: u64, links: &mut Vec<FarEnd>) -> u64 {
        let (mut stride, mut port) = (1, 0);
        let places = self.rings.iter().zip(self.coordinates(SwitchId(switch as u32)));
        for (stage, (&ring, place)) in places.enumerate() {
            // Ranks rise each way round, and fall only after the link that closes the ring.
            let ways = [(1, place, ports_for(ring) - 1), (ring - 1, 2 * ring - place, 0)];
            for (step, rank, back) in ways.into_iter().take(ports_for(ring) as usize) {
                let neighbour = switch - place * stride + (place + step) % ring * stride;
                let order = Order { stage: stage as u8, rank: rank as u32 };
                links.push(FarEnd::new(neighbour, port + back, order));
            }
            (stride, port) = (stride * ring, port + ports_for(ring));
        }
        self.endpoints
    }

    /// Appends a shortest way. Half way round a ring, either direction is one.
    #[inline]
    pub(crate) fn route(
        &self,
        from: SwitchId,
        to: SwitchId,
        route: &mut Route,
        pick: &mut impl FnMut(usize) -> usize,
    ) {
        let mut port = 0;
        for (&ring, (from, to)) in
            self.rings.iter().zip(self.coordinates(from).zip(self.coordinates(to)))
        {
            let forwards = if to >= from { to - from } else { to + ring - from };
            let is_backwards =
                2 * forwards > ring || (2 * forwards == ring && ring > 2 && pick(2) == 1);
            let steps = if is_backwards { ring - forwards } else { forwards };
            (0..steps).for_each(|_| route.push(port + usize::from(is_backwards)));
            port += ports_for(ring) as usize;
        }
    }

    pub(crate) fn smaller(&self) -> impl Iterator<Item = Self> {
        let shrink = |torus: &Self| {
            let mut torus = torus.clone();
            let is_crowded = torus.size().radix > crate::MAX_RADIX as u64;
            match torus.rings.iter_mut().max()? {
                _ if is_crowded => torus.endpoints -= 1,
                longest @ 3.. => *longest -= 1 + *longest / 128,
                _ => _ = torus.rings.pop(),
            }
            Some(torus).filter(|torus| !torus.rings.is_empty())
        };
        std::iter::successors(shrink(self), shrink)
    }
}

impl fmt::Display for Torus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rings: Vec<_> = self.rings.iter().map(u64::to_string).collect();
        write!(f, "torus:{}", rings.join(","))?;
        if self.endpoints == 1 { Ok(()) } else { write!(f, ":{}", self.endpoints) }
    }
}
