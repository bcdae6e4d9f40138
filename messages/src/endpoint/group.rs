//! A member's part in collectives. It sends each step to its switch's combiner until the result comes.

use std::collections::VecDeque;
use std::hash::Hasher;

use fnv::FnvHasher;

use super::peer::{Outgoing, Outlet};
use super::{Buffer, Endpoint, Event, Full};
use crate::terms::{STEP_BYTES, STEPS_AT_ONCE};
use crate::tree::Role;
use crate::wire::{Body, Contribution, Message, Step, Task};
use crate::{Address, Failure, MAX_GROUPS, Name, Reduction};

/// A contribution is repeated after this many ticks.
const REPEAT_AFTER: u8 = 2;
/// A neighbour that has ended may have had its result, and then ours is on its way. This many ticks allow for that.
const GRACE_TICKS: u8 = 2;
const MAX_WAITING_STEPS: usize = 4096;

/// All members of a group know it by the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupId(pub u64);

struct Piece<B, C> {
    task: Task,
    offset: usize,
    input: Option<B>,
    output: Option<B>,
    /// That of its collective, if it is the last piece of that.
    context: Option<C>,
    /// The ticks until it is sent, or `None` once it has its result.
    due_in: Option<u8>,
}

pub(super) struct Group<B, C> {
    id: GroupId,
    role: Role,
    /// The sequence number of the first of the pieces.
    first: u32,
    pieces: VecDeque<Piece<B, C>>,
    /// For how long it has waited with a neighbour that has ended.
    orphaned_ticks: u8,
    failure: Option<Failure>,
}

impl<B: Buffer, C> Group<B, C> {
    pub fn awaited(&self) -> impl Iterator<Item = Address> {
        self.role.neighbours.iter().copied().filter(|_| !self.pieces.is_empty())
    }

    pub fn flush(&mut self, send: &mut impl Outlet) -> bool {
        let Role { parent, above, .. } = self.role;
        let due = self
            .pieces
            .iter_mut()
            .take(STEPS_AT_ONCE)
            .enumerate()
            .filter(|(_, piece)| piece.due_in == Some(0));
        for (nth, piece) in due {
            let step = Step { group: self.id.0, sequence: self.first.wrapping_add(nth as u32) };
            let contribution = Contribution {
                step,
                task: piece.task,
                index: parent.index,
                children: parent.children,
                above,
                is_of_combiner: false,
                is_sound: true,
            };
            let input = piece.input.as_ref().map(B::bytes);
            let payload =
                input.as_ref().map_or(&[][..], |input| &input[piece.offset..][..piece.task.len()]);
            if !send(parent.combiner, Message::Contribution(contribution), payload) {
                return false;
            }
            piece.due_in = Some(REPEAT_AFTER);
        }
        true
    }
}

impl<B: Buffer, C: Copy> Endpoint<B, C> {
    /// Joins a group. Every member must give the same list, and join groups of equal lists in the same order.
    /// It returns `None` if this endpoint is not in the list.
    pub fn join(&mut self, members: &[Name]) -> Option<Result<GroupId, Full>> {
        let (role, mut digest) =
            (Role::of(self.terms.name.address, members)?, FnvHasher::default());
        members.iter().for_each(|member| digest.write(&member.to_bytes()));
        // A join that is refused counts too, since the other members count it.
        let joins = self.joins.entry(digest.finish()).or_default();
        *joins += 1;
        digest.write(&joins.to_be_bytes());
        let id = GroupId(digest.finish());
        if self.groups.len() == MAX_GROUPS {
            return Some(Err(Full));
        }
        self.groups.push(Group {
            id,
            role,
            first: 0,
            pieces: VecDeque::new(),
            orphaned_ticks: 0,
            failure: self.failure,
        });
        Some(Ok(id))
    }

    /// Forgets a group. Its collectives that are under way never complete.
    pub fn leave(&mut self, id: GroupId) {
        self.groups.retain(|group| group.id != id);
    }

    fn place_of(&self, group: u64) -> Option<usize> {
        self.groups.iter().position(|other| other.id.0 == group)
    }

    /// Starts a collective, or returns `None` if it is in no such group. The two buffers are equally long.
    pub fn post_collective(
        &mut self,
        id: GroupId,
        reduction: Reduction,
        input: Option<B>,
        output: Option<B>,
        context: C,
    ) -> Option<Result<(), Full>> {
        let group = self.groups.iter_mut().find(|group| group.id == id)?;
        if let Some(why) = group.failure {
            self.events.push_back(Event::done(context, Err(why)));
            return Some(Ok(()));
        } else if group.pieces.len() >= MAX_WAITING_STEPS {
            return Some(Err(Full));
        }
        let len = input.as_ref().or(output.as_ref()).map_or(0, |buffer| buffer.bytes().len());
        group.pieces.extend((0..len.max(1)).step_by(STEP_BYTES).map(|offset| Piece {
            task: Task { reduction, rest: len - offset },
            offset,
            input: input.clone(),
            output: output.clone(),
            context: (len - offset <= STEP_BYTES).then_some(context),
            due_in: Some(0),
        }));
        Some(Ok(()))
    }

    pub(super) fn handle_result(&mut self, step: Step, is_sound: bool, payload: &[u8]) {
        let Some(place) = self.place_of(step.group) else { return };
        let group = &mut self.groups[place];
        let piece = group.pieces.get_mut(step.sequence.wrapping_sub(group.first) as usize);
        let Some(piece) = piece.filter(|piece| piece.due_in.is_some()) else { return };
        if !is_sound || payload.len() != piece.task.len() {
            return self.fail_group(place, Failure::Mismatch);
        }
        piece.output.iter().for_each(|output| {
            output.bytes_mut()[piece.offset..][..payload.len()].copy_from_slice(payload)
        });
        (piece.due_in, group.orphaned_ticks) = (None, 0);
        while let Some(piece) = group.pieces.pop_front_if(|piece| piece.due_in.is_none()) {
            group.first = group.first.wrapping_add(1);
            self.events.extend(piece.context.map(|context| Event::done(context, Ok(()))));
        }
    }

    pub(super) fn tick_groups(&mut self) {
        for place in 0..self.groups.len() {
            let group = &mut self.groups[place];
            let waiting = group
                .pieces
                .iter_mut()
                .take(STEPS_AT_ONCE)
                .filter_map(|piece| piece.due_in.as_mut());
            waiting.for_each(|ticks| *ticks = ticks.saturating_sub(1));
            let failure = group
                .awaited()
                .find_map(|neighbour| self.peers[self.ids.get(&neighbour)?.0].failure);
            group.orphaned_ticks += u8::from(failure.is_some());
            if let Some(why) = failure.filter(|_| group.orphaned_ticks > GRACE_TICKS) {
                self.abort(place, why);
            }
        }
    }

    pub(super) fn handle_abort(&mut self, group: u64) {
        let place = self.place_of(group).filter(|&place| self.groups[place].failure.is_none());
        place.into_iter().for_each(|place| self.abort(place, Failure::Unreachable));
    }

    /// Ends a group here, and tells the neighbours, who tell theirs.
    fn abort(&mut self, place: usize, why: Failure) {
        self.fail_group(place, why);
        let group = self.groups[place].id.0;
        for neighbour in self.groups[place].role.neighbours.clone() {
            let id = self.id_of(neighbour);
            if self.peers[id.0].failure.is_none() {
                self.wake(id)
                    .outbox
                    .push_back(Outgoing::Control(Body::Abort { group }, Vec::new()));
            }
        }
    }

    pub(super) fn fail_group(&mut self, place: usize, why: Failure) {
        let group = &mut self.groups[place];
        group.failure = Some(why);
        self.events.extend(
            group
                .pieces
                .drain(..)
                .filter_map(|piece| piece.context)
                .map(|context| Event::done(context, Err(why))),
        );
    }
}
