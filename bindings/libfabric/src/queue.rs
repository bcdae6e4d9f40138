//! Completion queues. They grow as needed, so none overruns.

use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int};
use std::sync::Once;

use messages::Failure;

use crate::domain::{DomainObject, Member};
use crate::ffi::{
    Bytes, Closing, Items, Object, Out, Result, Unused, UserContext, ensure, head, table,
};
use crate::progress::{check_wait_object, wait};
use crate::sys::*;

/// Each failure, with libfabric's number for it and its explanation. Its place here is its `prov_errno`, less one.
const FAILURES: [(Failure, u32, &CStr); 8] = [
    (Failure::Unreachable, FI_EHOSTUNREACH, c"the peer has ended, or a switch between the two has"),
    (Failure::OtherJob, FI_EACCES, c"the peer is in another job. Give all the same FI_OSMOSIS_JOB"),
    (
        Failure::WrongKey,
        FI_EKEYREJECTED,
        c"the peer has no memory of that key that allows this access",
    ),
    (
        Failure::OutOfBounds,
        FI_EACCES,
        c"the access does not lie within the peer's registered memory",
    ),
    (Failure::Malformed, FI_EIO, c"one of the two endpoints has broken the protocol"),
    (
        Failure::Lost,
        FI_ECONNRESET,
        c"frames between the two were lost. `osmosis show drops` says where",
    ),
    (Failure::Mismatch, FI_EINVAL, c"the members of the group have called different collectives"),
    (Failure::Cancelled, FI_ECANCELED, c"the operation was cancelled"),
];

/// The `err` and the `prov_errno` of a failure.
pub fn error_number(why: Failure) -> (c_int, c_int) {
    let place = FAILURES.iter().position(|failure| failure.0 == why).expect("each is listed");
    (FAILURES[place].1 as c_int, place as c_int + 1)
}

/// The same, and prints the first failure of a peer of each kind, since MPI libraries do not show the reason.
pub fn report(why: Failure) -> (c_int, c_int) {
    static TOLD: [Once; FAILURES.len()] = [const { Once::new() }; _];
    let numbers @ (_, place) = error_number(why);
    if !matches!(why, Failure::Cancelled | Failure::WrongKey | Failure::OutOfBounds) {
        let place = place as usize - 1;
        TOLD[place].call_once(|| eprintln!("osmosis: {}", FAILURES[place].2.to_string_lossy()));
    }
    numbers
}

pub fn explain(
    _: Unused,
    number: c_int,
    _: Unused,
    buffer: Out<c_char>,
    len: usize,
) -> *const c_char {
    let failure =
        usize::try_from(number).ok().and_then(|number| FAILURES.get(number.checked_sub(1)?));
    let text = failure.map_or(c"the provider has nothing to add", |failure| failure.2);
    let fitting = text.to_bytes().iter().take(len.saturating_sub(1)).chain((len > 0).then_some(&0));
    fitting.enumerate().for_each(|(nth, &letter)| buffer.set_nth(nth, letter as c_char));
    text.as_ptr()
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub entry: fi_cq_tagged_entry,
    pub source: fi_addr_t,
    pub excess: usize,
    /// Its `err` and `prov_errno`.
    pub error: Option<(c_int, c_int)>,
}

pub struct Queue {
    pub entries: VecDeque<Entry>,
    format: fi_cq_format,
    /// Whether the last read found nothing.
    was_empty: bool,
    is_signalled: bool,
}

impl Queue {
    /// `None` if it is empty.
    fn read(
        &mut self,
        out: &Bytes,
        count: usize,
        sources: &Out<fi_addr_t>,
    ) -> Option<Result<usize>> {
        if self.entries.front()?.error.is_some() {
            return Some(Err(FI_EAVAIL));
        }
        let count =
            self.entries.iter().take(count).take_while(|entry| entry.error.is_none()).count();
        for (nth, Entry { entry, source, .. }) in self.entries.drain(..count).enumerate() {
            let fi_cq_tagged_entry { op_context, flags, len, buf, data, .. } = entry;
            match self.format {
                FI_CQ_FORMAT_TAGGED => out.cast().set_nth(nth, entry),
                FI_CQ_FORMAT_DATA => {
                    out.cast().set_nth(nth, fi_cq_data_entry { op_context, flags, len, buf, data })
                }
                FI_CQ_FORMAT_MSG => {
                    out.cast().set_nth(nth, fi_cq_msg_entry { op_context, flags, len })
                }
                _ => out.cast().set_nth(nth, fi_cq_entry { op_context }),
            }
            sources.set_nth(nth, source);
        }
        Some(Ok(count))
    }
}

pub type QueueObject = Object<fid_cq, Member>;

pub fn open(
    domain: &DomainObject,
    attributes: Items<fi_cq_attr>,
    out: Out<*mut fid_cq>,
    context: UserContext,
) -> Result<()> {
    let &fi_cq_attr { format, wait_obj, .. } = attributes.get()?;
    check_wait_object(wait_obj)?;
    ensure(format <= FI_CQ_FORMAT_TAGGED, FI_ENOSYS)?;
    let head = fid_cq {
        fid: head(
            FI_CLASS_CQ,
            context,
            table!(fi_ops { close: close, }, without bind control ops_open),
        ),
        ops: table!(fi_ops_cq {
            read: |queue: &QueueObject, out: Bytes, count: usize| read(
                queue,
                out,
                count,
                Out::within(std::ptr::null())
            ),
            readfrom: read,
            readerr: read_error,
            sread: |queue: &QueueObject, out: Bytes, count: usize, _: Unused, timeout: c_int| {
                wait_and_read(queue, out, count, Out::within(std::ptr::null()), Unused, timeout)
            },
            sreadfrom: wait_and_read,
            signal: signal,
            strerror: explain,
        }),
    };
    domain.add(head, &out, |state| {
        state.resources.queues.insert(Queue {
            entries: VecDeque::new(),
            format,
            was_empty: false,
            is_signalled: false,
        })
    })
}

fn close(queue: Closing<QueueObject>) -> Result<()> {
    queue.close(|queue| {
        let mut state = queue.domain.lock();
        let mut sides =
            state.endpoints.iter().flat_map(|(_, it)| [it.bindings.transmit, it.bindings.receive]);
        ensure(sides.all(|side| side.queue != Some(queue.key)), FI_EBUSY)?;
        drop(sides);
        state.resources.queues.remove(queue.key);
        Ok(())
    })
}

fn read(object: &QueueObject, out: Bytes, count: usize, sources: Out<fi_addr_t>) -> Result<usize> {
    let mut state = object.domain.progress();
    let queue = &mut state.resources.queues[object.key];
    let found = queue.read(&out, count, &sources);
    // A program reads until there is nothing left before it acts, so only a second empty read shows that it waits.
    let is_waiting = std::mem::replace(&mut queue.was_empty, found.is_none()) && found.is_none();
    drop(state);
    if is_waiting {
        std::thread::yield_now();
    }
    found.unwrap_or(Err(FI_EAGAIN))
}

fn wait_and_read(
    object: &QueueObject,
    out: Bytes,
    count: usize,
    sources: Out<fi_addr_t>,
    _: Unused,
    timeout: c_int,
) -> Result<usize> {
    let attempt = || {
        let queue = &mut object.domain.progress().resources.queues[object.key];
        queue
            .read(&out, count, &sources)
            .or_else(|| std::mem::take(&mut queue.is_signalled).then_some(Err(FI_ECANCELED)))
    };
    wait(Some(&object.domain), timeout, attempt).unwrap_or(Err(FI_EAGAIN))
}

fn signal(queue: &QueueObject) -> Result<()> {
    queue.domain.lock().resources.queues[queue.key].is_signalled = true;
    Ok(())
}

fn read_error(queue: &QueueObject, out: Out<fi_cq_err_entry>, _: Unused) -> Result<usize> {
    let failed = queue.domain.lock().resources.queues[queue.key]
        .entries
        .pop_front_if(|entry| entry.error.is_some());
    let Some(Entry { entry, excess: olen, error: Some((err, prov_errno)), .. }) = failed else {
        return Err(FI_EAGAIN);
    };
    let fi_cq_tagged_entry { op_context, flags, len, buf, data, tag } = entry;
    out.set(fi_cq_err_entry {
        op_context,
        flags,
        len,
        buf,
        data,
        tag,
        olen,
        err,
        prov_errno,
        err_data_size: 0,
        ..*out.get()?
    });
    Ok(1)
}
