//! The packets for one node that are not in its stream yet. Each is written there only when the
//! uplink is ready for it, so that an answer or a short message never waits behind a backlog.

use std::collections::VecDeque;

use control::Lane;

use super::record::{Codec, MAX_HEADER, Packet, Record};
use super::sender::Sender;
use crate::crossbar::Mode;
use crate::transport::{Data, Signal};

const SIGNALS: usize = 0;
const SPECULATIVE: usize = 1;
const HIGH: usize = 2;
const LOW: usize = 3;
/// After the signals, the queues take these turns. The lanes share as they do on the crossbar.
const TURNS: [usize; 5] = [SPECULATIVE, HIGH, HIGH, HIGH, LOW];
/// More signals than this cannot be owed to a node that reads its answers.
const MAX_SIGNALS: usize = 1 << 16;

pub(super) struct Outbox<F> {
    queues: [VecDeque<(Packet, Option<F>)>; 4],
    /// No less than they will take in the stream.
    bytes: usize,
    turn: usize,
    codec: Codec,
}

impl<F: AsRef<[u8]>> Outbox<F> {
    pub fn new(packets: usize) -> Self {
        let queues = std::array::from_fn(|_| VecDeque::with_capacity(packets));
        Self { queues, bytes: 0, turn: 0, codec: Codec::default() }
    }

    pub fn reset(&mut self) {
        self.queues.iter_mut().for_each(VecDeque::clear);
        (self.bytes, self.codec) = Default::default();
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn is_flooded(&self) -> bool {
        self.queues[SIGNALS].len() > MAX_SIGNALS
    }

    #[inline]
    pub fn push(&mut self, packet: Packet, cargo: Option<F>) {
        let queue = match (packet.signal, packet.lane) {
            (Signal::Data(Data { mode: Mode::Speculative, .. }), _) => SPECULATIVE,
            (Signal::Data(_), Lane::High) => HIGH,
            (Signal::Data(_), Lane::Low) => LOW,
            _ => SIGNALS,
        };
        self.bytes += MAX_HEADER + usize::from(packet.len);
        self.queues[queue].push_back((packet, cargo));
    }

    /// Puts a record in the stream now.
    #[inline]
    pub fn write(&mut self, record: Record, cargo: &[u8], stream: &mut Sender) {
        let mut header = [0; MAX_HEADER];
        let mut rest = &mut header[..];
        self.codec.emit(record, &mut rest);
        let len = MAX_HEADER - rest.len();
        stream.write(&header[..len]);
        stream.write(cargo);
    }

    /// Writes packets until the stream has `bytes` that have not left, or there are no more.
    #[inline]
    pub fn fill(&mut self, stream: &mut Sender, bytes: usize) {
        while self.bytes > 0 && stream.unsent() < bytes {
            let queue = if self.queues[SIGNALS].is_empty() {
                self.turn = (self.turn + 1) % TURNS.len();
                TURNS[self.turn]
            } else {
                SIGNALS
            };
            // The copies of a flooded frame share a buffer, whose bytes cross only once.
            let mut is_known = false;
            while let Some((packet, cargo)) = self.queues[queue].pop_front() {
                let cargo = cargo.as_ref().map_or(&[][..], F::as_ref);
                let next = self.queues[queue].front().and_then(|(_, next)| next.as_ref());
                let is_repeated = next.is_some_and(|next| std::ptr::eq(next.as_ref(), cargo));
                self.bytes -= MAX_HEADER + usize::from(packet.len);
                self.write(
                    Record::Packet(Packet { is_repeated, ..packet }),
                    if is_known { &[] } else { cargo },
                    stream,
                );
                is_known = is_repeated;
                if !is_repeated {
                    break;
                }
            }
        }
    }
}
