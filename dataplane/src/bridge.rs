//! The learning bridge: the only part of a frame's way that knows Ethernet.

use std::sync::Arc;

use control::{Lane, PerPort, PortId};

use crate::address_table::Location;
use crate::ethernet::{Header, MAX_FRAME};
use crate::fabric::NodeId;
use crate::{AddressTable, DropReason, Ingress, Ledger};

/// Sends frames to where their destination was last seen, or else everywhere else.
#[derive(Clone, Debug)]
pub struct Bridge {
    table: Arc<AddressTable>,
    /// The first guest. Its account is that of all other nodes.
    uplink: PortId,
    max_frame: PerPort<usize>,
}

/// Where a frame came from.
pub enum Origin<'a, F> {
    /// One of this node's ports. In a fabric, that has an adapter for other nodes as well.
    Port(Option<&'a mut Ingress<F>>),
    /// Another node, which has sent it to any others that should have it.
    Node(NodeId),
}

impl Bridge {
    /// `max_frames` has each port's longest frame, in port order.
    pub fn new(table: Arc<AddressTable>, max_frames: &[usize]) -> Self {
        let max_frame = |port: PortId| max_frames.get(port.index()).copied().unwrap_or(MAX_FRAME);
        Self {
            table,
            uplink: PortId::new(max_frames.len()),
            max_frame: PerPort::from_fn(max_frame),
        }
    }

    /// Queues or drops a frame that arrived at `ingress`, and enters it in the ledger.
    /// `share` makes another reference to the same bytes.
    #[inline]
    pub fn forward<F: AsRef<[u8]>>(
        &self,
        frame: F,
        share: impl Fn(&F) -> F,
        ingress: &mut Ingress<F>,
        origin: Origin<F>,
        ledger: &mut Ledger,
    ) {
        let (input, len) = (ingress.port(), frame.as_ref().len());
        let (source, remote) = match origin {
            Origin::Port(remote) => (Location::Port(input), remote),
            Origin::Node(node) => (Location::Node(node), None),
        };
        let (destination, lane) = match self.route(input, source, frame.as_ref()) {
            Ok(route) => route,
            Err(reason) => return ledger[input].record_rejected(reason, len),
        };
        ledger[input].rx_frames += 1;
        ledger[input].rx_bytes += len as u64;
        let queued = match (destination, remote) {
            (None, remote) => return self.flood(&frame, share, lane, ingress, remote, ledger),
            (Some(Location::Port(output)), _) if len > self.max_frame[output] => {
                return ledger[output].record_drops(DropReason::OutputMtu, 1);
            }
            (Some(Location::Port(output)), _) if output != input => {
                ingress.enqueue(output, lane, frame, len)
            }
            (Some(Location::Node(node)), Some(remote)) => {
                remote.enqueue(node, Lane::Low, frame, len)
            }
            _ => return ledger[input].record_drops(DropReason::SamePort, 1),
        };
        if queued.is_err() {
            ledger[input].record_drops(DropReason::QueueFull, 1);
        }
    }

    /// Learns the source, and finds the destination if it is known.
    #[inline]
    fn route(
        &self,
        input: PortId,
        from: Location,
        frame: &[u8],
    ) -> Result<(Option<Location>, Lane), DropReason> {
        if frame.len() > self.max_frame[input] {
            return Err(DropReason::Oversized);
        }
        let Header { destination, source, lane } = Header::parse(frame)?;
        self.table.learn(source, from);
        match destination.is_group() {
            false => Ok((self.table.locate(destination), lane)),
            true if destination.is_link_local() => Err(DropReason::LinkLocal),
            true => Ok((None, lane)),
        }
    }

    #[inline(never)]
    fn flood<F: AsRef<[u8]>>(
        &self,
        frame: &F,
        share: impl Fn(&F) -> F,
        lane: Lane,
        ingress: &mut Ingress<F>,
        remote: Option<&mut Ingress<F>>,
        ledger: &mut Ledger,
    ) {
        let (input, len) = (ingress.port(), frame.as_ref().len());
        let copies =
            ingress.outputs().len() + remote.as_ref().map_or(0, |remote| remote.outputs().len());
        if copies == 0 {
            return ledger[input].record_drops(DropReason::SamePort, 1);
        }
        ledger[input].flood_copies += copies as u64 - 1;
        for output in ingress.outputs() {
            if len > self.max_frame[output] {
                ledger[output].record_drops(DropReason::OutputMtu, 1);
            } else if ingress.enqueue_copy(output, lane, share(frame), len).is_err() {
                ledger[output].record_drops(DropReason::FloodBacklog, 1);
            }
        }
        let Some(remote) = remote else { return };
        for node in remote.outputs() {
            if remote.enqueue_copy(node, Lane::Low, share(frame), len).is_err() {
                ledger[self.uplink].record_drops(DropReason::FloodBacklog, 1);
            }
        }
    }
}
