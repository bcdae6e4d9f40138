//! The memory that a switch takes at start.

use control::{Lane, Notice};
use dataplane::bridge::AddressTable;
use dataplane::carrier::routed::Router;
use dataplane::crossbar::{AdapterConfig, BURST};
use dataplane::frame::ethernet;
use dpdk::{Mbuf, Pool};

use super::arbiter::max_notices;
use super::uplink::Outbound;
use super::uplink::fabric::UPLINK_BUFFERS;
use super::uplink::network::LINK_QUEUE;
use super::wiring::{Message, max_messages};
use crate::config::{Config, Device, MAX_MTU, Membership, NetworkMembership, PortSettings};
use crate::error::{Result, usage};
use crate::host::{Footprint, Megabytes};

/// Drivers that cannot scatter want room for a standard frame, rounded up to their own unit.
const ROOM_UNIT: usize = 1024;
const MIN_ROOM: usize = 2048;
const CHECK_SEQUENCE: usize = 4;
/// DPDK's own tables, and the drivers' descriptor rings.
const DPDK_OVERHEAD: Megabytes = Megabytes(32);
/// The program, DPDK's libraries and the threads' stacks.
const PROGRAM: Megabytes = Megabytes(48);
/// A queued frame's descriptor, a queued train, or a slot of an egress queue.
const QUEUE_ENTRY_BYTES: usize = 16;
/// What a port that has a pool of its own takes while it is idle.
const IDLE_PORT_BYTES: usize = 512 << 10;
/// Frames from other switches get ordinary memory when this pool is empty, so it need not hold all that they could fill.
const BUSY_REMOTE_INPUTS: usize = 8;
/// A pcap record's header and the shortest usual frame.
const MIN_PCAP_RECORD: u64 = 16 + 42;

/// Frames that the pcap driver keeps in buffers, to replay them for ever.
fn replayed_frames(port: &PortSettings) -> usize {
    let pcap =
        port.device.of_driver("net_pcap").filter(|pcap| pcap.argument("infinite_rx") == Some("1"));
    let file = pcap.and_then(|pcap| std::fs::metadata(pcap.argument("rx_pcap")?).ok());
    file.map_or(0, |file| (file.len() / MIN_PCAP_RECORD) as usize)
}

/// The buffers that a port's settings add to those that any place on the crossbar takes.
fn device_buffers(port: &PortSettings, adapters: &AdapterConfig, workers: usize) -> usize {
    let tx_queues = if matches!(port.device, Device::Pci(_)) { workers.max(1) } else { 1 };
    let for_pauses =
        if port.has_pauses() { port.descriptors() + adapters.parked_frames() } else { 0 };
    (port.queues() + tx_queues) * port.descriptors() + for_pauses + replayed_frames(port)
}

/// Drivers count the check sequence too. An endpoint has buffers of its own.
fn room_for(port: &PortSettings) -> u16 {
    if port.device.is_endpoint() {
        return MIN_ROOM as u16;
    }

    (port.max_frame() + CHECK_SEQUENCE).next_multiple_of(ROOM_UNIT).max(MIN_ROOM) as u16
}

/// What a switch with these settings takes. `extra_buffers` are for others who share its pool.
pub fn footprint(config: &Config, extra_buffers: usize) -> Footprint {
    let room = config.devices().map(room_for).max().unwrap_or(MIN_ROOM as u16);
    let mut sharing = config.clone();
    sharing.ports.retain(|port| config.shares_pool(port));
    let shared = shared_footprint(&sharing, room, extra_buffers);
    let own = Megabytes::covering((config.ports.len() - sharing.ports.len()) * IDLE_PORT_BYTES);
    Footprint { heap: shared.heap + own, ..shared }
}

/// The same for ports that all have their buffers in one pool.
fn shared_footprint(config: &Config, room: u16, extra_buffers: usize) -> Footprint {
    let (adapters, workers) = (config.adapters(), config.workers.len().max(1));
    let inputs = adapters.ports - adapters.remote_inputs;

    // Every place that can hold a buffer, so that the pool is never empty. A frame between
    // two workers already has its room in the egress queue.
    let nic = PortSettings::nic();
    let devices = config.devices().chain(std::iter::repeat_n(&nic, config.spare_ports()));
    let in_devices = devices.map(|port| device_buffers(port, &adapters, workers)).sum();
    let mut in_queues =
        inputs * adapters.ingress_frames() + adapters.outputs * adapters.egress_frames();
    let outbound = Outbound::of(config, &adapters);
    in_queues += inputs * outbound.frames
        + adapters.remote_inputs.min(BUSY_REMOTE_INPUTS)
            * adapters.for_remote_inputs().ingress_frames();
    let mut streams = (workers - 1) * outbound.ring_bytes();
    if let Some(Membership { fabric, uplinks, .. }) = &config.membership {
        let transport = fabric.transport();
        in_queues += uplinks.len() * (UPLINK_BUFFERS + BURST)
            + adapters.outputs * Lane::COUNT * (transport.source_packets + transport.sink_packets);
        streams += fabric.stream_bytes();
    }
    if let Some(NetworkMembership { topology, me, config: network, links, .. }) =
        &config.network_membership
    {
        let (cargoes, bytes) = Router::<Mbuf>::capacity(topology, *me, network);
        in_queues += cargoes + links.len() * (LINK_QUEUE + BURST);
        streams += bytes;
    }
    let buffers = in_queues + in_devices + (workers + 1) * (Pool::CACHED + BURST) + extra_buffers;

    let queues = (in_queues + adapters.outputs * adapters.egress_trains()) * QUEUE_ENTRY_BYTES;
    let rings = workers * (workers - 1) * max_messages(&adapters, workers) * size_of::<Message>();
    let notices =
        workers * (max_notices(&adapters) + 2 * adapters.max_grants()) * size_of::<Notice>();
    let table = AddressTable::bytes_for(config.bridge.addresses.0);
    Footprint {
        buffers,
        in_devices,
        ports: adapters.outputs,
        room,
        max_mtu: (usize::from(room) - CHECK_SEQUENCE - ethernet::max_frame(0)).min(MAX_MTU),
        dpdk: Megabytes::covering(buffers * Pool::bytes_per_buffer(room)) + DPDK_OVERHEAD,
        heap: Megabytes::covering(queues + rings + notices + table + streams) + PROGRAM,
    }
}

/// Whether a running switch of this size, whose crossbar has `adapters`, can take other ports.
/// `sharing` are those of them that would use the pool that was made at start.
pub(super) fn check_room(
    size: &Footprint,
    wanted: &Config,
    sharing: Vec<&PortSettings>,
    adapters: &AdapterConfig,
) -> Result<()> {
    if let Some(port) = wanted.devices().find(|port| room_for(port) > size.room) {
        return Err(usage!(
            "{port}: buffers of {} bytes were made at start, and its `mtu` needs more. Restart the switch with a port of that `mtu` in its file",
            size.room
        ));
    }
    let devices = sharing.iter().copied().chain(wanted.devices().skip(wanted.ports.len()));
    let in_devices: usize =
        devices.map(|port| device_buffers(port, adapters, wanted.workers.len())).sum();
    if sharing.len() > size.ports || in_devices > size.in_devices {
        return Err(usage!(
            "too few buffers were made at start for these devices of DPDK's. Remove one, or restart with more `spare_ports`"
        ));
    }
    Ok(())
}
