//! A UDP socket of the kernel's, as a fabric's uplink. Its buffers begin with a [`SocketHeader`].

use std::io::{ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use arrayvec::ArrayVec;
use dataplane::carrier::segment::SocketHeader;
use dataplane::crossbar::flow_control::FlowControl;
use dpdk::{Buffers, Mbuf, Pool};
use linux::UdpSocket;

use super::capabilities::{self, Capabilities, HoldsBy};
use super::link::{Carrier, Condition, Facts, Link, Port, Prepared};
use super::port::{Ends, Reader, Reject, Sent, Writer};
use super::{Driver, Pools};
use crate::config::{Device, PortSettings};
use crate::error::{Result, failure};

/// Buffers that one system call may fill. The kernel joins up to 64 KiB of datagrams in each.
const BATCH: usize = 8;
/// More than can be on their way to the node. Only those that have been used take memory.
const BUFFERS: u32 = 2048;

inventory::submit!(Driver(prepare));

struct PreparedSocket(SocketAddr);

fn prepare(port: &PortSettings) -> Result<Option<Box<dyn Prepared>>> {
    let Device::Udp(address, _) = port.device else { return Ok(None) };
    // The port itself may be in use by the switch that is running.
    std::net::UdpSocket::bind((address.ip(), 0)).map_err(explain)?;
    Ok(Some(Box::new(PreparedSocket(address))))
}

fn explain(error: std::io::Error) -> crate::error::Error {
    match error.kind() {
        ErrorKind::AddrNotAvailable => {
            failure!("this host has no such address. Give it to an interface, or check --node")
        }
        ErrorKind::AddrInUse => {
            failure!("another program has that UDP port. Choose another in `address`")
        }
        _ => failure!("cannot open its socket: {error}"),
    }
}

impl Prepared for PreparedSocket {
    fn start(self: Box<Self>, _: &PortSettings, pools: &Pools, _: bool) -> Result<Port> {
        let socket = Arc::new(UdpSocket::bind(self.0).map_err(explain)?);
        let buffers = Buffers::on_demand(pools.eal, BUFFERS, Pool::MAX_ROOM)
            .map_err(|error| failure!("cannot reserve its buffers. {error}"))?;
        let link = SocketLink(Facts::of_own_driver("udp", &buffers));
        let reader = SocketReader {
            socket: socket.clone(),
            address: self.0,
            buffers,
            spare: ArrayVec::new(),
        };
        let writer = SocketWriter { socket, max_segments: UdpSocket::MAX_SEGMENTS };
        Ok(Port { ends: Some(Ends::own(reader, writer)), link: Box::new(link) })
    }
}

struct SocketLink(Facts);

impl Link for SocketLink {
    fn facts(&self) -> Facts {
        self.0.clone()
    }

    fn capabilities(&self) -> Capabilities {
        capabilities::KERNEL
    }

    fn condition(&mut self, _: FlowControl) -> Condition {
        Condition { carrier: Carrier::Up(None), holds_by: HoldsBy::Nothing, interface_mtu: None }
    }
}

struct SocketReader {
    socket: Arc<UdpSocket>,
    /// A node goes by what a datagram says of its sender, so the headers have this in that place.
    address: SocketAddr,
    buffers: Buffers,
    spare: ArrayVec<Mbuf, BATCH>,
}

impl Reader for SocketReader {
    fn receive(&mut self, burst: &mut Vec<Mbuf>, _: Reject) {
        let (room, missing) = (usize::from(Pool::MAX_ROOM), self.spare.remaining_capacity());
        self.spare.extend((0..missing).map_while(|_| self.buffers.alloc(room, |_| {})));
        let Ok(spare) = <&mut [Mbuf; BATCH]>::try_from(&mut self.spare[..]) else { return };
        let payloads = spare
            .each_mut()
            .map(|buffer| &mut buffer.resize(room).expect("it is new")[SocketHeader::BYTES..]);
        for datagrams in self.socket.receive(payloads).into_iter().flatten() {
            let (mut buffer, segment) = (self.spare.remove(0), datagrams.segment as u16);
            let bytes = buffer.resize(SocketHeader::BYTES + datagrams.len).expect("they fitted");
            SocketHeader { peer: self.address, class: datagrams.class, segment }.emit(bytes);
            burst.push(buffer);
        }
    }

    fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }
}

struct SocketWriter {
    socket: Arc<UdpSocket>,
    /// This is one, once the kernel has refused to segment.
    max_segments: usize,
}

impl SocketWriter {
    /// Sends the first of `frames` and those that can go in the same call. Returns how many, unless
    /// the socket is full. A datagram that the kernel refuses is lost, as on any wire.
    fn send_alike<'a>(&mut self, mut frames: impl Iterator<Item = &'a [u8]>) -> Option<usize> {
        let split = |frame: &'a [u8]| {
            SocketHeader::parse(frame)
                .map(|it| (it, &frame[SocketHeader::BYTES..][..it.segment.into()]))
        };
        let Some((header, first)) = frames.next().and_then(split) else { return Some(1) };
        let mut datagrams =
            ArrayVec::<_, { UdpSocket::MAX_SEGMENTS }>::from_iter([IoSlice::new(first)]);
        let most = self.max_segments.min(UdpSocket::MAX_BYTES / first.len().max(1));
        for (next, bytes) in frames.map_while(split).take(most.saturating_sub(1)) {
            if (next.peer, next.class) != (header.peer, header.class) || bytes.len() > first.len() {
                break;
            }
            datagrams.push(IoSlice::new(bytes));
            if bytes.len() < first.len() {
                break;
            }
        }
        match self
            .socket
            .send(header.peer, header.class, &datagrams)
            .map_err(|error| error.raw_os_error())
        {
            Err(Some(libc::EAGAIN)) => None,
            // Before Linux 6.11, the way out must have checksum offload. IPsec refuses segments too.
            Err(Some(libc::EIO)) if datagrams.len() > 1 => {
                self.max_segments = 1;
                Some(0)
            }
            // A probe that is too long for the interface must not take a shorter one with it.
            Err(Some(libc::EMSGSIZE | libc::EINVAL)) => Some(1),
            _ => Some(datagrams.len()),
        }
    }
}

impl Writer for SocketWriter {
    fn send(&mut self, frame: &[u8]) -> Sent {
        self.send_alike(std::iter::once(frame)).map_or(Sent::NotNow, |_| Sent::Yes)
    }

    fn send_burst(&mut self, frames: &[Mbuf]) -> (usize, Sent) {
        let mut taken = 0;
        while taken < frames.len() {
            let Some(more) = self.send_alike(frames[taken..].iter().map(Mbuf::as_ref)) else {
                return (taken, Sent::NotNow);
            };
            taken += more;
        }
        (taken, Sent::Yes)
    }
}
