//! A port's transmit queues, as the workers share them.
//!
//! A frame always leaves by the queue of the worker that received it, whichever worker writes it
//! there, so that no frame overtakes an earlier one from its input. Where the device has fewer queues
//! than there are workers, they take turns a burst at a time.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use control::{Cells, PortId};
use crossbeam::utils::CachePadded;
use dpdk::{Mbuf, Poller};

use crate::drivers::port::{Sent, Transmitter};
use crate::telemetry::Recorder;

/// A worker looks this many times for its turn, which is for a few microseconds. Then it gets on
/// with its pass, and tries again in the next.
const MAX_LOOKS: usize = 200;

/// Clones share the queues.
#[derive(Clone)]
pub struct SharedQueues(Arc<[CachePadded<Mutex<Transmitter>>]>);

impl SharedQueues {
    pub fn new(queues: Vec<Transmitter>) -> Self {
        Self(queues.into_iter().map(Mutex::new).map(CachePadded::new).collect())
    }

    /// The queue for the frames that `worker` has received, unless another worker keeps it.
    #[inline]
    pub fn turn(&self, worker: usize) -> Option<MutexGuard<'_, Transmitter>> {
        let queue = &self.0[worker % self.0.len()];
        (0..MAX_LOOKS).find_map(|_| queue.try_lock().inspect_err(|_| std::hint::spin_loop()).ok())
    }
}

/// What the worker that has a port's egress queue writes that to.
pub enum Outlet {
    /// There is no other worker.
    Sole(Transmitter),
    Shared(SharedQueues),
}

impl Outlet {
    /// As [`Driver::transmit`](dataplane::engine::Driver::transmit).
    #[inline]
    pub fn transmit(
        &mut self,
        poller: &Poller,
        port: PortId,
        window: Cells,
        queue: &mut VecDeque<Mbuf>,
        recorder: &mut Recorder,
    ) -> bool {
        let mut has_moved = false;
        let mut offer = |transmitter: &mut Transmitter, queue: &mut VecDeque<Mbuf>, count| {
            transmitter.follow(window);
            let took_all = transmitter.transmit(poller, port, queue, count, recorder);
            has_moved |= std::mem::take(&mut transmitter.has_moved);
            took_all
        };
        match self {
            Self::Sole(transmitter) => _ = offer(transmitter, queue, queue.len()),
            Self::Shared(queues) => {
                while let Some(worker) = queue.front().map(Recorder::receiver_of)
                    && let Some(mut transmitter) = queues.turn(worker)
                {
                    let count = match queues.0.len() {
                        1 => queue.len(),
                        _ => queue
                            .iter()
                            .take_while(|frame| Recorder::receiver_of(frame) == worker)
                            .count(),
                    };
                    if !offer(&mut transmitter, queue, count) {
                        break;
                    }
                }
            }
        }
        has_moved
    }

    /// As [`Transmitter::send`].
    pub fn send(&mut self, poller: &Poller, frame: &[u8]) -> Sent {
        match self {
            Self::Sole(transmitter) => transmitter.send(poller, frame),
            Self::Shared(queues) => {
                queues.turn(0).map_or(Sent::NotNow, |mut first| first.send(poller, frame))
            }
        }
    }
}
