//! One end of a memif link, as DPDK's device arguments describe it.

use std::io;

use rustix::net::SocketAddrUnix;

use crate::message::SECRET;
use crate::ring::MAX_LOG2_SLOTS;

/// What `sun_path` holds besides a null.
const MAX_PATH: usize = 107;
const KEYS: &str =
    "id, role, bsize, rsize, socket, socket-abstract, mac, secret, zero-copy, owner-uid, owner-gid";

/// Which end of the socket it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It listens, and maps the client's memory.
    Server,
    /// It connects, and makes the memory.
    Client,
}

/// How to open an [`Endpoint`](crate::Endpoint).
#[derive(Clone, Debug)]
pub struct Settings {
    /// Which end it is.
    pub role: Role,
    /// The socket's path, or its name if it is abstract.
    pub socket: String,
    /// Whether the socket has a name and no file.
    pub is_abstract: bool,
    /// Tells it from the other interfaces on that socket.
    pub id: u32,
    /// The bytes in each of a client's buffers.
    pub buffer_bytes: u16,
    /// How many rings it reads. It always writes one.
    pub receive_rings: u16,
    /// The user and the group that are to own the socket's file.
    pub(crate) owner: (Option<u32>, Option<u32>),
    pub(crate) log2_slots: u8,
    pub(crate) secret: [u8; SECRET],
}

impl Settings {
    /// Reads DPDK's keys, with DPDK's defaults. The error is a sentence for the user.
    pub fn parse<'a>(arguments: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self, String> {
        let mut settings = Self {
            role: Role::Client,
            socket: "/run/memif.sock".into(),
            is_abstract: true,
            id: 0,
            buffer_bytes: 2048,
            receive_rings: 1,
            owner: (None, None),
            log2_slots: 10,
            secret: [0; SECRET],
        };
        for (key, value) in arguments {
            settings.set(key, value)?;
        }
        // An abstract name begins with the null, and DPDK ends it with one too.
        let (len, max) = (settings.socket.len(), MAX_PATH - usize::from(settings.is_abstract));
        if len > max {
            return Err(format!(
                "its socket's path has {len} bytes, and the limit is {max}. Give it a shorter one"
            ));
        }
        Ok(settings)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let number = |least: u32, most: u32| {
            let number = value.trim().parse().ok().filter(|number| (least..=most).contains(number));
            number.ok_or_else(|| format!("memif's `{key}` is a number from {least} to {most}"))
        };
        match (key, value) {
            ("role", "server") => self.role = Role::Server,
            ("role", "client") => self.role = Role::Client,
            ("role", _) => return Err("memif's `role` is `server` or `client`".into()),
            ("id", _) => self.id = number(0, u32::MAX)?,
            ("bsize", _) => self.buffer_bytes = number(1, u16::MAX.into())? as u16,
            ("rsize", _) => self.log2_slots = number(1, MAX_LOG2_SLOTS.into())? as u8,
            ("socket", _) if value.starts_with('/') => self.socket = value.into(),
            ("socket", _) => {
                return Err(
                    "memif's `socket` must begin with a slash, even if it is abstract".into()
                );
            }
            ("socket-abstract", "yes" | "no") => self.is_abstract = value == "yes",
            // Frames are always copied, so that the peer sees none of this process's own memory.
            ("zero-copy", "yes" | "no") => {}
            ("socket-abstract" | "zero-copy", _) => {
                return Err(format!("memif's `{key}` is `yes` or `no`"));
            }
            ("secret", _) if value.len() > SECRET => {
                return Err(format!("memif's `secret` has at most {SECRET} bytes"));
            }
            ("secret", _) => self.secret = crate::message::padded(value),
            ("owner-uid", _) => self.owner.0 = Some(number(0, u32::MAX)?),
            ("owner-gid", _) => self.owner.1 = Some(number(0, u32::MAX)?),
            // The ports of a switch have no address.
            ("mac", _) => {}
            _ => return Err(format!("memif has no `{key}`. It takes {KEYS}")),
        }
        Ok(())
    }

    pub(crate) fn address(&self) -> io::Result<SocketAddrUnix> {
        Ok(match self.is_abstract {
            true => SocketAddrUnix::new_abstract_name(self.socket.as_bytes())?,
            false => SocketAddrUnix::new(&*self.socket)?,
        })
    }
}
