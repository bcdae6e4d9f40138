//! Copies of frames on their way out of a worker. When the reader falls behind, the copies are
//! lost and counted, and the worker goes on.

use control::{Instant, PortId, PortSet};
use dataplane::frame::DropReason;
use ringbuf::traits::{Consumer, Observer, Producer, Split};
use ringbuf::{HeapCons, HeapProd, HeapRb};
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};

use crate::error::usage;

/// For each worker.
const RING_BYTES: usize = 8 << 20;
const HEADER: usize = 16;
/// A record has 24 bits for a frame's length, and the rest of that word for its port's high byte.
const MAX_LEN: usize = (1 << 24) - 1;

/// What happened to a frame at a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Received,
    Sent,
    Dropped(DropReason),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// As they arrive
    Rx,
    /// As their port takes them
    Tx,
    /// As they are dropped, with the reason
    Drop,
}

impl Event {
    fn all() -> impl Iterator<Item = Self> {
        [Self::Received, Self::Sent].into_iter().chain(DropReason::ALL.map(Self::Dropped))
    }

    /// With its place in [`all`](Self::all).
    fn classify(self) -> (Kind, u8) {
        match self {
            Self::Received => (Kind::Rx, 0),
            Self::Sent => (Kind::Tx, 1),
            Self::Dropped(reason) => (Kind::Drop, 2 + reason as u8),
        }
    }
}

/// Which frames are wanted, and how much of each.
#[derive(Clone)]
pub struct Filter {
    pub ports: PortSet,
    pub kinds: Vec<Kind>,
    pub max_bytes: u16,
}

/// One in the syntax of pcap-filter(7), which libpcap has compiled.
pub struct Expression(pcap::BpfProgram);

impl Expression {
    /// A worker runs it on each frame, so its length is bounded.
    const MAX_BYTES: usize = 2048;

    pub fn compile(text: &str) -> crate::error::Result<Self> {
        if text.len() > Self::MAX_BYTES {
            return Err(usage!("the filter is over the limit of {} bytes", Self::MAX_BYTES));
        }
        let program = pcap::Capture::dead(pcap::Linktype::ETHERNET)
            .and_then(|capture| capture.compile(text, true));
        program.map(Self).map_err(|error| {
            let error =
                if let pcap::Error::PcapError(text) = error { text } else { error.to_string() };
            usage!("cannot use the filter: {error}. `man pcap-filter` has the syntax")
        })
    }
}

/// A worker's end.
pub struct CaptureWriter {
    pub id: u64,
    pub filter: Filter,
    expression: Option<Expression>,
    /// Frames that found the ring full.
    pub missed: u64,
    ring: HeapProd<u8>,
    record: Vec<u8>,
}

/// The other end, which has whole records.
pub struct CaptureReader(HeapCons<u8>);

impl CaptureWriter {
    pub fn new(id: u64, filter: Filter, expression: Option<Expression>) -> (Self, CaptureReader) {
        let (mut ring, mut reader) = HeapRb::new(RING_BYTES).split();
        // So that the worker meets no page fault.
        reader.skip(ring.push_slice(&vec![0; RING_BYTES]));
        let record = Vec::with_capacity(HEADER + usize::from(filter.max_bytes));
        (Self { id, filter, expression, missed: 0, ring, record }, CaptureReader(reader))
    }

    pub fn record(&mut self, now: Instant, port: PortId, event: Event, frame: &[u8]) {
        let (kind, code) = event.classify();
        if !self.filter.ports.contains(port)
            || !self.filter.kinds.contains(&kind)
            || self.expression.as_ref().is_some_and(|it| !it.0.filter(frame))
        {
            return;
        }
        let kept = &frame[..frame.len().min(self.filter.max_bytes.into())];
        if self.ring.vacant_len() < HEADER + kept.len() {
            return self.missed += 1;
        }
        self.record.clear();
        let [port, high] = (port.index() as u16).to_le_bytes();
        let [l0, l1, l2, _] = (frame.len().min(MAX_LEN) as u32).to_le_bytes();
        self.record.extend([port, code]);
        self.record.extend((kept.len() as u16).to_le_bytes());
        self.record.extend([l0, l1, l2, high]);
        self.record.extend(now.as_nanos().to_le_bytes());
        self.record.extend(kept);
        self.ring.push_slice(&self.record);
    }
}

impl CaptureReader {
    /// Writes the records that there are, and says whether there were any.
    pub fn copy_records(&mut self, to: &mut impl Write) -> io::Result<bool> {
        let (front, back) = self.0.as_slices();
        to.write_all(front).and_then(|()| to.write_all(back))?;
        let bytes = front.len() + back.len();
        Ok(self.0.skip(bytes) > 0)
    }

    /// Whether its writer has gone, and it has nothing left.
    pub fn is_finished(&self) -> bool {
        !self.0.write_is_held() && self.0.is_empty()
    }
}

/// What a [`CaptureReader`] yields.
pub enum Record {
    Frame { at: Instant, port: usize, event: Event, len: u32, bytes: Vec<u8> },
    End { missed: u64 },
}

impl Record {
    /// What follows the last frame.
    pub fn end(missed: u64) -> Vec<u8> {
        [[0, u8::MAX, 0, 0, 0, 0, 0, 0], missed.to_le_bytes()].concat()
    }

    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let mut header = [0; HEADER];
        from.read_exact(&mut header)?;
        let [port, code, k0, k1, l0, l1, l2, high, number @ ..] = header;
        let (number, mut bytes) =
            (u64::from_le_bytes(number), vec![0; u16::from_le_bytes([k0, k1]).into()]);
        let Some(event) = Event::all().nth(code.into()) else {
            return Ok(Self::End { missed: number });
        };
        from.read_exact(&mut bytes)?;
        let (len, port) = (u32::from_le_bytes([l0, l1, l2, 0]), u16::from_le_bytes([port, high]));
        Ok(Self::Frame { at: Instant::from_nanos(number), port: port.into(), event, len, bytes })
    }
}
