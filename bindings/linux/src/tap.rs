//! The far end of a tap interface. It keeps working in whatever namespace the interface is moved to.

use std::fs::File;
use std::io::{self, IoSliceMut, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use libc::{c_int, c_uint};

use crate::{Interface, Packet, VirtioHeader, check, write_packet};

/// With it, a tap stops its queue while its ring is full, and does not drop. Linux 7.3 added it.
const IFF_BACKPRESSURE: c_int = 0x0080;
const TUNGETDEVNETNS: libc::Ioctl = libc::_IO(b'T' as _, 227);

/// What has become of a tap's interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TapState {
    /// It takes frames.
    Up,
    /// It is administratively down.
    Down,
    /// It has been deleted, as it is with its namespace.
    Deleted,
}

/// No call on it blocks. An interface that it has made goes when it closes.
#[derive(Debug)]
pub struct Tap {
    file: File,
    has_backpressure: bool,
}

fn request(name: &str, flags: c_int) -> libc::ifreq {
    libc::ifreq {
        ifr_name: std::array::from_fn(|at| *name.as_bytes().get(at).unwrap_or(&0) as _),
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: flags as _ },
    }
}

/// The tap that it becomes is in the namespace that this was called in.
fn open_device() -> io::Result<File> {
    File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")
}

fn features(device: &File) -> io::Result<c_int> {
    let mut features = 0;
    // SAFETY: the request writes one `int`.
    check(unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNGETFEATURES, &raw mut features) })
        .map(|_| features)
}

/// Runs `act` in a network namespace.
fn within<T: Send>(namespace: &File, act: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    if namespace.metadata()?.ino() == std::fs::metadata("/proc/thread-self/ns/net")?.ino() {
        return act();
    }
    let visit = || {
        // SAFETY: this changes only the namespace of a thread that is about to end.
        check(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) }).and_then(|_| act())
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, visit)?.join().expect("it does not panic")
    })
}

impl Tap {
    /// Makes the interface, or attaches to it, and lets it leave checksums and TCP segmentation to us.
    /// With a `namespace` it does so in there, which needs `CAP_SYS_ADMIN`.
    pub fn open(name: &str, namespace: Option<&File>) -> io::Result<Self> {
        let file =
            namespace.map_or_else(open_device, |namespace| within(namespace, open_device))?;
        let (fd, features, header_len) =
            (file.as_raw_fd(), features(&file)?, size_of::<VirtioHeader>() as c_int);
        // SAFETY: each request reads or writes one value of the type that it is given a pointer to.
        unsafe {
            let flags =
                libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR | features & IFF_BACKPRESSURE;
            check(libc::ioctl(fd, libc::TUNSETIFF, &mut request(name, flags)))?;
            check(libc::ioctl(fd, libc::TUNSETVNETHDRSZ, &header_len))?;
        }
        let tap = Self { file, has_backpressure: features & IFF_BACKPRESSURE != 0 };
        tap.set_offloads(libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6).map(|()| tap)
    }

    /// One that another process has opened.
    pub fn inherit(descriptor: OwnedFd) -> io::Result<Self> {
        let file = File::from(descriptor);
        Ok(Self { has_backpressure: features(&file)? & IFF_BACKPRESSURE != 0, file })
    }

    /// Whether taps can be made here, and will have [backpressure](Self::has_backpressure).
    pub fn offers_backpressure() -> bool {
        open_device().and_then(|file| features(&file)).is_ok_and(|it| it & IFF_BACKPRESSURE != 0)
    }

    fn set_offloads(&self, offloads: c_uint) -> io::Result<()> {
        // SAFETY: the request takes a number, and no pointer.
        check(unsafe {
            libc::ioctl(self.file.as_raw_fd(), libc::TUNSETOFFLOAD, libc::c_ulong::from(offloads))
        })
        .map(drop)
    }

    /// Whether the kernel keeps frames in the interface's queue while the tap is not read.
    pub fn has_backpressure(&self) -> bool {
        self.has_backpressure
    }

    /// Reads one packet.
    pub fn receive(&self, [first, second]: [&mut [u8]; 2]) -> io::Result<Packet> {
        let mut header = VirtioHeader::default();
        let len =
            (&self.file).read_vectored(&mut [&mut header, first, second].map(IoSliceMut::new))?;
        Ok(Packet { len: len.saturating_sub(header.len()), header, tag: None })
    }

    /// Sends one packet. The error is `EIO` while the interface is down.
    pub fn send(&self, header: &VirtioHeader, packet: &[u8]) -> io::Result<()> {
        write_packet(&self.file, header, packet)
    }

    /// A tap is writable just while its interface is up.
    pub fn state(&self) -> io::Result<TapState> {
        let mut events =
            libc::pollfd { fd: self.file.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
        // SAFETY: the call reads and writes that one entry.
        check(unsafe { libc::poll(&mut events, 1, 0) })?;
        Ok(match events.revents {
            0 => TapState::Down,
            libc::POLLOUT => TapState::Up,
            _ => TapState::Deleted,
        })
    }

    /// Finds its interface, under its present name. That takes `CAP_NET_ADMIN`, and in another
    /// namespace `CAP_SYS_ADMIN` too. The result keeps that namespace alive, so drop it soon.
    pub fn interface(&self) -> io::Result<Interface> {
        let mut answer = request("", 0);
        // SAFETY: the first request writes one `ifreq`. The second returns a new descriptor.
        let namespace = unsafe {
            check(libc::ioctl(self.file.as_raw_fd(), libc::TUNGETIFF, &mut answer))?;
            File::from_raw_fd(check(libc::ioctl(self.file.as_raw_fd(), TUNGETDEVNETNS))?)
        };
        let name =
            answer.ifr_name.iter().map(|&letter| letter as u8).take_while(|&letter| letter != 0);
        let name = String::from_utf8(name.collect()).map_err(io::Error::other)?;
        within(&namespace, || Interface::find(&name))
    }
}

/// An interface that outlasts it must not hand unfinished packets to its next reader.
impl Drop for Tap {
    fn drop(&mut self) {
        // This fails only if the interface has gone.
        _ = self.set_offloads(0);
    }
}

impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
