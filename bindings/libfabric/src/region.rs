//! Registered memory. Only what peers are to reach needs registering.

use std::ffi::c_int;

use fnv::FnvHashMap;
use messages::Region;

use crate::counter::CounterObject;
use crate::domain::{DomainObject, Member};
use crate::ffi::{
    Bytes, Closing, Items, Object, Out, Result, Span, Unused, UserContext, ensure, head, table,
};
use crate::info::job;
use crate::sys::*;

pub struct Registered {
    region: Region<Span>,
    job: Vec<u8>,
    /// With the kinds of access that it counts.
    pub counter: Option<(usize, u64)>,
}

/// Finds a region by its key, if it is registered for `job`.
pub fn finder<'a>(
    regions: &'a FnvHashMap<u64, Registered>,
    job: &'a [u8],
) -> impl Fn(u64) -> Option<Region<Span>> + 'a {
    move |key| {
        regions
            .get(&key)
            .filter(|registered| registered.job == job)
            .map(|registered| registered.region.clone())
    }
}

type RegionObject = Object<fid_mr, Member>;

pub fn functions() -> *mut fi_ops_mr {
    table!(fi_ops_mr {
        reg: |domain: &DomainObject,
              start: Bytes,
              len: usize,
              access: u64,
              offset: u64,
              requested_key: u64,
              _: Unused,
              out: Out<*mut fid_mr>,
              context: UserContext| {
            register(
                domain,
                start.span(len)?,
                &fi_mr_attr { access, offset, requested_key, context, ..Default::default() },
                &out,
            )
        },
        regv: |domain: &DomainObject,
               vector: Items<iovec>,
               count: usize,
               access: u64,
               offset: u64,
               requested_key: u64,
               _: Unused,
               out: Out<*mut fid_mr>,
               context: UserContext| {
            register(
                domain,
                Span::of_vector(&vector, count)?,
                &fi_mr_attr { access, offset, requested_key, context, ..Default::default() },
                &out,
            )
        },
        regattr: |domain: &DomainObject,
                  attributes: Items<fi_mr_attr>,
                  _: Unused,
                  out: Out<*mut fid_mr>| {
            let attributes = attributes.get()?;
            register(
                domain,
                Span::of_vector(&Items::within(attributes.mr_iov), attributes.iov_count)?,
                attributes,
                &out,
            )
        },
    })
}

fn register(
    domain: &DomainObject,
    buffer: Span,
    attributes: &fi_mr_attr,
    out: &Out<*mut fid_mr>,
) -> Result<()> {
    let (regions, has) =
        (&mut domain.lock().resources.regions, |access: u64| attributes.access & access != 0);
    let (key, base) = match domain.has_basic_regions {
        true => (regions.keys().max().map_or(1, |last| last + 1), buffer.start().addr() as u64),
        false => (attributes.requested_key, attributes.offset),
    };
    ensure(!regions.contains_key(&key), FI_ENOKEY)?;
    let region = Region {
        buffer,
        base,
        is_readable: has(FI_REMOTE_READ),
        is_writable: has(FI_REMOTE_WRITE),
    };
    let job =
        job(attributes.auth_key, attributes.auth_key_size).unwrap_or_else(|| domain.job.clone());
    regions.insert(key, Registered { region, job, counter: None });
    let ops = table!(fi_ops {
        close: |region: Closing<RegionObject>| region.close(|it| it.domain.lock().resources.regions.remove(&it.head.key).map(drop).ok_or(FI_EINVAL)),
        bind: bind,
        control: |_: Unused, command: c_int, _: Unused| ensure(command as u32 == FI_ENABLE, FI_ENOSYS),
    }, without ops_open);
    let head = fid_mr {
        fid: head(FI_CLASS_MR, attributes.context, ops),
        mem_desc: std::ptr::null_mut(),
        key,
    };
    Object::open(head, Member { domain: domain.inner.clone(), key: key as usize }, out);
    Ok(())
}

/// Every endpoint of its job reaches a region, so binding one changes nothing.
fn bind(region: &RegionObject, other: *mut fid, flags: u64) -> Result<()> {
    let Some(counter) = CounterObject::of(other, FI_CLASS_CNTR) else {
        return ensure(Items::within(other).get()?.fclass == FI_CLASS_EP as usize, FI_EINVAL);
    };
    ensure(region.shares_domain(counter), FI_EDOMAIN)?;
    region.domain.lock().resources.regions.get_mut(&region.head.key).ok_or(FI_EINVAL)?.counter =
        Some((counter.key, flags));
    Ok(())
}
