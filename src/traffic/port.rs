//! What a station sends and reads through.
//!
//! On a memif it writes and reads the rings in place, and of a bare frame only the header. A tester
//! that copied whole frames would be slower than the switches that it is to measure.

use std::collections::VecDeque;

use dataplane::frame::ethernet::MAX_FRAME;
use dpdk::{Device, Mbuf, Poller, Port, PortConfig, Queues};
use memif::{Endpoint, Pushed, Rings};

use super::Probe;

/// One of a [`Tester`](super::Tester)'s ports, before it has started.
#[non_exhaustive]
pub enum TesterPort {
    /// A device of one of DPDK's drivers.
    Dpdk(Device),
    /// One end of a memif.
    Memif(Endpoint),
}

pub(super) enum OpenPort {
    Dpdk {
        queues: Queues,
        port: Port,
        burst: Vec<Mbuf>,
    },
    Memif {
        endpoint: Endpoint,
        rings: Option<Rings>,
        peeked: Vec<usize>,
        frame: Box<[u8; MAX_FRAME]>,
    },
}

impl OpenPort {
    pub fn start(port: TesterPort, config: PortConfig) -> Result<Self, dpdk::Error> {
        let device = match port {
            TesterPort::Dpdk(device) => device,
            TesterPort::Memif(endpoint) => {
                return Ok(Self::Memif {
                    endpoint,
                    rings: None,
                    peeked: Vec::new(),
                    frame: Box::new([0; _]),
                });
            }
        };
        let mtu = config.mtu.min(device.limits()?.mtu);
        let mut port = device.configure(PortConfig { mtu, ..config })?;
        let queues = port.start()?;
        match port.set_promiscuous() {
            Err(error) if error.kind() != std::io::ErrorKind::Unsupported => Err(error),
            _ => Ok(Self::Dpdk {
                queues,
                port,
                burst: Vec::with_capacity(dataplane::crossbar::BURST),
            }),
        }
    }

    /// Whether it has a link. A memif takes up a new peer here.
    pub fn has_link(&mut self) -> bool {
        match self {
            Self::Dpdk { port, .. } => port.link().is_some(),
            Self::Memif { endpoint, rings, .. } => {
                if let Some(change) = endpoint.take_change() {
                    *rings = change;
                    endpoint.welcome();
                }
                rings.as_ref().is_some_and(|rings| rings.transmit.is_open())
            }
        }
    }

    /// Frames that it has had no room for.
    pub fn overruns(&self) -> u64 {
        match self {
            Self::Dpdk { port, .. } => port.losses().ring_full,
            Self::Memif { .. } => 0,
        }
    }

    /// Gets ready for so many calls of [`send_in_place`](Self::send_in_place).
    #[inline]
    pub fn prepare(&mut self, frames: usize) {
        if let Self::Memif { rings: Some(rings), .. } = self {
            rings.transmit.prepare(frames);
        }
    }

    /// Says whether it could send a frame of `len` bytes without a buffer. `emit` writes its first
    /// `written` bytes.
    #[inline(always)]
    pub fn send_in_place(
        &mut self,
        len: usize,
        written: usize,
        emit: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Self::Memif { rings: Some(rings), frame, .. } = self else { return false };
        emit(&mut frame[..len]);
        match written {
            // This lets the compiler copy a header without a call.
            Probe::HEADER => rings.transmit.push(&frame[..Probe::HEADER], len) == Pushed::Yes,
            _ => rings.transmit.push(&frame[..written], len) == Pushed::Yes,
        }
    }

    /// Removes what the port takes from the front of `unsent`, and says whether that was anything.
    #[inline]
    pub fn flush(&mut self, poller: &Poller, unsent: &mut VecDeque<Mbuf>) -> bool {
        match self {
            Self::Dpdk { queues, .. } => {
                !unsent.is_empty() && queues.tx.transmit(poller, unsent, u16::MAX) > 0
            }
            Self::Memif { rings: None, .. } => false,
            Self::Memif { rings: Some(Rings { transmit, .. }), .. } => {
                transmit.prepare(unsent.len());
                let push = |frame: &&Mbuf| {
                    let frame = frame.as_ref();
                    transmit
                        .push(&frame[..Probe::significant_bytes(frame, frame.len())], frame.len())
                        == Pushed::Yes
                };
                let taken = unsent.iter().take_while(push).count();
                transmit.flush();
                Mbuf::free_front(unsent, taken);
                taken > 0
            }
        }
    }

    /// Takes up to `most` frames from each queue, to be [read](Self::read), and returns how many.
    #[inline]
    pub fn receive(&mut self, poller: &Poller, most: usize) -> usize {
        match self {
            Self::Dpdk { queues, burst, .. } => {
                queues.rx.iter_mut().for_each(|queue| queue.receive(poller, burst, most));
                burst.len()
            }
            Self::Memif { rings, peeked, .. } => {
                peeked.clear();
                peeked.extend(
                    rings
                        .iter_mut()
                        .flat_map(|rings| &mut rings.receive)
                        .map(|ring| ring.peek(most)),
                );
                peeked.iter().sum()
            }
        }
    }

    /// Shows `check` each frame that has been received, with its length on the wire.
    #[inline(always)]
    pub fn read(&mut self, mut check: impl FnMut(&[u8], usize)) {
        match self {
            Self::Dpdk { burst, .. } => {
                burst.drain(..).for_each(|frame| check(frame.as_ref(), frame.frame_len()))
            }
            Self::Memif { rings, peeked, frame, .. } => {
                for (ring, count) in
                    rings.iter_mut().flat_map(|rings| &mut rings.receive).zip(peeked.drain(..))
                {
                    for index in 0..count {
                        let len =
                            ring.frame_len(index).filter(|&len| len <= MAX_FRAME).unwrap_or(0);
                        ring.copy(index, &mut frame[..Probe::HEADER]);
                        if Probe::significant_bytes(&frame[..], len) > Probe::HEADER {
                            ring.copy(index, &mut frame[..len]);
                        }
                        check(&frame[..len], len);
                    }
                    ring.release(count);
                }
            }
        }
    }
}
