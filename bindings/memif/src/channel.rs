//! The control socket between two peers, and why it ends.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType,
};

use crate::lock;
use crate::message::{self, Message};

/// How long a peer may take over each message of the handshake.
const PATIENCE: Duration = Duration::from_secs(5);
/// A socket logs at most this many lines in this time.
const MAX_LINES: usize = 10;
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// Why a connection has ended.
#[derive(Debug)]
pub enum End {
    /// The socket was closed, which needs no explanation.
    Closed,
    /// The peer has broken the protocol or is not welcome, and is told so.
    Refused(String),
    /// The peer has given this reason.
    Disconnected(String),
}

impl End {
    pub fn refused(reason: impl Into<String>) -> Self {
        Self::Refused(reason.into())
    }
}

/// A failure of our own, such as a lack of memory.
impl From<Errno> for End {
    fn from(error: Errno) -> Self {
        Self::Refused(error.to_string())
    }
}

pub fn socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    Ok(net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        flags | SocketFlags::CLOEXEC,
        None,
    )?)
}

pub struct Channel(pub OwnedFd);

impl Channel {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, false)?;
        set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE))?;
        Ok(Self(socket))
    }

    /// The peers take turns, so a socket that is full has a peer that does not read.
    pub fn send(&self, message: &Message, descriptor: Option<BorrowedFd>) -> Result<(), End> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let sent = net::sendmsg(&self.0, &[IoSlice::new(&message.write())], &mut control, flags);
        sent.map(drop).map_err(|_| End::Closed)
    }

    /// The next message, with the first descriptor that came with it.
    pub fn receive(&self) -> Result<(Message, Option<OwnedFd>), End> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut bytes, mut control) = ([0; message::LEN], RecvAncillaryBuffer::new(&mut space));
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::TRUNC;
        let received = retry_on_intr(|| {
            net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags)
        });
        let descriptor = control.drain().find_map(|part| match part {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        match (received.map(|received| received.bytes), Message::parse(&bytes)) {
            (Err(Errno::AGAIN), _) => Err(End::refused(format!("No answer within {PATIENCE:?}"))),
            (Ok(0) | Err(_), _) => Err(End::Closed),
            (Ok(message::LEN), Some(Message::Disconnect(reason))) => Err(End::Disconnected(reason)),
            (Ok(message::LEN), Some(message)) => Ok((message, descriptor)),
            (Ok(message::LEN), None) => Err(End::refused("Unknown message type")),
            (Ok(_), _) => Err(End::refused("Invalid message size")),
        }
    }

    /// Ends the connection, and wakes the thread that waits on it. This does not block.
    pub fn shut_down(&self) {
        // It fails only if the connection has ended already.
        _ = net::shutdown(&self.0, Shutdown::Both);
    }

    /// Tells the peer why it is refused, if it is, and logs any reason that there is.
    pub fn finish(&self, end: End, who: &str, log: &Log) {
        match end {
            End::Closed => {}
            End::Disconnected(reason) => {
                log.warn(format!("memif {who}: the peer disconnected: {reason}"))
            }
            End::Refused(reason) => {
                log.warn(format!("memif {who}: refused the peer: {reason}"));
                _ = self.send(&Message::Disconnect(reason), None);
            }
        }
        self.shut_down();
    }
}

/// The latest lines that a socket has logged. A peer that keeps trying must not fill the log.
#[derive(Default)]
pub struct Log(Mutex<Vec<(Instant, String)>>);

impl Log {
    pub fn warn(&self, line: String) {
        let mut recent = lock(&self.0);
        recent.retain(|(at, _)| at.elapsed() < LOG_PERIOD);
        if recent.len() < MAX_LINES && recent.iter().all(|(_, other)| *other != line) {
            tracing::warn!("{line}");
            recent.push((Instant::now(), line));
        }
    }
}
