//! The fast path, for a frame between two known stations that needs nothing learnt or rewritten.
//!
//! A run of such frames is looked up before any is queued. That loop writes nothing that it reads,
//! so the CPU waits for the table's cache misses together and not one by one.

use control::{Instant, Lane, PortSet};

use super::{Bridge, FrameStore, Location, Origin, Target};
use crate::crossbar::flow_control::PauseFrame;
use crate::crossbar::{BURST, Ingress};
use crate::frame::Metadata;
use crate::frame::ethernet::{ADDRESSES, Address, HEADER, Header, TAG, Vlan, is_tag};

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
        let ((input, location), mut targets) =
            (origin.entrance(uplink), [Target::default(); BURST]);
        while let Some(first) = frames.as_slice().first() {
            let (metadata, exits) = self.classify(now, first.as_ref(), &origin);
            let (run, bytes) =
                self.look_up(frames.as_slice(), metadata.vlan, location, exits, &mut targets);
            if run == 0 {
                let frame = frames.next().expect("there is a first");
                self.forward(now, frame, origin.reborrow(), ingress, store).map(&mut obey);
                continue;
            }
            let account = &mut store.ledger()[input];
            account.rx_frames += run as u64;
            account.rx_bytes += bytes as u64;
            let run = targets[..run].iter().copied().zip(&mut frames);
            if let Origin::Port(_, Some(remote)) = &mut origin {
                run.for_each(|(target, frame)| match target.port == uplink {
                    true => self.admit(frame, &metadata.in_low_lane(), target, remote, store),
                    false => self.admit(frame, &metadata, target, ingress, store),
                });
            } else if ingress.speculates && metadata.lane == Lane::Low {
                let mut run = run.map(|(target, frame)| (target.output, frame));
                while let Some((port, frame)) = ingress.join_express_until_refused(&mut run) {
                    self.queue(frame, &metadata.in_low_lane(), Target::port(port), ingress, store);
                }
            } else {
                self.queue_all(run, &metadata, ingress, store);
            }
        }
    }

    /// The metadata of frames that have the same tag as this one, and the ports that they can leave
    /// by unchanged. There are no such ports if these frames need more than a look-up.
    #[inline]
    fn classify<F>(
        &self,
        arrival: Instant,
        frame: &[u8],
        origin: &Origin<F>,
    ) -> (Metadata, PortSet) {
        let (policy, blocked) = (&*self.policy, self.memory.blocked.get());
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
        let metadata = Metadata { arrival, input, vlan, lane: policy.high.lane(priority) };
        (metadata, exits.without(input) - blocked)
    }

    /// Fills `targets` for the first frames, as long as they have the first one's tag, a known
    /// source, and a destination among `exits`. Returns the number of those frames, and their bytes.
    #[inline(never)]
    fn look_up<F: AsRef<[u8]>>(
        &self,
        frames: &[F],
        vlan: Vlan,
        from: Location,
        exits: PortSet,
        targets: &mut [Target; BURST],
    ) -> (usize, usize) {
        let (table, uplink) = (self.memory.table.reader(), self.policy.uplink);
        let (fresh, longest) = (table.freshness(from), self.policy.fits_all);
        let Some(first) = frames[0].as_ref().first_chunk() else { return (0, 0) };
        let (kind, mut known_source) = (Kind::of(first), Address::NOBODY);
        let mut target_of = |frame: &[u8]| {
            let start =
                frame.first_chunk().filter(|start| kind.is_of(start) && frame.len() <= longest)?;
            let (destination, source) = Address::pair(start.first_chunk()?);
            if source != known_source && (source.is_group() || !table.is_fresh(source, vlan, fresh))
            {
                return None;
            }
            known_source = source;
            let target = match table.locate(Some(destination).filter(|to| !to.is_group())?, vlan)? {
                Location::Port(port) => Target::port(port),
                far => Target { port: uplink, output: far.output() },
            };
            exits.contains(target.port).then_some(target)
        };
        let (mut run, mut bytes) = (0, 0);
        for (frame, target) in frames.iter().zip(targets) {
            let Some(found) = target_of(frame.as_ref()) else { break };
            (*target, run, bytes) = (found, run + 1, bytes + frame.as_ref().len());
        }
        (run, bytes)
    }
}

/// The bytes where a tag would be, as far as they decide a frame's metadata.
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
