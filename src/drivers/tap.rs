//! A tap as a port. Where the kernel has backpressure for taps, a sender that is not read waits in
//! its own socket, so ordinary programs lose nothing.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dataplane::crossbar::flow_control::FlowControl;
use dataplane::frame::offload::{LargeSend, VirtioHeader};
use dpdk::{Buffers, Losses, Mbuf};
use linux::{Change, Interface, State, Tap, TapState};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::capabilities::{self, Capabilities, HoldsBy};
use super::intake::Intake;
use super::link::{Carrier, Condition, Facts, Handover, Link, Port, Prepared};
use super::port::{Ends, Reader, Reject, Sent, Writer};
use super::{Driver, Pools};
use crate::config::{Device, PortSettings, tap_and_namespace};
use crate::error::{Error, Result, failure, usage};
use crate::host::has_capability;

/// A packet in the tap's ring no longer counts against its socket, so one program could fill a long
/// ring, and its host's other traffic would wait behind all of that.
const RING_PACKETS: u32 = 16;
/// Each socket's own buffer limits what it has in this queue, to a few hundred packets by default.
const QUEUE_PACKETS: u32 = 65_536;
/// The kernel announces nothing of an interface in another namespace, so it is asked this often.
const VISIT_PERIOD: Duration = Duration::from_secs(2);

inventory::submit!(Driver(prepare));

/// As it is named, with its namespace if that is given.
struct PreparedTap(String, Option<File>);

fn prepare(port: &PortSettings) -> Result<Option<Box<dyn Prepared>>> {
    let Device::Tap(name) = &port.device else { return Ok(None) };
    if !has_capability(CapabilitySet::NET_ADMIN) {
        return Err(failure!("no permission to set a tap up. Run as root, or with CAP_NET_ADMIN"));
    }
    let namespace = tap_and_namespace(name).1.map(open_namespace).transpose()?;
    Ok(Some(Box::new(PreparedTap(name.clone(), namespace))))
}

fn open_namespace(path: &str) -> Result<File> {
    if let Some(why) = absence_of(path) {
        return Err(usage!("{why}"));
    } else if !has_capability(CapabilitySet::SYS_ADMIN) {
        return Err(failure!(
            "no permission to enter its namespace. Run as root, or with CAP_SYS_ADMIN"
        ));
    }
    File::open(path).map_err(|error| failure!("cannot open its namespace: {error}"))
}

/// A name that is left over from a namespace is an ordinary file.
fn absence_of(namespace: &str) -> Option<String> {
    let is_absent = rustix::fs::statfs(namespace).map_or_else(
        |error| error != rustix::io::Errno::ACCESS,
        |it| it.f_type != libc::NSFS_MAGIC,
    );
    is_absent.then(|| {
        "there is no such network namespace. `ip netns` lists those that have a name".into()
    })
}

/// A cause and a cure, if the tap is to be in a namespace that does not exist.
pub(super) fn absence(tap: &str) -> Option<String> {
    absence_of(tap_and_namespace(tap).1?)
}

/// Whether a tap in another namespace would hold its senders, and could be found again after a restart.
pub fn has_lossless_taps() -> bool {
    has_capability(CapabilitySet::NET_ADMIN)
        && has_capability(CapabilitySet::SYS_ADMIN)
        && Tap::offers_backpressure()
}

fn refusal(error: &io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => failure!(
            "there is no /dev/net/tun. Run `modprobe tun`, or pass that device to the container"
        ),
        ErrorKind::InvalidInput => usage!(
            "an interface of that name is there, and is no tap with one queue. Choose another name"
        ),
        ErrorKind::ResourceBusy => {
            failure!("another program has that tap open. Choose another name")
        }
        _ => failure!("cannot open the tap: {error}"),
    }
}

impl Prepared for PreparedTap {
    fn interface_index(&self) -> Option<u32> {
        Interface::find(&self.0).ok().map(|interface| interface.found.index as _)
    }

    fn start(self: Box<Self>, port: &PortSettings, pools: &Pools, _: bool) -> Result<Port> {
        let (tap, buffers) = (
            Tap::open(tap_and_namespace(&self.0).0, self.1.as_ref())
                .map_err(|error| refusal(&error))?,
            pools.for_port()?,
        );
        let interface = tap.interface().map_err(|error| failure!("cannot look it up: {error}"))?;
        if let Some(mtu) = port.requested_mtu() {
            interface
                .set_mtu(mtu)
                .map_err(|error| usage!("it does not take MTU {mtu}: {error}. Lower `mtu`"))?;
        }
        interface.set_up(true).map_err(|error| failure!("cannot bring it up: {error}"))?;
        let State { index, mtu, tx_dropped, .. } = interface.found;
        let seen = Seen { index, mtu, tx_dropped, ..Seen::default() };
        Ok(into_port(tap, seen, port, buffers, pools))
    }

    fn inherit(
        self: Box<Self>,
        port: &PortSettings,
        pools: &Pools,
        handover: Handover,
    ) -> Result<Port> {
        let ((seen, [tap]), buffers) = (handover.read::<_, [_; 1]>()?, pools.for_port()?);
        Ok(into_port(
            Tap::inherit(tap).map_err(|error| refusal(&error))?,
            seen,
            port,
            buffers,
            pools,
        ))
    }
}

fn into_port(tap: Tap, seen: Seen, port: &PortSettings, buffers: Buffers, pools: &Pools) -> Port {
    let (tap, facts) = (Arc::new(tap), Facts::of_own_driver("tap", &buffers));
    let link = TapLink {
        tap: tap.clone(),
        port: port.to_string(),
        facts,
        state: TapState::Up,
        seen,
        dropped: 0,
        visited_at: None,
        has_warned: false,
    };
    let reader = TapReader { tap: tap.clone(), intake: Intake::new(buffers, pools) };
    Port { ends: Some(Ends::own(reader, TapWriter(tap))), link: Box::new(link) }
}

/// The interface, as it was at the last visit that succeeded.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
struct Seen {
    index: i32,
    mtu: usize,
    /// The kernel's counts of what it and its present queueing discipline have dropped.
    tx_dropped: u64,
    queue_drops: u32,
    /// Whether that discipline keeps all that its senders' sockets let out.
    has_long_queue: bool,
}

struct TapLink {
    tap: Arc<Tap>,
    /// As messages name it.
    port: String,
    facts: Facts,
    state: TapState,
    seen: Seen,
    /// Since the port was started.
    dropped: u64,
    /// `None` if it must be visited again at once.
    visited_at: Option<Instant>,
    has_warned: bool,
}

impl TapLink {
    /// Reads the interface, wherever it is, and gives it queues that hold its senders. Moving an
    /// interface resets its queueing discipline, and the usual default drops packets that have waited.
    fn visit(&mut self) -> io::Result<()> {
        let interface = self.tap.interface()?;
        let (State { index, mtu, tx_dropped, .. }, qdisc) = (interface.found, interface.qdisc()?);
        let queue_drops = qdisc.map_or(0, |qdisc| qdisc.drops);
        // A count that has fallen is that of a new discipline.
        self.dropped +=
            u64::from(queue_drops.checked_sub(self.seen.queue_drops).unwrap_or(queue_drops))
                + tx_dropped.saturating_sub(self.seen.tx_dropped);
        self.seen = Seen { index, mtu, tx_dropped, queue_drops, has_long_queue: false };
        if let Some(chosen) = qdisc.filter(|qdisc| !qdisc.is_default) {
            self.seen.has_long_queue = chosen.fifo_packets >= Some(QUEUE_PACKETS);
        } else if self.tap.has_backpressure() {
            interface.set_fifo(QUEUE_PACKETS)?;
            self.seen.has_long_queue = true;
            // The default discipline is as short as the ring, so the ring must stay long unless
            // that can be replaced in any namespace.
            if has_capability(CapabilitySet::SYS_ADMIN) {
                interface.set_queue_length(RING_PACKETS)?;
            }
        }
        Ok(())
    }
}

impl Link for TapLink {
    fn facts(&self) -> Facts {
        self.facts.clone()
    }

    fn capabilities(&self) -> Capabilities {
        capabilities::KERNEL
    }

    fn handle_interface_change(&mut self, change: Change) {
        let index = self.seen.index;
        self.visited_at.take_if(|_| {
            [Change::Unknown, Change::Of(index), Change::Deleted(index)].contains(&change)
        });
    }

    fn condition(&mut self, _: FlowControl) -> Condition {
        let state = self.tap.state().unwrap_or(self.state);
        let has_changed = std::mem::replace(&mut self.state, state) != state;
        if state != TapState::Deleted
            && (has_changed || self.visited_at.is_none_or(|at| at.elapsed() > VISIT_PERIOD))
        {
            self.visited_at = Some(Instant::now());
            if let Err(error) = self.visit()
                && error.kind() == ErrorKind::PermissionDenied
                && !std::mem::replace(&mut self.has_warned, true)
            {
                warn!(
                    "{}: it is in another namespace, where the switch cannot follow it without CAP_SYS_ADMIN. Its own queue may drop packets, unless you run `tc qdisc replace dev NAME root pfifo limit {QUEUE_PACKETS}` there",
                    self.port
                );
            }
        }
        let holds = self.tap.has_backpressure() && self.seen.has_long_queue;
        Condition {
            carrier: if state == TapState::Up { Carrier::Up(None) } else { Carrier::Down },
            holds_by: if holds { HoldsBy::Backpressure } else { HoldsBy::Nothing },
            interface_mtu: (state == TapState::Up).then_some(self.seen.mtu),
        }
    }

    fn losses(&self) -> Losses {
        Losses { ring_full: self.dropped, ..Losses::default() }
    }

    fn hand_over(&self) -> io::Result<Option<Handover>> {
        if self.is_gone() { Ok(None) } else { Handover::new(self.seen, [self.tap.as_fd()]) }
    }

    fn is_gone(&self) -> bool {
        self.state == TapState::Deleted
    }
}

struct TapReader {
    tap: Arc<Tap>,
    intake: Intake,
}

impl Reader for TapReader {
    fn receive(&mut self, burst: &mut Vec<Mbuf>, reject: Reject) {
        self.intake.receive(burst, reject, |intake, reject| {
            intake.take_from_kernel(reject, |into| self.tap.receive(into))
        });
    }

    fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        Some(self.tap.as_fd())
    }

    fn has_leftovers(&self) -> bool {
        !self.intake.is_empty()
    }

    fn arm(&mut self, _: bool) -> bool {
        self.intake.rest()
    }
}

struct TapWriter(Arc<Tap>);

impl TapWriter {
    fn write(&self, header: VirtioHeader, packet: &[u8]) -> Sent {
        match self.0.send(&header.0, packet).map_err(|error| error.raw_os_error()) {
            Ok(()) => Sent::Yes,
            // An interface that is down or gone is for the stall watchdog to judge.
            Err(Some(
                libc::EAGAIN
                | libc::EINTR
                | libc::ENOBUFS
                | libc::ENOMEM
                | libc::EIO
                | libc::EBADFD,
            )) => Sent::NotNow,
            Err(_) => Sent::Never,
        }
    }
}

impl Writer for TapWriter {
    fn send(&mut self, frame: &[u8]) -> Sent {
        self.write(VirtioHeader::default(), frame)
    }

    fn send_large(&mut self, packet: &[u8], headers: LargeSend) -> Option<Sent> {
        Some(self.write(VirtioHeader::of(headers), packet))
    }
}
