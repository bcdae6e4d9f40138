//! DPDK's environment, and the threads that poll in it.

use std::ffi::{CString, c_int};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};

use dpdk_sys as sys;

use crate::Error;
use crate::device::control;
use crate::error::{c_string, check, keep_log};
use crate::mbuf::STAMP_OFFSET;

/// Proof that DPDK has started.
#[derive(Clone, Copy, Debug)]
pub struct Eal(());

impl Eal {
    /// Starts DPDK with these command-line options, and **pins the calling thread** as they say.
    /// A second call fails.
    pub fn init(options: &[String]) -> Result<Self, Error> {
        let words = std::iter::once("osmosis").chain(options.iter().map(String::as_str));
        let mut argv = words
            .map(|word| c_string(word).map(CString::into_raw))
            .collect::<Result<Vec<_>, _>>()?;
        let argc = argv.len() as c_int;
        argv.push(std::ptr::null_mut());
        let (argv, mut stamp_offset) = (argv.leak().as_mut_ptr(), 0);
        // SAFETY: `argv` holds `argc` strings and a null. DPDK writes to them and keeps pointers
        // into them, so they are leaked.
        check(|| unsafe { sys::shim_init(argc, argv, Some(keep_log), &mut stamp_offset) })?;
        STAMP_OFFSET.store(stamp_offset, Ordering::Relaxed);
        Ok(Self(()))
    }

    /// Runs the drivers' timers, such as the watchdog that finds an ENA device dead, and frees the
    /// pools that are no longer used. It fails on any thread but the one that called [`Eal::init`].
    pub fn tend(self) -> Result<(), Error> {
        crate::pool::free_unused();
        let _control = control();
        // SAFETY: the EAL is running, and no other control call is.
        check(|| unsafe { sys::shim_tend() })
    }

    /// Makes the calling thread one that polls ports. Pin it first.
    ///
    /// It fails on a thread that has a [`Poller`] already.
    pub fn enter(self) -> Result<Poller, Error> {
        // SAFETY: the EAL is running.
        check(|| unsafe { sys::shim_thread_enter() })?;
        Ok(Poller(PhantomData))
    }

    /// DPDK's pools, rings and ports each need a name that no other has.
    pub(crate) fn unique_name(self, kind: &str) -> Result<CString, Error> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        c_string(&format!("{kind}{}", NEXT.fetch_add(1, Ordering::Relaxed)))
    }
}

/// Gives its thread a buffer cache in each pool.
#[derive(Debug)]
pub struct Poller(PhantomData<*const ()>);

impl Drop for Poller {
    fn drop(&mut self) {
        // SAFETY: this thread has entered, since a `Poller` cannot leave its thread.
        unsafe { sys::shim_thread_leave() }
    }
}
