//! Attaching, and waking the other end.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use messages::Terms;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType, UCred,
};

use crate::ring::{self, Consumer, Producer};

/// The longest key of a job.
pub const MAX_KEY_BYTES: usize = 256;
/// The first byte of a request. It covers the rings' layout and the frames' too.
const VERSION: u8 = 1;
/// The process's own frames are queued in its memory, so this ring need only keep the switch busy.
const TO_SWITCH_BYTES: usize = 512 << 10;
/// For a request, and for its answer, which waits while other processes attach.
const PATIENCE: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];
const BACKLOG: i32 = 256;

type Answer<'a> = Result<Terms, &'a str>;

fn capacities(terms: &Terms) -> [usize; 2] {
    [TO_SWITCH_BYTES, terms.ring_bytes()]
}

fn new_socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

pub(crate) fn new_file(capacities: [usize; 2]) -> io::Result<OwnedFd> {
    let file = memfd_create("osmosis-endpoint", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    ftruncate(&file, ring::file_bytes(capacities) as u64)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// One end of an endpoint's socket. Clones share it.
#[derive(Clone)]
pub struct Socket(Arc<OwnedFd>);

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Socket {
    /// Takes one wake-up, and with `waits` waits for it. Says whether the other end is still there.
    pub fn listen(&self, waits: bool) -> bool {
        let flags = if waits { RecvFlags::empty() } else { RecvFlags::DONTWAIT };
        matches!(
            retry_on_intr(|| net::recv(self, &mut [0], flags)),
            Ok((1.., _)) | Err(Errno::AGAIN)
        )
    }

    /// Ends the endpoint, for both ends. This does not block.
    pub fn shut_down(&self) {
        // It fails only if the connection has ended already.
        _ = net::shutdown(self, Shutdown::Both);
    }
}

/// One end of an endpoint that is attached.
pub struct Channel {
    /// The ring that this end writes.
    pub producer: Producer,
    /// The ring that it reads.
    pub consumer: Consumer,
    /// Its socket.
    pub socket: Socket,
}

impl Channel {
    /// The shared memory of an endpoint that has these terms.
    pub fn bytes(terms: &Terms) -> usize {
        ring::file_bytes(capacities(terms))
    }

    /// Attaches to the switch that listens at `path`. An empty key stands for the user's own job.
    pub fn attach(path: &Path, key: &[u8]) -> io::Result<(Self, Terms)> {
        let socket = new_socket()?;
        set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE[1]))?;
        let address = SocketAddrUnix::new(path)?;
        retry_on_intr(|| net::connect(&socket, &address))?;
        net::send(&socket, &[&[VERSION], key].concat(), SendFlags::NOSIGNAL)?;

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut bytes, mut control) = ([0; 1024], RecvAncillaryBuffer::new(&mut space));
        let received = retry_on_intr(|| {
            net::recvmsg(
                &socket,
                &mut [IoSliceMut::new(&mut bytes)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        let file = control.drain().find_map(|part| match part {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        let answer: Answer =
            postcard::from_bytes(&bytes[..received.bytes]).unwrap_or(Err("it gave no answer"));
        let terms = answer.map_err(io::Error::other)?;
        let file = file.ok_or_else(|| {
            io::Error::other("its memory did not arrive. Check the limit on open files")
        })?;
        let (producer, consumer) = ring::map(file.as_fd(), capacities(&terms), 0)?;
        Ok((Self { producer, consumer, socket: Socket(socket.into()) }, terms))
    }

    /// Lets the other end see what has been pushed, and wakes it if it has asked for that. This does not block.
    #[inline]
    pub fn publish(&mut self) {
        if self.producer.publish() {
            // A socket that is full has woken its reader already.
            _ = net::send(&self.socket, &[0], SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
        }
    }
}

/// The switch's socket.
pub struct Listener(OwnedFd);

impl Listener {
    /// Makes a socket file at `path`.
    pub fn bind(path: &Path) -> io::Result<Self> {
        let socket = new_socket()?;
        net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        net::listen(&socket, BACKLOG)?;
        Ok(Self(socket))
    }

    /// Waits for a process.
    pub fn accept(&self) -> io::Result<Applicant> {
        Ok(Applicant(Socket(
            retry_on_intr(|| net::accept_with(&self.0, SocketFlags::CLOEXEC))?.into(),
        )))
    }
}

/// A process that has connected.
pub struct Applicant(pub Socket);

impl AsFd for Applicant {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Applicant {
    /// Waits for its request. Returns who the kernel says it is, and its job's key.
    pub fn request(&self) -> io::Result<(UCred, Vec<u8>)> {
        set_socket_timeout(self, Timeout::Recv, Some(PATIENCE[0]))?;
        let mut bytes = [0; 1 + MAX_KEY_BYTES];
        let (_, len) = retry_on_intr(|| net::recv(self, &mut bytes, RecvFlags::TRUNC))?;
        set_socket_timeout(self, Timeout::Recv, None)?;
        match bytes.get(..len) {
            Some([VERSION, key @ ..]) => Ok((socket_peercred(self)?, key.into())),
            Some(_) => Err(io::Error::other(
                "the provider is of another release than the switch. Use the same",
            )),
            None => Err(io::Error::other(format!("a job's key has at most {MAX_KEY_BYTES} bytes"))),
        }
    }

    fn answer(&self, answer: Answer, file: Option<BorrowedFd>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        let bytes =
            postcard::to_allocvec(&answer).map_err(|error| io::Error::other(error.to_string()))?;
        net::sendmsg(
            self,
            &[IoSlice::new(&bytes)],
            &mut control,
            SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
        )?;
        Ok(())
    }

    /// Tells it why it cannot attach.
    pub fn refuse(&self, why: &str) -> io::Result<()> {
        self.answer(Err(why), None)
    }

    /// Makes its rings. `install` gets the switch's end of them before the process gets its own.
    pub fn admit(&self, terms: Terms, install: impl FnOnce(Channel)) -> io::Result<()> {
        let file = new_file(capacities(&terms))?;
        let (producer, consumer) = ring::map(file.as_fd(), capacities(&terms), 1)?;
        install(Channel { producer, consumer, socket: self.0.clone() });
        self.answer(Ok(terms), Some(file.as_fd()))
    }
}
