//! A thread for each connection, and a limit on them that silent clients cannot use up.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock, Weak};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{Shutdown, shutdown};

const MAX_CONNECTIONS: usize = 32;
/// For a request to arrive, and again for each part of the reply to be taken.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub struct Connection<S> {
    pub stream: S,
    has_asked: AtomicBool,
}

impl<S> Connection<S> {
    /// From now on it does not give way to a newcomer.
    pub fn note_request(&self) {
        self.has_asked.store(true, Ordering::Relaxed);
    }
}

/// While it is shut, clients wait in the listeners' queues, for this process or for its successor.
#[derive(Clone, Default)]
pub struct Gate(Arc<RwLock<()>>);

impl Gate {
    /// It opens again when the result is dropped.
    pub fn shut(&self) -> impl Sized {
        self.0.write()
    }

    /// Returns when `listener` has a client, and the gate is open.
    pub fn wait(&self, listener: impl AsFd) -> io::Result<()> {
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&listener, PollFlags::IN)], None))?;
        drop(self.0.read());
        Ok(())
    }
}

/// Answers in the background for as long as the process lives. At the limit, the oldest
/// connection that has not asked for anything is closed, or if all have, the newcomer is told.
pub fn serve<S: AsFd + Send + Sync + 'static>(
    name: &str,
    mut accept: impl FnMut() -> io::Result<S> + Send + 'static,
    answer: impl Fn(&Connection<S>) -> io::Result<()> + Clone + Send + 'static,
    turn_away: fn(&S) -> io::Result<()>,
) -> io::Result<()> {
    let mut open: Vec<Weak<Connection<S>>> = Vec::new();
    let mut admit = move |stream: S| {
        open.retain(|connection| connection.strong_count() > 0);
        if open.len() == MAX_CONNECTIONS {
            let is_silent = |other: &mut Weak<Connection<S>>| {
                other.upgrade().is_none_or(|other| !other.has_asked.load(Ordering::Relaxed))
            };
            let Some(oldest) = open.extract_if(.., is_silent).next() else {
                return turn_away(&stream);
            };
            _ = oldest.upgrade().map(|oldest| shutdown(&oldest.stream, Shutdown::Both));
        }
        let (connection, answer) =
            (Arc::new(Connection { stream, has_asked: false.into() }), answer.clone());
        open.push(Arc::downgrade(&connection));
        thread::Builder::new().spawn(move || answer(&connection)).map(drop)
    };
    let listen = move || {
        loop {
            match accept() {
                Ok(stream) => _ = admit(stream),
                // Out of descriptors, most likely.
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
        }
    };
    thread::Builder::new().name(name.into()).spawn(listen).map(drop)
}
