//! What DPDK's vhost thread reports. It names each connection by a number, the `vid`.

use std::collections::HashMap;
use std::ffi::{CStr, c_int};
use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use dpdk_sys as sys;
use rustix::io::Errno;

use super::{Guest, RINGS, Shared, lock};
use crate::Error;
use crate::error::log_failure;

pub(super) const HANDLERS: sys::shim_vhost_events = sys::shim_vhost_events {
    connected: Some(connected),
    started: Some(started),
    stopped: Some(stopped),
    ring_changed: Some(ring_changed),
};

static SOCKETS: Mutex<Vec<Arc<Shared>>> = Mutex::new(Vec::new());

/// Those of one socket. The latest to start is served, until it stops.
#[derive(Default)]
pub(super) struct Connections {
    running: Vec<Guest>,
    enabled: HashMap<c_int, u64>,
}

impl Connections {
    fn serve_latest(&self, socket: &Shared) {
        socket.rings.iter().for_each(|ring| *lock(&ring.0) = self.running.last().copied());
    }
}

pub(super) fn subscribe(socket: &Arc<Shared>) -> Result<(), Error> {
    let mut sockets = lock(&SOCKETS);
    if sockets.iter().any(|other| other.path == socket.path) {
        return Err(ErrorKind::AddrInUse.into());
    }
    sockets.push(socket.clone());
    Ok(())
}

pub(super) fn unsubscribe(socket: &Arc<Shared>) {
    lock(&SOCKETS).retain(|other| !Arc::ptr_eq(other, socket));
}

/// Lets `change` alter the connections of `vid`'s socket, and then tells the readers.
fn update(vid: c_int, change: impl FnOnce(&Shared, &mut Connections)) -> c_int {
    let mut path = [0_u8; 128];
    // SAFETY: the library is reporting on this connection, and writes no more than that length.
    let result = unsafe { sys::shim_vhost_path(vid, path.as_mut_ptr().cast(), path.len()) };
    let path = CStr::from_bytes_until_nul(&path).ok().filter(|_| result == 0);
    let Some(socket) = lock(&SOCKETS).iter().find(|socket| Some(&*socket.path) == path).cloned()
    else {
        return -1;
    };
    let mut connections = lock(&socket.connections);
    change(&socket, &mut connections);
    let enabled = connections.running.last().and_then(|guest| connections.enabled.get(&guest.vid));
    socket.enabled.store(enabled.copied().unwrap_or(0), Ordering::Relaxed);
    // A counter that is full has woken its reader already.
    socket.interrupts.iter().for_each(|it| _ = rustix::io::write(&it.change, &1_u64.to_ne_bytes()));
    let is_running = !connections.running.is_empty();
    if socket.is_running.swap(is_running, Ordering::Relaxed) != is_running {
        (socket.on_change)();
    }
    0
}

extern "C" fn connected(vid: c_int) -> c_int {
    update(vid, |_, connections| _ = connections.enabled.remove(&vid))
}

extern "C" fn started(vid: c_int) -> c_int {
    update(vid, |socket, connections| {
        // SAFETY: the connection lasts while the library is reporting on it.
        let features = unsafe {
            // A ring that cannot be silenced only costs its guest a needless signal.
            (0..sys::shim_vhost_rings(vid))
                .for_each(|ring| _ = sys::shim_vhost_arm(vid, ring, false));
            sys::shim_vhost_features(vid)
        };
        if !connections.running.is_empty() {
            let outcome = std::io::Error::other("the later has the port until it leaves");
            log_failure(
                &format!("serve two guests at {}", socket.path.to_string_lossy()),
                Err(outcome.into()),
            );
        }
        connections.running.push(Guest { vid, features });
        connections.serve_latest(socket);
    })
}

extern "C" fn stopped(vid: c_int) {
    update(vid, |socket, connections| {
        connections.running.retain(|guest| guest.vid != vid);
        connections.serve_latest(socket);
    });
}

/// The library may hold its own lock on the ring, which a worker may be waiting for with ours held.
/// So this must not take ours.
extern "C" fn ring_changed(vid: c_int, ring: u16, is_enabled: c_int) -> c_int {
    update(vid, |socket, connections| {
        if usize::from(ring) >= RINGS {
            return log_failure(
                "serve more than 32 of a guest's queues",
                Err(ErrorKind::Unsupported.into()),
            );
        }
        let enabled = connections.enabled.entry(vid).or_default();
        *enabled = *enabled & !(1 << ring) | u64::from(is_enabled != 0) << ring;
        // SAFETY: the connection lasts while the library is reporting on it.
        let kick = unsafe { sys::shim_vhost_kick(vid, ring) };
        if is_enabled != 0 && ring % 2 == 1 && kick >= 0 {
            let interrupt = &socket.interrupts[usize::from(ring / 2) % socket.interrupts.len()];
            // SAFETY: only this thread closes the descriptor.
            match interrupt.watch(unsafe { BorrowedFd::borrow_raw(kick) }) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => log_failure(
                    "listen to a guest's queue",
                    Err(std::io::Error::from(error).into()),
                ),
            }
        }
    })
}
