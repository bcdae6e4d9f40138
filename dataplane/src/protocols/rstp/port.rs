//! The state machines of one port that look at no other. The names are those of IEEE 802.1D-2004, clause 17.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bpdu::*;
use crate::protocols::Timer;

pub(super) const HELLO: Duration = Duration::from_secs(2);
const MIGRATE_TIME: Duration = Duration::from_secs(3);
/// The most BPDUs in a burst, after which one goes each second.
const TX_HOLD_COUNT: u32 = 10;
/// An agreement does not say which proposal it answers. So after a port has sent a worse vector, it acts on
/// none until its neighbour has had this long to hear that. The standard acts at once, and can close a loop.
const ROUND_TRIP: Duration = Duration::from_millis(200);
const ROLE_OF_DESIGNATED: u8 = 3;

/// What a port is to the tree.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Deserialize,
    Serialize,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
#[expect(missing_docs, reason = "these are the standard's")]
pub enum Role {
    #[default]
    Disabled,
    Root,
    Designated,
    Alternate,
    Backup,
}

/// What a port does with frames.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Deserialize,
    Serialize,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
#[expect(missing_docs, reason = "these are the standard's")]
pub enum State {
    #[default]
    Discarding,
    Learning,
    Forwarding,
}

/// What the tree is told of a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct PortSettings {
    /// Whether it has a link.
    pub is_enabled: bool,
    /// A multiple of 16.
    pub priority: u8,
    /// Its path cost.
    pub cost: u32,
    /// Whether it leads to no bridge. With `None` it is taken to, once it has heard none for three seconds.
    pub is_edge: Option<bool>,
    /// Whether the switch is holding its sender, and so cannot expect to hear from it.
    pub is_held: bool,
}

/// Where a port's priority vector has come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Info {
    #[default]
    Disabled,
    Aged,
    Mine,
    Received,
}

#[derive(Debug, Default)]
pub(super) struct Port {
    pub settings: PortSettings,
    pub id: u16,
    pub role: Role,
    pub state: State,
    pub info: Info,
    pub vector: Vector,
    pub times: Times,
    /// What it would say as the designated port.
    pub designated: Vector,
    pub designated_times: Times,
    pub oper_edge: bool,
    pub send_rstp: bool,
    pub new_info: bool,
    pub agree: bool,
    pub agreed: bool,
    /// An agreement that waits for `agreement_while`, which starts when the worse vector has been sent.
    has_agreement: bool,
    is_worse_unsent: bool,
    agreement_while: Timer,
    pub proposed: bool,
    pub proposing: bool,
    pub disputed: bool,
    pub sync: bool,
    pub synced: bool,
    pub re_root: bool,
    /// Whether its topology change machine is active.
    pub is_in_topology: bool,
    pub rcvd_tc: bool,
    pub rcvd_tcn: bool,
    pub tc_ack: bool,
    /// Times that its addresses were to be forgotten.
    pub flushes: u32,
    pub edge_delay_while: Timer,
    pub fd_while: Timer,
    hello_when: Timer,
    mdelay_while: Timer,
    pub rb_while: Timer,
    rcvd_info_while: Timer,
    pub rr_while: Timer,
    pub tc_while: Timer,
    /// A second for each BPDU that it has sent.
    tx_count: Timer,
}

impl Port {
    pub fn configure(&mut self, number: u16, settings: PortSettings) {
        let before = std::mem::replace(&mut self.settings, settings);
        self.id = u16::from(settings.priority & 0xf0) << 8 | number;
        if settings.is_enabled != before.is_enabled {
            (self.proposing, self.proposed, self.agree, self.agreed, self.disputed) =
                Default::default();
            (self.info, self.send_rstp) =
                (if settings.is_enabled { Info::Aged } else { Info::Disabled }, true);
            (self.mdelay_while, self.tx_count) = (Timer(MIGRATE_TIME), Timer::default());
            self.has_agreement = false;
        }
        if (settings.is_enabled, settings.is_edge) != (before.is_enabled, before.is_edge) {
            self.oper_edge = settings.is_edge == Some(true);
        }
    }

    pub fn forward_delay(&self) -> Timer {
        Timer(Times::duration(self.designated_times.forward_delay))
    }

    pub fn begin_to_propose(&mut self) {
        (self.proposing, self.edge_delay_while, self.new_info) = (true, Timer(MIGRATE_TIME), true);
    }

    pub fn handle_time(&mut self, elapsed: Duration) {
        let Self { fd_while, mdelay_while, rb_while, rr_while, tc_while, tx_count, .. } = self;
        [fd_while, mdelay_while, rb_while, rr_while, tc_while, tx_count]
            .into_iter()
            .for_each(|timer| _ = timer.run(elapsed));
        self.agreement_while.run(elapsed);
        self.accept_agreement();
        if self.hello_when.run(elapsed) {
            self.hello_when = Timer(HELLO);
            self.new_info |= self.role == Role::Designated
                || (self.role == Role::Root && !self.tc_while.is_over());
        }
        let unheard = if self.settings.is_held { Duration::ZERO } else { elapsed };
        if self.rcvd_info_while.run(unheard) && self.info == Info::Received {
            self.info = Info::Aged;
        }
        self.oper_edge |= self.edge_delay_while.run(unheard)
            && self.settings.is_edge.is_none()
            && self.send_rstp
            && self.proposing;
    }

    fn accept_agreement(&mut self) {
        if self.has_agreement && !self.is_worse_unsent && self.agreement_while.is_over() {
            (self.has_agreement, self.agreed, self.proposing) = (false, true, false);
        }
    }

    /// The receive, migration and information machines.
    pub fn handle_bpdu(&mut self, bpdu: Bpdu) {
        let Bpdu { kind, flags, vector, mut times } = bpdu;
        if !self.settings.is_enabled {
            return;
        }
        (self.oper_edge, self.edge_delay_while) = (false, Timer(MIGRATE_TIME));
        if self.mdelay_while.is_over() && self.send_rstp != (kind == Kind::Rapid) {
            (self.send_rstp, self.mdelay_while, self.new_info) =
                (kind == Kind::Rapid, Timer(MIGRATE_TIME), true);
        }
        times.hello = times.hello.max(Times::SECOND);
        let sender = |vector: Vector| (vector.bridge.address(), vector.port & 0xfff);
        let is_designated =
            kind == Kind::Configuration || flags >> ROLE_SHIFT & 3 == ROLE_OF_DESIGNATED;
        self.has_agreement &= !is_designated;
        match kind {
            Kind::Notification => self.rcvd_tcn = true,
            _ if is_designated
                && (vector <= self.vector
                    || (self.info == Info::Received && sender(vector) == sender(self.vector))) =>
            {
                if (vector, times, Info::Received) != (self.vector, self.times, self.info) {
                    self.agree &= self.info == Info::Received && vector <= self.vector;
                    (self.agreed, self.proposing, self.vector, self.times) =
                        (false, false, vector, times);
                }
                let is_fresh = times.message_age.saturating_add(Times::SECOND) <= times.max_age;
                (self.info, self.rcvd_info_while) = (
                    if is_fresh { Info::Received } else { Info::Aged },
                    Timer(3 * Times::duration(times.hello)),
                );
                self.proposed |= bpdu.has(PROPOSAL);
            }
            _ if is_designated => {
                // The other end has not heard this one, so the link may work in only one direction.
                if bpdu.has(LEARNING) {
                    (self.disputed, self.agreed) = (true, false);
                }
                self.new_info |= self.role == Role::Designated;
                return;
            }
            _ if vector >= self.vector && flags >> ROLE_SHIFT & 3 != 0 => {
                // An agreement that names another root answers an earlier proposal.
                self.has_agreement = bpdu.has(AGREEMENT) && vector.root == self.vector.root;
                self.agreed &= self.has_agreement;
                self.accept_agreement();
            }
            _ => return,
        }
        self.rcvd_tc |= bpdu.has(TOPOLOGY_CHANGE);
        if bpdu.has(ACKNOWLEDGEMENT) {
            self.tc_while = Timer::default();
        }
    }

    /// Takes the designated vector for its own.
    pub fn update_info(&mut self) {
        if (self.info, self.vector, self.times)
            == (Info::Mine, self.designated, self.designated_times)
        {
            return;
        }
        let is_no_worse = self.info == Info::Mine && self.designated <= self.vector;
        // The standard leaves such a port forwarding. Stale vectors that circle after a root has gone can
        // then close a loop, so here it must be agreed to again, if its neighbour knows how.
        self.sync |= !is_no_worse && self.send_rstp;
        self.agreed &= is_no_worse;
        self.has_agreement &= is_no_worse;
        self.is_worse_unsent |= !is_no_worse;
        self.synced &= self.agreed;
        (self.proposing, self.proposed, self.new_info) = (false, false, true);
        (self.info, self.vector, self.times) = (Info::Mine, self.designated, self.designated_times);
    }

    /// Begins to tell its neighbour of a topology change.
    pub fn new_tc_while(&mut self) {
        if self.tc_while.is_over() {
            let Times { max_age, forward_delay, .. } = self.designated_times;
            let classic = Times::duration(max_age) + Times::duration(forward_delay);
            (self.tc_while, self.new_info) = (
                Timer(if self.send_rstp { HELLO + Duration::from_secs(1) } else { classic }),
                true,
            );
        }
    }

    /// The transmit machine.
    pub fn poll_transmit(&mut self) -> Option<Bpdu> {
        if !self.new_info || self.tx_count.0 > Duration::from_secs(1) * (TX_HOLD_COUNT - 1) {
            return None;
        }
        self.new_info = false;
        let flag = |flag: u8, is_set: bool| if is_set { flag } else { 0 };
        let change = flag(TOPOLOGY_CHANGE, !self.tc_while.is_over());
        let (kind, flags) = match (self.send_rstp, self.role) {
            (_, Role::Disabled) => return None,
            (false, Role::Designated) => {
                (Kind::Configuration, change | flag(ACKNOWLEDGEMENT, self.tc_ack))
            }
            (false, Role::Root) if change != 0 => (Kind::Notification, 0),
            (false, _) => return None,
            (true, role) => {
                let role = match role {
                    Role::Designated => ROLE_OF_DESIGNATED,
                    Role::Root => 2,
                    _ => 1,
                };
                let state = flag(LEARNING, self.state >= State::Learning)
                    | flag(FORWARDING, self.state == State::Forwarding);
                let handshake = flag(PROPOSAL, self.proposing)
                    | flag(AGREEMENT, self.agree && self.role != Role::Designated);
                (Kind::Rapid, role << ROLE_SHIFT | change | state | handshake)
            }
        };
        if std::mem::take(&mut self.is_worse_unsent) {
            self.agreement_while = Timer(ROUND_TRIP);
        }
        (self.tc_ack, self.hello_when, self.tx_count) =
            (false, Timer(HELLO), Timer(self.tx_count.0 + Duration::from_secs(1)));
        Some(Bpdu { kind, flags, vector: self.designated, times: self.designated_times })
    }
}
