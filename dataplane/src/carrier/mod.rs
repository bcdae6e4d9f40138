//! How the [transport](crate::transport)'s packets reach another switch.
//!
//! A [`segment`] is somebody else's Ethernet or IP network, which `[fabric]` in the settings
//! describes. A [`routed`] carrier has links of our own, which `[network]` describes. Either may
//! put its frames under a [`seal`].

pub mod routed;
pub mod seal;
pub mod segment;

use control::topology::Endpoint;
use control::{Instant, Lane, PortId, PortSet64};

use crate::frame::ethernet::Vlan;
use crate::transport::{Contents, Delivery, Party};

/// What a switch has heard of a port of another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemotePort {
    /// Whether it is there, and has not been taken down.
    pub is_open: bool,
    /// Its VLAN, if it is an access port.
    pub vlan: Vlan,
    /// This changes when the stations behind it should be forgotten.
    pub flushes: u8,
    /// Whether frames for it are dropped.
    pub is_unreachable: bool,
}

impl RemotePort {
    const OPEN: Self = Self { is_open: true, vlan: Vlan::NONE, flushes: 0, is_unreachable: false };
}

/// A carrier, with a source and a sink for each port, as a [`Gateway`](crate::engine::Gateway) sees it.
pub trait Carrier<F> {
    /// Whether it copies frames for group addresses itself, with [`send_to_all`](Self::send_to_all).
    const HAS_TREE: bool;
    /// Whether a packet may hold a [train](Contents::Train) of frames.
    const TAKES_TRAINS: bool;

    /// Whether `endpoint` is one of this switch's ports.
    fn is_own(&self, endpoint: Endpoint) -> bool;

    /// How many more packets `port` should send to `to`.
    fn room(&self, port: PortId, to: Party) -> usize;

    /// Takes a packet, whether or not it has room, and keeps it until it is acknowledged.
    fn send(&mut self, now: Instant, port: PortId, to: Party, cargo: F, contents: Contents);

    /// Takes a frame for every other endpoint, or gives it back if it has no room.
    fn send_to_all(
        &mut self,
        _now: Instant,
        _port: PortId,
        _lane: Lane,
        frame: F,
    ) -> Result<(), F> {
        Err(frame)
    }

    /// The ports that packets are waiting for.
    fn landed_ports(&self) -> PortSet64;

    /// The next packet for `port` from a flow that `accepts` agrees to.
    fn receive(
        &mut self,
        now: Instant,
        port: PortId,
        accepts: impl FnMut(Party) -> bool,
    ) -> Option<Delivery<F>>;

    /// Has the other switches forget the stations behind `port`.
    fn flush_stations(&mut self, now: Instant, port: PortId);

    /// Reports the other switches' ports that may have changed since the last call.
    fn poll_remote_ports(&mut self, report: impl FnMut(Endpoint, RemotePort));
}
