//! Signals, as messages or a flag.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crossbeam::channel::{self, Receiver};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::error::{Error, Result, failure};

const STOPS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];

fn refusal(error: std::io::Error) -> Error {
    failure!("cannot handle signals: {error}")
}

/// From now on SIGINT, SIGTERM and SIGHUP end nothing by themselves.
pub fn stops() -> Result<Receiver<i32>> {
    let (sender, receiver) = channel::bounded(0);
    let forward = |mut signals: Signals| {
        let wait = move || signals.forever().try_for_each(|signal| sender.send(signal));
        std::thread::Builder::new().name("signals".into()).spawn(wait)
    };
    Signals::new(STOPS).and_then(forward).map_err(refusal)?;
    Ok(receiver)
}

/// As [`stops`], for a polling loop.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    for signal in STOPS {
        signal_hook::flag::register(signal, Arc::clone(&flag)).map_err(refusal)?;
    }
    Ok(flag)
}
