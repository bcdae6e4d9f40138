//! Ethernet devices, from probing to closing.

use std::ffi::CStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dpdk_sys as sys;

use crate::error::{c_string, check};
use crate::{Eal, Error, Pool, RxQueue, TxQueue};

/// The most devices that DPDK allows a process.
pub const MAX_PORTS: usize = sys::SHIM_MAX_PORTS as usize;

const EBUSY: i32 = 16;

/// The ids that have a [`Device`]. Its lock is held over every control call, since DPDK leaves
/// serialising those to the application.
static OWNED: Mutex<Vec<u16>> = Mutex::new(Vec::new());

fn control() -> MutexGuard<'static, Vec<u16>> {
    OWNED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A device that a driver has taken and that has not started.
#[derive(Debug)]
pub struct Device {
    pub(crate) id: u16,
    /// Held while a queue's interrupt is switched, since some devices have one register for all.
    pub(crate) interrupt_mask: Mutex<()>,
}

/// What a device can do.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Its driver's name.
    pub driver: String,
    /// The largest MTU.
    pub mtu: u16,
    /// The most receive queues.
    pub rx_queues: u16,
}

/// What a device has lost by itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    /// Frames that found the receive ring full.
    pub ring_full: u64,
    /// Frames that arrived damaged.
    pub rx_errors: u64,
    /// Times that the pool had no buffer for the ring.
    pub no_buffer: u64,
    /// Frames that it could not send.
    pub tx_errors: u64,
}

impl std::ops::Add for Losses {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            ring_full: self.ring_full + other.ring_full,
            rx_errors: self.rx_errors + other.rx_errors,
            no_buffer: self.no_buffer + other.no_buffer,
            tx_errors: self.tx_errors + other.tx_errors,
        }
    }
}

/// What a NIC's own MAC does about PAUSE frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pauses {
    /// Whatever its driver chose.
    Untouched,
    /// It sends them when its own buffer fills, obeys them, and passes them up.
    Link,
    /// It only passes them up.
    PassedUp,
}

/// How to start a [`Device`].
#[derive(Clone, Copy, Debug)]
pub struct PortConfig {
    /// Where received frames go.
    pub pool: Pool,
    /// At most [`Limits::mtu`].
    pub mtu: u16,
    /// At most [`Limits::rx_queues`].
    pub rx_queues: u16,
    /// Descriptors in each queue, as far as the device allows.
    pub descriptors: u16,
    /// Whether receive queues should have an [alarm](RxQueue::alarm).
    pub has_interrupts: bool,
    /// Its flow control.
    pub pauses: Pauses,
}

impl PortConfig {
    /// One queue each way, for standard frames.
    pub fn plain(pool: Pool) -> Self {
        Self {
            pool,
            mtu: 1500,
            rx_queues: 1,
            descriptors: 1024,
            has_interrupts: false,
            pauses: Pauses::Untouched,
        }
    }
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
                check(sys::shim_port_probe(name.as_ptr(), device.as_ptr()))?;
                check(sys::shim_port_find(name.as_ptr(), &mut id))?;
            }
        }
        check(if owned.contains(&id) { EBUSY } else { 0 })?;
        owned.push(id);
        Ok(Self { id, interrupt_mask: Mutex::new(()) })
    }

    /// Two devices joined in memory by a ring of `frames` each way.
    pub fn cable(eal: Eal, frames: u32) -> Result<[Self; 2], Error> {
        let (name, mut ids) = (eal.unique_name("cable")?, [0; 2]);
        let mut owned = control();
        // SAFETY: as in `open`.
        check(unsafe { sys::shim_port_cable(name.as_ptr(), frames, ids.as_mut_ptr()) })?;
        owned.extend(ids);
        Ok(ids.map(|id| Self { id, interrupt_mask: Mutex::new(()) }))
    }

    /// What its driver says of it.
    pub fn limits(&self) -> Result<Limits, Error> {
        let (_control, mut limits) = (control(), sys::shim_limits::default());
        // SAFETY: the device is open, the lock is held, and the pointer is valid for the call,
        // which leaves a string in it that lives as long as the driver.
        let driver = unsafe {
            check(sys::shim_port_limits(self.id, &mut limits))?;
            CStr::from_ptr(limits.driver)
        };
        Ok(Limits {
            driver: driver.to_string_lossy().into(),
            mtu: limits.mtu,
            rx_queues: limits.rx_queues,
        })
    }

    /// Sets its queues up.
    pub fn configure(self, config: PortConfig) -> Result<Port, Error> {
        let mut port =
            Port { device: Arc::new(self), config, setup: Default::default(), is_started: false };
        port.configure()?;
        Ok(port)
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

/// The control side of a configured device.
#[derive(Debug)]
pub struct Port {
    device: Arc<Device>,
    config: PortConfig,
    setup: sys::shim_setup,
    is_started: bool,
}

// SAFETY: the one pointer in it is to a pool, which any thread may use.
unsafe impl Send for Port {}

/// The queues of a started device.
#[derive(Debug)]
pub struct Queues {
    /// As many as were asked for.
    pub rx: Vec<RxQueue>,
    /// For all ordinary frames.
    pub tx: TxQueue,
    /// For those that must not wait behind them, if pauses were asked for and the device has one.
    pub urgent: Option<TxQueue>,
}

impl Port {
    /// Interrupts only shorten a sleep, so a device that refuses them goes without.
    fn configure(&mut self) -> Result<(), Error> {
        let PortConfig { pool, mtu, rx_queues, descriptors, has_interrupts, pauses } = self.config;
        self.setup = sys::shim_setup {
            pool: pool.0,
            mtu,
            rx_queues,
            rx_descriptors: descriptors,
            tx_descriptors: descriptors,
            has_interrupts,
            pauses: match pauses {
                Pauses::Untouched => sys::SHIM_PAUSES_UNTOUCHED,
                Pauses::Link => sys::SHIM_PAUSES_LINK,
                Pauses::PassedUp => sys::SHIM_PAUSES_PASSED_UP,
            },
            ..Default::default()
        };
        let control = control();
        // SAFETY: the device is open and stopped, the lock is held, and pools are never freed.
        let result = check(unsafe { sys::shim_port_configure(self.device.id, &mut self.setup) });
        drop(control);
        if result.is_err() && std::mem::take(&mut self.config.has_interrupts) {
            self.configure()
        } else {
            result
        }
    }

    /// Starts the device in promiscuous mode, stopping it first if need be. It fails while a queue
    /// from an earlier start is left.
    pub fn start(&mut self) -> Result<Queues, Error> {
        check(if self.is_in_use() { EBUSY } else { 0 })?;
        let (id, control) = (self.device.id, control());
        // SAFETY: the device is configured, none of its queues is in use, and the lock is held.
        let result = check(unsafe {
            if self.is_started {
                sys::shim_port_stop(id);
            }
            sys::shim_port_start(id, &self.setup)
        });
        self.is_started = result.is_ok();
        if result.is_err() && std::mem::take(&mut self.config.has_interrupts) {
            drop(control);
            return self.configure().and_then(|()| self.start());
        }
        result?;
        let rx = |queue| {
            // SAFETY: the device is started with this queue, and the lock is held.
            let alarm = self.setup.has_interrupts.then(|| unsafe { sys::shim_rx_alarm(id, queue) });
            RxQueue::new(self.device.clone(), queue, alarm.filter(|&alarm| alarm >= 0))
        };
        let tx = |queue| TxQueue::new(self.device.clone(), queue);
        Ok(Queues {
            rx: (0..self.setup.rx_queues).map(rx).collect(),
            tx: tx(0),
            urgent: (self.setup.tx_queues > 1).then(|| tx(1)),
        })
    }

    /// Whether any of its queues is left.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.device) > 1
    }

    /// The descriptors that the device allowed in each receive queue.
    pub fn descriptors(&self) -> u16 {
        self.setup.rx_descriptors
    }

    /// Whether the device spreads flows over its receive queues by their hash.
    pub fn has_rss(&self) -> bool {
        self.setup.has_rss
    }

    /// If there is a carrier or a connected peer, the speed in Mb/s, or zero if that is unknown.
    pub fn link(&self) -> Option<u32> {
        let (_control, mut megabits) = (control(), 0);
        // SAFETY: the device is open, the lock is held, and the pointer is valid for the call.
        (self.is_started && unsafe { sys::shim_port_link_up(self.device.id, &mut megabits) })
            .then_some(megabits)
    }

    /// As far as its driver tells.
    pub fn losses(&self) -> Losses {
        let _control = control();
        // SAFETY: the device is open and the lock is held.
        let sys::shim_losses { ring_full, rx_errors, no_buffer, tx_errors } =
            unsafe { sys::shim_port_losses(self.device.id) };
        Losses { ring_full, rx_errors, no_buffer, tx_errors }
    }
}
