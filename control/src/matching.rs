//! What a matcher reads and what it writes.

use crate::{PerPort, PortId, PortSet};

/// Which inputs ask for which outputs, as a bit matrix that is kept both ways round.
#[derive(Clone, Debug, Default)]
pub(crate) struct Requests {
    /// The outputs that each input asks for.
    pub by_input: PerPort<PortSet>,
    /// The inputs that ask for each output.
    pub by_output: PerPort<PortSet>,
    /// The inputs that ask for anything.
    pub inputs: PortSet,
    /// The outputs that anyone asks for.
    pub outputs: PortSet,
}

impl Requests {
    #[inline]
    pub fn contains(&self, input: PortId, output: PortId) -> bool {
        self.by_input[input].contains(output)
    }

    #[inline]
    pub fn insert(&mut self, input: PortId, output: PortId) {
        self.by_input[input].insert(output);
        self.by_output[output].insert(input);
        self.inputs.insert(input);
        self.outputs.insert(output);
    }

    #[inline]
    pub fn remove(&mut self, input: PortId, output: PortId) {
        self.by_input[input].remove(output);
        self.by_output[output].remove(input);
        if self.by_input[input].is_empty() {
            self.inputs.remove(input);
        }
        if self.by_output[output].is_empty() {
            self.outputs.remove(output);
        }
    }
}

/// Edges from inputs to outputs, no two of which share a port.
#[derive(Clone, Debug, Default)]
pub(crate) struct Matching {
    pub inputs: PortSet,
    pub outputs: PortSet,
    /// Meaningful for the members of `inputs` only.
    pub output_of: PerPort<PortId>,
}

impl Matching {
    #[inline]
    pub fn insert(&mut self, input: PortId, output: PortId) {
        debug_assert!(!self.inputs.contains(input) && !self.outputs.contains(output));
        self.inputs.insert(input);
        self.outputs.insert(output);
        self.output_of[input] = output;
    }

    #[inline]
    pub fn clear(&mut self) {
        self.inputs = PortSet::EMPTY;
        self.outputs = PortSet::EMPTY;
    }
}
