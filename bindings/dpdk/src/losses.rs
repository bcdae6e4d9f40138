//! A device's own counters of the frames that it lost.

/// What a device has lost by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Frames that found the receive ring full.
    pub ring_full: u64,
    /// Frames that arrived damaged.
    pub rx_errors: u64,
    /// Times that the pool had no buffer for the ring.
    pub no_buffer: u64,
    /// Frames that it could not send.
    pub tx_errors: u64,
    /// Frames that it took while it had no link, and discarded.
    pub link_down: u64,
}

impl Losses {
    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            ring_full: join(self.ring_full, other.ring_full),
            rx_errors: join(self.rx_errors, other.rx_errors),
            no_buffer: join(self.no_buffer, other.no_buffer),
            tx_errors: join(self.tx_errors, other.tx_errors),
            link_down: join(self.link_down, other.link_down),
        }
    }

    /// The growth since an `earlier` reading. A counter that has fallen has started again from zero.
    pub(crate) fn since(self, earlier: Self) -> Self {
        self.zip(earlier, |now, earlier| now.checked_sub(earlier).unwrap_or(now))
    }
}

impl std::ops::Add for Losses {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, |own, other| own + other)
    }
}
