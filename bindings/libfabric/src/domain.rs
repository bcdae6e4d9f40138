//! A domain, which holds all of its objects under one lock.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Instant;

use fnv::FnvHashMap;
use slab::Slab;

use crate::attached::Attached;
use crate::counter::{self, Counter};
use crate::ffi::{
    Closing, Items, Object, Out, Result, Unused, UserContext, ensure, head, lock, table,
};
use crate::info::{attribute, default_job, job};
use crate::queue::{self, Queue};
use crate::region::{self, Registered};
use crate::sys::*;
use crate::vector::{self, Vector};
use crate::{atomic, collective, endpoint, progress};

/// What an endpoint reports to.
#[derive(Default)]
pub struct Resources {
    pub queues: Slab<Queue>,
    pub counters: Slab<Counter>,
    pub vectors: Slab<Vector>,
    pub regions: FnvHashMap<u64, Registered>,
}

#[derive(Default)]
pub struct State {
    pub endpoints: Slab<Attached>,
    pub resources: Resources,
    /// Whether the program has driven it since its thread last looked.
    pub is_attended: bool,
    pub is_closed: bool,
}

// SAFETY: its pointers are the program's buffers and contexts, which libfabric lets any thread use.
unsafe impl Send for State {}

pub struct Domain {
    state: Mutex<State>,
    pub start: Instant,
    /// The key of its endpoints and regions, unless they have their own.
    pub job: Vec<u8>,
    /// Whether regions are known by their virtual addresses, and get their keys from the provider.
    pub has_basic_regions: bool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Domain {
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

/// An object's place in its domain's [`State`].
pub struct Member {
    pub domain: Arc<Domain>,
    pub key: usize,
}

impl Member {
    pub fn shares_domain(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.domain, &other.domain)
    }
}

pub type DomainObject = Object<fid_domain, Arc<Domain>>;

impl DomainObject {
    /// Puts an object into the state with `insert`, and gives the program a handle on it.
    pub fn add<F>(
        &self,
        head: F,
        out: &Out<*mut F>,
        insert: impl FnOnce(&mut State) -> usize,
    ) -> Result<()> {
        let key = insert(&mut self.lock());
        Object::open(head, Member { domain: self.inner.clone(), key }, out);
        Ok(())
    }
}

pub fn open(
    _: Unused,
    info: Items<fi_info>,
    out: Out<*mut fid_domain>,
    context: UserContext,
) -> Result<()> {
    let (attributes, of_endpoint) =
        (attribute(info.get()?.domain_attr), attribute(info.get()?.ep_attr));
    let key = job(attributes.auth_key, attributes.auth_key_size)
        .or_else(|| job(of_endpoint.auth_key, of_endpoint.auth_key_size));
    let domain = Arc::new(Domain {
        state: Mutex::default(),
        start: Instant::now(),
        job: key.unwrap_or_else(default_job),
        has_basic_regions: attributes.mr_mode as u32 == FI_MR_BASIC,
        thread: Mutex::default(),
    });
    if attributes.data_progress != FI_PROGRESS_MANUAL {
        *lock(&domain.thread) =
            Some(progress::start_thread(domain.clone()).map_err(|_| FI_ENOMEM)?);
    }
    let head = fid_domain {
        fid: head(
            FI_CLASS_DOMAIN,
            context,
            table!(fi_ops { close: close, }, without bind control ops_open),
        ),
        ops: table!(fi_ops_domain {
            av_open: vector::open,
            cq_open: queue::open,
            endpoint: endpoint::open,
            cntr_open: counter::open,
            query_atomic: atomic::query,
            query_collective: collective::query,
        }, without scalable_ep poll_open stx_ctx srx_ctx),
        mr: region::functions(),
    };
    Object::open(head, domain, &out);
    Ok(())
}

fn close(domain: Closing<DomainObject>) -> Result<()> {
    domain.close(|domain| {
        let mut state = domain.lock();
        let Resources { queues, counters, vectors, regions } = &state.resources;
        ensure(
            state.endpoints.len() + queues.len() + counters.len() + vectors.len() + regions.len()
                == 0,
            FI_EBUSY,
        )?;
        state.is_closed = true;
        drop(state);

        lock(&domain.thread).take().map_or(Ok(()), JoinHandle::join).map_err(|_| FI_EOTHER)
    })
}
