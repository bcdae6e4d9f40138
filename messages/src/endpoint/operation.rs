//! What a program asks of its endpoint, and what it hears back.

use std::cell::{Ref, RefCell, RefMut};
use std::ops::{Deref, DerefMut, Range};
use std::rc::Rc;

use crate::{Address, Arithmetic, Failure, Target};

/// A handle on some of the program's memory. The endpoint borrows from one handle at a time.
pub trait Buffer: Clone {
    /// Its bytes, to read.
    fn bytes(&self) -> impl Deref<Target = [u8]>;

    /// The same, to write. Only a buffer that was given for that purpose is asked.
    fn bytes_mut(&self) -> impl DerefMut<Target = [u8]>;
}

/// The buffers of a program that is written in Rust.
pub type Shared = Rc<RefCell<Vec<u8>>>;

impl Buffer for Shared {
    fn bytes(&self) -> impl Deref<Target = [u8]> {
        Ref::map(self.borrow(), Vec::as_slice)
    }

    fn bytes_mut(&self) -> impl DerefMut<Target = [u8]> {
        RefMut::map(self.borrow_mut(), Vec::as_mut_slice)
    }
}

/// Memory that is registered for the endpoint's job.
#[derive(Clone)]
pub struct Region<B> {
    /// All of it.
    pub buffer: B,
    /// The address by which peers know its first byte.
    pub base: u64,
    /// Whether they may read it.
    pub is_readable: bool,
    /// Whether they may write it.
    pub is_writable: bool,
}

/// Finds a region by its key.
pub trait Regions<B: Buffer>: Fn(u64) -> Option<Region<B>> {
    /// The only way from a peer's key and address to memory.
    fn locate(
        &self,
        target: Target,
        len: usize,
        reads: bool,
        writes: bool,
    ) -> Result<(B, Range<usize>), Failure> {
        let region =
            self(target.key).filter(|it| (it.is_readable || !reads) && (it.is_writable || !writes));
        let Region { buffer, base, .. } = region.ok_or(Failure::WrongKey)?;
        let start = target.address.checked_sub(base).and_then(|start| usize::try_from(start).ok());
        let range = start.and_then(|start| Some(start..start.checked_add(len)?));
        let range =
            range.filter(|range| range.end <= buffer.bytes().len()).ok_or(Failure::OutOfBounds)?;
        Ok((buffer, range))
    }
}

impl<B: Buffer, F: Fn(u64) -> Option<Region<B>>> Regions<B> for F {}

/// What a short send waits for before it completes. A long one always waits until it is matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirmation {
    /// The switch has it.
    Sent,
    /// The peer's endpoint has it.
    Arrived,
    /// The peer's program has received it.
    Matched,
}

/// An operation on a peer. The `data` of any is reported there.
#[expect(missing_docs, reason = "the fields are libfabric's arguments")]
pub enum Request<B> {
    /// A message, which needs a receive.
    Send { buffer: B, tag: Option<u64>, data: Option<u64>, confirmation: Confirmation },
    /// A put.
    Write { buffer: B, target: Target, data: Option<u64> },
    /// A get.
    Read { buffer: B, target: Target },
    /// On `len` bytes. `operands` has any values to compare after the others. `result` gets what was there.
    Atomic {
        operands: Vec<u8>,
        len: usize,
        target: Target,
        data: Option<u64>,
        arithmetic: Arithmetic,
        result: Option<B>,
    },
}

/// Which messages a receive takes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selector {
    /// With `None`, anybody's.
    pub from: Option<Address>,
    /// With `None`, those that have no tag.
    pub tag: Option<u64>,
    /// The bits of the tag that do not count.
    pub ignore: u64,
}

/// A buffer for messages.
pub struct Receive<B> {
    /// Which it takes.
    pub selector: Selector,
    /// Where they go.
    pub buffer: B,
    /// With this, it takes one after another until less than this is left.
    pub min_free: Option<usize>,
}

/// A message that has been received, or looked at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Received {
    /// Its sender.
    pub from: Address,
    /// Its own.
    pub tag: Option<u64>,
    /// What its sender gave with it.
    pub data: Option<u64>,
    /// Where it begins in the buffer.
    pub offset: usize,
    /// Its bytes in the buffer.
    pub len: usize,
    /// Those that did not fit.
    pub excess: usize,
}

/// The end of an operation, or of one message of a receive that takes several.
#[derive(Clone, Copy, Debug)]
pub struct Completion<C> {
    /// What the operation was posted with.
    pub context: C,
    /// Whether it was carried out.
    pub outcome: Result<(), Failure>,
    /// For a receive that has been matched.
    pub received: Option<Received>,
    /// Whether the endpoint has done with the buffer.
    pub is_last: bool,
}

/// A peer's finished access to registered memory.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// That peer.
    pub from: Address,
    /// The region's.
    pub key: u64,
    /// The bytes that it reached.
    pub len: usize,
    /// Whether it took any away, as a get and a fetching atomic operation do.
    pub is_read: bool,
    /// Whether it computed.
    pub is_atomic: bool,
    /// What the peer gave with it.
    pub data: Option<u64>,
}

/// What an endpoint tells its program.
#[derive(Clone, Copy, Debug)]
pub enum Event<C> {
    /// Of the program's own operation.
    Completed(Completion<C>),
    /// Of a peer's.
    Accessed(Access),
}

impl<C> Event<C> {
    pub(super) fn done(context: C, outcome: Result<(), Failure>) -> Self {
        Self::Completed(Completion { context, outcome, received: None, is_last: true })
    }
}

/// Too many operations are waiting. Try again when some have completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;
