//! The end that listens. Interfaces with different ids share a socket, and each peer has a thread.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{self, Shutdown, SocketFlags};

use crate::channel::{self, Channel, End, Log};
use crate::endpoint::{Claim, Interface, spawn};
use crate::message::{ETHERNET, Hello, Message, RingPlace, VERSION, unpadded};
use crate::ring::MAX_LOG2_SLOTS;
use crate::session::{Layout, Session};
use crate::{Settings, lock};

const BACKLOG: i32 = 256;
/// Connections that have not named their interface yet, over all sockets. The oldest gives way to a
/// newcomer, once it has had this long.
const MAX_SILENT: usize = 64;
const GRACE: Duration = Duration::from_millis(100);
/// A client may connect again before its last connection has been seen to close.
const HANDOVER: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(2);
const MAX_REGIONS: u16 = 256;
const MAX_SHARED_BYTES: u64 = 64 << 30;
/// A client that is offered fewer rings than it wants goes on without a word, and then loses
/// frames. So it is offered many, and is refused with the reason.
const HELLO: Hello = Hello {
    min_version: VERSION,
    max_version: VERSION,
    max_region: MAX_REGIONS - 1,
    max_ring_to_client: 255,
    max_ring_to_server: 255,
    max_log2_slots: MAX_LOG2_SLOTS,
};

static LISTENERS: Mutex<Vec<Weak<Listener>>> = Mutex::new(Vec::new());
static SILENT: Mutex<VecDeque<(Instant, Arc<Channel>)>> = Mutex::new(VecDeque::new());

/// What the threads of one socket share.
struct Directory {
    path: String,
    interfaces: Mutex<HashMap<u32, Arc<Interface>>>,
    log: Log,
}

/// A socket, which closes when its last interface has gone.
pub struct Listener {
    pub socket: Arc<OwnedFd>,
    is_abstract: bool,
    directory: Arc<Directory>,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    /// Adds `interface` to the listener on its socket, which is made if there is none and none is `inherited`.
    pub fn join(interface: &Arc<Interface>, inherited: Option<OwnedFd>) -> io::Result<Arc<Self>> {
        let (settings, mut listeners) = (&interface.settings, lock(&LISTENERS));
        listeners.retain(|listener| listener.strong_count() > 0);
        let is_ours = |it: &Arc<Self>| {
            it.directory.path == settings.socket && it.is_abstract == settings.is_abstract
        };
        let Some(listener) = listeners.iter().filter_map(Weak::upgrade).find(is_ours) else {
            let listener = Arc::new(Self::bind(interface, inherited)?);
            listeners.push(Arc::downgrade(&listener));
            return Ok(listener);
        };
        let mut interfaces = lock(&listener.directory.interfaces);
        if interfaces.contains_key(&settings.id) {
            return Err(ErrorKind::AddrInUse.into());
        }
        interfaces.insert(settings.id, interface.clone());
        drop(interfaces);
        Ok(listener)
    }

    pub fn leave(&self, id: u32) {
        lock(&self.directory.interfaces).remove(&id);
    }

    fn bind(interface: &Arc<Interface>, inherited: Option<OwnedFd>) -> io::Result<Self> {
        let (settings, is_new) = (&interface.settings, inherited.is_none());
        let socket = Arc::new(inherited.map_or_else(|| channel::socket(SocketFlags::empty()), Ok)?);
        if is_new {
            net::bind(&socket, &settings.address()?)?;
        }
        let interfaces = Mutex::new(HashMap::from([(settings.id, interface.clone())]));
        let directory =
            Arc::new(Directory { path: settings.socket.clone(), interfaces, log: Log::default() });
        let (is_abstract, theirs) = (settings.is_abstract, (directory.clone(), socket.clone()));
        let start = || spawn(move || theirs.0.accept(&theirs.1));
        // Dropping a listener would shut the other process's socket too.
        if !is_new {
            return Ok(Self { thread: Some(start()?), socket, is_abstract, directory });
        }
        let mut listener = Self { socket, is_abstract, directory, thread: None };
        if !is_abstract {
            std::os::unix::fs::chown(&settings.socket, settings.owner.0, settings.owner.1)?;
        }
        net::listen(&listener.socket, BACKLOG)?;
        listener.thread = Some(start()?);
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // The name is free only once the thread has let go of the socket.
        if net::shutdown(&self.socket, Shutdown::Both).is_ok() {
            _ = self.thread.take().map(JoinHandle::join);
        }
        if !self.is_abstract {
            _ = std::fs::remove_file(&self.directory.path);
        }
    }
}

impl Directory {
    fn accept(self: Arc<Self>, socket: &OwnedFd) {
        loop {
            let admitted = match net::accept_with(socket, SocketFlags::CLOEXEC) {
                // The socket has been shut down.
                Err(Errno::INVAL) => return,
                Err(Errno::INTR | Errno::CONNABORTED) => continue,
                accepted => accepted.map_err(io::Error::from).and_then(|peer| self.admit(peer)),
            };
            if let Err(error) = admitted {
                self.log.warn(format!("memif {}: cannot take a peer: {error}", self.path));
                if lock(&self.interfaces).is_empty() {
                    return;
                }
                sleep(GRACE);
            }
        }
    }

    fn admit(self: &Arc<Self>, peer: OwnedFd) -> io::Result<()> {
        let channel = Arc::new(Channel::new(peer)?);
        loop {
            let mut silent = lock(&SILENT);
            if silent.len() < MAX_SILENT {
                break silent.push_back((Instant::now(), channel.clone()));
            }
            if let Some((_, oldest)) = silent.pop_front_if(|(since, _)| since.elapsed() > GRACE) {
                self.log.warn(format!(
                    "closed a memif connection that said nothing, as there are {MAX_SILENT} such"
                ));
                oldest.shut_down();
            } else {
                drop(silent);
                sleep(RETRY);
            }
        }
        let directory = self.clone();
        spawn(move || directory.serve(&channel)).map(drop)
    }

    fn serve(&self, channel: &Arc<Channel>) {
        let first = channel.send(&Message::Hello(HELLO), None).and_then(|()| channel.receive());
        lock(&SILENT).retain(|(_, other)| !Arc::ptr_eq(other, channel));
        let mut who = self.path.clone();
        let outcome = first.and_then(|(message, _)| {
            let Message::Init { version, id, mode, secret } = message else {
                return Err(End::refused("Unexpected message"));
            };
            who += &format!(", id {id}");
            match (version, mode) {
                (VERSION, ETHERNET) => connect(channel, &self.claim(channel, id, &secret)?),
                (VERSION, _) => Err(End::refused("Only Ethernet mode is supported")),
                _ => Err(End::refused("Incompatible memif version")),
            }
        });
        channel.finish(outcome.unwrap_or_else(|end| end), &who, &self.log);
    }

    fn claim(&self, channel: &Arc<Channel>, id: u32, secret: &[u8]) -> Result<Claim, End> {
        let interface = lock(&self.interfaces).get(&id).cloned();
        let interface = interface.ok_or_else(|| End::refused("ID not found"))?;
        match (unpadded(&interface.settings.secret), unpadded(secret)) {
            ([_, ..], []) => return Err(End::refused("Secret required")),
            (wanted @ [_, ..], given) if wanted != given => {
                return Err(End::refused("Incorrect secret"));
            }
            _ => {}
        }
        // It counts as silent while it waits, so that the waiting threads are few.
        let start = Instant::now();
        lock(&SILENT).push_back((start, channel.clone()));
        let is_waiting = || lock(&SILENT).iter().any(|(_, other)| Arc::ptr_eq(other, channel));
        let mut claim = interface.claim(channel);
        while claim.is_none() && start.elapsed() < HANDOVER && is_waiting() {
            sleep(RETRY);
            claim = interface.claim(channel);
        }
        lock(&SILENT).retain(|(_, other)| !Arc::ptr_eq(other, channel));
        claim.ok_or_else(|| End::refused("Already connected"))
    }
}

/// Waiting for any other kind of descriptor could block a polling thread.
fn is_event(descriptor: &OwnedFd) -> bool {
    let target = std::fs::read_link(format!("/proc/self/fd/{}", descriptor.as_raw_fd()));
    target.is_ok_and(|target| target == Path::new("anon_inode:[eventfd]"))
}

/// What a client has passed so far.
#[derive(Default)]
struct Offer {
    regions: Vec<(u64, OwnedFd)>,
    bytes: u64,
    to_server: Vec<(RingPlace, OwnedFd)>,
    to_client: Vec<(RingPlace, OwnedFd)>,
}

impl Offer {
    fn add_region(&mut self, index: u16, size: u64, file: OwnedFd) -> Result<(), End> {
        self.bytes = self.bytes.saturating_add(size);
        if usize::from(index) != self.regions.len() || index == MAX_REGIONS {
            return Err(End::refused("Invalid region index"));
        } else if self.bytes > MAX_SHARED_BYTES {
            return Err(End::refused(format!(
                "The regions have more than {} GiB",
                MAX_SHARED_BYTES >> 30
            )));
        }
        self.regions.push((size, file));
        Ok(())
    }

    fn add_ring(
        &mut self,
        place: RingPlace,
        interrupt: OwnedFd,
        settings: &Settings,
    ) -> Result<(), End> {
        let (rings, most) = match place.is_to_server {
            true => (&mut self.to_server, settings.receive_rings),
            false => (&mut self.to_client, 1),
        };
        if usize::from(place.index) != rings.len() || place.index >= most {
            return Err(End::refused("Invalid ring index. A port has one queue each way"));
        } else if !is_event(&interrupt) {
            return Err(End::refused("An interrupt is not an eventfd"));
        }
        rings.push((place, interrupt));
        Ok(())
    }
}

/// Takes the client's regions and rings, and serves them until the connection ends.
fn connect(channel: &Arc<Channel>, claim: &Claim) -> Result<End, End> {
    let (settings, mut offer) = (&claim.0.settings, Offer::default());
    loop {
        channel.send(&Message::Ack, None)?;
        match channel.receive()? {
            (Message::AddRegion { index, size }, Some(file)) => {
                offer.add_region(index, size, file)?
            }
            (Message::AddRing(place), Some(interrupt)) => {
                offer.add_ring(place, interrupt, settings)?
            }
            (Message::AddRegion { .. } | Message::AddRing(_), None) => {
                return Err(End::refused("Missing file descriptor"));
            }
            (Message::Connect, _) => break,
            _ => return Err(End::refused("Unexpected message")),
        }
    }
    let transmit = offer.to_client.pop().filter(|_| !offer.to_server.is_empty());
    let (transmit, peer) = transmit.ok_or_else(|| End::refused("A ring is missing"))?;
    let ((regions, files), (receive, interrupts)): ((_, Vec<_>), (_, Vec<_>)) =
        (offer.regions.into_iter().unzip(), offer.to_server.into_iter().unzip());
    let descriptors = files.into_iter().chain(interrupts).chain([peer]).collect();
    let session =
        Session { layout: Layout { regions, receive, transmit, buffers: None }, descriptors };
    let (connection, rings) = session.open(channel, true)?;
    let session = claim.offer(session, rings, false);
    // If this cannot be sent, the connection is found closed next.
    Ok(claim.serve(&connection, &session, || _ = channel.send(&Message::Connected, None)))
}
