//! Opening, binding and closing an endpoint.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use messages::{Endpoint, Failure};
use rings::Channel;

use crate::attached::{Attached, Bindings, COUNTED, Side};
use crate::counter::CounterObject;
use crate::domain::{DomainObject, Member};
use crate::fabric::EventQueue;
use crate::ffi::{
    Bytes, Closing, Items, Object, Out, Result, Unused, UserContext, ensure, head, lock, table,
};
use crate::info::{attribute, job, socket};
use crate::progress::wait;
use crate::queue::QueueObject;
use crate::sys::*;
use crate::vector::VectorObject;
use crate::{atomic, collective, transfer};

const MIN_MULTI_RECEIVE: usize = 64;

pub type EndpointObject = Object<fid_ep, Member>;

pub fn open(
    domain: &DomainObject,
    info: Items<fi_info>,
    out: Out<*mut fid_ep>,
    context: UserContext,
) -> Result<()> {
    let (info, path) = (info.get()?, socket());
    let (attributes, receive) = (attribute(info.ep_attr), attribute(info.rx_attr));
    let job =
        job(attributes.auth_key, attributes.auth_key_size).unwrap_or_else(|| domain.job.clone());
    let (channel, terms) = Channel::attach(&path, &job).map_err(|error| {
        // A number could not name the limit that was met, and MPI libraries show nothing else.
        eprintln!("osmosis: cannot attach to the switch at {}: {error}", path.display());
        error.raw_os_error().map_or(FI_ENOSPC, |number| number as u32)
    })?;
    let side = |flags| Side { flags, ..Side::default() };
    let attached = Attached {
        endpoint: Endpoint::new(terms),
        channel,
        job,
        bindings: Bindings {
            transmit: side(attribute(info.tx_attr).op_flags),
            receive: side(receive.op_flags),
            ..Bindings::default()
        },
        is_directed: (info.caps | receive.caps) & FI_DIRECTED_RECV != 0,
        min_multi_receive: MIN_MULTI_RECEIVE,
        is_connected: true,
        is_held: false,
        check_at: Duration::ZERO,
    };
    let head = fid_ep {
        fid: head(
            FI_CLASS_EP,
            context,
            table!(fi_ops { close: close, bind: bind, control: control, }, without ops_open),
        ),
        ops: table!(fi_ops_ep { cancel: cancel, getopt: get_option, setopt: set_option, }, without tx_ctx rx_ctx rx_size_left tx_size_left),
        cm: table!(fi_ops_cm { getname: get_name, join: collective::join, }, without setname getpeer connect listen accept reject shutdown),
        msg: transfer::message_functions(),
        tagged: transfer::tagged_functions(),
        rma: transfer::memory_functions(),
        atomic: atomic::functions(),
        collective: collective::functions(),
    };
    domain.add(head, &out, |state| state.endpoints.insert(attached))
}

/// It first waits until the switch has all that was injected, or the peers for that have ended.
fn close(endpoint: Closing<EndpointObject>) -> Result<()> {
    endpoint.close(|Object { inner: Member { domain, key }, .. }| {
        wait(Some(domain), -1, || {
            domain.progress().endpoints[*key].endpoint.is_flushed().then_some(())
        });
        let mut state = domain.lock();
        state
            .resources
            .counters
            .iter_mut()
            .for_each(|(_, counter)| counter.triggers.retain(|it| it.endpoint != *key));
        // A sleeping thread or a child of the program may have the socket too.
        state.endpoints.remove(*key).channel.socket.shut_down();
        Ok(())
    })
}

fn bind(endpoint: &EndpointObject, other: *mut fid, flags: u64) -> Result<()> {
    let bindings = &mut endpoint.domain.lock().endpoints[endpoint.key].bindings;
    let key = |member: &Member| {
        ensure(endpoint.shares_domain(member), FI_EDOMAIN).map(|()| Some(member.key))
    };
    if let Some(queue) = QueueObject::of(other, FI_CLASS_CQ) {
        for (_, side) in [(FI_TRANSMIT, &mut bindings.transmit), (FI_RECV, &mut bindings.receive)]
            .into_iter()
            .filter(|(way, _)| flags & way != 0)
        {
            (side.queue, side.is_selective) = (key(queue)?, flags & FI_SELECTIVE_COMPLETION != 0);
        }
    } else if let Some(counter) = CounterObject::of(other, FI_CLASS_CNTR) {
        for (_, bound) in
            COUNTED.iter().zip(&mut bindings.counters).filter(|&(kind, _)| flags & kind != 0)
        {
            *bound = key(counter)?;
        }
    } else if let Some(events) = EventQueue::of(other, FI_CLASS_EQ) {
        lock(&events.domains).push(Arc::downgrade(&endpoint.domain));
        bindings.events = Some(events.inner.clone());
    } else {
        bindings.vector = key(VectorObject::of(other, FI_CLASS_AV).ok_or(FI_EINVAL)?)?;
    }
    Ok(())
}

fn control(endpoint: &EndpointObject, command: c_int, argument: Bytes) -> Result<()> {
    let (bindings, flags) =
        (&mut endpoint.domain.lock().endpoints[endpoint.key].bindings, argument.cast::<u64>());
    let side = match command as u32 {
        FI_ENABLE => return ensure(bindings.vector.is_some(), FI_ENOAV),
        FI_GETOPSFLAG | FI_SETOPSFLAG => match flags.get()? & (FI_TRANSMIT | FI_RECV) {
            FI_TRANSMIT => &mut bindings.transmit,
            FI_RECV => &mut bindings.receive,
            _ => return Err(FI_EINVAL),
        },
        _ => return Err(FI_ENOSYS),
    };
    match command as u32 {
        FI_GETOPSFLAG => flags.set(side.flags),
        _ => side.flags = flags.get()? & !(FI_TRANSMIT | FI_RECV),
    }
    Ok(())
}

/// Only a receive that has not been matched can be taken back. For any other operation this does nothing.
fn cancel(endpoint: &EndpointObject, context: UserContext) -> Result<()> {
    endpoint.operate(|attached, _| {
        let mut is_found = false;
        attached.endpoint.cancel_where(Failure::Cancelled, |_, posted| {
            posted.user == context && !std::mem::replace(&mut is_found, true)
        });
        Ok(())
    })
}

fn check_option(level: c_int, name: c_int) -> Result<()> {
    ensure((level as u32, name as u32) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), FI_ENOPROTOOPT)
}

fn get_option(
    endpoint: &EndpointObject,
    level: c_int,
    name: c_int,
    out: Bytes,
    room: Out<usize>,
) -> Result<()> {
    check_option(level, name)?;
    ensure(
        out.fill(
            &room,
            &endpoint.domain.lock().endpoints[endpoint.key].min_multi_receive.to_ne_bytes(),
        )?,
        FI_ETOOSMALL,
    )
}

fn set_option(
    endpoint: &EndpointObject,
    level: c_int,
    name: c_int,
    value: Bytes,
    _: Unused,
) -> Result<()> {
    check_option(level, name)?;
    endpoint.domain.lock().endpoints[endpoint.key].min_multi_receive = *value.cast().get()?;
    Ok(())
}

fn get_name(endpoint: &EndpointObject, out: Bytes, room: Out<usize>) -> Result<()> {
    ensure(
        out.fill(
            &room,
            &endpoint.domain.lock().endpoints[endpoint.key].endpoint.terms().name.to_bytes(),
        )?,
        FI_ETOOSMALL,
    )
}
