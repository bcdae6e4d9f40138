//! One switch's part in collectives. It waits for a contribution from each child, combines them in the
//! order of the children, and passes that up. The root's result comes down the same tree.
//!
//! Members repeat a contribution until they have its result. So a combiner needs no setting up, survives
//! a lost frame, and may forget any step when it runs out of room.

use crate::Address;
use crate::terms::{MAX_GROUPS, STEP_BYTES, STEPS_AT_ONCE};
use crate::tree::MAX_CHILDREN;
use crate::wire::{Contribution, Message, Parent, Reduction, Step, Task};

const SLOTS: usize = (MAX_GROUPS + 2) * STEPS_AT_ONCE;
const SLOT_BYTES: usize = MAX_CHILDREN * STEP_BYTES;

/// A bit for each child, or for each slot.
type Bits = u128;
const _: () = assert!(SLOTS <= Bits::BITS as usize);
const _: () = assert!(MAX_CHILDREN <= Bits::BITS as usize);

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    Collecting,
    AwaitingParent,
    #[default]
    Done,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    step: Option<Step>,
    task: Task,
    children: u8,
    above: Option<Parent>,
    stage: Stage,
    heard: Bits,
    combiners: Bits,
    /// The children that are still to be sent the result.
    owed: Bits,
    owes_parent: bool,
    is_sound: bool,
    /// How much of its vector it has, which is none for a broadcast from elsewhere.
    len: usize,
    used_at: u64,
}

pub(crate) struct Combiner {
    slots: [Slot; SLOTS],
    addresses: Vec<[Address; MAX_CHILDREN]>,
    /// For each slot, its children's vectors. The first becomes the result.
    vectors: Vec<u8>,
    /// The slots that may have something to send.
    pending: Bits,
    clock: u64,
    pub steps: u64,
}

impl Combiner {
    /// The most memory that one takes.
    pub const BYTES: usize = SLOTS * (SLOT_BYTES + size_of::<[Address; MAX_CHILDREN]>());

    pub fn new() -> Self {
        let (addresses, vectors) =
            (vec![[Address::default(); MAX_CHILDREN]; SLOTS], vec![0; SLOTS * SLOT_BYTES]);
        Self { slots: [Slot::default(); SLOTS], addresses, vectors, pending: 0, clock: 0, steps: 0 }
    }

    fn find(&self, step: Step) -> Option<usize> {
        self.slots.iter().position(|slot| slot.step == Some(step))
    }

    /// The slot that is least likely to be missed.
    fn spare(&self, step: Step) -> usize {
        // A member that has reached a step has shown that all have the results of two windows before it.
        let is_settled = |old: Step| {
            old.group == step.group
                && step.sequence.wrapping_sub(old.sequence) as i32 >= 2 * STEPS_AT_ONCE as i32
        };
        let worth = |slot: &Slot| {
            (!slot.step.is_some_and(is_settled), slot.stage != Stage::Done, slot.used_at)
        };
        (0..SLOTS).min_by_key(|&place| worth(&self.slots[place])).expect("there are slots")
    }

    /// Says whether it kept to the protocol.
    pub fn handle_contribution(
        &mut self,
        from: Address,
        contribution: Contribution,
        payload: &[u8],
    ) -> bool {
        let Contribution { step, task, index, children, above, is_of_combiner, is_sound } =
            contribution;
        let may_be_empty = !is_sound || task.reduction == Reduction::Broadcast;
        if index >= children
            || usize::from(children) > MAX_CHILDREN
            || !(payload.len() == task.len() || may_be_empty && payload.is_empty())
        {
            return false;
        }
        let place = self.find(step).unwrap_or_else(|| {
            let (place, step, stage) = (self.spare(step), Some(step), Stage::Collecting);
            self.slots[place] =
                Slot { step, task, children, stage, is_sound: true, ..Slot::default() };
            place
        });
        let (slot, bit, vectors) =
            (&mut self.slots[place], 1 << index, &mut self.vectors[place * SLOT_BYTES..]);
        self.clock += 1;
        slot.used_at = self.clock;
        if children != slot.children {
            return false;
        } else if slot.heard & bit != 0 {
            slot.owed |= if slot.stage == Stage::Done { bit } else { 0 };
            slot.owes_parent |= slot.stage == Stage::AwaitingParent && index == 0;
            self.pending |= 1 << place;
            return true;
        }
        self.addresses[place][usize::from(index)] = from;
        slot.heard |= bit;
        slot.combiners |= if is_of_combiner { bit } else { 0 };
        slot.above = if index == 0 { above } else { slot.above };
        slot.is_sound &= is_sound && task == slot.task;
        if slot.is_sound && !payload.is_empty() {
            let is_broadcast = task.reduction == Reduction::Broadcast;
            slot.is_sound = !(is_broadcast && slot.len > 0);
            slot.len = payload.len();
            vectors[if is_broadcast { 0 } else { usize::from(index) * slot.len }..][..slot.len]
                .copy_from_slice(payload);
        }
        if slot.heard.count_ones() == children.into() {
            self.combine(place);
        }
        true
    }

    fn combine(&mut self, place: usize) {
        let slot = &mut self.slots[place];
        if let (Reduction::Reduce(arithmetic), true, len @ 1..) =
            (slot.task.reduction, slot.is_sound, slot.len)
        {
            let (sum, others) = self.vectors[place * SLOT_BYTES..]
                [..usize::from(slot.children) * len]
                .split_at_mut(len);
            others.chunks(len).for_each(|other| arithmetic.apply(sum, other, &[]));
        }
        match slot.above {
            Some(_) => (slot.stage, slot.owes_parent) = (Stage::AwaitingParent, true),
            None => (slot.stage, slot.owed) = (Stage::Done, slot.heard),
        }
        self.pending |= 1 << place;
        self.steps += 1;
    }

    pub fn handle_result(&mut self, from: Address, step: Step, is_sound: bool, payload: &[u8]) {
        let Some(place) = self.find(step) else { return };
        let slot = &mut self.slots[place];
        if slot.stage == Stage::AwaitingParent
            && slot.above.is_some_and(|above| above.combiner == from)
        {
            (slot.stage, slot.owed, slot.owes_parent) = (Stage::Done, slot.heard, false);
            (slot.is_sound, slot.len) = (is_sound, payload.len().min(STEP_BYTES));
            self.vectors[place * SLOT_BYTES..][..slot.len].copy_from_slice(&payload[..slot.len]);
            self.pending |= 1 << place;
        }
    }

    pub fn is_idle(&self) -> bool {
        self.pending == 0
    }

    /// Hands `send` what it has for other adapters, until that has no room.
    pub fn poll(&mut self, mut send: impl FnMut(Address, Message, &[u8]) -> bool) {
        while self.pending != 0 {
            let place = self.pending.trailing_zeros() as usize;
            let slot = &mut self.slots[place];
            let (Slot { task, is_sound, .. }, step) = (*slot, slot.step.expect("it is in use"));
            let payload =
                &self.vectors[place * SLOT_BYTES..][..if is_sound { slot.len } else { 0 }];
            if let Some(Parent { combiner, index, children }) =
                slot.above.filter(|_| slot.owes_parent)
            {
                let contribution = Contribution {
                    step,
                    task,
                    index,
                    children,
                    above: None,
                    is_of_combiner: true,
                    is_sound,
                };
                if !send(combiner, Message::Contribution(contribution), payload) {
                    return;
                }
                slot.owes_parent = false;
            }
            // The last children are the farthest away, so they get theirs first.
            while let Some(child) = slot.owed.checked_ilog2() {
                let result = Message::Result {
                    step,
                    is_for_combiner: slot.combiners >> child & 1 == 1,
                    is_sound,
                };
                if !send(self.addresses[place][child as usize], result, payload) {
                    return;
                }
                slot.owed &= !(1 << child);
            }
            self.pending &= !(1 << place);
        }
    }
}
