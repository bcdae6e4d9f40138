//! `fi_getinfo`: what the provider offers, and whether that meets a program's hints.

use std::ffi::{CStr, c_char};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Once;

use messages::{Endpoint, MAX_ATOMIC_BYTES};

use crate::NAME;
use crate::ffi::{Items, Out, Result, Span, Unused, ensure};
use crate::sys::*;

const DEFAULT_SOCKET: &str = "/run/osmosis/messages.sock";
/// It fits the smallest window, so an injected message is never pulled.
pub const INJECT_BYTES: usize = 512;
const QUEUE: usize = Endpoint::<Span, ()>::QUEUE;
/// Given for what has no limit but memory.
const MANY: usize = 1 << 16;

const KINDS: u64 = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE;
const MESSAGE_WAYS: u64 = FI_SEND | FI_RECV;
const MEMORY_WAYS: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const TRANSMIT: u64 = KINDS | FI_SEND | FI_READ | FI_WRITE | FI_TRIGGER;
const RECEIVE: u64 = KINDS
    | FI_RECV
    | FI_REMOTE_READ
    | FI_REMOTE_WRITE
    | FI_MULTI_RECV
    | FI_DIRECTED_RECV
    | FI_SOURCE
    | FI_RMA_EVENT;
const CAPABILITIES: u64 = TRANSMIT | RECEIVE | REACH;
const ORDER: u64 = FI_ORDER_SAS
    | FI_ORDER_ATOMIC_RAR
    | FI_ORDER_ATOMIC_RAW
    | FI_ORDER_ATOMIC_WAR
    | FI_ORDER_ATOMIC_WAW;
/// Each bit of a tag is a field of its own.
const ANY_TAG: u64 = 0xaaaa_aaaa_aaaa_aaaa;

pub fn socket() -> PathBuf {
    std::env::var_os("FI_OSMOSIS_SOCKET").unwrap_or(DEFAULT_SOCKET.into()).into()
}

/// The key of a job, from an `auth_key` and its size.
pub fn job(key: *const u8, len: usize) -> Option<Vec<u8>> {
    Items::within(key).slice(len).ok().filter(|key| !key.is_empty()).map(Into::into)
}

/// The same for a program that gives none.
pub fn default_job() -> Vec<u8> {
    std::env::var_os("FI_OSMOSIS_JOB").unwrap_or_default().into_vec()
}

/// An attribute that a program has left out asks for nothing.
pub fn attribute<T: Copy + Default>(pointer: *const T) -> T {
    Items::within(pointer).get().copied().unwrap_or_default()
}

fn text<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: a name in the hints is a C string, or null.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

fn can_meet(hints: &fi_info) -> bool {
    let (transmit, receive, endpoint) =
        (attribute(hints.tx_attr), attribute(hints.rx_attr), attribute(hints.ep_attr));
    let (domain, fabric) = (attribute(hints.domain_attr), attribute(hints.fabric_attr));
    (hints.caps | transmit.caps | receive.caps | domain.caps) & !(CAPABILITIES | FI_REMOTE_CQ_DATA)
        == 0
        && (transmit.msg_order | receive.msg_order) & !ORDER == 0
        && transmit.comp_order | receive.comp_order == 0
        && [FI_EP_UNSPEC, FI_EP_RDM].contains(&endpoint.type_)
        && (hints.addr_format, endpoint.protocol) == (FI_FORMAT_UNSPEC, FI_PROTO_UNSPEC)
        && transmit.inject_size <= INJECT_BYTES
        && transmit.size <= QUEUE
        && domain.cq_data_size <= size_of::<u64>()
        && [transmit.iov_limit, transmit.rma_iov_limit, receive.iov_limit, domain.mr_iov_limit]
            .iter()
            .all(|&most| most <= 1)
        && [endpoint.tx_ctx_cnt, endpoint.rx_ctx_cnt, domain.max_ep_tx_ctx, domain.max_ep_rx_ctx]
            .iter()
            .all(|&most| most <= 1)
        && [domain.name, fabric.name].iter().all(|&name| text(name).is_none_or(|name| name == NAME))
}

/// Those that were asked for, with both ways of each unless one was.
fn capabilities(wanted: u64) -> u64 {
    let with =
        |kinds: u64, ways: u64| if wanted & kinds != 0 && wanted & ways == 0 { ways } else { 0 };
    match wanted & KINDS {
        0 => wanted | CAPABILITIES & !FI_DIRECTED_RECV,
        _ => {
            wanted
                | REACH
                | with(FI_MSG | FI_TAGGED | FI_COLLECTIVE, MESSAGE_WAYS)
                | with(FI_RMA | FI_ATOMIC, MEMORY_WAYS)
        }
    }
}

/// Without a switch the provider offers nothing, so that installing it changes no other program.
fn has_switch(hints: &fi_info) -> bool {
    static WARNING: Once = Once::new();
    let (path, is_named) = (socket(), text(attribute(hints.fabric_attr).prov_name) == Some(NAME));
    let found = path.metadata().inspect_err(|error| {
        let is_chosen = ["FI_PROVIDER", "OMPI_MCA_mtl_ofi_provider_include"]
            .into_iter()
            .any(|name| std::env::var(name).is_ok_and(|it| it == "osmosis"));
        if is_named || is_chosen || std::env::var_os("FI_OSMOSIS_SOCKET").is_some() {
            WARNING.call_once(|| {
                eprintln!("osmosis: cannot find a switch at {}: {error}. Give the switch a [messages] table, and name its socket in FI_OSMOSIS_SOCKET", path.display())
            });
        }
    });
    found.is_ok()
}

pub fn describe(
    version: u32,
    _: Unused,
    _: Unused,
    _: Unused,
    hints: Items<fi_info>,
    out: Out<*mut fi_info>,
) -> Result<()> {
    let (has_hints, hints) = (hints.get().is_ok(), hints.get().copied().unwrap_or_default());
    ensure(can_meet(&hints) && has_switch(&hints), FI_ENODATA)?;
    let (caps, name) =
        (if has_hints { capabilities(hints.caps) } else { CAPABILITIES }, NAME.as_ptr().cast_mut());
    let (asked, asked_of_domain) = (attribute(hints.ep_attr), attribute(hints.domain_attr));
    let or = |asked: u32, usual: u32| if asked == 0 { usual } else { asked };
    let mut transmit = fi_tx_attr {
        caps: caps & TRANSMIT,
        op_flags: attribute(hints.tx_attr).op_flags,
        msg_order: ORDER,
        inject_size: INJECT_BYTES,
        size: QUEUE,
        iov_limit: 1,
        rma_iov_limit: 1,
        ..Default::default()
    };
    let mut receive = fi_rx_attr {
        caps: caps & RECEIVE,
        op_flags: attribute(hints.rx_attr).op_flags,
        msg_order: ORDER,
        size: attribute(hints.rx_attr).size.max(QUEUE),
        iov_limit: 1,
        ..Default::default()
    };
    let mut endpoint = fi_ep_attr {
        type_: FI_EP_RDM,
        max_msg_size: isize::MAX as usize,
        max_order_raw_size: MAX_ATOMIC_BYTES,
        max_order_war_size: MAX_ATOMIC_BYTES,
        max_order_waw_size: MAX_ATOMIC_BYTES,
        mem_tag_format: if asked.mem_tag_format == 0 { ANY_TAG } else { asked.mem_tag_format },
        tx_ctx_cnt: 1,
        rx_ctx_cnt: 1,
        auth_key: asked.auth_key,
        auth_key_size: asked.auth_key_size,
        ..Default::default()
    };
    // The two modes of the first interface are no sets of bits, and that interface has no others.
    let mr_mode = match asked_of_domain.mr_mode as u32 {
        mode @ (FI_MR_BASIC | FI_MR_SCALABLE) => mode,
        _ if version < (1 << 16 | 5) => FI_MR_SCALABLE,
        _ => 0,
    };
    let mut domain = fi_domain_attr {
        name,
        threading: or(asked_of_domain.threading, FI_THREAD_SAFE),
        control_progress: or(asked_of_domain.control_progress, FI_PROGRESS_AUTO),
        data_progress: or(asked_of_domain.data_progress, FI_PROGRESS_AUTO),
        resource_mgmt: FI_RM_ENABLED,
        av_type: or(asked_of_domain.av_type, FI_AV_TABLE),
        mr_mode: mr_mode as _,
        mr_key_size: size_of::<u64>(),
        cq_data_size: size_of::<u64>(),
        cq_cnt: MANY,
        ep_cnt: 256,
        tx_ctx_cnt: 256,
        rx_ctx_cnt: 256,
        max_ep_tx_ctx: 1,
        max_ep_rx_ctx: 1,
        cntr_cnt: MANY,
        mr_iov_limit: 1,
        mr_cnt: MANY,
        caps: REACH,
        auth_key: asked_of_domain.auth_key,
        auth_key_size: asked_of_domain.auth_key_size,
        ..Default::default()
    };
    let mut fabric = fi_fabric_attr { name, ..Default::default() };
    let info = fi_info {
        caps,
        tx_attr: &mut transmit,
        rx_attr: &mut receive,
        ep_attr: &mut endpoint,
        domain_attr: &mut domain,
        fabric_attr: &mut fabric,
        ..Default::default()
    };
    out.set(duplicate(&info)?);
    Ok(())
}

/// libfabric frees the result, and a later release has longer structures. So it allocates them, and ours are
/// copied over their starts before it copies what they point to.
fn duplicate(info: &fi_info) -> Result<*mut fi_info> {
    // SAFETY: each pointer is checked or is to a whole structure. The blank one gets back its own pointers
    // before it is freed, so nothing of ours is freed with it.
    unsafe {
        let blank = fi_dupinfo(std::ptr::null());
        let own = *blank.as_ref().ok_or(FI_ENOMEM)?;
        let fill = |from: &fi_info| {
            (*own.tx_attr, *own.rx_attr, *own.ep_attr) =
                (attribute(from.tx_attr), attribute(from.rx_attr), attribute(from.ep_attr));
            (*own.domain_attr, *own.fabric_attr, (*blank).caps) =
                (attribute(from.domain_attr), attribute(from.fabric_attr), from.caps);
        };
        fill(info);
        let copy = fi_dupinfo(blank);
        fill(&fi_info::default());
        fi_freeinfo(blank);
        Some(copy).filter(|copy| !copy.is_null()).ok_or(FI_ENOMEM)
    }
}
