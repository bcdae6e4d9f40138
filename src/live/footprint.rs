//! The memory that a switch takes, all of it at start.

use control::Notice;
use dataplane::{AddressTable, BURST};
use dpdk::{Eal, Pool};

use super::arbiter::{most_grants, most_notices};
use super::port::DESCRIPTORS;
use super::uplink::{Parcel, UPLINK_QUEUE, most_outbound, most_parcels};
use super::wiring::{Mail, most_mail};
use crate::config::{Config, Membership, PortSettings};
use crate::error::{Result, failure};
use crate::host::Megabytes;

/// Drivers that cannot scatter want room for a standard frame, rounded up to their own unit.
const ROOM_UNIT: usize = 1024;
const LEAST_ROOM: usize = 2048;
/// DPDK's own tables, and the drivers' descriptor rings.
const DPDK_OVERHEAD: Megabytes = Megabytes(32);
/// The program, DPDK's libraries and the threads' stacks.
const PROGRAM: Megabytes = Megabytes(48);
/// A queued frame's descriptor, a queued train, or a slot of an egress queue.
const QUEUE_ENTRY_BYTES: usize = 16;
/// A pcap record's header and the shortest usual frame.
const LEAST_PCAP_RECORD: u64 = 16 + 42;

#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub buffers: usize,
    /// The bytes that each holds.
    pub room: u16,
    /// In hugepages, if there are enough.
    pub dpdk: Megabytes,
    pub heap: Megabytes,
}

/// Frames that the pcap driver keeps in buffers, to replay them for ever.
fn replayed_frames(port: &PortSettings) -> usize {
    let pcap =
        port.device.of_driver("net_pcap").filter(|pcap| pcap.argument("infinite_rx") == Some("1"));
    let file = pcap.and_then(|pcap| std::fs::metadata(pcap.argument("rx_pcap")?).ok());
    file.map_or(0, |file| (file.len() / LEAST_PCAP_RECORD) as usize)
}

impl Footprint {
    /// `extra_buffers` are for others who share the pool.
    pub fn new(config: &Config, extra_buffers: usize) -> Self {
        let (adapters, ports) = (config.adapters(), config.ports.len());
        let workers = config.workers.len().max(1);

        // Every place that can hold a buffer, so that the pool is never empty. A frame between
        // two workers already has its room in the egress queue.
        let in_adapter = adapters.ingress_frames() + adapters.egress_frames();
        let in_device = 2 * usize::from(DESCRIPTORS);
        let in_thread = Pool::CACHED + BURST;
        let replayed: usize = config.ports.iter().map(replayed_frames).sum();
        let (mut in_fabric, mut streams) = (0, 0);
        if let Some(Membership { fabric, me, .. }) = &config.membership {
            let in_guests = (adapters.ports - ports) * adapters.for_guests().ingress_frames();
            in_fabric = ports * most_outbound(fabric, &adapters)
                + in_guests
                + in_device
                + UPLINK_QUEUE
                + BURST;
            streams = fabric.bytes_for(*me)
                + (workers - 1) * most_parcels(fabric, &adapters) * size_of::<Parcel>();
        }
        let buffers = in_fabric
            + ports * (in_adapter + in_device)
            + (workers + 1) * in_thread
            + replayed
            + extra_buffers;
        let longest = config.devices().map(PortSettings::max_frame).max().unwrap_or(0);
        // Drivers count the check sequence too.
        let room = (longest + 4).next_multiple_of(ROOM_UNIT).max(LEAST_ROOM) as u16;

        let queues =
            (ports * (in_adapter + adapters.egress_trains()) + in_fabric) * QUEUE_ENTRY_BYTES;
        let mail = workers
            * (workers - 1)
            * most_mail(&adapters, ports.div_ceil(workers))
            * size_of::<Mail>();
        let notices =
            workers * (most_notices(&adapters) + 2 * most_grants(&adapters)) * size_of::<Notice>();
        let table = AddressTable::bytes_for(config.bridge.addresses.0);
        Self {
            buffers,
            room,
            dpdk: Megabytes::covering(buffers * Pool::bytes_per_buffer(room)) + DPDK_OVERHEAD,
            heap: Megabytes::covering(queues + mail + notices + table + streams) + PROGRAM,
        }
    }

    pub fn total(&self) -> Megabytes {
        self.dpdk + self.heap
    }

    pub fn make_pool(&self, eal: Eal) -> Result<Pool> {
        Pool::new(eal, self.buffers.try_into().unwrap_or(u32::MAX), self.room).map_err(|error| {
            failure!(
                "too little memory for {} buffers: DPDK needs {}. Give it that, or lower `queue_frames`. {error}",
                self.buffers,
                self.dpdk
            )
        })
    }
}
