//! Links that fail and return. Each switch says which of its own are down, and passes on what it
//! hears, so that sources can route round them.

use control::routing::Bulletin;
use control::topology::{Level, SwitchId};
use control::{Instant, PortId, PortSet64};

use super::Router;
use crate::carrier::routed::{Channels, Class};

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
        }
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
    fn announce(&mut self, now: Instant) {
        let said = self.navigator.bulletin(self.me);
        if said.down != self.down {
            self.hear(
                now,
                Bulletin { version: said.version.saturating_add(1), down: self.down, ..said },
            );
        }
    }

    #[cold]
    pub(super) fn hear(&mut self, now: Instant, bulletin: Bulletin) {
        let view = self.navigator.view();
        if !self.navigator.hear(bulletin) {
            return;
        }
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
            terminal.source.sweep(now, &self.config);
            terminal.sink.sweep(|from| !self.navigator.reaches(self.topology.home(from)));
        }
    }
}
