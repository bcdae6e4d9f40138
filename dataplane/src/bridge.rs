//! The learning bridge: the only part of a frame's way that knows Ethernet.

use std::sync::Arc;

use control::{Lane, PerPort, PortId, PortSet};

use crate::ethernet::Header;
use crate::{AddressTable, DropReason, Ingress, Ledger};

/// Sends frames to the port where their destination was last seen, or else to all others.
#[derive(Clone, Debug)]
pub struct Bridge {
    table: Arc<AddressTable>,
    ports: PortSet,
    max_frame: PerPort<usize>,
}

impl Bridge {
    /// `max_frames` has each port's longest frame, in port order.
    pub fn new(table: Arc<AddressTable>, max_frames: &[usize]) -> Self {
        Self {
            table,
            ports: PortSet::first(max_frames.len()),
            max_frame: PerPort::from_fn(|port| max_frames.get(port.index()).copied().unwrap_or(0)),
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
        ledger: &mut Ledger,
    ) {
        let (input, len) = (ingress.port(), frame.as_ref().len());
        let (output, lane) = match self.route(input, frame.as_ref()) {
            Ok(route) => route,
            Err(reason) => return ledger[input].record_rejected(reason, len),
        };
        ledger[input].rx_frames += 1;
        ledger[input].rx_bytes += len as u64;
        match output {
            None => self.flood(&frame, share, lane, ingress, ledger),
            Some(output) if len > self.max_frame[output] => {
                ledger[output].record_drops(DropReason::OutputMtu, 1);
            }
            Some(output) => {
                if ingress.enqueue(output, lane, frame, len).is_err() {
                    ledger[input].record_drops(DropReason::QueueFull, 1);
                }
            }
        }
    }

    /// Learns the source, and finds the destination's port if it has a known one.
    #[inline]
    fn route(&self, input: PortId, frame: &[u8]) -> Result<(Option<PortId>, Lane), DropReason> {
        if frame.len() > self.max_frame[input] {
            return Err(DropReason::Oversized);
        }
        let Header { destination, source, lane } = Header::parse(frame)?;
        self.table.learn(source, input);
        if destination.is_group() {
            return if destination.is_link_local() {
                Err(DropReason::LinkLocal)
            } else {
                Ok((None, lane))
            };
        }
        match self.table.port_of(destination) {
            Some(output) if output == input => Err(DropReason::SamePort),
            output => Ok((output, lane)),
        }
    }

    #[inline(never)]
    fn flood<F: AsRef<[u8]>>(
        &self,
        frame: &F,
        share: impl Fn(&F) -> F,
        lane: Lane,
        ingress: &mut Ingress<F>,
        ledger: &mut Ledger,
    ) {
        let (input, len) = (ingress.port(), frame.as_ref().len());
        let outputs = self.ports.without(input);
        if outputs.is_empty() {
            return ledger[input].record_drops(DropReason::SamePort, 1);
        }
        ledger[input].flood_copies += outputs.len() as u64 - 1;
        for output in outputs {
            if len > self.max_frame[output] {
                ledger[output].record_drops(DropReason::OutputMtu, 1);
            } else if ingress.enqueue_copy(output, lane, share(frame), len).is_err() {
                ledger[output].record_drops(DropReason::FloodBacklog, 1);
            }
        }
    }
}
