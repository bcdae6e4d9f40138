//! One polling thread's engine, and when that thread sleeps.

mod commands;
mod dormancy;
mod driver;
mod report;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use control::{Instant, Lane};
use dataplane::bridge::Bridge;

use dataplane::engine::{Engine, Signals, Wiring};
use dataplane::protocols::Protocols;
use dpdk::Poller;

pub use self::commands::WorkerEnds;
use self::dormancy::Dormancy;
pub use self::driver::Live;
use super::idle::Idler;
use super::layout::Layout;
use super::uplink::{LiveGateway, Outbound, UplinkHandle};
use super::wiring::Mesh;
use crate::config::Config;
use crate::drivers::port::Receiver;
use crate::drivers::{Pools, link};
use crate::telemetry::Recorder;

/// A virtual port without an interrupt waits this long at most, and so does a timer. In a virtual machine
/// each waking can cost 40 us.
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

/// A worker stops reading for up to the first of these in each of the second, if that lets it
/// [catch up](Worker::is_catching_up).
const CATCH_UP: Duration = Duration::from_micros(30);
const CATCH_UP_PERIOD: Duration = Duration::from_millis(4);

pub struct Worker {
    index: usize,
    pub engine: Engine<Live>,
    protocols: Arc<Mutex<Protocols>>,
    idler: Idler,
    dormancy: Dormancy,
    /// When it last began to catch up. This is `None` if no frame speculates.
    catch_up: Option<Instant>,
    /// Whether the interrupts that only end a sleep are on.
    is_armed: bool,
    /// Whether every port can do without it, or wake it, while it is armed.
    may_sleep: bool,
}

/// What a worker is made of, besides what follows from the settings.
pub struct WorkerParts {
    pub index: usize,
    pub bridge: Bridge,
    pub protocols: Arc<Mutex<Protocols>>,
    pub wiring: Mesh,
    pub signals: Signals,
    pub uplink: Option<UplinkHandle>,
    pub idler: Idler,
}

impl Worker {
    /// It has no ports until they are plugged in.
    pub fn new(config: &Config, layout: &Layout, pools: &Pools, parts: WorkerParts) -> Self {
        let WorkerParts { index, bridge, protocols, wiring, signals, uplink, idler } = parts;
        let adapters = &layout.adapters;
        let recorder = Recorder::new(index, [pools.restored.clone(), pools.large.clone()]);
        let mut engine = Engine::new(Live { recorder }, bridge, wiring, adapters);
        engine.signals = signals;
        // Inputs are large, so they must not move when more come.
        engine.inputs.reserve_exact(adapters.ports - adapters.remote_inputs);
        if index == 0 {
            engine.add_remote_inputs(adapters);
        }
        if let Some(uplink) = uplink {
            engine.connect(uplink, Outbound::of(config, adapters).permits);
        }
        let mut worker = Self {
            index,
            engine,
            protocols,
            idler,
            dormancy: Dormancy::default(),
            catch_up: adapters.speculation.then(Instant::default),
            is_armed: false,
            may_sleep: false,
        };
        worker.follow_layout(config, layout);
        worker
    }

    fn gateway(&mut self) -> Option<&mut LiveGateway> {
        self.engine.uplink.as_mut()?.gateway()
    }

    /// Call it before each pass, and before the commands that go with that.
    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        self.engine.driver.recorder.set_time(now);
    }

    #[inline]
    pub fn pass(&mut self, mut poller: &Poller, now: Instant) {
        let is_receiving = self.engine.is_receiving;
        self.engine.is_receiving &= !self.is_catching_up(now);
        self.engine.pass(&mut poller, now);
        self.engine.is_receiving = is_receiving;
        if !self.engine.wiring.remote.is_empty() {
            let Engine { wiring, signals, driver, .. } = &mut self.engine;
            wiring.send_remote(poller, signals, &mut driver.recorder);
            wiring.flush();
            self.engine.receive_messages();
        }
        if self.engine.bridge.memory().take_mail_notice() {
            link::announce_change();
        }
        // The control thread turns the protocols too, but a loop would flood the ports with
        // thousands of frames before that thread had a CPU. A worker never waits for the lock.
        if self.engine.bridge.memory().has_punts()
            && let Ok(mut protocols) = self.protocols.try_lock()
        {
            protocols.turn(now);
        }
    }

    /// No frame may speculate past one that waits for a grant. When grants come from another core, a
    /// VOQ that is filled in every pass would therefore wait for them for ever, though its output is free.
    #[inline]
    fn is_catching_up(&mut self, now: Instant) -> bool {
        let Some(since) = &mut self.catch_up else { return false };
        if now.since(*since) >= CATCH_UP_PERIOD {
            *since = now;
        }
        now.since(*since) < CATCH_UP
            && !self.engine.wiring.is_alone()
            && !self.engine.signals.has_backlog()
            && self.engine.queued() > 0
    }

    /// Call it after each pass. It sleeps only while it holds nothing, and with its interrupts armed
    /// since before that pass, so that no frame slips in unheard.
    #[inline]
    pub fn rest(&mut self, poller: &Poller, now: Instant) {
        let was_busy = self.engine.was_busy() | self.watch_quiet_inputs(poller, now);
        let is_sleepy = self.idler.after_pass(was_busy, now);
        if is_sleepy && (!self.is_empty() || (self.is_armed && !self.may_sleep)) {
            std::thread::yield_now();
        } else if is_sleepy != self.is_armed {
            self.arm(is_sleepy);
        } else if is_sleepy && self.listen(LONGEST_SLEEP) {
            // A NIC masks an interrupt that has fired.
            self.arm(false);
        }
    }

    fn is_empty(&mut self) -> bool {
        self.engine.queued() == 0
            && self.engine.wiring.remote.is_empty()
            && self.engine.wiring.is_flushed()
            && Lane::ALL.into_iter().all(|lane| self.engine.signals.pressure(lane).is_empty())
            && self.gateway().is_none_or(|gateway| gateway.is_empty())
    }

    #[cold]
    fn arm(&mut self, is_armed: bool) {
        self.is_armed = is_armed;
        let Engine { uplink, inputs, .. } = &mut self.engine;
        let uplink = uplink
            .iter_mut()
            .flat_map(UplinkHandle::cables)
            .filter_map(|(_, cable)| cable.receiver.as_mut());
        // The interrupts of our own drivers follow their own ports, in `dormancy`.
        let receivers = inputs
            .iter_mut()
            .filter_map(|input| input.receiver.as_mut())
            .filter(|it| matches!(it, Receiver::Dpdk { .. }));
        self.may_sleep =
            receivers.chain(uplink).fold(true, |all, receiver| receiver.arm(is_armed) & all);
    }
}
