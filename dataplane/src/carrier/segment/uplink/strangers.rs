//! Nodes that are heard and refused. Announcements are not sealed, so they serve only to tell the
//! operator whom a node refuses, and why.

use arrayvec::ArrayString;
use bytes::{Buf, BufMut};
use control::MAX_RADIX;

use super::Uplink;
use crate::carrier::segment::Rejection;
use crate::carrier::segment::underlay::{BROADCAST, Destination, Mac};
use crate::carrier::segment::wire::{Header, Kind, NodeKey};

/// A name has at most 64 characters.
const MAX_NAME: usize = 256;
/// A node of version 1 logs this as the first way in which the two differ.
const VERSION_1_TERMS: &[u8] = b"\nwire version = 2";
const VERSION_1_HEADER: usize = 22;

/// Why a node is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    /// It is not in this node's file.
    Unknown,
    /// It speaks wire version 1.
    Version1,
    /// It uses other VLANs.
    Vlans,
    /// It has a key and this node has none, or with `false` the reverse.
    Sealing(bool),
    /// Its handshakes are made with another key.
    WrongKey,
}

/// A node that has been refused.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    /// What stands for its name.
    pub key: NodeKey,
    /// The name that it gave, if it gave one. This comes from the network, and may be any text.
    pub name: ArrayString<MAX_NAME>,
    /// Why it is refused.
    pub objection: Objection,
}

impl Uplink {
    /// The next node that it has refused. Each is reported again for as long as it is heard.
    #[inline]
    pub fn take_refusal(&mut self) -> Option<Refusal> {
        self.refusals.pop_front()
    }

    pub(super) fn refuse(&mut self, key: NodeKey, name: &str, objection: Objection) {
        if self.refusals.len() < MAX_RADIX {
            self.refusals.push_back(Refusal {
                key,
                name: name.try_into().unwrap_or_default(),
                objection,
            });
        }
    }

    /// Whether it has a key, and its two VLANs.
    fn essentials(&self) -> [u8; 5] {
        let [[a, b], [c, d]] =
            [true, false].map(|class| self.interface.vlan(class).unwrap_or(0).to_be_bytes());
        [self.header.is_sealed.into(), a, b, c, d]
    }

    /// On Ethernet one broadcast does for all.
    pub(super) fn announce(&mut self) {
        let (essentials, name) = (self.essentials(), std::mem::take(&mut self.name));
        for index in 0..if self.interface.vlan(true).is_some() { 1 } else { self.contacts.len() } {
            let to = self.contacts.get(index).map(|contact| contact.to).unwrap_or_default();
            self.post_open(
                Kind::Announcement,
                self.index,
                NodeKey::default(),
                to,
                &[&essentials, name.as_bytes()],
            );
        }
        self.name = name;
    }

    #[cold]
    pub(super) fn handle_announcement(
        &mut self,
        header: &Header,
        body: &[u8],
        link: Option<(Mac, u16)>,
    ) -> Result<(), Rejection> {
        let (theirs, name) = body.split_first_chunk::<5>().ok_or(Rejection::Malformed)?;
        let (ours, name) =
            (self.essentials(), str::from_utf8(name).map_err(|_| Rejection::Malformed)?);
        let objection = match () {
            // Its other uplinks may be on the same segment.
            () if header.from == self.header.from => {
                return if header.path == self.index { Err(Rejection::Twin) } else { Ok(()) };
            }
            () if !self.contacts.iter().any(|contact| contact.key == header.from) => {
                Objection::Unknown
            }
            () if theirs[0] != ours[0] => Objection::Sealing(theirs[0] != 0),
            () if *theirs != ours => Objection::Vlans,
            () => {
                // An open fabric learns from it the address of an uplink whose device has its own.
                let contacts = self.contacts.iter_mut().filter(|it| it.tunnel.is_none());
                for contact in
                    contacts.filter(|it| (it.key, it.uplink) == (header.from, header.path))
                {
                    contact.to.mac = link.map(|(source, _)| source).or(contact.to.mac);
                }
                return Ok(());
            }
        };
        self.refuse(header.from, name, objection);
        Err(Rejection::Disagrees)
    }

    /// Why a datagram is for none of its contacts. Handshakes are broadcast, so those of others are no fault.
    #[cold]
    pub(super) fn explain_stray(&self, header: &Header) -> Option<Rejection> {
        let is_known = self.contacts.iter().any(|contact| contact.key == header.from);
        match header.to == self.header.from {
            true if !is_known => Some(Rejection::Disagrees),
            _ if header.kind == Kind::Handshake => None,
            _ => Some(Rejection::Foreign),
        }
    }

    /// If this is an announcement of wire version 1, notes its sender. It answers in the same version
    /// with other terms, so that the old node's log names this one too.
    #[cold]
    pub(super) fn answer_version_1(&mut self, datagram: &[u8]) {
        let Some((mut header, rest)) = datagram.split_at_checked(VERSION_1_HEADER) else { return };
        let (version_and_kind, _, fabric, terms) =
            (header.get_u16(), header.get_u16(), header.get_u32(), header.get_u32());
        let name =
            rest.split(|&byte| byte == b'\n').next().and_then(|name| str::from_utf8(name).ok());
        // The other nodes of this version hear such an answer too, and must not answer it in turn.
        let is_answer = rest.windows(VERSION_1_TERMS.len()).any(|text| text == VERSION_1_TERMS);
        let Some(name) = name.filter(|_| {
            (version_and_kind, fabric, is_answer) == (0x0100, self.header.fabric, false)
        }) else {
            return;
        };
        self.refuse(NodeKey::of(name), name, Objection::Version1);

        let (mut frame, start) = ([0; 384], self.interface.underlay.header_bytes());
        let (mut out, len) = (&mut frame[start..], self.name.len() + VERSION_1_TERMS.len());
        [0x0100_00ff, fabric, !terms, 0, 0].into_iter().for_each(|word| out.put_u32(word));
        out.put_u16(len as u16);
        [self.name.as_bytes(), VERSION_1_TERMS].into_iter().for_each(|part| out.put_slice(part));
        let end = start + VERSION_1_HEADER + len;
        let checksum = crc32fast::hash(&frame[start..end]);
        frame[end..][..4].copy_from_slice(&checksum.to_be_bytes());
        let (frame, to) =
            (&mut frame[..end + 4], Destination { mac: Some(BROADCAST), address: None });
        if self.interface.emit(&to, true, frame).is_some() {
            self.post(frame);
        }
    }
}
