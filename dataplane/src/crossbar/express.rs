//! A way past an empty VOQ, for items that will cross together. Linking each into the VOQ's list
//! and out again would cost more than the rest of its crossing.

use std::vec::Drain;

use control::{Cells, PerPort, PortId, PortSet};

use super::config::{MAX_FRAMES_PER_CELL, MAX_SPECULATION_CREDIT};
use super::voq::cost;

/// One input has at most this many express trains at a time. Further outputs use their VOQs.
const MAX_OPEN: usize = 32;

/// An item, with its bytes.
type Entry<T> = (T, u16);

/// The items for one output.
#[derive(Debug)]
pub(crate) struct ExpressTrain<T> {
    items: Vec<Entry<T>>,
    /// The bytes that it may hold, and those of them that are left. Both are 0 while it is closed.
    limit: u32,
    room: u32,
}

impl<T> ExpressTrain<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    #[inline]
    pub fn first(&self) -> Option<&T> {
        self.items.first().map(|(item, _)| item)
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.limit > 0
    }

    #[inline]
    pub fn cells(&self) -> Cells {
        Cells::covering(self.limit - self.room)
    }

    /// Gives the item back if it has no room.
    #[inline(always)]
    pub fn push(&mut self, item: T, bytes: u16) -> Result<(), T> {
        let Some(room) = self.room.checked_sub(bytes.into()) else { return Err(item) };
        self.room = room;
        self.items.push((item, bytes));
        Ok(())
    }

    /// It keeps its items while it waits for a grant, and takes no more.
    #[inline]
    pub fn seal(&mut self) {
        (self.limit, self.room) = (self.limit - self.room, 0);
    }
}

/// One input's express trains.
#[derive(Debug)]
pub(crate) struct Express<T> {
    pub trains: PerPort<ExpressTrain<T>>,
    /// The outputs whose train has a buffer. They are few, so that memory does not grow with the square
    /// of the ports.
    equipped: PortSet,
    spare: Vec<Vec<Entry<T>>>,
}

impl<T> Express<T> {
    /// The longest train.
    pub const CELLS: Cells = MAX_SPECULATION_CREDIT;

    pub fn new(outputs: usize) -> Self {
        let trains = PerPort::from_fn(|_| ExpressTrain { items: Vec::new(), limit: 0, room: 0 });
        let mut express = Self { trains, equipped: PortSet::EMPTY, spare: Vec::new() };
        express.provide(outputs);
        express
    }

    /// Makes the buffers that it lacks for so many outputs.
    pub fn provide(&mut self, outputs: usize) {
        let buffer = || Vec::with_capacity(Self::CELLS.0 as usize * MAX_FRAMES_PER_CELL);
        self.spare.resize_with(outputs.min(MAX_OPEN) - self.equipped.len(), buffer);
    }

    /// Adds frames to the trains of their outputs until one has no room, and returns how many it added.
    ///
    /// This loop calls nothing, so that all its values stay in registers. It reads each frame's output
    /// before it stores the frame before, because a CPU that guards against speculative store bypass
    /// starts no load until it knows where the earlier stores go.
    #[inline(never)]
    pub fn join(&mut self, frames: &mut Drain<T>, outputs: &[PortId], lens: &[u16]) -> usize {
        let mut entries =
            outputs.iter().zip(lens).map(|(&output, &len)| (output, cost(len.into())));
        let (mut next, mut joined) = (entries.next(), 0);
        while let Some((output, bytes)) = next
            && let train = &mut self.trains[output]
            && let Some(room) = train.room.checked_sub(bytes.into())
            && train.items.len() < train.items.capacity()
            && let Some(frame) = frames.next()
        {
            next = entries.next();
            train.items.push((frame, bytes));
            train.room = room;
            joined += 1;
        }
        joined
    }

    /// Opens a closed train for `cells`, if there is a buffer for it.
    #[inline]
    pub fn open(&mut self, output: PortId, cells: Cells) {
        if self.equipped.contains(output) || self.equip(output) {
            let train = &mut self.trains[output];
            (train.limit, train.room) = (cells.bytes(), cells.bytes());
        }
    }

    /// Gives a train a spare buffer, or else that of a closed train. Says whether there was one.
    #[cold]
    fn equip(&mut self, output: PortId) -> bool {
        let reclaim = || {
            let closed =
                self.equipped.starting_at(output).find(|&other| !self.trains[other].is_open())?;
            self.equipped.remove(closed);
            Some(std::mem::take(&mut self.trains[closed].items))
        };
        let Some(items) = self.spare.pop().or_else(reclaim) else { return false };
        self.trains[output].items = items;
        self.equipped.insert(output);
        true
    }

    /// Closes a train, and hands over its items.
    #[inline]
    pub fn close(&mut self, output: PortId) -> impl Iterator<Item = Entry<T>> {
        let train = &mut self.trains[output];
        (train.limit, train.room) = (0, 0);
        train.items.drain(..)
    }
}
