//! A bond: which of its members carry frames, and which member each one's queue leaves by.

use std::time::Duration;

use control::{PortId, PortSet};

use super::Timer;
use super::lacp::{End, Lacpdu, Machine, PRIORITY};
use crate::frame::ethernet::Address;

/// A queue that moves away from a link that still works waits this long, for what is on that link to arrive first.
const MOVE_GAP: Duration = Duration::from_millis(10);

/// How a bond speaks LACP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LacpSettings {
    /// Whether it speaks before it is spoken to.
    pub is_active: bool,
    /// Whether it asks its partner for a frame each second.
    pub is_fast: bool,
    /// Whether it acts as an active-backup bond while no partner answers.
    pub falls_back: bool,
}

/// What a bond is made of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BondSettings {
    /// The bond has the number of the first.
    pub members: Vec<PortId>,
    /// `None` for active-backup.
    pub lacp: Option<LacpSettings>,
}

/// What a member is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum MemberState {
    /// It has no link, or has been taken down.
    Down,
    /// No LACP is heard on it.
    Silent,
    /// It leads to another partner than the active members do, or back to this switch.
    Miscabled,
    /// Its partner is not ready.
    Negotiating,
    /// It is ready to replace the active one.
    Backup,
    /// It carries frames.
    Active,
}

/// One member, seen from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberStatus {
    /// The first member of its bond.
    pub bond: PortId,
    /// Its own.
    pub port: PortId,
    /// What it is doing.
    pub state: MemberState,
    /// What LACP says is at the other end.
    pub partner: Option<End>,
}

struct Member {
    port: PortId,
    is_up: bool,
    /// While its link is up, unless the bond has no LACP.
    machine: Option<Machine>,
    state: MemberState,
    collects: bool,
    /// The member that its queue leaves by, and the time until it may.
    way: Option<PortId>,
    gap: Timer,
}

pub(super) struct Bond {
    pub settings: BondSettings,
    system: Address,
    members: Vec<Member>,
    /// The partner that its active members lead to.
    aggregate: Option<End>,
    /// The one active member, while it has no partner.
    active: Option<PortId>,
}

impl Bond {
    pub fn new(settings: BondSettings, system: Address) -> Self {
        let member = |&port| Member {
            port,
            is_up: false,
            machine: None,
            state: MemberState::Down,
            collects: false,
            way: None,
            gap: Timer::default(),
        };
        Self {
            members: settings.members.iter().map(member).collect(),
            settings,
            system,
            aggregate: None,
            active: None,
        }
    }

    pub fn port(&self) -> PortId {
        self.settings.members[0]
    }

    pub fn set_links(&mut self, is_up: impl Fn(PortId) -> bool) {
        let key = self.port().index() as u16 + 1;
        for member in self.members.iter_mut().filter(|member| member.is_up != is_up(member.port)) {
            let actor = End {
                system_priority: PRIORITY,
                system: self.system,
                key,
                port_priority: PRIORITY,
                port: member.port.index() as u16 + 1,
                state: 0,
            };
            member.is_up = !member.is_up;
            member.machine = self
                .settings
                .lacp
                .filter(|_| member.is_up)
                .map(|lacp| Machine::new(actor, lacp.is_active, lacp.is_fast));
        }
    }

    pub fn handle_pdu(&mut self, port: PortId, pdu: Lacpdu) {
        self.members
            .iter_mut()
            .filter(|member| member.port == port)
            .flat_map(|member| &mut member.machine)
            .for_each(|it| it.handle_pdu(pdu));
    }

    /// Runs the timers and chooses the members. Says whether the partner must be taught where this switch's
    /// stations are, because another member has become the only active one.
    pub fn turn(
        &mut self,
        elapsed: Duration,
        held: PortSet,
        mut send: impl FnMut(PortId, Lacpdu),
    ) -> bool {
        for Member { port, machine, gap, .. } in &mut self.members {
            machine
                .iter_mut()
                .for_each(|machine| machine.handle_time(elapsed, held.contains(*port)));
            gap.run(elapsed);
        }
        let machines = || self.members.iter().flat_map(|member| &member.machine);
        let heard =
            || machines().filter(|machine| machine.is_current()).filter_map(Machine::aggregate);
        // It stays with its partner for as long as any member hears that.
        self.aggregate = heard().find(|&it| Some(it) == self.aggregate).or_else(|| heard().next());
        let stands_alone = self
            .settings
            .lacp
            .is_none_or(|lacp| lacp.falls_back && machines().all(|it| it.partner().is_none()));
        let is_ready = |member: &Member| {
            stands_alone
                && member.is_up
                && member.machine.as_ref().is_none_or(Machine::is_defaulted)
        };
        let ready =
            || self.members.iter().filter(|member| is_ready(member)).map(|member| member.port);
        let (before, active) = (
            self.active,
            ready().find(|&port| Some(port) == self.active).or_else(|| ready().next()),
        );
        self.active = active;

        for member in &mut self.members {
            let is_ready = is_ready(member);
            let is_selected = self.aggregate.is_some()
                && member.machine.as_ref().is_some_and(|it| it.aggregate() == self.aggregate);
            let (collects, distributes) = member
                .machine
                .as_mut()
                .map_or((false, false), |machine| machine.select(is_selected));
            member.collects = collects || active == Some(member.port);
            member.state = match &member.machine {
                _ if distributes || active == Some(member.port) => MemberState::Active,
                _ if is_ready => MemberState::Backup,
                None => MemberState::Down,
                Some(machine) if !machine.is_current() => MemberState::Silent,
                Some(_) if is_selected => MemberState::Negotiating,
                Some(_) => MemberState::Miscabled,
            };
            member
                .machine
                .as_mut()
                .and_then(Machine::poll_transmit)
                .into_iter()
                .for_each(|pdu| send(member.port, pdu));
        }
        self.choose_ways();
        active.is_some() && active != before
    }

    fn choose_ways(&mut self) {
        let [active, up] =
            [|it: &&Member| it.state == MemberState::Active, |it: &&Member| it.is_up].map(
                |is_chosen: fn(&&Member) -> bool| {
                    self.members.iter().filter(is_chosen).map(|it| it.port).collect::<PortSet>()
                },
            );
        for place in 0..self.members.len() {
            let Member { port, way: before, .. } = self.members[place];
            let load = |way: &PortId| {
                self.members.iter().filter(|member| member.way == Some(*way)).count()
            };
            let way = [Some(port), before]
                .into_iter()
                .flatten()
                .find(|&way| active.contains(way))
                .or_else(|| active.into_iter().min_by_key(load));
            if way != before && before.is_some_and(|before| up.contains(before)) {
                self.members[place].gap = Timer(MOVE_GAP);
            }
            self.members[place].way = way;
        }
    }

    /// For each member, the one that its queue may leave by now.
    pub fn ways(&self) -> impl Iterator<Item = (PortId, Option<PortId>)> {
        self.members.iter().map(|member| (member.port, member.way.filter(|_| member.gap.is_over())))
    }

    /// Whether a queue is waiting to move.
    pub fn is_moving(&self) -> bool {
        self.members.iter().any(|member| !member.gap.is_over())
    }

    /// A member that the bond's own frames can leave by.
    pub fn outlet(&self) -> Option<PortId> {
        self.members[0].way
    }

    /// The members whose frames are not taken.
    pub fn deaf(&self) -> impl Iterator<Item = PortId> {
        self.members.iter().filter(|member| !member.collects).map(|member| member.port)
    }

    pub fn status(&self) -> impl Iterator<Item = MemberStatus> {
        self.members.iter().map(|&Member { port, state, ref machine, .. }| MemberStatus {
            bond: self.port(),
            port,
            state,
            partner: machine.as_ref().and_then(Machine::partner),
        })
    }
}

#[cfg(test)]
mod tests {
    use MemberState::*;

    use super::*;

    /// Two bonds of three members, cabled in order. `cut` are the cables that pass nothing.
    struct Pair([Bond; 2], PortSet);

    impl Pair {
        fn new(ends: [Option<(bool, bool)>; 2]) -> Self {
            let bond = |nth: usize| {
                let lacp = ends[nth].map(|(is_active, falls_back)| LacpSettings {
                    is_active,
                    is_fast: true,
                    falls_back,
                });
                let mut bond = Bond::new(
                    BondSettings { members: (0..3).map(PortId::new).collect(), lacp },
                    Address::local((nth as u64 + 1) << 8),
                );
                bond.set_links(|_| true);
                bond
            };
            Self([bond(0), bond(1)], PortSet::EMPTY)
        }

        /// Returns the states of the first bond's members.
        fn run(&mut self, millis: usize, held: PortSet) -> [MemberState; 3] {
            for from in (0..millis / 5).map(|turn| turn % 2) {
                let mut sent = Vec::new();
                self.0[from].turn(Duration::from_millis(10), held, |port, pdu| {
                    sent.push((port, pdu.emit(Address(2))))
                });
                for (port, frame) in sent.into_iter().filter(|(port, _)| !self.1.contains(*port)) {
                    self.0[1 - from].handle_pdu(port, Lacpdu::parse(&frame).unwrap());
                }
            }
            std::array::from_fn(|nth| self.0[0].members[nth].state)
        }

        fn ways(&self) -> Vec<Option<usize>> {
            self.0[0].ways().map(|(_, way)| way.map(PortId::index)).collect()
        }
    }

    #[test]
    fn one_active_end_is_enough_and_without_any_only_a_fallback_carries_frames() {
        let states = |ends| Pair::new(ends).run(4000, PortSet::EMPTY);
        assert_eq!(states([Some((false, false)), Some((true, false))]), [Active; 3]);
        assert_eq!(states([Some((false, false)), Some((false, false))]), [Silent; 3]);
        assert_eq!(states([Some((true, true)), None]), [Active, Backup, Backup]);
    }

    #[test]
    fn a_silent_members_queue_moves_within_three_seconds_unless_its_partner_is_being_held() {
        let mut pair = Pair::new([Some((true, false)); 2]);
        assert_eq!(pair.run(100, PortSet::EMPTY), [Active; 3]);
        pair.1.insert(PortId::new(1));
        assert_eq!(pair.run(10_000, pair.1), [Active; 3]);
        assert_eq!(
            (pair.run(2900, PortSet::EMPTY), pair.ways()),
            ([Active, Silent, Active], vec![Some(0), Some(0), Some(2)])
        );
        pair.1 = PortSet::EMPTY;
        while pair.run(10, PortSet::EMPTY)[1] != Active {}
        assert_eq!(
            pair.ways(),
            [Some(0), None, Some(2)],
            "the queue waits for its old link to empty"
        );
        pair.run(20, PortSet::EMPTY);
        assert_eq!(pair.ways(), [Some(0), Some(1), Some(2)]);
    }

    #[test]
    fn a_member_that_leads_to_another_switch_is_left_out() {
        let mut pair = Pair::new([Some((true, false)); 2]);
        pair.run(100, PortSet::EMPTY);
        pair.1.insert(PortId::new(0));
        let actor = End { system: Address::local(9 << 8), state: 0x3d, ..End::default() };
        pair.0[0].handle_pdu(PortId::new(0), Lacpdu { actor, partner: End::default() });
        assert_eq!(pair.run(100, PortSet::EMPTY), [Miscabled, Active, Active]);
    }
}
