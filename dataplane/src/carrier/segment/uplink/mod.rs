//! One uplink of a node. It addresses the node's datagrams and gives each a checksum or a seal, and
//! lets in only those that pass the same check and come from a node of the file.

mod strangers;

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::ops::Range;
use std::time::Duration;

use arrayvec::ArrayVec;
use control::{Instant, MAX_RADIX};
use rustc_hash::FxHashMap;

pub use self::strangers::{Objection, Refusal};
use super::underlay::{BROADCAST, Destination, Interface, Mac};
use super::wire::{CHECKSUM, HEADER, Header, Kind, NodeKey};
use super::{FabricConfig, NodeId, Rejection, Underlay, UplinkCounters};
use crate::carrier::seal::{self, Tunnel, Unsealed};
use crate::frame::ethernet::MIN_FRAME;

/// How often it looks for handshakes that are due, and how often it announces itself.
const TICK: Duration = Duration::from_millis(5);
const ANNOUNCE_PERIOD: Duration = Duration::from_secs(1);
/// How often it asks for a next hop that has not answered. One that has is asked with each announcement.
const ARP_PERIOD: Duration = Duration::from_millis(100);
/// Its own frames that wait for [`Uplink::poll`]. More are dropped.
const MAX_OWN_FRAMES: usize = 8 * MAX_RADIX;

/// Long enough for an announcement with the longest name.
type OwnFrame = ArrayVec<u8, 384>;

/// What a node and its uplinks tell each other about a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The other node.
    pub node: NodeId,
    /// The path to it or from it.
    pub path: u8,
    /// What the body is.
    pub kind: Kind,
    /// Whether it has arrived with a congestion mark.
    pub is_marked: bool,
}

/// The room that an uplink needs around a body.
#[derive(Clone, Copy, Debug)]
pub struct Margins {
    /// For its headers.
    pub before: usize,
    /// For its checksum or its seal.
    pub after: usize,
}

impl Margins {
    /// The length of the frame for a body of `len` bytes.
    #[inline]
    pub fn frame_len(self, len: usize) -> usize {
        (self.before + len + self.after).max(MIN_FRAME)
    }
}

/// This uplink's end of one path.
#[derive(Debug)]
struct Contact {
    node: NodeId,
    key: NodeKey,
    path: u8,
    /// The other node's uplink.
    uplink: u8,
    to: Destination,
    tunnel: Option<Tunnel>,
}

/// It needs nothing of its [`Node`](super::Node) but envelopes, so another thread may turn it.
#[derive(Debug)]
pub struct Uplink {
    index: u8,
    name: String,
    /// That of its datagrams, but for their kind, path, length and receiver.
    header: Header,
    margins: Margins,
    interface: Interface,
    contacts: Vec<Contact>,
    /// Each contact's index, by its node's place and by its node's key, with its path.
    by_place: FxHashMap<(NodeId, u8), usize>,
    by_key: FxHashMap<(NodeKey, u8), usize>,
    own_frames: VecDeque<OwnFrame>,
    refusals: VecDeque<Refusal>,
    tick_at: Instant,
    announce_at: Instant,
    arp_at: Instant,
    rng: fastrand::Rng,
    /// What it has done.
    pub counters: UplinkCounters,
}

/// The address that an uplink has, unless its device carries only its own.
fn usual_mac(fabric: u32, node: NodeKey, uplink: u8) -> Mac {
    let [a, b, c, d] = (fabric.rotate_left(16) ^ node.0).to_be_bytes();
    [0x02, a, b, c, d, uplink]
}

impl From<Unsealed> for Rejection {
    fn from(why: Unsealed) -> Self {
        if why == Unsealed::Replayed { Self::Replayed } else { Self::Unauthentic }
    }
}

impl Uplink {
    /// The node's uplink with this `index`. `seed` must differ from one start to the next.
    pub fn new(config: &FabricConfig, index: usize, seed: u64) -> Self {
        let (own, fabric) = (config.own(), crc32fast::hash(config.name.as_bytes()));
        let (from, to, is_sealed) = (own.key(), NodeKey::default(), config.key.is_some());
        let address = match own.addresses.get(index) {
            Some(&SocketAddr::V4(address)) => address,
            _ => SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0),
        };
        let gateway = match &config.underlay {
            Underlay::Device { gateways } => gateways.get(index).copied(),
            _ => None,
        };
        let (underlay, mac) = (config.underlay.clone(), usual_mac(fabric, from, index as u8));
        let (contacts, by_place, by_key, tick_at, announce_at, arp_at, counters) =
            Default::default();
        let mut uplink = Self {
            index: index as u8,
            name: own.name.clone(),
            header: Header { kind: Kind::Data, path: 0, is_sealed, len: 0, fabric, from, to },
            margins: config.margins(),
            interface: Interface { underlay, mac, address, gateway },
            own_frames: VecDeque::with_capacity(MAX_OWN_FRAMES),
            refusals: VecDeque::with_capacity(MAX_RADIX),
            rng: fastrand::Rng::with_seed(seed),
            contacts,
            by_place,
            by_key,
            tick_at,
            announce_at,
            arp_at,
            counters,
        };
        uplink.reconfigure(Instant::default(), config);
        uplink
    }

    /// Takes another list of nodes, or another key. This allocates.
    pub fn reconfigure(&mut self, now: Instant, config: &FabricConfig) {
        let (mut old, own) = (std::mem::take(&mut self.contacts), config.own());
        for node in config.nodes.iter().filter(|node| node.place != config.me) {
            for path in (self.index..own.uplinks.max(node.uplinks) as u8).step_by(own.uplinks) {
                let (key, uplink) = (node.key(), path % node.uplinks as u8);
                let address = node.addresses.get(usize::from(uplink)).copied();
                let ends = [own.key(), key].map(|end| {
                    u64::from(end.0) << 32 | u64::from(self.header.fabric ^ u32::from(path))
                });
                let is_same = |it: &mut Contact| {
                    (it.key, it.path, it.uplink, it.to.address) == (key, path, uplink, address)
                };
                let mut contact = old.extract_if(.., is_same).next().unwrap_or_else(|| {
                    let mac = address.is_none().then(|| usual_mac(self.header.fabric, key, uplink));
                    let tunnel = config
                        .key
                        .clone()
                        .map(|it| Tunnel::new(it, ends, config.dead_after / 4, self.rng.u64(..)));
                    Contact {
                        node: node.place,
                        key,
                        path,
                        uplink,
                        to: Destination { mac, address },
                        tunnel,
                    }
                });
                contact
                    .tunnel
                    .iter_mut()
                    .zip(&config.key)
                    .for_each(|(tunnel, key)| tunnel.change_key(now, key));
                self.contacts.push(Contact { node: node.place, ..contact });
            }
        }
        let indexed = || self.contacts.iter().zip(0..);
        self.by_place = indexed().map(|(it, index)| ((it.node, it.path), index)).collect();
        self.by_key = indexed().map(|(it, index)| ((it.key, it.path), index)).collect();
        (self.announce_at, self.tick_at) = (now, now);
    }

    /// Has it send from its device's own address, or with `None` from the usual one.
    pub fn set_address(&mut self, address: Option<Mac>) {
        self.interface.mac =
            address.unwrap_or(usual_mac(self.header.fabric, self.header.from, self.index));
    }

    /// Finishes a frame that has a body of `len` bytes within its [`Margins`]. Says whether it can be sent.
    #[inline]
    #[must_use]
    pub fn wrap(&mut self, envelope: Envelope, len: usize, frame: &mut [u8]) -> bool {
        let Some(&index) = self.by_place.get(&(envelope.node, envelope.path)) else { return false };
        let Contact { key, to, tunnel, .. } = &mut self.contacts[index];
        let header = Header {
            kind: envelope.kind,
            path: envelope.path,
            len: len as u16,
            to: *key,
            ..self.header
        };
        let is_finished = finish(&self.interface, &header, to, tunnel.as_mut(), frame);
        self.count_sent(envelope.kind, if is_finished { frame.len() } else { 0 });
        is_finished
    }

    #[inline]
    fn count_sent(&mut self, kind: Kind, bytes: usize) {
        let UplinkCounters { control_bytes, data_bytes, .. } = &mut self.counters;
        *if kind.is_control() { control_bytes } else { data_bytes } += bytes as u64;
    }

    fn post(&mut self, frame: &[u8]) {
        if self.own_frames.len() < MAX_OWN_FRAMES {
            self.own_frames.extend(OwnFrame::try_from(frame).ok());
            self.count_sent(Kind::Control, frame.len());
        }
    }

    /// Posts a datagram that is not sealed. On Ethernet it is broadcast, because the other uplink's
    /// address may not be the usual one.
    fn post_open(&mut self, kind: Kind, path: u8, key: NodeKey, to: Destination, body: &[&[u8]]) {
        let mut frame: OwnFrame = std::iter::repeat_n(0, self.margins.before).collect();
        frame.extend(body.iter().copied().flatten().copied());
        let len = frame.len() - self.margins.before;
        frame.extend(std::iter::repeat_n(0, CHECKSUM.max(MIN_FRAME.saturating_sub(frame.len()))));
        let header =
            Header { kind, path, is_sealed: false, len: len as u16, to: key, ..self.header };
        let to = if to.address.is_none() { Destination { mac: Some(BROADCAST), ..to } } else { to };
        if finish(&self.interface, &header, &to, None, &mut frame) {
            self.post(&frame);
        }
    }

    /// When [`poll`](Self::poll) will next have something to do.
    pub fn deadline(&self) -> Instant {
        if self.own_frames.is_empty() { self.tick_at } else { Instant::default() }
    }

    /// Hands `send` its own frames: announcements, handshakes and ARP.
    #[inline]
    pub fn poll(&mut self, now: Instant, mut send: impl FnMut(&[u8])) {
        if self.tick_at <= now {
            self.tick(now);
        }
        while let Some(frame) = self.own_frames.pop_front() {
            send(&frame);
        }
    }

    #[cold]
    fn tick(&mut self, now: Instant) {
        let is_announcing = self.announce_at <= now;
        if is_announcing {
            self.announce_at = now + ANNOUNCE_PERIOD;
            self.announce();
        }
        if is_announcing || self.arp_at <= now {
            self.arp_at = now + ARP_PERIOD;
            self.ask_for_next_hops(is_announcing);
        }
        (0..self.contacts.len()).for_each(|index| self.shake_hands(now, index));
        let has_timers =
            self.header.is_sealed || matches!(self.interface.underlay, Underlay::Device { .. });
        self.tick_at = if has_timers { now + TICK } else { self.announce_at };
    }

    fn ask_for_next_hops(&mut self, even_if_known: bool) {
        let mut asked = None;
        for index in 0..self.contacts.len() {
            let to = self.contacts[index].to;
            if let Some(hop) =
                self.interface.next_hop(&to).filter(|_| even_if_known || to.mac.is_none())
                && asked.replace(hop) != Some(hop)
            {
                self.post(&self.interface.arp(hop, None));
            }
        }
    }

    fn shake_hands(&mut self, now: Instant, index: usize) {
        let Contact { key, path, to, ref mut tunnel, .. } = self.contacts[index];
        if let Some(message) = tunnel.as_mut().and_then(|tunnel| tunnel.poll_handshake(now)) {
            self.post_open(Kind::Handshake, path, key, to, &[&message]);
        }
    }

    /// Takes any bytes from its device, and hands `deliver` the place in them of each body that is for the node.
    #[inline]
    pub fn unwrap(
        &mut self,
        now: Instant,
        frame: &mut [u8],
        mut deliver: impl FnMut(Envelope, Range<usize>),
    ) {
        let arrival = match self.interface.parse(frame) {
            Ok(arrival) => arrival,
            Err(why) => return self.handle_other(frame, why),
        };
        for start in arrival.bytes.clone().step_by(arrival.segment) {
            let datagram = &mut frame[start..arrival.bytes.end.min(start + arrival.segment)];
            match self.open(now, datagram, arrival.link) {
                Ok(Some((header, node))) => {
                    let envelope = Envelope {
                        node,
                        path: header.path,
                        kind: header.kind,
                        is_marked: arrival.is_marked,
                    };
                    deliver(envelope, start + HEADER..start + HEADER + usize::from(header.len));
                }
                Ok(None) => {}
                Err(why) => self.counters.rejected[why as usize] += 1,
            }
        }
    }

    #[cold]
    fn handle_other(&mut self, frame: &[u8], why: Rejection) {
        let Some((address, mac, is_asked)) = self.interface.parse_arp(frame) else {
            return self.counters.rejected[why as usize] += 1;
        };
        let contacts = self.contacts.iter_mut();
        contacts
            .filter(|it| self.interface.next_hop(&it.to) == Some(address))
            .for_each(|it| it.to.mac = Some(mac));
        if is_asked {
            self.post(&self.interface.arp(address, Some(mac)));
        }
    }

    /// Checks a datagram, and returns its header and its sender if it is for the node.
    #[inline]
    fn open(
        &mut self,
        now: Instant,
        datagram: &mut [u8],
        link: Option<(Mac, u16)>,
    ) -> Result<Option<(Header, NodeId)>, Rejection> {
        let header = Header::parse(datagram).inspect_err(|_| self.answer_version_1(datagram))?;
        let end = HEADER + usize::from(header.len);
        let trailer = if header.is_sealed { seal::TRAILER } else { CHECKSUM };
        let datagram = datagram.get_mut(..end + trailer).ok_or(Rejection::Truncated)?;
        if !header.is_sealed && datagram[end..] != crc32fast::hash(&datagram[..end]).to_be_bytes() {
            return Err(Rejection::Corrupt);
        } else if header.fabric != self.header.fabric {
            return Err(Rejection::Foreign);
        } else if header.kind == Kind::Announcement && !header.is_sealed {
            return self.handle_announcement(&header, &datagram[HEADER..end], link).map(|()| None);
        }
        let index =
            self.by_key.get(&(header.from, header.path)).filter(|_| header.to == self.header.from);
        let is_on_its_vlan =
            link.map(|(_, vlan)| vlan) == self.interface.vlan(header.kind.is_control());
        let Some(&index) = index.filter(|_| is_on_its_vlan) else {
            return self.explain_stray(&header).map_or(Ok(None), Err);
        };
        let Contact { node, to, tunnel, .. } = &mut self.contacts[index];
        let mut learn = || to.mac = link.map(|(source, _)| source).or(to.mac);
        match (tunnel, header.kind) {
            (None, kind) if !header.is_sealed && kind != Kind::Handshake => {}
            (Some(tunnel), _) if header.is_sealed => tunnel.open(now, datagram, HEADER)?,
            (Some(tunnel), Kind::Handshake) => {
                let outcome = tunnel.handle_handshake(now, &datagram[HEADER..end]);
                outcome.iter().filter(|&&is_fresh| is_fresh).for_each(|_| learn());
                if outcome == Err(Unsealed::WrongKey) {
                    self.refuse(header.from, "", Objection::WrongKey);
                }
                self.shake_hands(now, index);
                return outcome.map(|_| None).map_err(Rejection::from);
            }
            (Some(_), _) => return Err(Rejection::Unauthentic),
            (None, _) => return Err(Rejection::Disagrees),
        }
        learn();
        Ok(Some((header, *node)))
    }
}

/// Writes all of `frame` but its body, and says whether it could.
#[inline]
fn finish(
    interface: &Interface,
    header: &Header,
    to: &Destination,
    tunnel: Option<&mut Tunnel>,
    frame: &mut [u8],
) -> bool {
    let (start, end) = (interface.underlay.header_bytes(), HEADER + usize::from(header.len));
    let trailer = if tunnel.is_some() { seal::TRAILER } else { CHECKSUM };
    let (frame, padding) = frame.split_at_mut(start + end + trailer);
    padding.fill(0);
    if interface.emit(to, header.kind.is_control(), frame).is_none() {
        return false;
    }
    let datagram = &mut frame[start..];
    header.emit(datagram);
    let Some(tunnel) = tunnel else {
        let checksum = crc32fast::hash(&datagram[..end]);
        datagram[end..].copy_from_slice(&checksum.to_be_bytes());
        return true;
    };
    tunnel.seal(datagram, HEADER)
}
