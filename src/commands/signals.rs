//! Signals, as messages.

use crossbeam::channel::{self, Receiver};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::error::{Result, failure};

/// From now on SIGINT, SIGTERM and SIGHUP end nothing by themselves.
pub fn stops() -> Result<Receiver<i32>> {
    let (sender, receiver) = channel::bounded(0);
    let forward = |mut signals: Signals| {
        let wait = move || signals.forever().try_for_each(|signal| sender.send(signal));
        std::thread::Builder::new().name("signals".into()).spawn(wait)
    };
    Signals::new([SIGINT, SIGTERM, SIGHUP])
        .and_then(forward)
        .map_err(|error| failure!("cannot handle signals: {error}"))?;
    Ok(receiver)
}
