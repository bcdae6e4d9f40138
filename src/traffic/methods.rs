//! The procedures of RFC 2544 and RFC 2889, for a switch that may hold its senders as well as drop.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::Destination::Station;
use super::load::Hosts;
use super::{Load, Pace, Tally, Tester};
use crate::error::{Result, failure};

/// For flooded copies, which nobody knows to wait for.
const STRAGGLERS: Duration = Duration::from_millis(250);
const LINK_PATIENCE: Duration = Duration::from_secs(10);
/// Wakes a switch that sleeps, and fills the caches of one that has them.
const WARM_UP: Duration = Duration::from_millis(100);
/// A search ends within this share of its answer.
const RESOLUTION: f64 = 0.01;
/// A search for a rate tells apart no less than this share of full speed.
const FINEST_RATE: f64 = 1.0 / 4096.0;
/// If the ports refuse less than this share of the frames when first offered, they were not the limit.
const HARDLY_HELD: f64 = 0.05;
/// Addresses are taught again, and asked for, at this many a second.
const SLOW_LEARNING: f64 = 200_000.0;

/// Why a rate is no higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    /// The switch lost frames above it.
    Loss,
    /// The ports took no more: the line is full, or the switch held its senders.
    Backpressure,
    /// The tester could not send or read faster, so the switch may do more.
    Generator,
}

/// A load that has been applied, and what became of it.
pub struct Trial {
    /// While the load lasted, and with what arrived afterwards.
    pub during: Tally,
    pub all: Tally,
    pub lost: u64,
    /// The tester's own ports had no room for some frames.
    was_overrun: bool,
}

impl Trial {
    fn is_clean(&self) -> bool {
        self.lost == 0 && self.all.delivered() > 0
    }

    fn offered(&self) -> f64 {
        self.during.sent as f64 / self.during.elapsed.as_secs_f64()
    }

    /// Frames each second from one station to another.
    pub fn rate(&self, from: usize, to: usize) -> f64 {
        self.during.frames[from][to] as f64 / self.during.elapsed.as_secs_f64()
    }

    pub fn limit(&self) -> Limit {
        match () {
            () if self.was_overrun => Limit::Generator,
            () if !self.is_clean() => Limit::Loss,
            () if self.all.held as f64 > HARDLY_HELD * self.all.sent as f64 => Limit::Backpressure,
            () => Limit::Generator,
        }
    }
}

pub struct Throughput {
    /// At full speed, whatever was lost.
    pub flat_out: Trial,
    /// The fastest that lost nothing, if that was slower, or the slowest if all lost some.
    slower: Option<Trial>,
}

impl Throughput {
    pub fn best(&self) -> &Trial {
        self.slower.as_ref().unwrap_or(&self.flat_out)
    }
}

pub struct Learning {
    /// Addresses each second at full speed, and how many of those the switch kept.
    pub rate: f64,
    pub learnt_at_rate: u64,
    /// After they have all been sent again, slowly.
    pub learnt: u64,
}

/// A tester, and the settings that all its trials share.
pub struct Bench<'a> {
    pub tester: &'a mut Tester,
    pub duration: Duration,
    /// After this much silence, a frame that has not arrived is lost.
    pub patience: Duration,
    pub lens: &'a [usize],
    pub checks_payload: bool,
    /// How a congested port reads.
    pub slow_reader: Pace,
    /// Called before each trial.
    pub progress: &'a dyn Fn(),
    pub is_interrupted: &'a AtomicBool,
}

/// The trial at the greatest amount below `most` that is clean, or else that at the least.
fn search<T>(
    finest: f64,
    most: f64,
    mut trial_at: impl FnMut(f64) -> Result<T>,
    is_clean: fn(&T) -> bool,
) -> Result<T> {
    let (mut low, mut high, mut best) = (0.0, most, None);
    loop {
        let middle = (low + high) / 2.0;
        let trial = trial_at(middle)?;
        *if is_clean(&trial) { &mut low } else { &mut high } = middle;
        if is_clean(&trial) || low == 0.0 {
            best = Some(trial);
        }
        if high - low <= finest.max(RESOLUTION * high) {
            return Ok(best.expect("the first trial is kept"));
        }
    }
}

impl Bench<'_> {
    /// Has the switch learn every station.
    pub fn introduce(&mut self) -> Result<()> {
        let start = std::time::Instant::now();
        // A port that has just come up may not forward yet.
        while !self.tester.introduce(self.patience) {
            self.tester.write_off();
            self.check_interrupt()?;
            if start.elapsed() > LINK_PATIENCE {
                return Err(match self.tester.unlinked() {
                    Some(port) => failure!(
                        "the link of device {} is down. Is the switch running, cabled to it, and with as many queues as --queues?",
                        port + 1
                    ),
                    None => failure!(
                        "a broadcast from each device did not reach all the others. Put the switch's ports in one VLAN. Open vSwitch over memif needs --queues 2"
                    ),
                });
            }
        }
        Ok(())
    }

    fn check_interrupt(&self) -> Result<()> {
        if self.is_interrupted.load(Relaxed) { Err(failure!("interrupted")) } else { Ok(()) }
    }

    /// A load of so many frames takes as long as it needs, unless none is sent for `duration`.
    fn run(&mut self, load: Load, duration: Duration) -> Result<Trial> {
        (self.progress)();
        let (load, overruns) = (load.lean(self.lens, !self.checks_payload), self.tester.overruns());
        let (mut end, mut last_sent) = (duration, 0);
        let during = self.tester.run_while(&load, |elapsed, sent| {
            if load.frames.is_some() && sent > last_sent {
                (end, last_sent) = (elapsed + duration, sent);
            }
            elapsed < end && !self.is_interrupted.load(Relaxed)
        });
        self.check_interrupt()?;
        let mut all = during.clone();
        all += self.tester.drain(self.patience);
        // What was measured while a link went down says nothing of the switch.
        if let Some(port) = self.tester.unlinked() {
            return Err(failure!("the link of device {} went down", port + 1));
        }
        let (lost, was_overrun) = (self.tester.write_off(), self.tester.overruns() > overruns);
        Ok(Trial { during, all, lost, was_overrun })
    }

    fn trial(&mut self, load: Load) -> Result<Trial> {
        self.run(load, self.duration)
    }

    fn warm(&mut self, load: Load) -> Result<Trial> {
        self.run(load.clone(), WARM_UP.min(self.duration))?;
        self.trial(load)
    }

    /// Stations 0 and 1 send to each other, 2 and 3, and so on.
    pub fn pairs(&self) -> Load {
        let senders = 0..self.tester.stations() / 2 * 2;
        senders.fold(Load::default(), |load, sender| load.send(sender, [Station(sender ^ 1)], 0))
    }

    pub fn mesh(&self) -> Load {
        Load::all_to_all(self.tester.stations(), 0)
    }

    /// RFC 2544, 26.1, and with a mesh RFC 2889, 5.1.
    pub fn throughput(&mut self, load: &Load) -> Result<Throughput> {
        let flat_out = self.warm(load.clone())?;
        let (most, at) = (flat_out.offered(), |rate| self.trial(load.clone().at(rate)));
        let slower =
            (!flat_out.is_clean()).then(|| search(FINEST_RATE * most, most, at, Trial::is_clean));
        Ok(Throughput { slower: slower.transpose()?, flat_out })
    }

    /// RFC 2544, 26.4: the longest burst from each sender that loses nothing, up to `most`.
    pub fn back_to_back(&mut self, most: u64) -> Result<(u64, Trial)> {
        let load = self.pairs();
        let mut burst =
            |frames: f64| self.run(load.clone().only(frames.ceil() as u64), LINK_PATIENCE);
        let mut trial = burst(most as f64)?;
        if !trial.is_clean() {
            trial = search(1.0, most as f64, burst, Trial::is_clean)?;
        }
        Ok((if trial.is_clean() { trial.all.sent / load.senders.len() as u64 } else { 0 }, trial))
    }

    /// One frame at a time from station 0 to 1, beside `others`.
    pub fn latency(&mut self, others: Load) -> Result<Trial> {
        self.warm(others.probe(0, 1, 0))
    }

    /// RFC 2889, 5.5: station 0 sends to 1 and 3 in turn, and 2 only to 3, which cannot take it all.
    pub fn congestion(&mut self) -> Result<Trial> {
        let load = Load::default().send(0, [Station(1), Station(3)], 0).send(2, [Station(3)], 0);
        self.warm(load.read(3, self.slow_reader))
    }

    /// Stations 2, 3 and 4 overload 5.
    pub fn overload(&self) -> Load {
        let load = Load::default().read(5, self.slow_reader);
        (2..5).fold(load, |load, sender| load.send(sender, [Station(5)], 0))
    }

    /// From station 0 to 1 at full speed, beside `others`.
    pub fn stream(&mut self, others: Load) -> Result<Trial> {
        self.warm(others.send(0, [Station(1)], 0))
    }

    /// RFC 2889, 5.7 and 5.8. Station 0 sends from each address, and then 1 sends to each. What
    /// any other station sees of that was flooded, and so not learnt.
    pub fn learning(&mut self, addresses: u32) -> Result<Learning> {
        let one_each = |from, to, hosts| {
            Load::default().send(from, [Station(to)], 0).hosts(hosts).only(addresses.into())
        };
        let (teach, ask) =
            (one_each(0, 1, Hosts::From(addresses)), one_each(1, 0, Hosts::To(addresses)));
        let count = |bench: &mut Self| {
            let mut asked = bench.run(ask.clone().at(SLOW_LEARNING), LINK_PATIENCE)?.all;
            // The last copies may come after the last frames that were waited for.
            asked += bench.tester.run(&Load::default(), STRAGGLERS);
            let flooded = asked.strays.div_ceil(bench.tester.stations() as u64 - 2);
            Ok(asked.delivered().saturating_sub(flooded))
        };
        let taught = self.run(teach.clone(), LINK_PATIENCE)?.all;
        let (rate, learnt_at_rate) =
            (taught.sent as f64 / taught.elapsed.as_secs_f64(), count(self)?);
        self.run(teach.at(SLOW_LEARNING), LINK_PATIENCE)?;
        Ok(Learning { rate, learnt_at_rate, learnt: count(self)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(range: (f64, f64), limit: f64) -> (f64, bool) {
        search(range.0, range.1, |amount| Ok((amount, amount <= limit)), |trial| trial.1).unwrap()
    }

    #[test]
    fn a_search_ends_just_below_the_first_loss() {
        let rates = (FINEST_RATE * 1000.0, 1000.0);
        for limit in [30.0, 333.0, 500.0, 999.0] {
            let (rate, is_clean) = found(rates, limit);
            assert!(is_clean && rate >= limit * (1.0 - RESOLUTION), "{rate} for {limit}");
        }
        assert_eq!(found(rates, 0.0), (1000.0 / 4096.0, false));
    }

    #[test]
    fn a_short_burst_is_found_among_long_ones() {
        for limit in [1.0, 32.0, 1024.0] {
            let (frames, is_clean) = found((1.0, 1e6), limit);
            assert!(
                is_clean && frames.ceil() >= limit * (1.0 - RESOLUTION),
                "{frames} for {limit}"
            );
        }
    }
}
