//! A Linux interface as a port, through a packet socket.

use std::io::{self, ErrorKind};

use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use control::Cells;

use dataplane::crossbar::flow_control::FlowControl;

use dataplane::frame::offload::{LargeSend, VirtioHeader};
use dpdk::{Buffers, Losses, Mbuf};
use linux::{Change, Interface, PacketSocket, State};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use super::capabilities::{self, Capabilities};
use super::intake::Intake;
use super::link::{Carrier, Condition, Facts, Handover, Link, Port, Prepared};
use super::port::{Ends, Reader, Reject, Sent, Writer};
use super::{Driver, Pools};
use crate::config::{Device, PortSettings};
use crate::error::{Result, failure, nearest, usage};
use crate::host::has_capability;

/// What the socket's own queue can hold, once its packets have been cut into frames.
pub const BACKLOG_BYTES: usize = 18 << 20;
/// More packets than a socket holds. A sender may be refilling it.
const MAX_BACKLOG: usize = 65_536;

/// An interface and a socket for it. Dropping it puts back what [`start`](Self::start) changed.
pub struct Attachment {
    pub interface: Interface,
    socket: PacketSocket,
    claim: Option<UnixDatagram>,
    /// What its MTU is raised to, if it is too low.
    raised_mtu: Option<usize>,

    is_started: bool,
    was_running: AtomicBool,
    missed: AtomicU64,
}

/// A cause and a cure, if there is no interface of this name.
pub(super) fn absence(name: &str) -> Option<String> {
    let error =
        Interface::find(name).err().filter(|error| error.raw_os_error() == Some(libc::ENODEV))?;
    Some(missing(name, &error).to_string())
}

fn missing(name: &str, error: &io::Error) -> crate::error::Error {
    if error.raw_os_error() != Some(libc::ENODEV) {
        return failure!("cannot look it up: {error}");
    }
    let listing = std::fs::read_to_string("/proc/self/net/dev").unwrap_or_default();
    let names = listing.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
    match nearest(name, names) {
        Some(other) => {
            usage!("there is no such interface. Did you mean {other}? `ip link` lists them")
        }
        None => usage!("there is no such interface. `ip link` lists them"),
    }
}

impl Attachment {
    /// Checks that `name` can be a port with this MTU, or with its own. Touches nothing.
    pub fn prepare(name: &str, mtu: Option<usize>) -> Result<Self> {
        let interface = Interface::find(name).map_err(|error| missing(name, &error))?;
        if !interface.found.is_ethernet {
            return Err(usage!("it does not carry Ethernet frames. Use a NIC, a veth or a tap"));
        }
        let socket = PacketSocket::new().map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => {
                failure!("no permission to open a packet socket. Run as root, or with CAP_NET_RAW")
            }
            _ => failure!("cannot open a packet socket: {error}"),
        })?;
        let raised_mtu = mtu.filter(|&mtu| mtu > interface.found.mtu);
        let may_change = has_capability(CapabilitySet::NET_ADMIN);
        if !may_change && (!interface.found.is_up || raised_mtu.is_some()) {
            let mtu = raised_mtu.unwrap_or(interface.found.mtu);
            return Err(failure!(
                "no permission to bring it up with MTU {mtu}. Run with CAP_NET_ADMIN, or set it with `ip link` first"
            ));
        }
        let (claim, is_started, was_running, missed) = Default::default();
        Ok(Self { interface, socket, claim, raised_mtu, is_started, was_running, missed })
    }

    /// Two readers would each forward every frame. An abstract socket belongs to a network
    /// namespace, as an interface does, and goes when its process dies.
    pub fn claim(&mut self) -> Result<()> {
        let name = SocketAddr::from_abstract_name(format!(
            "osmosis/interface/{}",
            self.interface.found.index
        ));
        let claim = name.and_then(|name| UnixDatagram::bind_addr(&name));
        self.claim = Some(claim.map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => failure!(
                "it is a port already, of this switch or of another. Remove it there first"
            ),
            _ => failure!("cannot claim it: {error}"),
        })?);
        Ok(())
    }

    /// Raises the MTU if it is too low, brings the interface up, and starts to listen.
    pub fn start(&mut self) -> Result<()> {
        self.is_started = true;
        if let Some(mtu) = self.raised_mtu {
            let refused = |error| usage!("it does not take MTU {mtu}: {error}. Lower `mtu`");
            self.interface.set_mtu(mtu).map_err(refused)?;
        }
        if !self.interface.found.is_up {
            self.interface.set_up(true).map_err(|error| failure!("cannot bring it up: {error}"))?;
        }
        self.socket.bind(&self.interface).map_err(|error| failure!("cannot listen on it: {error}"))
    }

    fn restore(&self) -> io::Result<()> {
        let Some(state) = self.interface.state() else { return Ok(()) };
        if !self.interface.found.is_up {
            self.interface.set_up(false)?;
        }
        // An MTU that somebody else has set since is left as it is.
        if self.raised_mtu == Some(state.mtu) {
            self.interface.set_mtu(self.interface.found.mtu)?;
        }
        Ok(())
    }

    fn send(&self, header: VirtioHeader, packet: &[u8]) -> Sent {
        // Without a carrier the kernel takes every frame and discards it.
        if !self.was_running.load(Ordering::Relaxed) {
            return Sent::NotNow;
        }
        let send = || self.socket.send(&header.0, packet).map_err(|error| error.raw_os_error());
        match send() {
            Ok(()) => Sent::Yes,
            // A veth says this of a frame too long for its peer, as a queue does when it is full.
            Err(Some(libc::ENOBUFS)) if self.socket.has_unsent().is_ok_and(|any| !any) => {
                send().map_or(Sent::Never, |()| Sent::Yes)
            }
            // A full queue and a link that is down are for the stall watchdog to judge.
            Err(Some(
                libc::EAGAIN | libc::ENOBUFS | libc::EINTR | libc::ENETDOWN | libc::ENXIO,
            )) => Sent::NotNow,
            Err(_) => Sent::Never,
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if self.is_started
            && let Err(error) = self.restore()
        {
            tracing::warn!(
                "cannot put interface {} back as it was: {error}",
                self.interface.found.index
            );
        }
    }
}

inventory::submit!(Driver(prepare));

fn prepare(port: &PortSettings) -> Result<Option<Box<dyn Prepared>>> {
    let Device::Interface(name) = &port.device else { return Ok(None) };
    Ok(Some(Box::new(Attachment::prepare(name, port.requested_mtu())?)))
}

impl Prepared for Attachment {
    fn interface_index(&self) -> Option<u32> {
        Some(self.interface.found.index as _)
    }

    fn claim(&mut self) -> Result<()> {
        Attachment::claim(self)
    }

    fn start(mut self: Box<Self>, _: &PortSettings, pools: &Pools, _: bool) -> Result<Port> {
        Attachment::start(&mut self)?;
        Ok(self.into_port(pools.for_port()?, pools))
    }

    fn inherit(
        mut self: Box<Self>,
        _: &PortSettings,
        pools: &Pools,
        handover: Handover,
    ) -> Result<Port> {
        let ((Original { is_up, mtu, raised_mtu }, [socket, claim]), buffers) =
            (handover.read::<_, [_; 2]>()?, pools.for_port()?);
        (self.interface.found.is_up, self.interface.found.mtu, self.raised_mtu) =
            (is_up, mtu, raised_mtu);
        (self.socket, self.claim, self.is_started) = (socket.into(), Some(claim.into()), true);
        Ok(self.into_port(buffers, pools))
    }
}

/// How an interface was before any switch had it.
#[derive(Deserialize, Serialize)]
struct Original {
    is_up: bool,
    mtu: usize,
    raised_mtu: Option<usize>,
}

impl Attachment {
    fn into_port(self: Box<Self>, buffers: Buffers, pools: &Pools) -> Port {
        let (attachment, facts) =
            (Arc::<Self>::from(self), Facts::of_own_driver("linux", &buffers));
        let reader =
            InterfaceReader { attachment: attachment.clone(), intake: Intake::new(buffers, pools) };
        let writer = InterfaceWriter { attachment: attachment.clone(), window: Cells::ZERO };
        let (was_deleted, state, megabits) = Default::default();
        let link =
            InterfaceLink { attachment, facts, is_stale: true, was_deleted, state, megabits };
        Port { ends: Some(Ends::own(reader, writer)), link: Box::new(link) }
    }
}

struct InterfaceLink {
    attachment: Arc<Attachment>,
    facts: Facts,
    /// Whether the kernel has announced a change since `state` and `megabits` were read.
    is_stale: bool,
    /// An interface that leaves the namespace and returns keeps its index, but not its socket.
    was_deleted: bool,
    state: Option<State>,
    megabits: Option<u32>,
}

impl Link for InterfaceLink {
    fn facts(&self) -> Facts {
        self.facts.clone()
    }

    fn capabilities(&self) -> Capabilities {
        capabilities::KERNEL
    }

    fn handle_interface_change(&mut self, change: Change) {
        let index = self.attachment.interface.found.index;
        self.is_stale |= [Change::Unknown, Change::Of(index)].contains(&change);
        self.was_deleted |= change == Change::Deleted(index);
    }

    fn poll_carrier(&mut self) {
        let is_running = |state: Option<State>| state.is_some_and(|state| state.is_running);
        self.is_stale |= is_running(self.state) && !is_running(self.attachment.interface.state());
    }

    fn condition(&mut self, wanted: FlowControl) -> Condition {
        let Attachment { interface, was_running, .. } = &*self.attachment;
        if std::mem::take(&mut self.is_stale) {
            (self.state, self.megabits) = (interface.state(), interface.megabits());
        }
        let running = self.state.filter(|state| state.is_running && !self.was_deleted);
        was_running.store(running.is_some(), Ordering::Relaxed);
        Condition {
            carrier: running
                .map_or(Carrier::Down, |_| Carrier::at_megabits(self.megabits.unwrap_or(0))),
            holds_by: self.capabilities().holds_by(wanted, None),
            interface_mtu: running.map(|state| state.mtu),
        }
    }

    fn losses(&self) -> Losses {
        let more = self.attachment.socket.take_overflows().unwrap_or(0).into();
        let ring_full = self.attachment.missed.fetch_add(more, Ordering::Relaxed) + more;
        Losses { ring_full, ..Losses::default() }
    }

    fn is_gone(&self) -> bool {
        self.was_deleted || self.state.is_none()
    }

    fn hand_over(&self) -> io::Result<Option<Handover>> {
        let Attachment { interface, socket, claim, raised_mtu, .. } = &*self.attachment;
        let original = Original {
            is_up: interface.found.is_up,
            mtu: interface.found.mtu,
            raised_mtu: *raised_mtu,
        };
        if self.is_gone() {
            Ok(None)
        } else {
            Handover::new(
                original,
                [socket.as_fd()].into_iter().chain(claim.iter().map(AsFd::as_fd)),
            )
        }
    }

    /// Counts what the socket still holds as missed. Nothing else is reading it.
    fn abandon_backlog(&self) {
        let Attachment { socket, missed, .. } = &*self.attachment;
        let packets = std::iter::from_fn(|| socket.receive([&mut [], &mut []]).ok());
        missed.fetch_add(packets.take(MAX_BACKLOG).count() as u64, Ordering::Relaxed);
    }
}

struct InterfaceWriter {
    attachment: Arc<Attachment>,
    window: Cells,
}

impl Writer for InterfaceWriter {
    fn send(&mut self, frame: &[u8]) -> Sent {
        self.attachment.send(VirtioHeader::default(), frame)
    }

    /// The kernel cuts it if the interface cannot.
    fn send_large(&mut self, packet: &[u8], headers: LargeSend) -> Option<Sent> {
        Some(self.attachment.send(VirtioHeader::of(headers), packet))
    }

    /// Frames in the interface's own queue can no longer be scheduled either.
    fn follow(&mut self, window: Cells) {
        if self.window != window && self.attachment.socket.limit_unsent(window.bytes()).is_ok() {
            self.window = window;
        }
    }
}

struct InterfaceReader {
    attachment: Arc<Attachment>,
    intake: Intake,
}

impl Reader for InterfaceReader {
    fn receive(&mut self, burst: &mut Vec<Mbuf>, reject: Reject) {
        let socket = &self.attachment.socket;
        self.intake.receive(burst, reject, |intake, reject| {
            intake.take_from_kernel(reject, |into| socket.receive(into))
        });
    }

    fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        Some(self.attachment.socket.as_fd())
    }

    fn has_leftovers(&self) -> bool {
        !self.intake.is_empty()
    }

    fn arm(&mut self, _: bool) -> bool {
        self.intake.rest()
    }
}
