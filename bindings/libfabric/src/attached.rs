//! An endpoint at work: its frames go through its rings, and its events to its queues and counters.

use std::sync::Arc;
use std::time::Duration;

use messages::{Access, Completion, Endpoint, Event, Received};
use rings::Channel;

use crate::domain::Resources;
use crate::fabric::Events;
use crate::ffi::{Span, UserContext, lock};
use crate::queue::{Entry, report};
use crate::region::finder;
use crate::sys::*;
use crate::vector::NO_ADDRESS;

/// Frames that are read in one turn. Their credits then go out before more are read.
const BURST: usize = 64;
/// A long run of frames is shown to the switch in parts of this size, so that both work at once.
const PART_BYTES: usize = 16 << 10;
/// How often it looks whether the switch is still there.
const CHECK_PERIOD: Duration = Duration::from_millis(100);
/// What a counter can be bound for.
pub const COUNTED: [u64; 6] =
    [FI_SEND, FI_RECV, FI_READ, FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE];

/// What an operation is reported with.
#[derive(Clone, Copy)]
pub struct Context {
    pub user: UserContext,
    /// Those of its completion, and `FI_COMPLETION` if a success is to have one. A join has `FI_MULTICAST`.
    pub flags: u64,
    /// The start of a receive's buffer, or the handle of a group that is being joined.
    pub subject: *mut std::ffi::c_void,
}

/// One direction of an endpoint.
#[derive(Clone, Copy, Default)]
pub struct Side {
    pub queue: Option<usize>,
    pub is_selective: bool,
    /// For the calls that take no flags.
    pub flags: u64,
}

#[derive(Default)]
pub struct Bindings {
    pub transmit: Side,
    pub receive: Side,
    /// For each of [`COUNTED`].
    pub counters: [Option<usize>; COUNTED.len()],
    pub vector: Option<usize>,
    pub events: Option<Arc<Events>>,
}

pub struct Attached {
    pub endpoint: Endpoint<Span, Context>,
    pub channel: Channel,
    pub job: Vec<u8>,
    pub bindings: Bindings,
    /// Whether a receive may name its sender.
    pub is_directed: bool,
    pub min_multi_receive: usize,
    pub is_connected: bool,
    /// Whether it has frames that its ring had no room for.
    pub is_held: bool,
    pub check_at: Duration,
}

impl Attached {
    #[inline]
    pub fn receive(&mut self, now: Duration, resources: &Resources) {
        let (regions, mut is_connected) =
            (finder(&resources.regions, &self.job), self.is_connected);
        for _ in 0..BURST {
            match self.channel.consumer.peek() {
                // SAFETY: the switch leaves a frame alone until it is released.
                Ok(Some(record)) => unsafe {
                    record.read_in_place(|frame| self.endpoint.handle_frame(frame, &regions))
                },
                Ok(None) if now >= self.check_at => {
                    (is_connected, self.check_at) =
                        (self.channel.socket.listen(false), now + CHECK_PERIOD);
                }
                Ok(None) => break,
                Err(_) => is_connected = false,
            }
        }
        self.channel.consumer.release();
        self.channel.consumer.note_cpu();
        if self.is_connected && !is_connected {
            self.is_connected = false;
            self.channel.socket.shut_down();
            self.endpoint.disconnect();
        }
    }

    /// Sends what can be sent, and reports what has ended.
    #[inline]
    pub fn transmit(&mut self, now: Duration, resources: &mut Resources) {
        let send = |parts: [&[u8]; 2]| {
            if self.channel.producer.unpublished() >= PART_BYTES {
                self.channel.publish();
            }
            self.channel.producer.push(parts)
        };
        self.is_held =
            !self.endpoint.poll_transmit(now, &finder(&resources.regions, &self.job), send);
        self.channel.publish();
        while let Some(event) = self.endpoint.poll_event() {
            match event {
                Event::Completed(completion) => self.bindings.complete(completion, resources),
                Event::Accessed(access) => self.bindings.note_access(access, resources),
            }
        }
    }
}

impl Bindings {
    fn count(&self, flags: u64, is_success: bool, resources: &mut Resources) {
        let counters = COUNTED.iter().zip(self.counters).filter(|&(kind, _)| flags & kind != 0);
        counters
            .filter_map(|(_, counter)| counter)
            .for_each(|counter| resources.counters[counter].count(is_success));
    }

    /// An entry for what has come from a peer.
    pub fn entry(&self, context: Context, received: Received, resources: &Resources) -> Entry {
        let Received { from, tag, data, offset, len, excess } = received;
        let (len, excess) =
            if context.flags & FI_DISCARD == 0 { (len, excess) } else { (len + excess, 0) };
        let entry = fi_cq_tagged_entry {
            op_context: context.user,
            flags: context.flags & !(FI_COMPLETION | FI_DISCARD)
                | data.map_or(0, |_| FI_REMOTE_CQ_DATA),
            len,
            buf: context.subject.wrapping_byte_add(offset),
            data: data.unwrap_or(0),
            tag: tag.unwrap_or(0),
        };
        let source = self.vector.and_then(|vector| resources.vectors[vector].index_of(from));
        Entry {
            entry,
            source: source.unwrap_or(NO_ADDRESS),
            excess,
            error: (excess > 0).then_some((FI_ETRUNC as _, 0)),
        }
    }

    fn complete(
        &self,
        Completion { context, outcome, received, is_last }: Completion<Context>,
        resources: &mut Resources,
    ) {
        if context.flags & FI_MULTICAST != 0 {
            let entry = fi_eq_entry { fid: context.subject.cast(), context: context.user, data: 0 };
            return self
                .events
                .iter()
                .for_each(|events| lock(&events.entries).push_back((entry, outcome.err())));
        }
        let flags = if is_last { context.flags } else { context.flags & !FI_MULTI_RECV };
        let mut entry =
            self.entry(Context { flags, ..context }, received.unwrap_or_default(), resources);
        entry.error = outcome.err().map(report).or(entry.error);
        // A collective counts as a send.
        let kind = if flags & FI_COLLECTIVE != 0 { FI_SEND } else { flags };
        self.count(kind, entry.error.is_none(), resources);
        let side = if flags & FI_RECV != 0 { self.receive } else { self.transmit };
        // Open MPI crashes on an error without a context, as an `inject` has. The next call for that peer fails instead.
        let is_error_told =
            entry.error.is_some() && !(context.user.is_null() && flags & FI_SEND != 0);
        if let Some(queue) =
            side.queue.filter(|_| flags & (FI_COMPLETION | FI_MULTI_RECV) != 0 || is_error_told)
        {
            resources.queues[queue].entries.push_back(entry);
        }
    }

    fn note_access(
        &self,
        Access { from, key, len, is_read, is_atomic, data }: Access,
        resources: &mut Resources,
    ) {
        let way = if is_read { FI_REMOTE_READ } else { FI_REMOTE_WRITE };
        self.count(way, true, resources);
        if let Some((counter, _)) = resources
            .regions
            .get(&key)
            .and_then(|region| region.counter)
            .filter(|(_, ways)| ways & way != 0)
        {
            resources.counters[counter].count(true);
        }
        if let Some(queue) = self.receive.queue.filter(|_| data.is_some()) {
            let (flags, nothing) =
                (way | if is_atomic { FI_ATOMIC } else { FI_RMA }, std::ptr::null_mut());
            let entry = self.entry(
                Context { user: nothing, flags, subject: nothing },
                Received { from, data, len, ..Received::default() },
                resources,
            );
            resources.queues[queue].entries.push_back(entry);
        }
    }
}
