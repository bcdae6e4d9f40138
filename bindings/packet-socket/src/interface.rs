//! A network interface of the calling thread's namespace.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use crate::check;

type Argument = libc::__c_anonymous_ifr_ifru;

// SAFETY: every member of the union is integers or a raw pointer.
const ZERO: Argument = unsafe { std::mem::zeroed() };

/// An interface as it was when it was looked up.
#[derive(Clone, Debug)]
pub struct Interface {
    name: [libc::c_char; libc::IFNAMSIZ],
    /// It is kept, so that asking after the interface works when descriptors have run out.
    socket: Arc<UnixDatagram>,
    /// The kernel's number for it, which all of its names share.
    pub index: i32,
    /// Its MTU.
    pub mtu: usize,
    /// Whether its frames have Ethernet headers. Loopback and most tunnels do not count.
    pub is_ethernet: bool,
}

impl Interface {
    /// Looks an interface up, changing nothing.
    pub fn find(name: &str) -> io::Result<Self> {
        // The kernel would cut a name short at any of these, and so find another interface.
        if name.len() >= libc::IFNAMSIZ || name.contains(['\0', ':']) {
            return Err(io::Error::from_raw_os_error(libc::ENODEV));
        }
        let name = std::array::from_fn(|at| name.as_bytes().get(at).map_or(0, |&byte| byte as _));
        let socket = Arc::new(UnixDatagram::unbound()?);
        let mut interface = Self { name, socket, index: 0, mtu: 0, is_ethernet: false };
        // SAFETY: each request fills in the member of the union that is then read.
        unsafe {
            interface.index = interface.ioctl(libc::SIOCGIFINDEX, ZERO)?.ifru_ifindex;
            let hardware = interface.ioctl(libc::SIOCGIFHWADDR, ZERO)?.ifru_hwaddr.sa_family;
            interface.is_ethernet = hardware == libc::ARPHRD_ETHER;
        }
        interface.mtu = interface.present_mtu()?;
        Ok(interface)
    }

    /// Its MTU, now.
    pub fn present_mtu(&self) -> io::Result<usize> {
        // SAFETY: the request fills in this member of the union.
        Ok(unsafe { self.ioctl(libc::SIOCGIFMTU, ZERO)?.ifru_mtu } as usize)
    }

    fn ioctl(&self, request: libc::Ioctl, argument: Argument) -> io::Result<Argument> {
        let mut argument = libc::ifreq { ifr_name: self.name, ifr_ifru: argument };
        // SAFETY: every request made here reads or writes one `ifreq`, and at most a buffer
        // that its caller has put there and that is as long as the request needs.
        check(unsafe { libc::ioctl(self.socket.as_raw_fd(), request, &mut argument) })?;
        Ok(argument.ifr_ifru)
    }

    fn flags(&self) -> io::Result<i32> {
        // SAFETY: the request fills in this member of the union.
        Ok(unsafe { self.ioctl(libc::SIOCGIFFLAGS, ZERO)?.ifru_flags }.into())
    }

    /// Whether its name still stands for it. If not, the other calls would reach a namesake.
    pub fn is_there(&self) -> bool {
        // SAFETY: the request fills in this member of the union.
        self.ioctl(libc::SIOCGIFINDEX, ZERO)
            .is_ok_and(|found| unsafe { found.ifru_ifindex } == self.index)
    }

    /// Whether it is administratively up, now.
    pub fn is_up(&self) -> io::Result<bool> {
        Ok(self.flags()? & libc::IFF_UP != 0)
    }

    /// Whether it is up and has a carrier, now.
    pub fn is_running(&self) -> io::Result<bool> {
        Ok(self.flags()? & libc::IFF_RUNNING != 0)
    }

    /// Its link's speed in Mb/s, if its driver knows.
    pub fn megabits(&self) -> Option<u32> {
        const ETHTOOL_GSET: u32 = 1;
        // `struct ethtool_cmd`, in which the speed's halves begin two of the words.
        let mut command = [ETHTOOL_GSET, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let mut argument = ZERO;
        argument.ifru_data = command.as_mut_ptr().cast();
        self.ioctl(libc::SIOCETHTOOL, argument).ok()?;
        let half = |word: u32| {
            u32::from(u16::from_ne_bytes([word.to_ne_bytes()[0], word.to_ne_bytes()[1]]))
        };
        Some(half(command[3]) | half(command[7]) << 16).filter(|&speed| speed != u32::MAX)
    }

    /// Brings it up or down.
    pub fn set_up(&self, up: bool) -> io::Result<()> {
        self.set_flag(libc::IFF_UP, up)
    }

    /// Whether its flag says so, now. A socket's membership does not show there.
    pub fn is_promiscuous(&self) -> io::Result<bool> {
        Ok(self.flags()? & libc::IFF_PROMISC != 0)
    }

    /// Sets or clears that flag.
    pub fn set_promiscuous(&self, is_promiscuous: bool) -> io::Result<()> {
        self.set_flag(libc::IFF_PROMISC, is_promiscuous)
    }

    fn set_flag(&self, flag: i32, is_set: bool) -> io::Result<()> {
        let flags = self.flags()? & !flag | if is_set { flag } else { 0 };
        let mut argument = ZERO;
        argument.ifru_flags = flags as i16;
        self.ioctl(libc::SIOCSIFFLAGS, argument).map(drop)
    }

    /// Changes its MTU. The field keeps the value that was looked up.
    pub fn set_mtu(&self, mtu: usize) -> io::Result<()> {
        let mut argument = ZERO;
        argument.ifru_mtu = mtu as _;
        self.ioctl(libc::SIOCSIFMTU, argument).map(drop)
    }
}
