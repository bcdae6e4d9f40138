//! Sends, receives, puts and gets. libfabric has many calls for each, and they all come to one here.

use std::ptr::null_mut;

use messages::{Address, Buffer, Confirmation, Receive, Received, Request, Selector, Target};

use crate::attached::{Attached, Context, Side};
use crate::counter::{CounterObject, Trigger};
use crate::domain::{Resources, State};
use crate::endpoint::EndpointObject as Ep;
use crate::ffi::{Bytes, Items, Result, Span, Unused, UserContext, ensure, table};
use crate::info::INJECT_BYTES;
use crate::queue::report;
use crate::sys::*;
use crate::vector::NO_ADDRESS;

/// Where an operation's flags come from.
#[derive(Clone, Copy)]
pub enum Flags {
    /// From its endpoint.
    Usual,
    Given(u64),
    /// It is one of the `inject` calls, whose success is not reported.
    Injected,
}

/// What all operations have.
#[derive(Clone, Copy)]
pub struct Call {
    pub peer: fi_addr_t,
    pub context: UserContext,
    pub flags: Flags,
    pub data: Option<u64>,
}

impl Call {
    pub fn usual(peer: fi_addr_t, context: UserContext) -> Self {
        Self { peer, context, flags: Flags::Usual, data: None }
    }

    pub fn injected(peer: fi_addr_t) -> Self {
        Self { peer, context: null_mut(), flags: Flags::Injected, data: None }
    }

    pub fn given(peer: fi_addr_t, context: UserContext, data: u64, flags: u64) -> Self {
        Self {
            peer,
            context,
            flags: Flags::Given(flags),
            data: (flags & FI_REMOTE_CQ_DATA != 0).then_some(data),
        }
    }

    fn with(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Its flags, and what it is reported with. `kind` has the flags of its completion.
    pub fn resolve(self, side: Side, kind: u64) -> (u64, Context) {
        let always = if side.is_selective { 0 } else { FI_COMPLETION };
        let flags = match self.flags {
            Flags::Usual => side.flags | always,
            Flags::Given(flags) => flags | always,
            Flags::Injected => FI_INJECT,
        };
        (
            flags,
            Context {
                user: self.context,
                flags: kind | flags & FI_COMPLETION,
                subject: null_mut(),
            },
        )
    }
}

/// A copy of `buffer`, if the flags promise that the program may use it again at once.
pub fn keep(buffer: Span, flags: u64) -> Result<Span> {
    if flags & FI_INJECT == 0 {
        return Ok(buffer);
    }
    ensure(buffer.bytes().len() <= INJECT_BYTES, FI_EMSGSIZE)?;
    Ok(Span::Copied((*buffer.bytes()).into()))
}

impl Attached {
    pub fn address(&self, peer: fi_addr_t, resources: &Resources) -> Result<Address> {
        Ok(resources.vectors[self.bindings.vector.ok_or(FI_ENOAV)?].name(peer)?.address)
    }
}

impl Ep {
    /// Runs `act`, and then sends and reports what that has made possible.
    #[inline]
    pub fn operate<T>(
        &self,
        act: impl FnOnce(&mut Attached, &mut Resources) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.domain.lock();
        let State { endpoints, resources, .. } = &mut *state;
        let (outcome, now) =
            (act(&mut endpoints[self.key], resources), self.domain.start.elapsed());
        endpoints[self.key].transmit(now, resources);
        state.fire_triggers(now);
        drop(state);
        // A program may only try again, and never read its queue.
        if matches!(outcome, Err(FI_EAGAIN)) {
            drop(self.domain.progress());
            std::thread::yield_now();
        }
        outcome
    }

    /// Starts an operation, or with `FI_TRIGGER` leaves it to a counter. `prepare` gets its flags.
    #[inline]
    pub fn submit<Make: FnOnce() -> Request<Span> + 'static>(
        &self,
        call: Call,
        kind: u64,
        prepare: impl FnOnce(u64) -> Result<Make>,
    ) -> Result<()> {
        self.operate(|attached, resources| {
            let ((flags, context), to) = (
                call.resolve(attached.bindings.transmit, kind),
                attached.address(call.peer, resources)?,
            );
            ensure(flags & (FI_FENCE | FI_COMMIT_COMPLETE) == 0, FI_EBADFLAGS)?;
            if let Flags::Injected = call.flags
                && let Some(why) = attached.endpoint.failure_of(to)
            {
                return Err(report(why).0 as _);
            }
            if flags & FI_TRIGGER == 0 {
                ensure(attached.endpoint.has_room(to), FI_EAGAIN)?;
                attached.endpoint.post(to, prepare(flags)?(), context);
                return Ok(());
            }
            let fi_triggered_context { event_type, trigger } =
                *Bytes::within(call.context).cast().get()?;
            ensure(event_type == FI_TRIGGER_THRESHOLD, FI_ENOSYS)?;
            // SAFETY: the type of the event says which member the union has.
            let fi_trigger_threshold { cntr, threshold } = unsafe { trigger.threshold };
            let counter = CounterObject::of(cntr.cast(), FI_CLASS_CNTR)
                .filter(|counter| self.shares_domain(counter))
                .ok_or(FI_EINVAL)?;
            let trigger = Trigger {
                threshold: threshold as u64,
                endpoint: self.key,
                to,
                request: Box::new(prepare(flags)?),
                context,
            };
            resources.counters[counter.key].defer(trigger);
            Ok(())
        })
    }

    fn send(&self, buffer: Span, tag: Option<u64>, call: Call) -> Result<()> {
        self.submit(call, FI_SEND | tag.map_or(FI_MSG, |_| FI_TAGGED), |flags| {
            let confirmation = match () {
                () if flags & FI_MATCH_COMPLETE != 0 => Confirmation::Matched,
                () if flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE) != 0 => {
                    Confirmation::Arrived
                }
                () => Confirmation::Sent,
            };
            keep(buffer, flags)
                .map(|buffer| move || Request::Send { buffer, tag, data: call.data, confirmation })
        })
    }

    fn write(&self, buffer: Span, address: u64, key: u64, call: Call) -> Result<()> {
        let target = Target { key, address };
        self.submit(call, FI_RMA | FI_WRITE, |flags| {
            keep(buffer, flags)
                .map(|buffer| move || Request::Write { buffer, target, data: call.data })
        })
    }

    fn read(&self, buffer: Span, address: u64, key: u64, call: Call) -> Result<()> {
        self.submit(call, FI_RMA | FI_READ, |_| {
            Ok(move || Request::Read { buffer, target: Target { key, address } })
        })
    }

    fn receive(&self, buffer: Span, tag: Option<u64>, ignore: u64, call: Call) -> Result<()> {
        self.operate(|attached, resources| {
            let (flags, mut context) = call
                .resolve(attached.bindings.receive, FI_RECV | tag.map_or(FI_MSG, |_| FI_TAGGED));
            let from = (attached.is_directed && call.peer != NO_ADDRESS)
                .then(|| attached.address(call.peer, resources))
                .transpose()?;
            let (selector, claim) = (Selector { from, tag, ignore }, call.context.addr());
            if flags & FI_PEEK != 0 {
                attached.receive(self.domain.start.elapsed(), resources);
                return attached.peek(selector, flags, context, resources);
            }
            context.subject = buffer.start();
            if flags & FI_CLAIM != 0 {
                let buffer = Some(buffer).filter(|_| flags & FI_DISCARD == 0);
                return ensure(
                    attached.endpoint.receive_claimed(
                        claim,
                        buffer.unwrap_or(Span::EMPTY),
                        discarding(context, flags),
                    ),
                    FI_EINVAL,
                );
            }
            let min_free =
                (flags & FI_MULTI_RECV != 0 && tag.is_none()).then_some(attached.min_multi_receive);
            context.flags |= min_free.map_or(0, |_| FI_MULTI_RECV);
            attached.endpoint.receive(Receive { selector, buffer, min_free }, context);
            Ok(())
        })
    }
}

/// A message that is discarded is received into nothing, and this flag keeps that from being an error.
fn discarding(context: Context, flags: u64) -> Context {
    Context { flags: context.flags | flags & FI_DISCARD, ..context }
}

impl Attached {
    fn peek(
        &mut self,
        selector: Selector,
        flags: u64,
        context: Context,
        resources: &mut Resources,
    ) -> Result<()> {
        let (queue, claim) = (self.bindings.receive.queue.ok_or(FI_ENOCQ)?, context.user.addr());
        let found =
            self.endpoint.peek(&selector, (flags & (FI_CLAIM | FI_DISCARD) != 0).then_some(claim));
        if found.is_some() && flags & FI_DISCARD != 0 {
            return ensure(
                self.endpoint.receive_claimed(claim, Span::EMPTY, discarding(context, flags)),
                FI_EINVAL,
            );
        }
        let mut entry = self.bindings.entry(
            context,
            found.unwrap_or(Received { tag: selector.tag, ..Received::default() }),
            resources,
        );
        entry.error = found.is_none().then_some((FI_ENOMSG as _, 0));
        resources.queues[queue].entries.push_back(entry);
        Ok(())
    }
}

type Vector = Items<iovec>;
type Peer = fi_addr_t;

pub fn message_functions() -> *mut fi_ops_msg {
    fn parts(message: &Items<fi_msg>, flags: u64) -> Result<(Span, Call)> {
        let it = message.get()?;
        Ok((
            Span::of_vector(&Items::within(it.msg_iov), it.iov_count)?,
            Call::given(it.addr, it.context, it.data, flags),
        ))
    }
    table!(fi_ops_msg {
        recv: |ep: &Ep, start: Bytes, len: usize, _: Unused, peer: Peer, context: UserContext| ep
            .receive(start.span(len)?, None, 0, Call::usual(peer, context)),
        recvv: |ep: &Ep,
                vector: Vector,
                _: Unused,
                count: usize,
                peer: Peer,
                context: UserContext| ep.receive(
            Span::of_vector(&vector, count)?,
            None,
            0,
            Call::usual(peer, context)
        ),
        recvmsg: |ep: &Ep, message: Items<fi_msg>, flags: u64| parts(&message, flags)
            .and_then(|(buffer, call)| ep.receive(buffer, None, 0, call)),
        send: |ep: &Ep, start: Bytes, len: usize, _: Unused, peer: Peer, context: UserContext| ep
            .send(start.span(len)?, None, Call::usual(peer, context)),
        sendv: |ep: &Ep,
                vector: Vector,
                _: Unused,
                count: usize,
                peer: Peer,
                context: UserContext| ep.send(
            Span::of_vector(&vector, count)?,
            None,
            Call::usual(peer, context)
        ),
        sendmsg: |ep: &Ep, message: Items<fi_msg>, flags: u64| parts(&message, flags)
            .and_then(|(buffer, call)| ep.send(buffer, None, call)),
        inject: |ep: &Ep, start: Bytes, len: usize, peer: Peer| ep.send(
            start.span(len)?,
            None,
            Call::injected(peer)
        ),
        senddata: |ep: &Ep,
                   start: Bytes,
                   len: usize,
                   _: Unused,
                   data: u64,
                   peer: Peer,
                   context: UserContext| ep.send(
            start.span(len)?,
            None,
            Call::usual(peer, context).with(data)
        ),
        injectdata: |ep: &Ep, start: Bytes, len: usize, data: u64, peer: Peer| ep.send(
            start.span(len)?,
            None,
            Call::injected(peer).with(data)
        ),
    })
}

pub fn tagged_functions() -> *mut fi_ops_tagged {
    fn parts(it: &fi_msg_tagged, flags: u64) -> Result<(Span, Call)> {
        // A call that only looks or discards need not have a valid buffer.
        let count = if flags & (FI_PEEK | FI_DISCARD) == 0 { it.iov_count } else { 0 };
        Ok((
            Span::of_vector(&Items::within(it.msg_iov), count)?,
            Call::given(it.addr, it.context, it.data, flags),
        ))
    }
    table!(fi_ops_tagged {
        recv: |ep: &Ep,
               start: Bytes,
               len: usize,
               _: Unused,
               peer: Peer,
               tag: u64,
               ignore: u64,
               context: UserContext| ep.receive(
            start.span(len)?,
            Some(tag),
            ignore,
            Call::usual(peer, context)
        ),
        recvv: |ep: &Ep,
                vector: Vector,
                _: Unused,
                count: usize,
                peer: Peer,
                tag: u64,
                ignore: u64,
                context: UserContext| ep.receive(
            Span::of_vector(&vector, count)?,
            Some(tag),
            ignore,
            Call::usual(peer, context)
        ),
        recvmsg: |ep: &Ep, message: Items<fi_msg_tagged>, flags: u64| {
            let message = message.get()?;
            parts(message, flags).and_then(|(buffer, call)| {
                ep.receive(buffer, Some(message.tag), message.ignore, call)
            })
        },
        send: |ep: &Ep,
               start: Bytes,
               len: usize,
               _: Unused,
               peer: Peer,
               tag: u64,
               context: UserContext| ep.send(
            start.span(len)?,
            Some(tag),
            Call::usual(peer, context)
        ),
        sendv: |ep: &Ep,
                vector: Vector,
                _: Unused,
                count: usize,
                peer: Peer,
                tag: u64,
                context: UserContext| ep.send(
            Span::of_vector(&vector, count)?,
            Some(tag),
            Call::usual(peer, context)
        ),
        sendmsg: |ep: &Ep, message: Items<fi_msg_tagged>, flags: u64| {
            let message = message.get()?;
            parts(message, flags)
                .and_then(|(buffer, call)| ep.send(buffer, Some(message.tag), call))
        },
        inject: |ep: &Ep, start: Bytes, len: usize, peer: Peer, tag: u64| ep.send(
            start.span(len)?,
            Some(tag),
            Call::injected(peer)
        ),
        senddata: |ep: &Ep,
                   start: Bytes,
                   len: usize,
                   _: Unused,
                   data: u64,
                   peer: Peer,
                   tag: u64,
                   context: UserContext| ep.send(
            start.span(len)?,
            Some(tag),
            Call::usual(peer, context).with(data)
        ),
        injectdata: |ep: &Ep, start: Bytes, len: usize, data: u64, peer: Peer, tag: u64| ep.send(
            start.span(len)?,
            Some(tag),
            Call::injected(peer).with(data)
        ),
    })
}

pub fn memory_functions() -> *mut fi_ops_rma {
    fn start(
        operation: fn(&Ep, Span, u64, u64, Call) -> Result<()>,
        ep: &Ep,
        it: &fi_msg_rma,
        flags: u64,
    ) -> Result<()> {
        let (buffer, remote) = (
            Span::of_vector(&Items::within(it.msg_iov), it.iov_count)?,
            *Items::within(it.rma_iov).get()?,
        );
        ensure(it.rma_iov_count == 1 && remote.len >= buffer.bytes().len(), FI_EINVAL)?;
        operation(
            ep,
            buffer,
            remote.addr,
            remote.key,
            Call::given(it.addr, it.context, it.data, flags),
        )
    }
    table!(fi_ops_rma {
        read: |ep: &Ep,
               start: Bytes,
               len: usize,
               _: Unused,
               peer: Peer,
               address: u64,
               key: u64,
               context: UserContext| ep.read(
            start.span(len)?,
            address,
            key,
            Call::usual(peer, context)
        ),
        readv: |ep: &Ep,
                vector: Vector,
                _: Unused,
                count: usize,
                peer: Peer,
                address: u64,
                key: u64,
                context: UserContext| ep.read(
            Span::of_vector(&vector, count)?,
            address,
            key,
            Call::usual(peer, context)
        ),
        readmsg: |ep: &Ep, message: Items<fi_msg_rma>, flags: u64| start(
            Ep::read,
            ep,
            message.get()?,
            flags
        ),
        write: |ep: &Ep,
                start: Bytes,
                len: usize,
                _: Unused,
                peer: Peer,
                address: u64,
                key: u64,
                context: UserContext| ep.write(
            start.span(len)?,
            address,
            key,
            Call::usual(peer, context)
        ),
        writev: |ep: &Ep,
                 vector: Vector,
                 _: Unused,
                 count: usize,
                 peer: Peer,
                 address: u64,
                 key: u64,
                 context: UserContext| ep.write(
            Span::of_vector(&vector, count)?,
            address,
            key,
            Call::usual(peer, context)
        ),
        writemsg: |ep: &Ep, message: Items<fi_msg_rma>, flags: u64| start(
            Ep::write,
            ep,
            message.get()?,
            flags
        ),
        inject: |ep: &Ep, start: Bytes, len: usize, peer: Peer, address: u64, key: u64| ep.write(
            start.span(len)?,
            address,
            key,
            Call::injected(peer)
        ),
        writedata: |ep: &Ep,
                    start: Bytes,
                    len: usize,
                    _: Unused,
                    data: u64,
                    peer: Peer,
                    address: u64,
                    key: u64,
                    context: UserContext| ep.write(
            start.span(len)?,
            address,
            key,
            Call::usual(peer, context).with(data)
        ),
        injectdata: |ep: &Ep,
                     start: Bytes,
                     len: usize,
                     data: u64,
                     peer: Peer,
                     address: u64,
                     key: u64| ep.write(
            start.span(len)?,
            address,
            key,
            Call::injected(peer).with(data)
        ),
    })
}
