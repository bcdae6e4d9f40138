//! A vhost-user socket as a port, for a virtual machine or a virtio-user program.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

use dataplane::crossbar::BURST;
use dataplane::crossbar::flow_control::FlowControl;
use dataplane::frame::offload::LargeSend;
use dpdk::vhost::{GuestReader, GuestWriter, LargePacket, Options, Socket};
use dpdk::{Buffers, Mbuf};

use super::capabilities::{self, Capabilities, HoldsBy};
use super::intake::{Intake, Read};
use super::link::{Carrier, Condition, Facts, Link, Port, Prepared, announce_change};
use super::port::{Ends, Reader, Receiver, Reject, Sent, Transmitter, Writer};
use super::{Driver, Pools};
use crate::config::PortSettings;
use crate::error::{Result, failure};
use crate::host::{check_own_socket, remove_stale_socket};

/// A guest's NIC has no speed. This is what DPDK's driver says, and pauses are timed by it.
const MEGABITS: u32 = 10_000;
/// After a large send, no more packets than this are taken from the guest at once. They would
/// leave the CPU's cache before they were forwarded.
const LARGE_BURST: usize = 2;

/// Virtio requires every receive buffer to hold a frame of this length.
const LEAST_BUFFER: usize = 1514;

inventory::submit!(Driver(prepare));

struct PreparedSocket(String, Options);

fn prepare(port: &PortSettings) -> Result<Option<Box<dyn Prepared>>> {
    let Some(device) = port.device.vhost() else { return Ok(None) };
    port.device.own_socket().into_iter().try_for_each(check_own_socket)?;
    let options = Options {
        is_client: device.is_set("client"),
        has_iommu: device.is_set("iommu-support"),
        has_postcopy: device.is_set("postcopy-support"),
        has_tso: device.argument("tso").is_none() || device.is_set("tso"),
        readers: port.queues(),
    };
    Ok(Some(Box::new(PreparedSocket(device.argument("iface").unwrap_or_default().into(), options))))
}

impl Prepared for PreparedSocket {
    fn start(self: Box<Self>, port: &PortSettings, pools: &Pools, _: bool) -> Result<Port> {
        port.device.own_socket().into_iter().for_each(remove_stale_socket);
        let socket = Socket::open(pools.eal, &self.0, self.1, announce_change);
        let (socket, buffers) = (
            socket.map_err(|error| failure!("cannot open its socket. {error}"))?,
            pools.for_port()?,
        );
        let reader = |guest| {
            let (intake, packets) =
                (Intake::new(buffers.clone(), pools), VecDeque::with_capacity(BURST));
            Receiver::Own(Box::new(VhostReader { guest, intake, packets, burst: BURST }))
        };
        let writer = |worker| {
            Transmitter::own(VhostWriter {
                guest: socket.writer(worker),
                buffers: pools.large.clone(),
            })
        };
        let ends = Ends {
            receivers: socket.readers().map(reader).collect(),
            transmitters: (0..pools.workers).map(writer).collect(),
        };
        let facts = Facts::of_own_driver("net_vhost", &buffers);
        Ok(Port { ends: Some(ends), link: Box::new(VhostLink { socket, facts }) })
    }
}

struct VhostLink {
    socket: Socket,
    facts: Facts,
}

impl Link for VhostLink {
    fn facts(&self) -> Facts {
        self.facts.clone()
    }

    fn capabilities(&self) -> Capabilities {
        capabilities::RING
    }

    fn condition(&mut self, _: FlowControl) -> Condition {
        let carrier =
            if self.socket.is_running() { Carrier::at_megabits(MEGABITS) } else { Carrier::Down };
        Condition { carrier, holds_by: HoldsBy::Ring, interface_mtu: None }
    }
}

struct VhostReader {
    guest: GuestReader,
    intake: Intake,
    /// Taken from the guest, and not yet given to the intake.
    packets: VecDeque<Mbuf>,
    /// How many to take next.
    burst: usize,
}

impl Reader for VhostReader {
    fn receive(&mut self, burst: &mut Vec<Mbuf>, reject: Reject) {
        if self.packets.is_empty() && self.intake.is_empty() {
            let (Intake { buffers, large, .. }, mut is_large) = (&self.intake, false);
            self.guest.receive(burst, self.burst, |has_tso| {
                let large =
                    large.as_ref().filter(|_| has_tso).and_then(|large| large.if_plentiful());
                is_large |= large.is_some();
                large.unwrap_or(buffers)
            });
            let is_finished = |frame: &Mbuf| frame.is_whole() && !frame.has_unfinished_checksum();
            if burst.is_empty() || (!is_large && burst.iter().all(is_finished)) {
                return self.burst = BURST;
            }
            self.burst = if burst.iter().any(|packet| packet.segment_size().is_some()) {
                LARGE_BURST
            } else {
                BURST
            };
            self.packets.extend(burst.drain(..));
        }
        self.intake.receive(burst, reject, |intake, reject| {
            self.packets
                .pop_front()
                .map_or(Read::Nothing, |packet| intake.take_from_guest(packet, reject))
        });
    }

    fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        Some(self.guest.interrupt())
    }

    fn has_leftovers(&self) -> bool {
        !(self.packets.is_empty() && self.intake.is_empty())
    }

    fn arm(&mut self, is_armed: bool) -> bool {
        self.guest.arm(is_armed) && self.packets.is_empty() && self.intake.is_empty()
    }
}

struct VhostWriter {
    guest: GuestWriter,
    /// The library copies only from a buffer.
    buffers: Buffers,
}

impl Writer for VhostWriter {
    fn send(&mut self, frame: &[u8]) -> Sent {
        let copy = self.buffers.alloc(frame.len(), |copy| copy.copy_from_slice(frame));
        copy.map_or(Sent::NotNow, |copy| self.send_burst(&[copy]).1)
    }

    fn send_burst(&mut self, frames: &[Mbuf]) -> (usize, Sent) {
        let taken = self.guest.send(frames);
        match frames.get(taken..=taken) {
            None => (taken, Sent::Yes),
            // The buffer may have come since it was refused, so it is tried again.
            Some(next) if next[0].frame_len() > LEAST_BUFFER && self.guest.has_whole_buffer() => {
                match self.guest.send(next) {
                    0 => (taken, Sent::Never),
                    _ => (
                        taken + 1,
                        if taken + 1 == frames.len() { Sent::Yes } else { Sent::NotNow },
                    ),
                }
            }
            Some(_) => (taken, Sent::NotNow),
        }
    }

    fn send_large(&mut self, bytes: &[u8], headers: LargeSend) -> Option<Sent> {
        let (header_lengths, is_v6) = (headers.header_lengths(), headers.is_v6());
        let segment_size = (headers.longest_frame() - header_lengths.iter().sum::<usize>()) as u16;
        let is_taken =
            self.guest.send_large(&LargePacket { bytes, header_lengths, segment_size, is_v6 })?;
        Some(if is_taken { Sent::Yes } else { Sent::NotNow })
    }
}
