//! The short way of the usual frame: between two known stations, with nothing to learn or rewrite.
//!
//! A run of such frames is looked up before any is queued. That loop writes nothing that it reads,
//! so the CPU waits for the table's cache misses together and not one by one.

use control::{Instant, Lane, PortId, PortSet};

use super::{Bridge, FrameStore, Location, Origin};
use crate::crossbar::flow_control::PauseFrame;
use crate::crossbar::{BURST, Ingress};
use crate::frame::ethernet::{ADDRESSES, Address, HEADER, Header, TAG, Vlan, is_tag};

#[derive(Clone, Copy, Default)]
struct Way {
    port: PortId,
    /// The VOQ that leads there.
    output: PortId,
}

/// What a run's frames have in common. It follows from the bytes where a tag would be.
#[derive(Clone, Copy)]
struct Class {
    vlan: Vlan,
    lane: Lane,
    /// The ports that they leave by as they came.
    exits: PortSet,
}

impl Bridge {
    /// Does what [`forward`](Self::forward) would for each frame in turn, and empties `burst`.
    #[inline]
    pub fn forward_burst<D: FrameStore>(
        &mut self,
        now: Instant,
        burst: &mut Vec<D::Frame>,
        mut origin: Origin<D::Frame>,
        ingress: &mut Ingress<D::Frame>,
        store: &mut D,
        mut obey: impl FnMut(PauseFrame),
    ) {
        let (uplink, mut frames) = (self.policy.uplink, burst.drain(..));
        let ((input, location), mut ways) = (origin.entrance(uplink), [Way::default(); BURST]);
        while let Some(first) = frames.as_slice().first() {
            let class = self.classify(first.as_ref(), &origin);
            let (run, bytes) = self.look_up(frames.as_slice(), location, class, &mut ways);
            if run == 0 {
                let frame = frames.next().expect("there is a first");
                self.forward(now, frame, origin.reborrow(), ingress, store).map(&mut obey);
                continue;
            }
            let account = &mut store.ledger()[input];
            account.rx_frames += run as u64;
            account.rx_bytes += bytes as u64;
            let run = ways[..run].iter().zip(&mut frames);
            match &mut origin {
                Origin::Port(_, Some(remote)) => run.for_each(|(&Way { port, output }, frame)| {
                    let queue = match port == uplink {
                        true => (&mut **remote, output, Lane::Low),
                        false => (&mut *ingress, output, class.lane),
                    };
                    self.admit(now, frame, [input, port], queue, store)
                }),
                _ => run.for_each(|(&Way { port, .. }, frame)| {
                    self.admit(now, frame, [input, port], (ingress, port, class.lane), store)
                }),
            }
        }
    }

    /// It has no exits if frames like this need more than a look-up.
    #[inline]
    fn classify<F>(&self, frame: &[u8], origin: &Origin<F>) -> Class {
        let (policy, blocked) = (&*self.policy, self.memory.loops.blocked());
        let input = origin.entrance(policy.uplink).0;
        let (tag, priority) =
            Header::parse(frame).map_or((None, 0), |seen| (seen.tag, seen.priority));
        let vlan = tag.map_or(policy.untagged[input], Vlan::new);
        let members = policy.members(vlan);
        let alike = match tag {
            None => members.all - members.tagged,
            Some(_) if vlan == Vlan::NONE => PortSet::EMPTY,
            Some(_) => members.tagged,
        };
        let exits = match origin {
            _ if !(members.all - blocked).contains(input) => PortSet::EMPTY,
            Origin::Port(_, Some(_)) => alike,
            Origin::Port(_, None) | Origin::Node(_) => alike.without(policy.uplink),
            Origin::Endpoint(..) => PortSet::EMPTY,
        };
        Class { vlan, lane: policy.high.lane(priority), exits: exits.without(input) - blocked }
    }

    /// Finds the ways of the first frames, as long as they are usual and of the first one's
    /// `class`. Returns how many those are, and their bytes.
    #[inline(never)]
    fn look_up<F: AsRef<[u8]>>(
        &self,
        frames: &[F],
        from: Location,
        Class { vlan, exits, .. }: Class,
        ways: &mut [Way; BURST],
    ) -> (usize, usize) {
        let (table, uplink) = (self.memory.table.reader(), self.policy.uplink);
        let (fresh, longest) = (table.freshness(from), self.policy.fits_all);
        let Some(first) = frames[0].as_ref().first_chunk() else { return (0, 0) };
        let (kind, mut known_source) = (Kind::of(first), Address::NOBODY);
        let mut way_of = |frame: &[u8]| {
            let start =
                frame.first_chunk().filter(|start| kind.is_of(start) && frame.len() <= longest)?;
            let (destination, source) = Address::pair(start.first_chunk()?);
            if source != known_source && (source.is_group() || !table.is_fresh(source, vlan, fresh))
            {
                return None;
            }
            known_source = source;
            let way = match table.locate(Some(destination).filter(|to| !to.is_group())?, vlan)? {
                Location::Port(port) => Way { port, output: port },
                far => Way { port: uplink, output: far.output() },
            };
            exits.contains(way.port).then_some(way)
        };
        let (mut run, mut bytes) = (0, 0);
        for (frame, way) in frames.iter().zip(ways) {
            let Some(found) = way_of(frame.as_ref()) else { break };
            (*way, run, bytes) = (found, run + 1, bytes + frame.as_ref().len());
        }
        (run, bytes)
    }
}

/// The bytes where a tag would be, as far as they decide a frame's class.
#[derive(Clone, Copy)]
struct Kind {
    bits: u32,
    mask: u32,
}

impl Kind {
    #[inline(always)]
    fn word(start: &[u8; HEADER + TAG]) -> u32 {
        u32::from_le_bytes(*start[ADDRESSES..].first_chunk().expect("a tag fits"))
    }

    #[inline(always)]
    fn of(start: &[u8; HEADER + TAG]) -> Self {
        let has_tag = is_tag(u16::from_be_bytes([start[ADDRESSES], start[ADDRESSES + 1]]));
        let mask = if has_tag { u32::MAX } else { u16::MAX.into() };
        Self { bits: Self::word(start) & mask, mask }
    }

    #[inline(always)]
    fn is_of(self, start: &[u8; HEADER + TAG]) -> bool {
        Self::word(start) & self.mask == self.bits
    }
}
