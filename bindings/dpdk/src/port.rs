//! Ethernet devices and their queues.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dpdk_sys as sys;

use crate::error::{c_string, check};
use crate::{Eal, Error, Mbuf, Poller, Pool};

/// The most devices that DPDK allows a process.
pub const MAX_PORTS: usize = sys::SHIM_MAX_PORTS as usize;

/// The ids that have a [`Device`]. Its lock is held over every control call, since DPDK leaves
/// serialising those to the application.
static OWNED: Mutex<Vec<u16>> = Mutex::new(Vec::new());

fn control() -> MutexGuard<'static, Vec<u16>> {
    OWNED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A device that a driver has taken and that has not started.
#[derive(Debug)]
pub struct Device {
    id: u16,
}

/// How to start a [`Device`].
#[derive(Clone, Copy, Debug)]
pub struct PortConfig {
    /// Where received frames go.
    pub pool: Pool,
    /// At most [`Device::max_mtu`].
    pub mtu: u16,
    /// Receive queues. There is one transmit queue.
    pub rx_queues: u16,
    /// Descriptors in each queue, as far as the device allows.
    pub descriptors: u16,
}

impl Device {
    /// Takes the device that a string such as `net_memif0,role=server` or `0000:3b:00.0` names,
    /// probing it unless the EAL has.
    pub fn open(_: Eal, device: &str) -> Result<Self, Error> {
        let name = c_string(device.split(',').next().unwrap_or_default())?;
        let (device, mut id) = (c_string(device)?, 0);
        let mut owned = control();
        // SAFETY: the EAL is running, the lock is held, and the pointers are valid for the calls.
        unsafe {
            if sys::shim_port_find(name.as_ptr(), &mut id) != 0 {
                check(sys::shim_port_probe(device.as_ptr()))?;
                check(sys::shim_port_find(name.as_ptr(), &mut id))?;
            }
        }
        const EBUSY: i32 = 16;
        check(if owned.contains(&id) { EBUSY } else { 0 })?;
        owned.push(id);
        Ok(Self { id })
    }

    /// Two devices joined in memory by a ring of `frames` each way.
    pub fn cable(eal: Eal, frames: u32) -> Result<[Self; 2], Error> {
        let (name, mut ids) = (eal.unique_name("cable")?, [0; 2]);
        let mut owned = control();
        // SAFETY: as in `open`.
        check(unsafe { sys::shim_port_cable(name.as_ptr(), frames, ids.as_mut_ptr()) })?;
        owned.extend(ids);
        Ok(ids.map(|id| Self { id }))
    }

    /// The largest MTU that the driver accepts.
    pub fn max_mtu(&self) -> Result<u16, Error> {
        let (_control, mut mtu) = (control(), 0);
        // SAFETY: the device is open, the lock is held, and the pointer is valid for the call.
        check(unsafe { sys::shim_port_max_mtu(self.id, &mut mtu) })?;
        Ok(mtu)
    }

    /// Starts the device in promiscuous mode.
    pub fn start(self, config: PortConfig) -> Result<(Port, Vec<RxQueue>, TxQueue), Error> {
        let PortConfig { pool, mtu, rx_queues, descriptors } = config;
        let result = {
            let _control = control();
            // SAFETY: the device is open, the lock is held, and pools are never freed.
            unsafe { sys::shim_port_start(self.id, pool.0, mtu, rx_queues, descriptors) }
        };
        check(result)?;
        let (id, device) = (self.id, Arc::new(self));
        let rx =
            (0..rx_queues).map(|queue| RxQueue { id, queue, _device: device.clone() }).collect();
        Ok((Port(device.clone()), rx, TxQueue { id, _device: device }))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        let mut owned = control();
        // SAFETY: the lock is held, and no queue is left, since each keeps the device alive.
        unsafe { sys::shim_port_close(self.id) };
        owned.retain(|&id| id != self.id);
    }
}

/// The control side of a started device.
#[derive(Debug)]
pub struct Port(Arc<Device>);

impl Port {
    /// Whether there is a carrier, or a connected peer.
    pub fn link_up(&self) -> bool {
        let _control = control();
        // SAFETY: the device is open and the lock is held.
        unsafe { sys::shim_port_link_up(self.0.id) }
    }

    /// Frames that the device lost before they could be received, as far as its driver tells.
    pub fn missed(&self) -> u64 {
        let _control = control();
        // SAFETY: the device is open and the lock is held.
        unsafe { sys::shim_port_missed(self.0.id) }
    }
}

/// The one handle to a receive queue.
#[derive(Debug)]
pub struct RxQueue {
    id: u16,
    queue: u16,
    _device: Arc<Device>,
}

impl RxQueue {
    /// Appends up to `most` frames to `burst`, within its capacity. Some drivers return none
    /// unless asked for 8.
    #[inline]
    pub fn receive(&mut self, _: &Poller, burst: &mut Vec<Mbuf>, most: usize) {
        let spare = burst.spare_capacity_mut();
        let room = u16::try_from(spare.len().min(most)).unwrap_or(u16::MAX);
        // SAFETY: the queue is started and ours alone. An `Mbuf` is a pointer, and the driver
        // writes as many as it returns, `room` at most, each a reference that it gives up.
        unsafe {
            let received = sys::shim_rx_burst(self.id, self.queue, spare.as_mut_ptr().cast(), room);
            burst.set_len(burst.len() + usize::from(received));
        }
    }
}

/// The one handle to a transmit queue.
#[derive(Debug)]
pub struct TxQueue {
    id: u16,
    _device: Arc<Device>,
}

impl TxQueue {
    /// Offers the first `count` frames of `queue`, and removes those that the device takes.
    /// Returns how many that is; the rest stay in order.
    #[inline]
    pub fn transmit(&mut self, _: &Poller, queue: &mut VecDeque<Mbuf>, count: u16) -> usize {
        let (front, back) = queue.as_mut_slices();
        let mut taken = 0;
        for frames in [front, back] {
            let offered = frames.len().min((count - taken).into()) as u16;
            if offered == 0 {
                break;
            }
            // SAFETY: the queue is started and ours alone, and `frames` holds `offered` pointers.
            let sent =
                unsafe { sys::shim_tx_burst(self.id, 0, frames.as_mut_ptr().cast(), offered) };
            taken += sent;
            if sent < offered {
                break;
            }
        }
        // The driver frees what it took.
        queue.drain(..usize::from(taken)).for_each(std::mem::forget);
        taken.into()
    }
}
