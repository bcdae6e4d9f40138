//! A way past an empty VOQ, for items that will cross at once. Linking each into the VOQ's list
//! and out again would cost more than the rest of its crossing.

use control::Cells;

use super::config::MAX_FRAMES_PER_CELL;

/// Items for one output, with their bytes. It is closed again by each announcement.
#[derive(Debug)]
pub(crate) struct Express<T> {
    items: Vec<(T, u16)>,
    /// The bytes that it was opened for, and those of them that are left. Both are 0 while it is closed.
    limit: u32,
    room: u32,
}

impl<T> Express<T> {
    pub fn new(most: Cells) -> Self {
        Self { items: Vec::with_capacity(most.0 as usize * MAX_FRAMES_PER_CELL), limit: 0, room: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.limit > 0
    }

    #[inline]
    pub fn cells(&self) -> Cells {
        Cells::covering(self.limit - self.room)
    }

    /// Call it while it is empty.
    #[inline]
    pub fn open(&mut self, credit: Cells) {
        (self.limit, self.room) = (credit.bytes(), credit.bytes());
    }

    /// Gives the item back if it has no room.
    #[inline(always)]
    pub fn push(&mut self, item: T, bytes: u16) -> Result<(), T> {
        let Some(room) = self.room.checked_sub(bytes.into()) else { return Err(item) };
        self.room = room;
        self.items.push((item, bytes));
        Ok(())
    }

    #[inline]
    pub fn close(&mut self) -> impl Iterator<Item = (T, u16)> {
        (self.limit, self.room) = (0, 0);
        self.items.drain(..)
    }
}
