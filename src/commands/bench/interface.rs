//! A Linux interface as one of the tester's devices, through DPDK's `af_packet`.

use linux::State;

use crate::config::Device;
use crate::drivers::Attachment;
use crate::error::{Result, usage};

/// What a slot of the driver's ring holds besides a frame's payload.
pub const SLOT_OVERHEAD: usize = 128;

/// The driver wants slots that fill whole pages, and are no larger than a buffer.
pub fn driver(index: usize, name: &str, mtu: usize) -> Result<Device> {
    let slot = (mtu + SLOT_OVERHEAD).next_multiple_of(1024);
    let device = format!("net_af_packet{index},iface={name},framesz={slot},blocksz={}", 4 * slot);
    device.parse().map_err(|problem| usage!("{problem}"))
}

/// An interface that is fit for the tests. The driver leaves it promiscuous, which a drop undoes.
pub struct Borrowed(Attachment);

impl Borrowed {
    pub fn new(name: &str, mtu: usize) -> Result<Self> {
        let attachment = Attachment::prepare(name, Some(mtu))?;
        let State { mtu: own, is_up, .. } = attachment.interface.found;
        if own < mtu {
            return Err(usage!(
                "its MTU is {own}, and --size needs {mtu}. Raise it with `ip link`"
            ));
        }
        if !is_up {
            return Err(usage!("it is down. Bring it up with `ip link`"));
        }
        Ok(Self(attachment))
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if !self.0.interface.found.is_promiscuous {
            // This fails if the interface is gone, or if the driver too lacked the permission.
            _ = self.0.interface.clear_promiscuous();
        }
    }
}
