//! A memif as a port. Its ends come and go with its peer.

use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dataplane::crossbar::BURST;
use dataplane::crossbar::flow_control::FlowControl;
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::MIN_FRAME;
use dpdk::{Buffers, Losses, Mbuf};
use memif::{Endpoint, Pushed, Rings, Role, RxRing, Settings, TxRing};

use super::capabilities::{self, Capabilities, HoldsBy};
use super::link::{Carrier, Condition, Facts, Handover, Link, Port, Prepared, announce_change};
use super::port::{Ends, Reader, Reject, Sent, Writer};
use super::{Driver, Pools};
use crate::config::PortSettings;
use crate::error::{Result, failure};
use crate::host::{check_socket_path, remove_stale_socket};

/// A socket that has been closed keeps its name while anything polls it, as DPDK's vhost thread
/// can for a second by way of a reused descriptor.
const SOCKET_PATIENCE: Duration = Duration::from_millis(1500);
/// A memif has no speed. This is what DPDK's driver says, and pauses are timed by it.
const MEGABITS: u32 = 100_000;

inventory::submit!(Driver(prepare));

fn own_file(settings: &Settings) -> Option<&str> {
    (settings.role == Role::Server && !settings.is_abstract).then_some(&settings.socket)
}

fn prepare(port: &PortSettings) -> Result<Option<Box<dyn Prepared>>> {
    let Some(settings) = port.device.memif(port.max_frame())? else { return Ok(None) };
    own_file(&settings).into_iter().try_for_each(check_socket_path)?;
    Ok(Some(Box::new(settings)))
}

pub fn open(settings: Settings) -> Result<Endpoint> {
    own_file(&settings).into_iter().for_each(remove_stale_socket);
    let start = Instant::now();
    loop {
        match Endpoint::open(settings.clone(), announce_change) {
            Err(error) if error.kind() != ErrorKind::AddrInUse => {
                return Err(failure!("cannot open its socket: {error}"));
            }
            Err(_) if start.elapsed() < SOCKET_PATIENCE => std::thread::sleep(SOCKET_PATIENCE / 20),
            opened => {
                return opened
                    .map_err(|_| failure!("its socket is in use. Give it another `socket=`"));
            }
        }
    }
}

impl Prepared for Settings {
    fn start(self: Box<Self>, _: &PortSettings, pools: &Pools, _: bool) -> Result<Port> {
        let buffers = pools.for_port()?;
        Ok(into_port(open(*self)?, buffers, pools))
    }

    fn inherit(
        self: Box<Self>,
        _: &PortSettings,
        pools: &Pools,
        handover: Handover,
    ) -> Result<Port> {
        let ((layout, descriptors), buffers) = (handover.read()?, pools.for_port()?);
        let endpoint = Endpoint::inherit(*self, layout, descriptors, announce_change);
        Ok(into_port(
            endpoint.map_err(|error| failure!("cannot take its peer over: {error}"))?,
            buffers,
            pools,
        ))
    }
}

fn into_port(endpoint: Endpoint, buffers: Buffers, pools: &Pools) -> Port {
    let link = MemifLink {
        endpoint,
        buffers,
        max_frame: pools.size.room.into(),
        is_connected: false,
        unread: Arc::default(),
    };
    Port { ends: None, link: Box::new(link) }
}

struct MemifLink {
    endpoint: Endpoint,
    buffers: Buffers,
    max_frame: usize,
    /// As far as the workers have been told.
    is_connected: bool,
    /// Frames that were in a ring when it was given up.
    unread: Arc<AtomicU64>,
}

impl Link for MemifLink {
    fn facts(&self) -> Facts {
        Facts::of_own_driver("net_memif", &self.buffers)
    }

    fn capabilities(&self) -> Capabilities {
        capabilities::RING
    }

    fn condition(&mut self, _: FlowControl) -> Condition {
        let carrier =
            if self.is_connected { Carrier::at_megabits(MEGABITS) } else { Carrier::Down };
        Condition { carrier, holds_by: HoldsBy::Ring, interface_mtu: None }
    }

    fn losses(&self) -> Losses {
        Losses { ring_full: self.unread.load(Relaxed), ..Losses::default() }
    }

    fn hand_over(&self) -> std::io::Result<Option<Handover>> {
        let (layout, descriptors) = self.endpoint.hand_over()?;
        Ok(Some(Handover { state: serde_json::json!(layout), descriptors }))
    }

    fn note_plugged(&self) {
        self.endpoint.welcome();
    }

    fn take_ends(&mut self) -> Option<Option<Ends>> {
        let rings = self.endpoint.take_change()?;
        self.is_connected = rings.is_some();
        Some(rings.map(|Rings { mut receive, transmit }| {
            let reader = MemifReader {
                ring: receive.remove(0),
                buffers: self.buffers.clone(),
                max_frame: self.max_frame,
                unread: self.unread.clone(),
            };
            Ends::own(reader, transmit)
        }))
    }
}

struct MemifReader {
    ring: RxRing,
    buffers: Buffers,
    /// What one of `buffers` holds.
    max_frame: usize,
    unread: Arc<AtomicU64>,
}

impl Drop for MemifReader {
    fn drop(&mut self) {
        self.unread.fetch_add(self.ring.waiting() as u64, Relaxed);
    }
}

impl MemifReader {
    #[cold]
    fn reject(&self, index: usize, reject: Reject) {
        let Some(len) = self.ring.frame_len(index) else {
            return reject(DropReason::Malformed, 0, &[]);
        };
        let mut start = [0; MIN_FRAME];
        self.ring.copy(index, &mut start);
        reject(DropReason::Oversized, len, &start);
    }
}

impl Reader for MemifReader {
    fn receive(&mut self, burst: &mut Vec<Mbuf>, reject: Reject) {
        let count = self.ring.peek(BURST);
        // Without buffers the frames stay in the ring, which holds their sender.
        if count == 0 || !self.buffers.alloc_burst(burst, count) {
            return;
        }
        let mut filled = 0;
        for index in 0..count {
            let len = self.ring.frame_len(index).filter(|&len| len <= self.max_frame);
            match len.and_then(|len| burst[filled].resize(len)) {
                Some(frame) => {
                    self.ring.copy(index, frame);
                    filled += 1;
                }
                None => self.reject(index, reject),
            }
        }
        burst.truncate(filled);
        self.ring.release(count);
    }

    fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        Some(self.ring.interrupt())
    }

    fn arm(&mut self, is_armed: bool) -> bool {
        self.ring.arm(is_armed);
        self.ring.peek(1) == 0
    }
}

fn write<'a>(ring: &mut TxRing, frames: impl ExactSizeIterator<Item = &'a [u8]>) -> (usize, Sent) {
    let mut outcome = (frames.len(), Sent::Yes);
    ring.prepare(frames.len());
    for (taken, frame) in frames.enumerate() {
        outcome = match ring.push(frame, frame.len()) {
            Pushed::Yes => continue,
            Pushed::Full => (taken, Sent::NotNow),
            Pushed::TooLong => (taken, Sent::Never),
        };
        break;
    }
    ring.flush();
    outcome
}

impl Writer for TxRing {
    fn send(&mut self, frame: &[u8]) -> Sent {
        write(self, std::iter::once(frame)).1
    }

    fn send_burst(&mut self, frames: &[Mbuf]) -> (usize, Sent) {
        write(self, frames.iter().map(Mbuf::as_ref))
    }
}
