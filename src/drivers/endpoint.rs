//! A port that a process attaches to, to send messages. It outlasts the process, so that it can tell the
//! process's peers that it has gone.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dataplane::crossbar::BURST;
use dataplane::crossbar::flow_control::FlowControl;
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::MIN_FRAME;
use dpdk::{Buffers, Eal, Mbuf, Pool};
use messages::{Adapter, Failure, Identity, Terms, Verdict};
use rings::Channel;
use rustix::event::{EventfdFlags, eventfd};

use super::capabilities::{self, Capabilities, HoldsBy};
use super::link::{Carrier, Condition, Facts, Handover, Link, Port, Prepared, announce_change};
use super::port::{Ends, Reader, Reject, Sent, Writer};
use super::{Driver, Pools, pools};
use crate::config::PortSettings;
use crate::error::{Result, failure};
use crate::host::offer_cpu;

/// When a process has this many frames in the switch, its ring is left unread.
const BUFFERS: u32 = 2048;
/// More than this in one burst would leave the CPU's cache before it was forwarded.
const BURST_BYTES: usize = 32 << 10;
/// What a process has left in its ring gets this long to go out.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);

inventory::submit!(Driver(prepare));

/// The reasons for which an adapter or its process refuses something.
pub const REFUSALS: [Failure; 5] =
    [Failure::OtherJob, Failure::WrongKey, Failure::OutOfBounds, Failure::Malformed, Failure::Lost];

/// Those of all endpoints that the switch has had.
pub struct Totals {
    pub refusals: [AtomicU64; REFUSALS.len()],
    pub combined_steps: AtomicU64,
    pub refused_processes: AtomicU64,
}

pub static TOTALS: Totals = Totals {
    refusals: [const { AtomicU64::new(0) }; _],
    combined_steps: AtomicU64::new(0),
    refused_processes: AtomicU64::new(0),
};

/// The process that is attached to a port.
#[derive(Clone, Copy, Debug)]
pub struct Tenant {
    pub identity: Identity,
    pub user: u32,
    pub process: i32,
    pub refusals: u64,
    pub combined_steps: u64,
}

/// The most memory that an endpoint with these terms makes the switch take.
pub fn bytes(terms: &Terms) -> usize {
    Channel::bytes(terms)
        + Adapter::BYTES
        + BUFFERS as usize * Pool::bytes_per_buffer(terms.max_frame() as u16)
}

struct State {
    adapter: Adapter,
    buffers: Buffers,
    tenant: Option<Tenant>,
    /// That of the tenant.
    channel: Option<Channel>,
    is_broken: bool,
    is_armed: bool,
    since: Instant,
}

impl State {
    fn vacant(eal: Eal, room: u16) -> Result<Self> {
        let ((tenant, channel, is_broken, is_armed), buffers) =
            (Default::default(), pools::on_demand(eal, BUFFERS, room)?);
        Ok(Self {
            adapter: Adapter::new(None),
            buffers,
            tenant,
            channel,
            is_broken,
            is_armed,
            since: Instant::now(),
        })
    }

    fn is_drained(&mut self) -> bool {
        self.adapter.is_idle()
            && (self.is_broken
                || self.channel.as_mut().is_none_or(|channel| channel.consumer.is_empty()))
    }
}

#[cold]
fn count(tenant: &mut Option<Tenant>, why: Failure) {
    if let Some(place) = REFUSALS.iter().position(|&other| other == why) {
        TOTALS.refusals[place].fetch_add(1, Relaxed);
        tenant.iter_mut().for_each(|tenant| tenant.refusals += 1);
    }
}

struct Shared {
    /// Workers only try this lock, and nobody holds it over a system call that can wait.
    state: Mutex<State>,
    interrupt: OwnedFd,
    eal: Eal,
    room: u16,
}

/// The port, for its workers and for the threads that attach and detach its process. Clones share it.
#[derive(Clone)]
pub struct EndpointPort(Arc<Shared>);

impl EndpointPort {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has its worker poll it again.
    pub fn wake(&self) {
        // A counter that is full has woken its reader already.
        _ = rustix::io::write(&self.0.interrupt, &1_u64.to_ne_bytes());
    }

    /// For how long it has had no process, if it has none.
    pub fn vacancy(&self) -> Option<Duration> {
        let state = self.lock();
        state.tenant.is_none().then(|| state.since.elapsed())
    }

    pub fn attach(&self, tenant: Tenant, channel: Channel) {
        let mut state = self.lock();
        (state.adapter.identity, state.tenant, state.channel) =
            (Some(tenant.identity), Some(tenant), Some(channel));
        drop(state);
        self.wake();
        announce_change();
    }

    /// Lets what the process has sent go out, and then gives all its memory back.
    pub fn detach(&self) -> Result<()> {
        let start = Instant::now();
        while !self.lock().is_drained() && start.elapsed() < DRAIN_LIMIT {
            self.wake();
            std::thread::sleep(Duration::from_micros(200));
        }
        let vacant = State::vacant(self.0.eal, self.0.room)?;
        let before = std::mem::replace(&mut *self.lock(), vacant);
        drop(before);
        // The new state does not know whether its reader is armed.
        self.wake();
        announce_change();
        Ok(())
    }
}

struct Vacant;

fn prepare(port: &PortSettings) -> Result<Option<Box<dyn Prepared>>> {
    Ok(port.device.is_endpoint().then(|| Box::new(Vacant) as _))
}

impl Prepared for Vacant {
    fn start(self: Box<Self>, port: &PortSettings, pools: &Pools, _: bool) -> Result<Port> {
        let interrupt = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|error| failure!("cannot make its interrupt: {error}"))?;
        let (eal, room) = (pools.eal, port.max_frame() as u16);
        let port = EndpointPort(Arc::new(Shared {
            state: State::vacant(eal, room)?.into(),
            interrupt,
            eal,
            room,
        }));
        Ok(Port {
            ends: Some(Ends::own(port.clone(), port.clone())),
            link: Box::new(EndpointLink(port)),
        })
    }
}

struct EndpointLink(EndpointPort);

impl Drop for EndpointLink {
    fn drop(&mut self) {
        self.0.lock().channel.iter().for_each(|channel| channel.socket.shut_down());
    }
}

impl Link for EndpointLink {
    fn facts(&self) -> Facts {
        let state = self.0.lock();
        Facts { tenant: state.tenant, ..Facts::of_own_driver("endpoint", &state.buffers) }
    }

    fn capabilities(&self) -> Capabilities {
        capabilities::RING
    }

    fn condition(&mut self, _: FlowControl) -> Condition {
        let carrier = if self.0.vacancy().is_some() { Carrier::Down } else { Carrier::Up(None) };
        Condition { carrier, holds_by: HoldsBy::Ring, interface_mtu: None }
    }

    fn endpoint(&self) -> Option<&EndpointPort> {
        Some(&self.0)
    }

    fn hand_over(&self) -> io::Result<Option<Handover>> {
        self.0.vacancy().map(|_| None).ok_or_else(|| {
            io::Error::other("a process is attached. Try again when `osmosis show jobs` lists none")
        })
    }
}

impl Reader for EndpointPort {
    fn receive(&mut self, burst: &mut Vec<Mbuf>, reject: Reject) {
        let Ok(mut state) = self.0.state.try_lock() else { return };
        let State { adapter, buffers, tenant, channel, is_broken, .. } = &mut *state;
        if !adapter.is_idle() {
            adapter.poll(|[header, payload]: [&[u8]; 2]| {
                let fill = |frame: &mut [u8]| {
                    frame[..header.len()].copy_from_slice(header);
                    frame[header.len()..].copy_from_slice(payload);
                };
                burst.len() < BURST
                    && buffers
                        .alloc(header.len() + payload.len(), fill)
                        .map(|frame| burst.push(frame))
                        .is_some()
            });
        }
        let (Some(Channel { consumer, socket, .. }), false, mut bytes) = (channel, *is_broken, 0)
        else {
            return;
        };
        for _ in burst.len()..BURST {
            let mut refuse = |len, start: &[u8]| {
                reject(DropReason::Malformed, len, start);
                count(tenant, Failure::Malformed);
            };
            let record = match consumer.peek() {
                Ok(Some(record)) if bytes < BURST_BYTES => record,
                Ok(_) => break,
                Err(rings::Broken) => {
                    *is_broken = true;
                    socket.shut_down();
                    return refuse(0, &[]);
                }
            };
            let (len, mut admitted) = (record.size(), Err(Failure::Malformed));
            if len > self.0.room.into() {
                let mut start = [0; MIN_FRAME];
                record.copy_to(&mut start);
                refuse(len, &start);
                continue;
            }
            let copy = |frame: &mut [u8]| {
                record.copy_to(frame);
                admitted = adapter.admit(frame);
            };
            // Without a buffer the frame stays in the ring, which holds its sender.
            let Some(frame) = buffers.alloc(len, copy) else { break };
            bytes += len;
            match admitted {
                Err(_) => refuse(len, frame.as_ref()),
                Ok(denial) => {
                    denial.into_iter().for_each(|why| count(tenant, why));
                    burst.push(frame);
                }
            }
        }
        consumer.release();
    }

    fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.interrupt.as_fd())
    }

    fn arm(&mut self, is_armed: bool) -> bool {
        let mut state = self.lock();
        state.is_armed = is_armed;
        state.channel.iter_mut().for_each(|channel| _ = channel.consumer.arm(is_armed));
        state.is_drained()
    }
}

impl Writer for EndpointPort {
    /// The switch's own protocols have nothing to say to a process.
    fn send(&mut self, _: &[u8]) -> Sent {
        Sent::Never
    }

    /// Credits keep the ring from filling. If it does, waiting for it would let one process hold other jobs.
    fn send_burst(&mut self, frames: &[Mbuf]) -> (usize, Sent) {
        let Ok(mut state) = self.0.state.try_lock() else { return (0, Sent::NotNow) };
        let State { adapter, tenant, channel, is_armed, .. } = &mut *state;
        let steps = adapter.combined_steps();
        let take = |frame: &Mbuf| {
            let verdict = adapter.handle_frame(frame.as_ref(), || {
                channel.as_ref().is_some_and(|it| it.producer.is_empty())
            });
            let verdict = match verdict {
                Verdict::Deliver
                    if !channel
                        .as_mut()
                        .is_some_and(|it| it.producer.push([frame.as_ref(), &[]])) =>
                {
                    Verdict::Refused(Failure::Lost)
                }
                other => other,
            };
            if let Verdict::Declined(why) | Verdict::Refused(why) = verdict {
                count(tenant, why);
            }
            !matches!(verdict, Verdict::Refused(_))
        };
        let taken = frames.iter().map(take).take_while(|&is_taken| is_taken).count();
        if let Some(channel) = channel.as_mut().filter(|it| it.producer.unpublished() > 0) {
            channel.publish();
            if channel.producer.shares_cpu() {
                offer_cpu();
            }
        }
        if let more @ 1.. = adapter.combined_steps() - steps {
            TOTALS.combined_steps.fetch_add(more, Relaxed);
            tenant.iter_mut().for_each(|tenant| tenant.combined_steps += more);
        }
        if *is_armed && !adapter.is_idle() {
            self.wake();
        }
        (taken, if taken == frames.len() { Sent::Yes } else { Sent::Never })
    }
}
