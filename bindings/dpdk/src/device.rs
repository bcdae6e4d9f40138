//! Ethernet devices, from probing to closing.

use std::ffi::CStr;
use std::io::ErrorKind;
use std::sync::{Mutex, MutexGuard, PoisonError};

use dpdk_sys as sys;

use crate::error::{c_string, check, log_failure};
use crate::{Eal, Error};

/// The most devices that DPDK allows a process.
pub const MAX_PORTS: usize = sys::SHIM_MAX_PORTS as usize;

/// The ids that have a [`Device`]. Its lock is held over every control call, since DPDK leaves
/// serialising those to the application.
static OWNED: Mutex<Vec<u16>> = Mutex::new(Vec::new());

pub(crate) fn control() -> MutexGuard<'static, Vec<u16>> {
    OWNED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A device that a driver has taken and that has not started.
#[derive(Debug)]
pub struct Device {
    pub(crate) id: u16,
    /// Held while a queue's interrupt is switched, since some devices have one register for all.
    pub(crate) interrupt_mask: Mutex<()>,
    /// What is put back when it closes, where its settings are those of a kernel interface.
    pub(crate) former_mtu: Option<u16>,
    pub(crate) former_pauses: Option<sys::shim_pauses>,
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

impl Device {
    fn new(id: u16) -> Self {
        Self { id, interrupt_mask: Mutex::new(()), former_mtu: None, former_pauses: None }
    }

    /// Takes the device that a string such as `net_null0,size=64` or `0000:3b:00.0` names,
    /// probing it unless the EAL has.
    pub fn open(_: Eal, device: &str) -> Result<Self, Error> {
        let name = c_string(device.split(',').next().unwrap_or_default())?;
        let (device, mut id) = (c_string(device)?, 0);
        let mut owned = control();
        // SAFETY: the EAL is running, the lock is held, and the pointers are valid for the call.
        let mut find = || check(|| unsafe { sys::shim_port_find(name.as_ptr(), &mut id) });
        if find().is_err_and(|error| !error.is_ambiguous()) {
            // SAFETY: as above.
            check(|| unsafe { sys::shim_port_probe(device.as_ptr()) })?;
        }
        find()?;
        if owned.contains(&id) {
            return Err(ErrorKind::ResourceBusy.into());
        }
        owned.push(id);
        Ok(Self::new(id))
    }

    /// Two devices joined in memory by a ring of `frames` each way.
    pub fn cable(eal: Eal, frames: u32) -> Result<[Self; 2], Error> {
        let (name, mut ids) = (eal.unique_name("cable")?, [0; 2]);
        let mut owned = control();
        // SAFETY: as in `open`.
        check(|| unsafe { sys::shim_port_cable(name.as_ptr(), frames, ids.as_mut_ptr()) })?;
        owned.extend(ids);
        Ok(ids.map(Self::new))
    }

    /// Makes a control call with its id.
    pub(crate) fn call(&self, call: impl FnOnce(u16) -> i32) -> Result<(), Error> {
        let _control = control();
        check(|| call(self.id))
    }

    /// What its driver says of it.
    pub fn limits(&self) -> Result<Limits, Error> {
        let mut limits = sys::shim_limits::default();
        // SAFETY: the device is open, and the pointer is valid for the call.
        self.call(|id| unsafe { sys::shim_port_limits(id, &mut limits) })?;
        Ok(Limits {
            // SAFETY: the call has left a string there that lives as long as the driver.
            driver: unsafe { CStr::from_ptr(limits.driver) }.to_string_lossy().into(),
            mtu: limits.mtu,
            rx_queues: limits.rx_queues,
        })
    }

    pub(crate) fn pauses(&self) -> Result<sys::shim_pauses, Error> {
        let mut pauses = sys::shim_pauses::default();
        // SAFETY: the device is open, and the pointer is valid for the call.
        self.call(|id| unsafe { sys::shim_port_get_pauses(id, &mut pauses) }).map(|()| pauses)
    }

    pub(crate) fn set_pauses(&self, pauses: sys::shim_pauses) -> Result<(), Error> {
        // SAFETY: the device is open.
        self.call(|id| unsafe { sys::shim_port_set_pauses(id, pauses) })
    }

    pub(crate) fn mtu(&self) -> Result<u16, Error> {
        let mut mtu = 0;
        // SAFETY: the device is open, and the pointer is valid for the call.
        self.call(|id| unsafe { sys::shim_port_get_mtu(id, &mut mtu) }).map(|()| mtu)
    }

    pub(crate) fn set_mtu(&self, mtu: u16) -> Result<(), Error> {
        // SAFETY: the device is open, and none of its queues is in use.
        self.call(|id| unsafe { sys::shim_port_set_mtu(id, mtu) })
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if let Some(pauses) = self.former_pauses {
            log_failure("put a NIC's flow control back", self.set_pauses(pauses));
        }
        if let Some(mtu) = self.former_mtu {
            log_failure("put a NIC's MTU back", self.set_mtu(mtu));
        }
        let mut owned = control();
        // SAFETY: the lock is held, and no queue is left, since each keeps the device alive.
        log_failure("close a device", check(|| unsafe { sys::shim_port_close(self.id) }));
        owned.retain(|&id| id != self.id);
    }
}
