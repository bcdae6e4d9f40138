//! The MAC addresses of the uplinks.
//!
//! A node's address is made from the fabric's name, unless its device only carries its own. So
//! each node sends to whatever address it last heard the other from.

use control::PerPort64;

use super::{NodeId, wire};

#[derive(Debug, Default)]
pub(super) struct Addresses {
    /// By node, unless it has the usual one.
    known: PerPort64<Option<[u8; 6]>>,
}

impl Addresses {
    #[inline]
    pub fn set(&mut self, node: NodeId, address: Option<[u8; 6]>) {
        self.known[node] = address;
    }

    /// Corrects the addresses of a frame that [`wire::emit`] has written.
    #[inline]
    pub fn apply<'a>(&self, from: NodeId, frame: &'a mut [u8]) -> &'a [u8] {
        if let Some(address) = wire::addressee(frame).and_then(|to| self.known[to]) {
            frame[..6].copy_from_slice(&address);
        }
        if let Some(address) = self.known[from] {
            frame[6..12].copy_from_slice(&address);
        }
        frame
    }
}
