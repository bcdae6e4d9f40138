//! Counters, and the operations that wait for them, as Elan's events and their chained operations do.

use std::collections::VecDeque;
use std::ffi::c_int;

use messages::{Address, Request};

use crate::attached::Context;
use crate::domain::{DomainObject, Member};
use crate::ffi::{Closing, Items, Object, Out, Result, Span, UserContext, ensure, head, table};
use crate::progress::{check_wait_object, wait};
use crate::sys::*;

/// An operation that starts when a counter reaches `threshold`. Its buffers are read only then.
pub struct Trigger {
    pub threshold: u64,
    pub endpoint: usize,
    pub to: Address,
    pub request: Box<dyn FnOnce() -> Request<Span>>,
    pub context: Context,
}

#[derive(Default)]
pub struct Counter {
    successes: u64,
    errors: u64,
    /// The successes that the program last read, and the errors that it has been told of.
    seen: [u64; 2],
    /// In the order of their thresholds, and then of their posting.
    pub triggers: VecDeque<Trigger>,
}

impl Counter {
    pub fn count(&mut self, is_success: bool) {
        let count = if is_success { &mut self.successes } else { &mut self.errors };
        *count = count.wrapping_add(1);
    }

    pub fn defer(&mut self, trigger: Trigger) {
        self.triggers.insert(
            self.triggers.partition_point(|other| other.threshold <= trigger.threshold),
            trigger,
        );
    }

    pub fn take_due(&mut self) -> Option<Trigger> {
        self.triggers.pop_front_if(|trigger| trigger.threshold <= self.successes)
    }
}

pub type CounterObject = Object<fid_cntr, Member>;

pub fn open(
    domain: &DomainObject,
    attributes: Items<fi_cntr_attr>,
    out: Out<*mut fid_cntr>,
    context: UserContext,
) -> Result<()> {
    check_wait_object(attributes.get()?.wait_obj)?;
    ensure(attributes.get()?.events == FI_CNTR_EVENTS_COMP, FI_ENOSYS)?;
    let head = fid_cntr {
        fid: head(
            FI_CLASS_CNTR,
            context,
            table!(fi_ops { close: close, }, without bind control ops_open),
        ),
        ops: table!(fi_ops_cntr {
            read: read,
            readerr: read_errors,
            add: |object: &CounterObject, more: u64| change(object, |it| it.successes =
                it.successes.wrapping_add(more)),
            set: |object: &CounterObject, value: u64| change(object, |it| it.successes = value),
            adderr: |object: &CounterObject, more: u64| change(object, |it| it.errors =
                it.errors.wrapping_add(more)),
            seterr: |object: &CounterObject, value: u64| change(object, |it| (
                it.errors, it.seen[1]
            ) = (value, value)),
            wait: wait_for,
        }),
    };
    domain.add(head, &out, |state| state.resources.counters.insert(Counter::default()))
}

fn close(counter: Closing<CounterObject>) -> Result<()> {
    counter.close(|counter| {
        let mut state = counter.domain.lock();
        ensure(
            state
                .endpoints
                .iter()
                .all(|(_, it)| !it.bindings.counters.contains(&Some(counter.key))),
            FI_EBUSY,
        )?;
        state
            .resources
            .regions
            .values_mut()
            .for_each(|region| _ = region.counter.take_if(|(key, _)| *key == counter.key));
        state.resources.counters.remove(counter.key);
        Ok(())
    })
}

fn read(object: &CounterObject) -> u64 {
    let mut state = object.domain.progress();
    let Counter { successes, ref mut seen, .. } = state.resources.counters[object.key];
    let is_waiting = std::mem::replace(&mut seen[0], successes) == successes;
    drop(state);
    if is_waiting {
        std::thread::yield_now();
    }
    successes
}

fn read_errors(object: &CounterObject) -> u64 {
    let counter = &mut object.domain.progress().resources.counters[object.key];
    counter.seen[1] = counter.errors;
    counter.errors
}

fn change(object: &CounterObject, edit: impl FnOnce(&mut Counter)) -> Result<()> {
    let mut state = object.domain.lock();
    edit(&mut state.resources.counters[object.key]);
    state.fire_triggers(object.domain.start.elapsed());
    Ok(())
}

/// An error that came before the call ends it too, since the domain's thread may have been quicker than the program.
fn wait_for(object: &CounterObject, threshold: u64, timeout: c_int) -> Result<()> {
    let attempt = || match &mut object.domain.progress().resources.counters[object.key] {
        counter if counter.successes >= threshold => Some(Ok(())),
        counter => (std::mem::replace(&mut counter.seen[1], counter.errors) != counter.errors)
            .then_some(Err(FI_EAVAIL)),
    };
    wait(Some(&object.domain), timeout, attempt).unwrap_or(Err(FI_ETIMEDOUT))
}
