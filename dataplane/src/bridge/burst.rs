//! The fast path, for a frame between two known stations that needs nothing learnt. It takes
//! frames of any VLAN and EtherType, and adds or removes their tag.
//!
//! A run of such frames is looked up before any is changed or queued. Each step of that is a short
//! loop over the whole run, which keeps its values in registers and overlaps the table's cache misses.

use control::topology::Endpoint;
use control::{Instant, Lane, PortId};

use super::table::Probe;
use super::{Bridge, FrameStore, Location, Memory, Origin, Policy, Target, rewrite};
use crate::crossbar::flow_control::PauseFrame;
use crate::crossbar::{BURST, Ingress};
use crate::frame::Metadata;
use crate::frame::ethernet::{
    ADDRESSES, Address, CUSTOMER_TAG, HEADER, MIN_FRAME, TAG, Vlan, is_tag,
};

/// The first frames of a burst that can take the fast path, all in one lane.
#[derive(Default)]
struct Run {
    frames: usize,
    lane: Lane,
    /// The bytes that the frames came with, before any tag was added or removed.
    received: u32,
    /// The two parts of each [`Target`].
    ports: [PortId; BURST],
    outputs: [PortId; BURST],
    /// With these, queueing need not read the frames again.
    lens: [u16; BURST],
}

/// What the steps of a look-up hand to each other. It is kept, so that it need not be cleared.
#[derive(Default)]
pub(super) struct Scratch {
    run: Run,
    destinations: [Address; BURST],
    sources: [Address; BURST],
    probes: [Probe; BURST],
}

/// Where a burst has come from.
#[derive(Clone, Copy)]
struct Entrance {
    input: PortId,
    /// The port that is not sent the frames again, which for a member is its bond.
    logical: PortId,
    location: Location,
    /// Whether its frames may go on to other switches.
    has_uplink: bool,
    /// Whether they are flooded copies for one port.
    is_copy: bool,
}

/// The outer tag of a frame, of either kind. It is zero for a frame without one.
#[derive(Clone, Copy, PartialEq)]
struct OuterTag(u32);

impl OuterTag {
    const NONE: Self = Self(0);

    #[inline(always)]
    fn word(start: &[u8; HEADER + TAG]) -> [u8; TAG] {
        *start[ADDRESSES..].first_chunk().expect("a tag fits")
    }

    #[inline(always)]
    fn of(start: &[u8; HEADER + TAG]) -> Self {
        let word = u32::from_be_bytes(Self::word(start));
        Self(if is_tag((word >> 16) as u16) { word } else { 0 })
    }

    #[inline(always)]
    fn priority(self) -> usize {
        usize::from(self.0 as u16 >> 13)
    }

    /// The VLAN that it names, if it is an 802.1Q tag.
    #[inline(always)]
    fn vlan(self) -> Option<Vlan> {
        ((self.0 >> 16) as u16 == CUSTOMER_TAG).then_some(Vlan::new(self.0 as u16))
    }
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
        let uplink = self.policy.uplink;
        let (input, location) = origin.entrance(&self.policy);
        let entrance = Entrance {
            input,
            logical: self.policy.logical(input),
            location,
            has_uplink: matches!(origin, Origin::Port(_, Some(_))),
            is_copy: matches!(origin, Origin::Endpoint(_, Some(_))),
        };
        while !burst.is_empty() {
            let Self { policy, memory, scratch, .. } = self;
            FastPath { policy, memory, entrance }.find_run(burst, store, scratch);
            let run = &self.scratch.run;
            if run.frames == 0 {
                self.forward(now, burst.remove(0), origin.reborrow(), ingress, store)
                    .map(&mut obey);
                continue;
            }
            let account = &mut store.ledger()[input];
            account.rx_frames += run.frames as u64;
            account.rx_bytes += u64::from(run.received);
            // Queueing does not read the VLAN, which may differ within a run.
            let metadata = Metadata { arrival: now, input, vlan: Vlan::NONE, lane: run.lane };
            let mut frames = burst.drain(..run.frames);
            let targets =
                run.ports.iter().zip(&run.outputs).map(|(&port, &output)| Target { port, output });
            let (ports, outputs) = (&run.ports[..run.frames], &run.outputs[..run.frames]);
            let adapter = match &mut origin {
                Origin::Port(_, Some(remote)) if ports.iter().all(|&port| port == uplink) => {
                    &mut **remote
                }
                Origin::Port(_, Some(remote)) if ports.contains(&uplink) => {
                    for (target, frame) in targets.zip(frames) {
                        let adapter =
                            if target.port == uplink { &mut **remote } else { &mut *ingress };
                        self.admit(frame, &metadata, target, adapter, store);
                    }
                    continue;
                }
                _ => &mut *ingress,
            };
            if run.lane == Lane::Low {
                let (metadata, mut next) = (Metadata { lane: Lane::Low, ..metadata }, 0);
                loop {
                    next += adapter.join_express_until_refused(
                        &mut frames,
                        &outputs[next..],
                        &run.lens[next..],
                    );
                    let Some(frame) = frames.next() else { break };
                    self.queue(
                        frame,
                        &metadata,
                        Target { port: ports[next], output: outputs[next] },
                        adapter,
                        store,
                    );
                    next += 1;
                }
            } else {
                self.queue_all(targets.zip(frames), &metadata, adapter, store);
            }
        }
    }
}

struct FastPath<'a> {
    policy: &'a Policy,
    memory: &'a Memory,
    entrance: Entrance,
}

impl FastPath<'_> {
    /// Finds the run that `frames` begin with, and changes its tags. A run is made of stretches that
    /// have one outer tag.
    #[inline(never)]
    fn find_run<D: FrameStore>(&self, frames: &mut [D::Frame], store: &D, scratch: &mut Scratch) {
        (scratch.run.frames, scratch.run.received) = (0, 0);
        let (policy, input) = (self.policy, self.entrance.input);
        let closed = self.memory.closed(policy);
        if self.entrance.is_copy
            || closed.contains(input)
            || policy.mirrored_inputs.contains(input)
            || self.memory.deaf.contains(input)
        {
            return;
        }
        let avoided = closed | policy.mirrored_outputs;
        let (has_avoided, has_bonds, most) =
            (!avoided.is_empty(), !policy.spreading.is_empty(), frames.len().min(BURST));
        while let rest = &mut frames[scratch.run.frames..most]
            && let Some(tag) =
                rest.first().and_then(|next| next.as_ref().first_chunk()).map(OuterTag::of)
        {
            let (vlan, lane) =
                (tag.vlan().unwrap_or(policy.untagged[input]), policy.high.lane(tag.priority()));
            let (members, is_tagged, first) =
                (policy.members(vlan), tag.vlan().is_some(), scratch.run.frames);
            // A tag that gives only a priority is for the slow path.
            if !members.all.contains(input)
                || tag.vlan() == Some(Vlan::NONE)
                || (first > 0 && lane != scratch.run.lane)
            {
                return;
            }
            let read = match tag {
                OuterTag::NONE => self.read_headers(rest, scratch, |word| {
                    !is_tag(u16::from_be_bytes([word[0], word[1]]))
                }),
                OuterTag(tag) => self.read_headers(rest, scratch, |word| word == tag.to_be_bytes()),
            };
            if !is_tagged && members.has_tagged {
                rest[..read].iter().for_each(D::expect_growth);
            }
            let known = self.check_sources(read, vlan, scratch);
            let mut count = self.find_targets(known, vlan, scratch);
            let run = &mut scratch.run;
            if has_avoided {
                count = run.ports[first..][..count]
                    .iter()
                    .take_while(|&&port| !avoided.contains(port))
                    .count();
            }
            if has_bonds {
                self.choose_members(&rest[..count], run);
            }
            let bytes = |lens: &[u16]| lens.iter().map(|&len| u32::from(len)).sum::<u32>();
            let (ports, lens) = (&run.ports[first..][..count], &mut run.lens[first..][..count]);
            run.received += bytes(lens);
            if if is_tagged { members.has_untagged } else { members.has_tagged } {
                let differs =
                    |(index, &port)| u32::from(members.tagged.contains(port) != is_tagged) << index;
                let chosen = ports.iter().enumerate().map(differs).sum();
                count = match is_tagged {
                    true => retag(rest, lens, chosen, |frame| pop_tag(store, frame)),
                    false => retag(rest, lens, chosen, |frame| {
                        frame.as_ref().len() + TAG <= policy.fits_all
                            && rewrite::push_tag(store, frame, tag.priority(), vlan)
                    }),
                };
                run.received -= bytes(&lens[count..]);
            }
            (run.frames, run.lane) = (first + count, lane);
            if count < read.max(1) {
                return;
            }
        }
    }

    /// Gives each of the next frames of `run` that is for a bond the member of its flow.
    #[inline(never)]
    fn choose_members(&self, frames: &[impl AsRef<[u8]>], run: &mut Run) {
        let targets = run.ports[run.frames..].iter_mut().zip(&mut run.outputs[run.frames..]);
        for (frame, (port, output)) in frames.iter().zip(targets) {
            if self.policy.spreading.contains(*port) {
                *port = self.policy.queue_for(*port, frame.as_ref());
                *output = *port;
            }
        }
    }

    /// Copies out the addresses and lengths of the first frames, as long as they fit every port and
    /// have a station's addresses, and `has_tag` accepts what follows those. Returns how many they are.
    #[inline(never)]
    fn read_headers<F: AsRef<[u8]>>(
        &self,
        frames: &[F],
        scratch: &mut Scratch,
        has_tag: impl Fn([u8; TAG]) -> bool,
    ) -> usize {
        let Scratch { run, destinations, sources, .. } = scratch;
        let (longest, lens) = (self.policy.fits_all, &mut run.lens[run.frames..]);
        let count = frames.len().min(lens.len()).min(BURST);
        for index in 0..count {
            let frame = frames[index].as_ref();
            let Some(start) = frame.first_chunk::<{ HEADER + TAG }>() else { return index };
            let (destination, source) = Address::pair(start.first_chunk().expect("a header fits"));
            if frame.len() > longest
                || !has_tag(OuterTag::word(start))
                || destination.is_group() | source.is_group()
            {
                return index;
            }
            (destinations[index], sources[index], lens[index]) =
                (destination, source, frame.len() as u16);
        }
        count
    }

    /// Returns how many of the first `count` frames have a source that needs no learning.
    #[inline(never)]
    fn check_sources(&self, count: usize, vlan: Vlan, scratch: &mut Scratch) -> usize {
        let (table, sources) = (self.memory.table.reader(), &scratch.sources[..count]);
        let Some(&first) = sources.first() else { return 0 };
        // Most ports have one station.
        let is_one = sources.iter().fold(0, |bits, source| bits | source.0 ^ first.0) == 0;
        let (sources, fresh) =
            (if is_one { &sources[..1] } else { sources }, table.freshness(self.entrance.location));
        table.probe(sources, vlan, &mut scratch.probes);
        let mut pairs = sources.iter().zip(&scratch.probes);
        pairs
            .position(|(&source, &probe)| !table.is_fresh(source, vlan, probe, fresh))
            .unwrap_or(count)
    }

    /// Fills in targets as far as the first of `count` frames that has none, and returns how many.
    #[inline(never)]
    fn find_targets(&self, count: usize, vlan: Vlan, scratch: &mut Scratch) -> usize {
        let Scratch { run, destinations, probes, .. } = scratch;
        let (destinations, members, input) =
            (&destinations[..count], &self.policy.members(vlan).all, self.entrance.logical);
        self.memory.table.reader().probe(destinations, vlan, probes);
        let targets = run.ports[run.frames..].iter_mut().zip(&mut run.outputs[run.frames..]);
        let frames = destinations.iter().zip(&*probes).zip(targets);
        for (index, ((&destination, probe), (port, output))) in frames.enumerate() {
            Target { port: *port, output: *output } = match probe.port_of(destination) {
                Some(port) if port != input && members.contains(port) => Target::port(port),
                _ => match self
                    .remote_target(probe.endpoint_of(destination))
                    .or_else(|| self.search(destination, vlan))
                {
                    Some(target) => target,
                    None => return index,
                },
            }
        }
        count
    }

    #[inline(always)]
    fn remote_target(&self, endpoint: Option<Endpoint>) -> Option<Target> {
        let output =
            self.memory.remote.output_of(endpoint.filter(|_| self.entrance.has_uplink)?)?;
        Some(Target { port: self.policy.uplink, output })
    }

    /// The target of a frame whose first probe did not show it.
    #[cold]
    #[inline(never)]
    fn search(&self, destination: Address, vlan: Vlan) -> Option<Target> {
        let (table, input) = (self.memory.table.reader(), self.entrance.logical);
        let target =
            match table.locate(destination, vlan).filter(|_| destination.is_individual())? {
                Location::Port(port) => Target::port(port),
                Location::Endpoint(far) => self.remote_target(Some(far))?,
            };
        (target.port != input && self.policy.members(vlan).all.contains(target.port))
            .then_some(target)
    }
}

/// Has `change` add or remove the tag of each frame that has a bit in `chosen`, and corrects their
/// `lens`. Returns how many frames come before the first that it refuses.
#[inline(never)]
fn retag<F: AsRef<[u8]>>(
    frames: &mut [F],
    lens: &mut [u16],
    mut chosen: u32,
    change: impl Fn(&mut F) -> bool,
) -> usize {
    while chosen != 0 {
        let index = chosen.trailing_zeros() as usize;
        chosen &= chosen - 1;
        if !change(&mut frames[index]) {
            return index;
        }
        lens[index] = frames[index].as_ref().len() as u16;
    }
    lens.len()
}

/// It refuses a frame that would become too short, or that has a second tag.
#[inline(always)]
fn pop_tag<D: FrameStore>(store: &D, frame: &mut D::Frame) -> bool {
    let bytes = frame.as_ref();
    let is_stacked = bytes[ADDRESSES + TAG..HEADER + TAG] == CUSTOMER_TAG.to_be_bytes();
    !is_stacked
        && !(MIN_FRAME..MIN_FRAME + TAG).contains(&bytes.len())
        && rewrite::pop_tag(store, frame)
}
