//! Sending to a port whose egress queue another worker has, without passing the buffers to that core.
//!
//! An output that has taken all that it was offered needs no queue, so the worker that has the frames
//! writes them to the device itself. What the device refuses goes by the ring, and so does all that
//! follows until the output has caught up. The egress queue therefore still decides everything about
//! a slow or paused reader.

use std::collections::VecDeque;

use control::{Cells, Freed, Notice, PortId, PortSet};
use dataplane::crossbar::{AdapterConfig, Credit, Mode, Train};
use dataplane::engine::Signals;
use dpdk::{Mbuf, Poller};

use super::{Mesh, Message};
use crate::runtime::outlet::SharedQueues;
use crate::telemetry::Recorder;

#[derive(Default)]
struct RemoteOutput {
    /// Absent while no device is plugged in.
    queues: Option<SharedQueues>,
    /// What has crossed to it and has not gone on, with the number of each train's frames.
    frames: VecDeque<Mbuf>,
    trains: Vec<(Train, usize)>,
    /// Trains that went by the ring, and may not have left yet. No frame may overtake those.
    by_ring: u32,
}

/// The outputs of the other workers.
#[derive(Default)]
pub struct RemoteOutputs {
    /// By number. This worker's own are not used.
    outputs: Vec<RemoteOutput>,
    /// Those that have trains.
    staged: PortSet,
}

impl RemoteOutputs {
    /// Makes room for the outputs that are numbered below `count`. This allocates.
    pub fn extend(&mut self, count: usize, config: &AdapterConfig) {
        let (frames, trains) = (config.egress_frames(), config.egress_trains());
        let new = || RemoteOutput {
            frames: VecDeque::with_capacity(frames),
            trains: Vec::with_capacity(trains),
            ..Default::default()
        };
        self.outputs.resize_with(count, new);
    }

    /// Returns the queues that it had for the port.
    pub fn plug(&mut self, port: PortId, queues: Option<SharedQueues>) -> Option<SharedQueues> {
        std::mem::replace(&mut self.outputs.get_mut(port.index())?.queues, queues)
    }

    /// The outputs that trains wait here for, each with the number of their frames.
    pub fn waiting(&self) -> impl Iterator<Item = (PortId, usize)> {
        self.staged.into_iter().map(|port| (port, self.outputs[port.index()].frames.len()))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.staged.is_empty()
    }

    #[inline]
    pub(super) fn stage(&mut self, train: Train, frames: impl Iterator<Item = Mbuf>) {
        let output = &mut self.outputs[train.output.index()];
        let before = output.frames.len();
        output.frames.extend(frames);
        output.trains.push((train, output.frames.len() - before));
        self.staged.insert(train.output);
    }

    pub(super) fn note_departed(&mut self, output: PortId, trains: u32) {
        self.outputs[output.index()].by_ring -= trains;
    }
}

impl Mesh {
    /// Sends on the trains that have crossed to other workers' outputs.
    #[inline(never)]
    pub fn send_remote(&mut self, poller: &Poller, signals: &Signals, recorder: &mut Recorder) {
        for port in self.remote.staged {
            let RemoteOutput { queues, frames, trains, by_ring } =
                &mut self.remote.outputs[port.index()];
            let (offered, queues) =
                (frames.len(), queues.as_ref().filter(|_| signals.is_clear(port)));
            if let Some(queues) = queues {
                // Using the ring meanwhile would keep a busy worker on it for good.
                let Some(mut transmitter) =
                    (*by_ring == 0).then(|| queues.turn(self.worker)).flatten()
                else {
                    continue;
                };
                transmitter.transmit(poller, port, frames, offered, recorder);
            }
            let outbox =
                self.outboxes[self.owners[port].worker()].as_mut().expect("it is another worker");
            let (mut sent, mut freed, mut has_left) =
                (offered - frames.len(), Cells::ZERO, queues.is_some());
            for (train, count) in trains.drain(..) {
                has_left &= count <= sent;
                let unsent = count.saturating_sub(sent);
                sent = sent.saturating_sub(count);
                match (has_left, train) {
                    (true, Train { mode: Mode::Granted, cells, .. }) => freed += cells,
                    (true, Train { input, output, cells, .. }) => {
                        self.credits.push(Credit { input, output, cells })
                    }
                    (false, _) => {
                        frames.drain(..unsent).for_each(|frame| outbox.send(Message::Frame(frame)));
                        outbox.send(Message::Train(train));
                        *by_ring += 1;
                    }
                }
            }
            // The next frames start at the front of the ring again, which is in the cache.
            frames.clear();
            if freed > Cells::ZERO {
                self.arbiter.tell(Notice::Freed(Freed { output: port, cells: freed }));
            }
            self.remote.staged.remove(port);
        }
    }
}
