//! The end that connects. It makes one region, with its rings first and then their buffers.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::net::{self, SocketFlags};

use crate::Settings;
use crate::channel::{self, Channel, End, Log};
use crate::connection::new_event;
use crate::endpoint::{Claim, Interface, spawn};
use crate::message::{ETHERNET, Message, RingPlace, VERSION};
use crate::ring::{OwnBuffers, ring_bytes};
use crate::session::{Layout, Session};

const RECONNECT_PERIOD: Duration = Duration::from_millis(250);
const CACHE_LINE: u32 = 64;

/// It begins to connect once `first` has returned.
pub fn start(interface: Arc<Interface>, first: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let log = Log::default();
    let keep_connecting = move || {
        first();
        while !interface.is_closed() {
            // A server that is not there yet shows as a port without a link.
            if let Ok(channel) = dial(&interface.settings)
                && let Some(claim) = interface.claim(&channel)
            {
                let end = connect(&channel, &claim).unwrap_or_else(|end| end);
                channel.finish(end, &interface.settings.socket, &log);
            }
            std::thread::sleep(RECONNECT_PERIOD);
        }
    };
    spawn(keep_connecting).map(drop)
}

fn dial(settings: &Settings) -> io::Result<Arc<Channel>> {
    // DPDK's server has a backlog of one, so a client must be ready to wait its turn.
    let socket = channel::socket(SocketFlags::empty())?;
    net::sockopt::set_socket_timeout(&socket, net::sockopt::Timeout::Send, Some(RECONNECT_PERIOD))?;
    net::connect(&socket, &settings.address()?)?;
    Channel::new(socket).map(Arc::new)
}

fn ask(
    channel: &Channel,
    message: &Message,
    descriptor: Option<BorrowedFd>,
    answer: &Message,
) -> Result<(), End> {
    channel.send(message, descriptor)?;
    if channel.receive()?.0 == *answer { Ok(()) } else { Err(End::refused("Unexpected message")) }
}

/// Makes the region and the rings, and serves them until the connection ends.
fn connect(channel: &Arc<Channel>, claim: &Claim) -> Result<End, End> {
    let Settings { id, secret, buffer_bytes, receive_rings, log2_slots, .. } = claim.0.settings;
    let Message::Hello(hello) = channel.receive()?.0 else {
        return Err(End::refused("Unexpected message"));
    };
    if !(hello.min_version..=hello.max_version).contains(&VERSION) {
        return Err(End::refused("Incompatible memif version"));
    }
    let log2_slots = log2_slots.min(hello.max_log2_slots);
    let receive_rings = receive_rings.min(hello.max_ring_to_client.saturating_add(1));
    let (rings, ring_len) =
        (1 + u32::from(receive_rings), ring_bytes(log2_slots).next_multiple_of(CACHE_LINE));
    // An odd number of cache lines spreads the frames' headers over all sets of the cache.
    let stride = (u32::from(buffer_bytes).div_ceil(CACHE_LINE) | 1) * CACHE_LINE;
    let size = u64::from(rings) * (u64::from(ring_len) + (u64::from(stride) << log2_slots));
    u32::try_from(size).map_err(|_| End::refused("Our own rings would need more than 4 GiB"))?;

    let file = memfd_create("memif", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    ftruncate(&file, size)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    let place = |nth: u32| RingPlace {
        is_to_server: nth == 0,
        index: nth.saturating_sub(1) as u16,
        region: 0,
        offset: nth * ring_len,
        log2_slots,
    };
    let buffers = Some(OwnBuffers { first: rings * ring_len, stride, len: buffer_bytes.into() });
    let layout = Layout {
        regions: vec![size],
        receive: (1..rings).map(place).collect(),
        transmit: place(0),
        buffers,
    };
    let descriptors =
        [Ok(file)].into_iter().chain((0..rings).map(|_| new_event())).collect::<Result<_, _>>()?;
    let session = Session { layout, descriptors };
    let (connection, mut ours) = session.open(channel, true)?;

    ask(
        channel,
        &Message::Init { version: VERSION, id, mode: ETHERNET, secret },
        None,
        &Message::Ack,
    )?;
    ask(
        channel,
        &Message::AddRegion { index: 0, size },
        Some(session.descriptors[0].as_fd()),
        &Message::Ack,
    )?;
    let receive = session.layout.receive.iter().zip(&session.descriptors[1..]);
    for (place, interrupt) in
        std::iter::once((&session.layout.transmit, session.peer())).chain(receive)
    {
        ask(channel, &Message::AddRing(*place), Some(interrupt.as_fd()), &Message::Ack)?;
    }
    ask(channel, &Message::Connect, None, &Message::Connected)?;

    // DPDK's server clears the rings' counters when it connects, so room is offered only now.
    ours.offer_room();
    let session = claim.offer(session, ours, false);
    Ok(claim.serve(&connection, &session, || {}))
}
