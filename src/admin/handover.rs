//! The conversation in which a new process takes a running switch over.
//!
//! 1. The old process refuses further changes, and sends those that are in no file.
//! 2. The new one starts its threads without any device, and says so.
//! 3. The old one offers its descriptors, and the new one builds its ports on them.
//! 4. The old one stops reading, empties its queues, stops its workers and sends its counters.
//! 5. The new one says that it has them. The old one answers that it has gone, and exits.
//!
//! The new process uses no device before that answer, and until then the old one can carry on.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{PidfdFlags, pidfd_open};
use sd_notify::{NotifyState, notify};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::server::Server;
use super::{Client, Request, Socket};
use crate::config::{MetricsAddress, Overlay, PortSettings, parse_table};
use crate::error::{Error, Result, failure};
use crate::runtime::{History, Learnt, Offer, Switch};

/// For the new process to start DPDK, while the old one works as usual.
const STARTING: Duration = Duration::from_secs(60);
/// For each later step while frames flow, and for the one step in which they do not.
const BUILDING: Duration = Duration::from_secs(10);
const PAUSED: Duration = Duration::from_millis(500);
/// The kernel passes at most 253 in one message.
const DESCRIPTORS_AT_ONCE: usize = 128;
const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// Each message is a length, a count of descriptors and JSON. A byte follows for each batch of descriptors.
struct Channel<'a>(&'a UnixStream);

impl Channel<'_> {
    fn send(&mut self, message: &impl Serialize, descriptors: &[OwnedFd]) -> io::Result<()> {
        let text = serde_json::to_vec(message)?;
        let head = [text.len(), descriptors.len()].map(|count| (count as u32).to_be_bytes());
        self.0.write_all(&[head.as_flattened(), &text].concat())?;
        for batch in descriptors.chunks(DESCRIPTORS_AT_ONCE) {
            let mut space =
                [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_AT_ONCE))];
            let batch: Vec<_> = batch.iter().map(AsFd::as_fd).collect();
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&batch));
            net::sendmsg(self.0, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
        }
        Ok(())
    }

    fn receive<T: DeserializeOwned>(
        &mut self,
        patience: Duration,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        self.0.set_read_timeout(Some(patience))?;
        let mut head = [[0; 4]; 2];
        self.0.read_exact(head.as_flattened_mut())?;
        let [len, count] = head.map(|word| u32::from_be_bytes(word) as usize);
        let (mut text, mut descriptors) = (vec![0; len.min(MAX_MESSAGE_BYTES)], Vec::new());
        self.0.read_exact(&mut text)?;
        for _ in 0..count.div_ceil(DESCRIPTORS_AT_ONCE) {
            let mut space =
                [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_AT_ONCE))];
            let (mut control, before) = (RecvAncillaryBuffer::new(&mut space), descriptors.len());
            net::recvmsg(
                self.0,
                &mut [IoSliceMut::new(&mut [0])],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )?;
            for part in control.drain() {
                if let RecvAncillaryMessage::ScmRights(batch) = part {
                    descriptors.extend(batch);
                }
            }
            if descriptors.len() != count.min(before + DESCRIPTORS_AT_ONCE) {
                return Err(io::Error::other(
                    "not all descriptors arrived. Check the limit on open files",
                ));
            }
        }
        Ok((serde_json::from_slice(&text)?, descriptors))
    }

    fn expect(&mut self, patience: Duration) -> io::Result<()> {
        self.receive(patience).map(|(message, _)| message)
    }
}

fn broken(whose: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| match error.kind() {
        io::ErrorKind::WouldBlock => failure!("the {whose} process did not answer in time"),
        io::ErrorKind::UnexpectedEof
        | io::ErrorKind::BrokenPipe
        | io::ErrorKind::ConnectionReset => {
            failure!("the {whose} process gave up or ended. Its log says why")
        }
        _ => failure!("cannot talk to the {whose} process: {error}"),
    }
}

/// The first message. The socket, its lock and any listener for metrics go with it.
#[derive(Deserialize, Serialize)]
struct Opening {
    /// As TOML, like the state directory.
    passing: String,
    socket: PathBuf,
    metrics: MetricsAddress,
}

/// The old process's side. If this succeeds, the switch is gone and the process must exit.
pub(super) fn hand_over(stream: &UnixStream, server: &Server, passing: Overlay) -> Result<()> {
    let (mut channel, broken, switch) = (Channel(stream), broken("new"), &server.manager.switch);
    let metrics = switch.with(|switch| Ok(switch.config().metrics))?;
    let (descriptors, passing) = (
        server.descriptors().map_err(&broken)?,
        toml::to_string(&passing).expect("it was read from TOML"),
    );
    channel
        .send(&Opening { passing, socket: server.path.clone(), metrics }, &descriptors)
        .map_err(&broken)?;
    channel.expect(STARTING).map_err(&broken)?;

    let gate = server.gate.shut();
    let mut converse = |switch: &mut Switch| {
        let (offers, descriptors, learnt) = switch.offer_ports()?;
        channel
            .send(&(offers, learnt), &descriptors)
            .and_then(|()| channel.expect(BUILDING))
            .map_err(&broken)?;
        let (frozen, history) =
            switch.pause().inspect_err(|why| _ = channel.send(&Err::<(), _>(why), &[]))?;
        channel
            .send(&Ok::<_, ()>(history), &[])
            .and_then(|()| channel.expect(PAUSED))
            .map_err(&broken)?;
        channel.send(&(), &[]).map(|()| frozen).map_err(&broken)
    };
    let (switch, frozen) = switch
        .take_after(|switch| converse(switch).or_else(|error| switch.resume().and(Err(error))))?;
    std::mem::forget(gate);
    tracing::info!("handed over");
    if let Ok(successor) = net::sockopt::socket_peercred(stream) {
        _ = notify(&[NotifyState::MainPid(successor.pid.as_raw_pid() as u32)]);
    }
    switch.abandon(frozen);
    Ok(())
}

/// The new process's side.
pub struct Predecessor {
    stream: UnixStream,
    process: Option<OwnedFd>,
    /// The changes that it has and no file does.
    pub passing: Overlay,
    /// Its listener for metrics, with the address that its settings give.
    pub metrics: Option<(MetricsAddress, OwnedFd)>,
}

impl Predecessor {
    /// From now on the running switch takes no changes. Returns its socket too.
    pub fn contact(client: &Client) -> Result<(Self, Socket)> {
        let stream = client
            .call_unbuffered(&Request::TakeOver)
            .map_err(|error| error.about("cannot take over"))?;
        let (Opening { passing, socket, metrics }, descriptors) =
            Channel(&stream).receive(BUILDING).map_err(broken("old"))?;
        let mut descriptors = descriptors.into_iter();
        let (listener, lock) = descriptors
            .next()
            .zip(descriptors.next())
            .ok_or_else(|| failure!("the old process sent no socket"))?;
        // Its number means nothing in another PID namespace.
        let process = net::sockopt::socket_peercred(&stream)
            .and_then(|old| pidfd_open(old.pid, PidfdFlags::empty()))
            .ok();
        let passing =
            parse_table(&passing).map_err(|error| error.about("the old process's ports"))?;
        let metrics = descriptors.next().map(|listener| (metrics, listener));
        Ok((Self { stream, process, passing, metrics }, Socket::inherit(listener, lock, socket)))
    }

    /// `switch` has no device open. If this fails, the process must exit without closing anything.
    pub fn take_over(&self, switch: &mut Switch) -> Result<()> {
        let (mut channel, broken) = (Channel(&self.stream), broken("old"));
        channel.send(&(), &[]).map_err(&broken)?;
        let ((offers, learnt), descriptors): ((Vec<Offer>, Learnt), _) =
            channel.receive(BUILDING).map_err(&broken)?;
        if let Some(device) = offers.iter().find_map(|offer| offer.orphan(switch.config())) {
            return Err(failure!(
                "the running switch has a port on {device}, and this one would not. Give it the same file and --state-dir, or first reload the running one"
            ));
        }
        let is_offered = |port: &&PortSettings| offers.iter().any(|offer| offer.serves(port));
        let others: Vec<_> =
            switch.config().devices().filter(|port| !is_offered(port)).cloned().collect();
        let inherited = switch.inherit(offers, descriptors, learnt)?;
        channel.send(&(), &[]).map_err(&broken)?;
        let (history, _): (Result<History>, _) = channel.receive(BUILDING).map_err(&broken)?;
        let history = history.map_err(|error| error.about("the old process carries on"))?;
        channel.send(&(), &[]).and_then(|()| channel.expect(BUILDING)).map_err(&broken)?;
        switch.succeed(inherited, history)?;
        others.iter().for_each(|port| {
            tracing::info!("{port}: it could not be handed over, and is opened afresh")
        });
        Ok(())
    }

    /// Waits until it has exited, and so has let go of all that it did not hand over.
    pub fn wait_for_exit(self) {
        let patience = Timespec { tv_sec: BUILDING.as_secs() as _, tv_nsec: 0 };
        let end = self.process.as_ref().map_or(self.stream.as_fd(), AsFd::as_fd);
        // If it lingers, its devices are tried again later.
        _ = poll(&mut [PollFd::from_borrowed_fd(end, PollFlags::IN)], Some(&patience));
    }
}
