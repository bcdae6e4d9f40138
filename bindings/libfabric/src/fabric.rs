//! The fabric, and its event queues. The only event is that a group has been joined.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, Weak};

use messages::Failure;

use crate::domain::{self, Domain};
use crate::ffi::{
    Bytes, Closing, Items, Object, Out, Result, Unused, UserContext, ensure, head, lock, table,
};
use crate::progress::{check_wait_object, wait};
use crate::queue::{error_number, explain};
use crate::sys::*;

pub fn open(
    attributes: Items<fi_fabric_attr>,
    out: Out<*mut fid_fabric>,
    context: UserContext,
) -> Result<()> {
    let ops = table!(fi_ops { close: |it: Closing<Object<fid_fabric, ()>>| it.close(|_| Ok(())), }, without bind control ops_open);
    let fabric = fid_fabric {
        fid: head(FI_CLASS_FABRIC, context, ops),
        ops: table!(fi_ops_fabric { domain: domain::open, eq_open: open_events, }, without passive_ep wait_open trywait),
        api_version: attributes.get()?.api_version,
    };
    Object::open(fabric, (), &out);
    Ok(())
}

#[derive(Default)]
pub struct Events {
    pub entries: Mutex<VecDeque<(fi_eq_entry, Option<Failure>)>>,
    /// Those whose endpoints report here. Reading the queue drives them.
    pub domains: Mutex<Vec<Weak<Domain>>>,
}

pub type EventQueue = Object<fid_eq, Arc<Events>>;

fn open_events(
    _: Unused,
    attributes: Items<fi_eq_attr>,
    out: Out<*mut fid_eq>,
    context: UserContext,
) -> Result<()> {
    check_wait_object(attributes.get()?.wait_obj)?;
    let queue = fid_eq {
        fid: head(
            FI_CLASS_EQ,
            context,
            table!(fi_ops { close: |it: Closing<EventQueue>| it.close(|_| Ok(())), }, without bind control ops_open),
        ),
        ops: table!(fi_ops_eq {
            read: |queue: &EventQueue, event: Out<u32>, entry: Bytes, len: usize, flags: u64| read(queue, event, entry, len, 0, flags),
            sread: read,
            readerr: read_error,
            strerror: explain,
        }, without write),
    };
    Object::open(queue, Arc::<Events>::default(), &out);
    Ok(())
}

fn read(
    queue: &EventQueue,
    event: Out<u32>,
    entry: Bytes,
    len: usize,
    timeout: c_int,
    flags: u64,
) -> Result<usize> {
    // A program may ask for only the kind of the event.
    ensure(len == 0 || len >= size_of::<fi_eq_entry>(), FI_ETOOSMALL)?;
    let domains: Vec<_> = lock(&queue.domains).iter().filter_map(Weak::upgrade).collect();
    let attempt = || {
        domains.iter().for_each(|domain| drop(domain.progress()));
        let mut entries = lock(&queue.entries);
        let (first, failure) = *entries.front()?;
        Some(ensure(failure.is_none(), FI_EAVAIL).map(|()| {
            entries.pop_front_if(|_| flags & FI_PEEK == 0);
            event.set(FI_JOIN_COMPLETE);
            if len > 0 {
                entry.cast().set(first);
            }
            len.min(size_of::<fi_eq_entry>())
        }))
    };
    wait(domains.first().map(|it| &**it), timeout, attempt).unwrap_or(Err(FI_EAGAIN))
}

fn read_error(queue: &EventQueue, out: Out<fi_eq_err_entry>, _: Unused) -> Result<usize> {
    let failed = lock(&queue.entries).pop_front_if(|(_, failure)| failure.is_some());
    let Some((fi_eq_entry { fid, context, data }, Some(why))) = failed else {
        return Err(FI_EAGAIN);
    };
    let (err, prov_errno) = error_number(why);
    out.set(fi_eq_err_entry {
        fid,
        context,
        data,
        err,
        prov_errno,
        err_data_size: 0,
        ..*out.get()?
    });
    Ok(size_of::<fi_eq_err_entry>())
}
