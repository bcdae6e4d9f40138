//! Two peers that share memory, and the thread that waits for them to part.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::retry_on_intr;

use crate::channel::{Channel, End};
use crate::region::Region;

pub fn new_event() -> rustix::io::Result<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
}

fn signal(event: &OwnedFd) {
    // A counter that is full has woken its reader already.
    _ = rustix::io::write(event, &1_u64.to_ne_bytes());
}

pub struct Connection {
    pub regions: Box<[Region]>,
    channel: Arc<Channel>,
    is_open: AtomicBool,
    /// What the peer has done wrong in a ring.
    violation: OnceLock<&'static str>,
    /// The peer can make a write to its interrupt block. So a ring signals this event instead, and
    /// the connection's own thread passes that on.
    relay: OwnedFd,
    is_relaying: AtomicBool,
}

impl Connection {
    pub fn new(channel: &Arc<Channel>, regions: Vec<Region>) -> Result<Arc<Self>, End> {
        Ok(Arc::new(Self {
            regions: regions.into(),
            channel: channel.clone(),
            is_open: true.into(),
            violation: OnceLock::new(),
            relay: new_event()?,
            is_relaying: false.into(),
        }))
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Relaxed)
    }

    /// Ends the connection, without blocking.
    #[cold]
    pub fn refuse(&self, violation: &'static str) {
        if self.is_open.swap(false, Ordering::Relaxed) {
            _ = self.violation.set(violation);
            signal(&self.relay);
        }
    }

    #[cold]
    pub fn interrupt_peer(&self) {
        if !self.is_relaying.swap(true, Ordering::AcqRel) {
            signal(&self.relay);
        }
    }

    /// Passes interrupts on to `peer` until the connection ends.
    pub fn serve(&self, peer: &OwnedFd) -> End {
        let end = loop {
            if let Err(end) = self.wait(peer) {
                break end;
            }
        };
        self.is_open.store(false, Ordering::Relaxed);
        match self.regions.iter().any(Region::has_shrunk) {
            true => End::refused("A region has shrunk"),
            false => end,
        }
    }

    fn wait(&self, peer: &OwnedFd) -> Result<(), End> {
        let mut events = [&self.channel.0, &self.relay].map(|fd| PollFd::new(fd, PollFlags::IN));
        retry_on_intr(|| poll(&mut events, None))?;
        if !events[0].revents().is_empty() {
            self.channel.receive()?;
            return Err(End::refused("Unexpected message"));
        }
        rustix::io::read(&self.relay, &mut [0; 8])?;
        if let Some(&violation) = self.violation.get() {
            return Err(End::refused(violation));
        }
        self.is_relaying.swap(false, Ordering::AcqRel);
        let mut room = [PollFd::new(peer, PollFlags::OUT)];
        if retry_on_intr(|| poll(&mut room, Some(&Timespec::default())))? > 0 {
            signal(peer);
        }
        Ok(())
    }
}
