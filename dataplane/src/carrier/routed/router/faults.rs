//! Links that fail and return. Each switch says which of its own are down, and passes on what it
//! hears, so that sources can route round them.

use std::time::Duration;

use control::routing::Bulletin;
use control::topology::{Level, SwitchId};
use control::{Instant, PortId, PortSet64};

use super::Router;
use crate::carrier::routed::{Channels, Class};

/// A link is slow if its packets take this many times the round trip of its switch's best other link.
const SLOWNESS: u32 = 8;
/// Only traffic can show that a slow link has recovered. It gets some after the first of these times,
/// which doubles up to the second while it stays slow.
const AVOIDED_FOR: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(64)];

/// Whether routes are asked to avoid a slow link.
#[derive(Debug, Default)]
pub(super) struct Avoidance {
    pub is_on: bool,
    until: Instant,
    period: Duration,
}

impl<P> Router<P> {
    /// Whether there is a route to `switch`, as far as it has heard.
    pub fn reaches(&self, switch: SwitchId) -> bool {
        self.navigator.reaches(switch)
    }

    #[cold]
    pub(super) fn check_links(&mut self, now: Instant) {
        self.check_at = now + self.config.link.hello_period();
        for port in PortSet64::first(self.trunks.len()) {
            let link = &mut self.trunks[port.index()].link;
            link.handle_timeout(now, |ticket| drop(self.store.remove(ticket as usize)));
            let is_overdue = now >= self.meet_by || link.failures() > 0;
            if !link.is_up() && is_overdue && !self.down.contains(port) {
                self.note_link(now, port);
            }
            self.check_speed(now, port);
        }
    }

    fn check_speed(&mut self, now: Instant, port: PortId) {
        let is_slow =
            self.trunks[port.index()].link.take_standing_delay(now).is_some_and(|delay| {
                let others = self.links().enumerate().filter(|(other, _)| *other != port.index());
                others.filter_map(|(_, link)| link.round_trip).any(|other| SLOWNESS * other < delay)
            });
        let Avoidance { is_on, until, period } = &mut self.trunks[port.index()].avoidance;
        if is_slow && !*is_on {
            let [least, most] = AVOIDED_FOR;
            *period = if now.since(*until) < most { 2 * *period } else { least }.clamp(least, most);
            *until = now + *period;
        }
        if std::mem::replace(is_on, now < *until) != *is_on {
            self.announce(now);
        }
    }

    /// How many endpoints it has no route to.
    pub(super) fn unreachable_endpoints(&mut self) -> u32 {
        let Self { unreachable, topology, navigator, .. } = self;
        *unreachable.get_or_insert_with(|| {
            let lost = topology.switches().filter(|&switch| !navigator.reaches(switch));
            lost.map(|switch| topology.endpoints_of(switch).len() as u32).sum()
        })
    }

    /// The link at `port` has come up, or is down.
    #[cold]
    pub(super) fn note_link(&mut self, now: Instant, port: PortId) {
        let trunk = &mut self.trunks[port.index()];
        trunk.told = 0;
        self.down.set(port, !trunk.link.is_up());
        self.announce(now);
        if self.down.contains(port) {
            self.flush(now, port, Channels::ALL);
            self.give_up_verdicts(now, port);
        }
    }

    /// It may have heard from others what it said before a restart.
    pub(super) fn announce(&mut self, now: Instant) {
        let said = self.navigator.bulletin(self.me);
        let links = self.trunks.iter().take(u32::BITS as usize).enumerate();
        let slow = links.map(|(port, trunk)| u32::from(trunk.avoidance.is_on) << port).sum();
        let truth = Bulletin { down: self.down, slow, flushes: self.flushes, ..said };
        if said != truth {
            self.hear(now, Bulletin { version: said.version.saturating_add(1), ..truth });
        }
    }

    #[cold]
    pub(super) fn hear(&mut self, now: Instant, bulletin: Bulletin) {
        let view = self.navigator.view();
        if !self.navigator.hear(bulletin) {
            return;
        }
        (self.has_news, self.unreachable) = (true, None);
        let place =
            self.navigator.bulletins().partition_point(|other| other.switch < bulletin.switch);
        self.trunks.iter_mut().for_each(|trunk| trunk.told = trunk.told.min(place));
        if bulletin.version < u32::MAX {
            self.announce(now);
        }
        if view != self.navigator.view() {
            // Broadcasts on two trees at once could wait for each other in a circle.
            let broadcasts = Class::Broadcast.at(Level(0)).alone();
            PortSet64::first(self.trunks.len())
                .into_iter()
                .for_each(|port| self.flush(now, port, broadcasts));
        }
    }

    fn flush(&mut self, now: Instant, port: PortId, channels: Channels) {
        while let Some(channel) = (self.queues.waiting(port) & channels).iter().next() {
            let ticket = self.queues.pop(port, channel);
            self.refuse(now, ticket, port);
        }
    }

    #[cold]
    pub(super) fn sweep(&mut self, now: Instant) {
        for terminal in &mut self.terminals {
            terminal.source.sweep(now, self.config.resend_after, &self.transport);
            terminal.sink.sweep(|from| !self.navigator.reaches(self.topology.home(from)));
        }
    }
}
