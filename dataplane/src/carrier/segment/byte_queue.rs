//! A queue of bytes that is always one slice.

#[derive(Debug)]
pub(super) struct ByteQueue {
    bytes: Vec<u8>,
    head: usize,
}

impl ByteQueue {
    pub fn new(capacity: usize) -> Self {
        Self { bytes: Vec::with_capacity(capacity), head: 0 }
    }

    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[self.head..]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.head
    }

    /// Appends all of `parts` if they fit, and says whether they did.
    #[inline(always)]
    pub fn push<const N: usize>(&mut self, parts: [&[u8]; N]) -> bool {
        let more: usize = parts.iter().map(|part| part.len()).sum();
        if self.bytes.len() + more > self.bytes.capacity() {
            if self.len() + more > self.bytes.capacity() {
                return false;
            }
            self.bytes.drain(..std::mem::take(&mut self.head));
        }
        for part in parts {
            self.bytes.extend_from_slice(part);
        }
        true
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.head += bytes;
        if self.head == self.bytes.len() {
            self.truncate(0);
        }
    }

    /// Keeps the first `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.head = if len == 0 { 0 } else { self.head };
        self.bytes.truncate(self.head + len);
    }
}
