//! A pcap file or pipe that a worker writes without waiting.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::time::{SystemTime, UNIX_EPOCH};

use dataplane::crossbar::BURST;
use dataplane::frame::ethernet::MAX_FRAME;
use dpdk::Mbuf;

use crate::drivers::port::{Sent, Writer};

const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
const VERSION: [u16; 2] = [2, 4];
const SNAP_LEN: u32 = 65_535;
const LINK_TYPE_ETHERNET: u32 = 1;
const RECORD_HEADER: usize = 16;

pub struct PcapWriter {
    path: String,
    file: File,
    is_pipe: bool,
    /// The latest records, and how much of them has been written. A pipe may take one in parts.
    records: Vec<u8>,
    written: usize,
    has_failed: bool,
}

impl Writer for PcapWriter {
    fn send(&mut self, frame: &[u8]) -> Sent {
        self.write(std::iter::once(frame)).1
    }

    fn send_burst(&mut self, frames: &[Mbuf]) -> (usize, Sent) {
        self.write(frames.iter().map(Mbuf::as_ref))
    }
}

impl PcapWriter {
    pub fn create(path: &str) -> io::Result<Self> {
        // A pipe that is open for reading too needs no other reader yet, and outlives one.
        let is_pipe = std::fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo());
        let mut options = File::options();
        options
            .read(is_pipe)
            .write(true)
            .create(true)
            .truncate(true)
            .custom_flags(libc::O_NONBLOCK);
        let mut records = Vec::with_capacity(BURST * (RECORD_HEADER + MAX_FRAME));
        records.extend(NANOSECOND_MAGIC.to_ne_bytes());
        records.extend(VERSION.map(u16::to_ne_bytes).as_flattened());
        records.extend([0, 0, SNAP_LEN, LINK_TYPE_ETHERNET].map(u32::to_ne_bytes).as_flattened());
        let file = options.open(path)?;
        let mut writer =
            Self { path: path.into(), file, is_pipe, records, written: 0, has_failed: false };
        // If the header cannot be written yet, it is tried again before each frame.
        _ = writer.finish().map_err(|error| writer.judge(&error));
        Ok(writer)
    }

    fn finish(&mut self) -> io::Result<()> {
        while self.written < self.records.len() {
            self.written += self.file.write(&self.records[self.written..])?;
        }
        Ok(())
    }

    /// Writes the first of `frames`, and returns how many that is and what becomes of the next. A
    /// frame that a pipe has taken part of is finished before any other, and only then counted.
    fn write<'a>(&mut self, frames: impl Iterator<Item = &'a [u8]> + Clone) -> (usize, Sent) {
        let is_begun = self.written < self.records.len()
            && self.records.get(RECORD_HEADER..) == frames.clone().next();
        match self.finish() {
            Ok(()) if is_begun => return (1, Sent::Yes),
            Ok(()) => {}
            Err(error) => return (0, self.judge(&error)),
        }
        let (time, frames) =
            (SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(), frames.take(BURST));
        self.records.clear();
        for frame in frames.clone() {
            let header = [
                time.as_secs() as u32,
                time.subsec_nanos(),
                frame.len() as u32,
                frame.len() as u32,
            ];
            self.records.extend(header.map(u32::to_ne_bytes).as_flattened());
            self.records.extend(frame);
        }
        self.written = 0;
        let Err(error) = self.finish() else {
            self.has_failed = false;
            return (frames.count(), Sent::Yes);
        };
        (self.keep_unfinished(frames), self.judge(&error))
    }

    /// Keeps only the record that has been written in part, and returns how many came before it.
    fn keep_unfinished<'a>(&mut self, frames: impl Iterator<Item = &'a [u8]>) -> usize {
        let mut whole = 0;
        for len in frames.map(|frame| RECORD_HEADER + frame.len()) {
            if self.written < len {
                self.records.truncate(len);
                break;
            }
            self.records.drain(..len);
            (self.written, whole) = (self.written - len, whole + 1);
        }
        // A file is cut back to its last whole record, so that it can still be read.
        if self.written == 0 || (!self.is_pipe && self.take_back().is_ok()) {
            self.written = self.records.len();
        }
        whole
    }

    fn take_back(&mut self) -> io::Result<()> {
        let end = self.file.seek(SeekFrom::Current(-(self.written as i64)))?;
        self.file.set_len(end)
    }

    fn judge(&mut self, error: &io::Error) -> Sent {
        if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
            return Sent::NotNow;
        }
        if !std::mem::replace(&mut self.has_failed, true) {
            tracing::warn!(
                "cannot write {}: {error}. Its frames are dropped as refused",
                self.path
            );
        }
        Sent::Never
    }
}
