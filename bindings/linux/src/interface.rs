//! The network interfaces of the calling thread's namespace, through rtnetlink.

use std::io::{self, Cursor};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Mutex, PoisonError};

use neli::consts::nl::NlmF;
use neli::consts::rtnl::{Arphrd, Iff, Ifla, RtAddrFamily, Rtm, Tca};
use neli::consts::socket::{Msg, NlFamily};
use neli::nl::{NlPayload, Nlmsghdr, NlmsghdrBuilder};
use neli::rtnl::{Ifinfomsg, IfinfomsgBuilder, RtattrBuilder, Tcmsg, TcmsgBuilder};
use neli::socket::NlSocket;
use neli::types::{Buffer, RtBuffer};
use neli::utils::Groups;
use neli::{FromBytes, FromBytesWithInput, Size, ToBytes};

use crate::check;

/// The kernel allows an interface 64 KiB of alternative names, and lists them in each message.
const MAX_MESSAGE: usize = 80 << 10;

const FIFO: &[u8] = b"pfifo\0";

/// Reads one message, and returns its type and its payload. An acknowledgement has no payload.
fn receive<P>(socket: &NlSocket, flags: Msg) -> io::Result<(Rtm, Option<P>)>
where
    P: Clone + Size + FromBytesWithInput<Input = usize>,
{
    let mut buffer = vec![0; MAX_MESSAGE];
    let (len, _) = socket.recv(&mut buffer[..], flags)?;
    let message = Nlmsghdr::<Rtm, P>::from_bytes(&mut Cursor::new(&buffer[..len]));
    let message = message.map_err(io::Error::other)?;
    match message.nl_payload() {
        NlPayload::Err(refusal) => Err(io::Error::from_raw_os_error(-refusal.error())),
        NlPayload::Payload(link) => Ok((*message.nl_type(), Some(link.clone()))),
        _ => Ok((*message.nl_type(), None)),
    }
}

fn request(socket: &NlSocket, kind: Rtm, link: IfinfomsgBuilder) -> io::Result<Option<Ifinfomsg>> {
    // Without this flag a change has no reply. With it a question would have two.
    let acknowledgement = if kind == Rtm::Setlink { NlmF::ACK } else { NlmF::empty() };
    let link = link.ifi_family(RtAddrFamily::Unspecified).build().map_err(io::Error::other)?;
    exchange(socket, kind, acknowledgement, link)
}

fn exchange<P>(socket: &NlSocket, kind: Rtm, flags: NlmF, payload: P) -> io::Result<Option<P>>
where
    P: Clone + Size + ToBytes + FromBytesWithInput<Input = usize>,
{
    let header = NlmsghdrBuilder::default().nl_type(kind).nl_flags(NlmF::REQUEST | flags);
    let message =
        header.nl_payload(NlPayload::Payload(payload)).build().map_err(io::Error::other)?;
    let mut bytes = Cursor::new(Vec::new());
    message.to_bytes(&mut bytes).map_err(io::Error::other)?;
    socket.send(bytes.get_ref(), Msg::empty())?;
    Ok(receive(socket, Msg::empty())?.1)
}

fn with_attribute(kind: Ifla, value: impl Size + ToBytes) -> io::Result<IfinfomsgBuilder> {
    let attribute = RtattrBuilder::default().rta_type(kind).rta_payload(value).build();
    Ok(IfinfomsgBuilder::default()
        .rtattrs(RtBuffer::from_iter([attribute.map_err(io::Error::other)?])))
}

/// What an interface was like when the kernel was asked.
#[derive(Clone, Copy, Debug)]
pub struct State {
    /// The kernel's number for it, which all of its names share.
    pub index: i32,
    /// Its MTU.
    pub mtu: usize,
    /// Whether its frames have Ethernet headers. Loopback and most tunnels do not count.
    pub is_ethernet: bool,
    /// Whether it is administratively up.
    pub is_up: bool,
    /// Whether it is up and has a carrier.
    pub is_running: bool,
    /// Whether somebody has set that flag. A packet socket's membership does not show here.
    pub is_promiscuous: bool,
    /// The frames that its driver has dropped on their way out.
    pub tx_dropped: u64,
}

/// A queueing discipline.
#[derive(Clone, Copy, Debug)]
pub struct Qdisc {
    /// Whether the kernel chose it, because nobody else has.
    pub is_default: bool,
    /// Its limit, if it is a `pfifo`.
    pub fifo_packets: Option<u32>,
    /// The packets that it has dropped.
    pub drops: u32,
}

fn look_up(socket: &NlSocket, name: &str) -> io::Result<State> {
    let link = request(socket, Rtm::Getlink, with_attribute(Ifla::Ifname, name)?)?;
    let link = link.ok_or(io::ErrorKind::InvalidData)?;
    let attributes = link.rtattrs().get_attr_handle();
    let mtu = attributes.get_attr_payload_as::<u32>(Ifla::Mtu);
    let bytes =
        |kind| attributes.get_attribute(kind).map_or(&[][..], |it| it.rta_payload().as_ref());
    // It is the eighth counter of `struct rtnl_link_stats64`.
    let tx_dropped =
        bytes(Ifla::Stats64).as_chunks().0.get(7).map_or(0, |&count| u64::from_ne_bytes(count));
    Ok(State {
        index: *link.ifi_index(),
        mtu: mtu.map_err(io::Error::other)? as usize,
        is_ethernet: *link.ifi_type() == Arphrd::Ether,
        is_up: link.ifi_flags().contains(Iff::UP),
        // The first flag can lag a second behind the second.
        is_running: link.ifi_flags().contains(Iff::RUNNING | Iff::LOWERUP),
        is_promiscuous: link.ifi_flags().contains(Iff::PROMISC),
        tx_dropped,
    })
}

/// One interface, under the name that it was found by.
pub struct Interface {
    name: String,
    /// The socket is kept, so that asking after the interface works when descriptors have run out.
    socket: Mutex<NlSocket>,
    /// Its state when it was looked up.
    pub found: State,
}

impl Interface {
    /// Looks an interface up, changing nothing. The error is `ENODEV` if there is none.
    pub fn find(name: &str) -> io::Result<Self> {
        // The kernel would refuse a long name, and would read only as far as a NUL.
        if name.len() >= libc::IFNAMSIZ || name.contains('\0') {
            return Err(io::Error::from_raw_os_error(libc::ENODEV));
        }
        let socket = NlSocket::connect(NlFamily::Route, None, Groups::empty())?;
        Ok(Self { name: name.into(), found: look_up(&socket, name)?, socket: socket.into() })
    }

    fn socket(&self) -> impl std::ops::Deref<Target = NlSocket> {
        self.socket.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Its state now, unless it has been deleted or renamed.
    pub fn state(&self) -> Option<State> {
        look_up(&self.socket(), &self.name).ok().filter(|state| state.index == self.found.index)
    }

    /// Its link's speed in Mb/s, if its driver knows. rtnetlink does not report this.
    pub fn megabits(&self) -> Option<u32> {
        const ETHTOOL_GSET: u32 = 1;
        // This is `struct ethtool_cmd`, in which the speed's halves begin two of the words.
        let mut command = [ETHTOOL_GSET, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let mut argument = libc::ifreq {
            ifr_name: std::array::from_fn(|at| *self.name.as_bytes().get(at).unwrap_or(&0) as _),
            ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: command.as_mut_ptr().cast() },
        };
        // SAFETY: the request reads one `ifreq`, and writes `command`, which is as long as it needs.
        check(unsafe { libc::ioctl(self.socket().as_raw_fd(), libc::SIOCETHTOOL, &mut argument) })
            .ok()?;
        let half =
            |word: u32| u32::from(u16::from_ne_bytes([0, 1].map(|at| word.to_ne_bytes()[at])));
        Some(half(command[3]) | half(command[7]) << 16).filter(|&speed| speed != u32::MAX)
    }

    /// Brings it up or down.
    pub fn set_up(&self, is_up: bool) -> io::Result<()> {
        let link = IfinfomsgBuilder::default();
        self.change(if is_up { link.up() } else { link.down() })
    }

    /// Clears the flag that makes it promiscuous.
    pub fn clear_promiscuous(&self) -> io::Result<()> {
        self.change(IfinfomsgBuilder::default().ifi_change(Iff::PROMISC))
    }

    /// Changes its MTU.
    pub fn set_mtu(&self, mtu: usize) -> io::Result<()> {
        self.change(with_attribute(Ifla::Mtu, mtu as u32)?)
    }

    /// Changes its `txqueuelen`.
    pub fn set_queue_length(&self, packets: u32) -> io::Result<()> {
        self.change(with_attribute(Ifla::Txqlen, packets)?)
    }

    /// Its root queueing discipline, unless it is down and has none of its own.
    pub fn qdisc(&self) -> io::Result<Option<Qdisc>> {
        let socket = self.socket();
        // The kernel sends the answer only as an echo, and sends none for its built-in disciplines.
        let Some(qdisc) =
            exchange(&socket, Rtm::Getqdisc, NlmF::ACK | NlmF::ECHO, self.root(RtBuffer::new())?)?
        else {
            return Ok(None);
        };
        receive::<Tcmsg>(&socket, Msg::empty())?;
        let attributes = qdisc.rtattrs().get_attr_handle();
        let bytes =
            |kind| attributes.get_attribute(kind).map_or(&[][..], |it| it.rta_payload().as_ref());
        let word = |kind, nth: usize| {
            bytes(kind).as_chunks().0.get(nth).map(|&word| u32::from_ne_bytes(word))
        };
        Ok(Some(Qdisc {
            is_default: *qdisc.tcm_handle() == 0,
            fifo_packets: word(Tca::Options, 0).filter(|_| bytes(Tca::Kind) == FIFO),
            // It is the fourth word of `struct tc_stats`.
            drops: word(Tca::Stats, 3).unwrap_or(0),
        }))
    }

    /// Makes its root queueing discipline a FIFO.
    pub fn set_fifo(&self, packets: u32) -> io::Result<()> {
        let attribute =
            |kind, value: &[u8]| RtattrBuilder::default().rta_type(kind).rta_payload(value).build();
        let attributes =
            [attribute(Tca::Kind, FIFO), attribute(Tca::Options, &packets.to_ne_bytes())];
        let attributes =
            attributes.into_iter().collect::<Result<_, _>>().map_err(io::Error::other)?;
        exchange(
            &self.socket(),
            Rtm::Newqdisc,
            NlmF::ACK | NlmF::CREATE | NlmF::REPLACE,
            self.root(attributes)?,
        )
        .map(drop)
    }

    fn root(&self, attributes: RtBuffer<Tca, Buffer>) -> io::Result<Tcmsg> {
        let qdisc =
            TcmsgBuilder::default().tcm_family(0).tcm_ifindex(self.found.index).tcm_handle(0);
        qdisc.tcm_parent(u32::MAX).tcm_info(0).rtattrs(attributes).build().map_err(io::Error::other)
    }

    fn change(&self, link: IfinfomsgBuilder) -> io::Result<()> {
        request(&self.socket(), Rtm::Setlink, link.ifi_index(self.found.index)).map(drop)
    }
}

/// Which interfaces have been added, changed or deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The one with this index has been added or changed.
    Of(i32),
    /// The one with this index has been deleted, or moved to another namespace.
    Deleted(i32),
    /// Any of them, because the kernel had no room for some announcements.
    Unknown,
}

/// Hears the kernel announce each change to an interface.
pub struct Monitor(NlSocket);

impl Monitor {
    /// It hears of the changes that come after this call.
    pub fn new() -> io::Result<Self> {
        let links = Groups::new_groups(&[libc::RTNLGRP_LINK]);
        NlSocket::connect(NlFamily::Route, None, links).map(Self)
    }

    /// The next change, if one is waiting. Call it until there is none, because after an overflow
    /// the kernel announces nothing until all that is waiting has been read.
    pub fn take(&self) -> Option<Change> {
        match receive::<Ifinfomsg>(&self.0, Msg::DONTWAIT) {
            // A Linux bridge sends the same type under its own family when a port leaves it.
            Ok((Rtm::Dellink, Some(link))) if *link.ifi_family() == RtAddrFamily::Unspecified => {
                Some(Change::Deleted(*link.ifi_index()))
            }
            Ok((_, Some(link))) => Some(Change::Of(*link.ifi_index())),
            Err(error) if error.raw_os_error().is_some_and(|code| code != libc::ENOBUFS) => None,
            _ => Some(Change::Unknown),
        }
    }

    /// A descriptor that is readable while a change is waiting.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the socket owns the descriptor, and outlives the borrow.
        unsafe { BorrowedFd::borrow_raw(self.0.as_raw_fd()) }
    }
}
