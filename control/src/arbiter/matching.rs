//! What a matcher reads and what it writes.

use crate::{PortArray, PortBits, PortId};

/// Which inputs ask for which outputs, as a bit matrix that is kept both ways round.
#[derive(Clone, Debug, Default)]
pub struct Requests<const WORDS: usize = 1> {
    /// The outputs that each input asks for.
    pub by_input: PortArray<PortBits<WORDS>, WORDS>,
    /// The inputs that ask for each output.
    pub by_output: PortArray<PortBits<WORDS>, WORDS>,
    /// The inputs that ask for anything.
    pub inputs: PortBits<WORDS>,
    /// The outputs that anyone asks for.
    pub outputs: PortBits<WORDS>,
}

impl<const WORDS: usize> Requests<WORDS> {
    /// Whether `input` asks for `output`.
    #[inline]
    pub fn contains(&self, input: PortId, output: PortId) -> bool {
        self.by_input[input].contains(output)
    }

    /// Has `input` ask for `output`.
    #[inline]
    pub fn insert(&mut self, input: PortId, output: PortId) {
        self.by_input[input].insert(output);
        self.by_output[output].insert(input);
        self.inputs.insert(input);
        self.outputs.insert(output);
    }

    /// Has `input` ask for `output`, or not.
    #[inline]
    pub fn set(&mut self, input: PortId, output: PortId, asks: bool) {
        self.by_input[input].set(output, asks);
        self.by_output[output].set(input, asks);
        self.inputs.set(input, !self.by_input[input].is_empty());
        self.outputs.set(output, !self.by_output[output].is_empty());
    }

    /// The requests that are in `other` as well.
    pub(crate) fn intersection(&self, other: &Self) -> Self {
        let mut both = Self::default();
        for input in self.inputs & other.inputs {
            both.by_input[input] = self.by_input[input] & other.by_input[input];
            both.inputs.set(input, !both.by_input[input].is_empty());
            both.outputs = both.outputs | both.by_input[input];
        }
        for output in both.outputs {
            both.by_output[output] = self.by_output[output] & other.by_output[output];
        }
        both
    }
}

/// Edges from inputs to outputs, no two of which share a port.
#[derive(Clone, Debug, Default)]
pub struct Matching<const WORDS: usize = 1> {
    /// The inputs that have an edge.
    pub inputs: PortBits<WORDS>,
    /// The outputs that have an edge.
    pub outputs: PortBits<WORDS>,
    /// Meaningful for the members of `inputs` only.
    pub output_of: PortArray<PortId, WORDS>,
}

impl<const WORDS: usize> Matching<WORDS> {
    /// Adds an edge between two free ports.
    #[inline]
    pub fn insert(&mut self, input: PortId, output: PortId) {
        assert!(!self.inputs.contains(input) && !self.outputs.contains(output));
        self.inputs.insert(input);
        self.outputs.insert(output);
        self.output_of[input] = output;
    }

    #[inline]
    pub(crate) fn remove(&mut self, input: PortId) {
        self.inputs.remove(input);
        self.outputs.remove(self.output_of[input]);
    }

    /// Each edge's input and output.
    #[inline]
    pub fn edges(&self) -> impl Iterator<Item = (PortId, PortId)> {
        self.inputs.into_iter().map(|input| (input, self.output_of[input]))
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.inputs = PortBits::EMPTY;
        self.outputs = PortBits::EMPTY;
    }
}
