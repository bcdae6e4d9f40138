//! A capture that comes through a pipe. A thread of its own waits for it, so that no worker does.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam::channel::{self, Receiver, Sender};
use dataplane::crossbar::BURST;
use dataplane::frame::DropReason;
use dpdk::{Mbuf, Pool};
use pcap_file::DataLink;
use pcap_file::pcapng::{Block, PcapNgReader};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::drivers::port::{Reader, Reject};
use crate::error::with_causes;

const QUEUED_FRAMES: usize = 1024;
/// How soon the thread notices that its port has closed.
const PATIENCE: Duration = Duration::from_millis(50);
const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

pub struct PcapReader {
    frames: Receiver<Vec<u8>>,
    /// One that there was no buffer for.
    next: Option<Vec<u8>>,
    pool: Pool,
    max_frame: usize,
    _is_open: Arc<()>,
}

/// It ends when its port closes.
struct Pipe {
    file: File,
    port: Weak<()>,
}

impl Read for Pipe {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let patience = Timespec::try_from(PATIENCE).ok();
        while self.port.strong_count() > 0 {
            let is_ready = poll(&mut [PollFd::new(&self.file, PollFlags::IN)], patience.as_ref());
            if is_ready.is_ok_and(|ready| ready > 0) && self.port.strong_count() > 0 {
                match self.file.read(bytes) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    outcome => return outcome,
                }
            }
        }
        Ok(0)
    }
}

fn pass_on(mut pipe: Pipe, frames: &Sender<Vec<u8>>) -> Result<(), Box<dyn std::error::Error>> {
    let mut magic = [0; 4];
    pipe.read_exact(&mut magic)?;
    let pipe = magic.chain(pipe);
    let check = |link| match link {
        DataLink::ETHERNET => Ok(()),
        _ => Err(format!("it has frames of link type {link:?}, and only Ethernet will do")),
    };
    if magic == PCAPNG_MAGIC {
        let mut reader = PcapNgReader::new(pipe)?;
        while let Some(block) = reader.next_block() {
            match block?.0 {
                Block::InterfaceDescription(interface) => check(interface.linktype)?,
                Block::EnhancedPacket(packet) => frames.send(packet.data.into())?,
                Block::SimplePacket(packet) => frames.send(packet.data.into())?,
                _ => {}
            }
        }
    } else {
        let mut reader = pcap_file::pcap::PcapReader::new(pipe)?;
        check(reader.header().datalink)?;
        while let Some(packet) = reader.next_raw_packet() {
            frames.send(packet?.data.into())?;
        }
    }
    Ok(())
}

impl PcapReader {
    pub fn open(path: &str, pool: Pool, max_frame: usize) -> io::Result<Self> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let ((sender, frames), is_open) = (channel::bounded(QUEUED_FRAMES), Arc::new(()));
        let (port, path) = (Arc::downgrade(&is_open), path.to_owned());
        std::thread::Builder::new().name("pcap".into()).spawn(move || {
            if let Err(error) = pass_on(Pipe { file, port: port.clone() }, &sender)
                && port.strong_count() > 0
            {
                tracing::warn!("cannot read any more of {path}: {}", with_causes(&*error));
            }
        })?;
        Ok(Self { frames, next: None, pool, max_frame, _is_open: is_open })
    }
}

impl Reader for PcapReader {
    fn receive(&mut self, burst: &mut Vec<Mbuf>, reject: Reject) {
        for _ in 0..BURST {
            let Some(bytes) = self.next.take().or_else(|| self.frames.try_recv().ok()) else {
                return;
            };
            if bytes.len() > self.max_frame {
                reject(DropReason::Oversized, bytes.len(), &bytes);
            } else if let Some(frame) =
                self.pool.alloc(bytes.len(), |frame| frame.copy_from_slice(&bytes))
            {
                burst.push(frame);
            } else {
                return self.next = Some(bytes);
            }
        }
    }
}
