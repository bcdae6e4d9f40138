//! What the engines of one switch read of each other without a message.

use control::{Lane, Lanes, PortId, PortSet};

use crate::crossbar::SharedPorts;

/// What any engine may need to know of another's ports.
#[derive(Clone, Debug, Default)]
pub struct Signals {
    /// The outputs that take nothing.
    pub stalled: SharedPorts,
    pub(super) backlogged: SharedPorts,
    pub(super) paused: SharedPorts,
    /// The outputs whose queue does not leave by their own port.
    pub(super) diverted: SharedPorts,
    pressure: [SharedPorts; Lane::COUNT],
}

impl Signals {
    /// Whether `output` has taken all that it was offered, and its reader has paused nothing. A frame
    /// then needs no place in its egress queue.
    #[inline]
    pub fn is_clear(&self, output: PortId) -> bool {
        [&self.backlogged, &self.paused, &self.stalled, &self.diverted]
            .iter()
            .all(|ports| !ports.contains(output))
    }

    /// Whether any output has frames that its port has not taken.
    pub fn has_backlog(&self) -> bool {
        !self.backlogged.get().is_empty()
    }

    /// The inputs whose sender should wait with `lane`.
    #[inline]
    pub fn pressure(&self, lane: Lane) -> PortSet {
        self.pressure[lane.index()].get()
    }

    /// Says which lanes the sender of `input` should wait with.
    pub fn set_pressure(&self, input: PortId, lanes: Lanes) {
        Lane::ALL
            .into_iter()
            .for_each(|lane| self.pressure[lane.index()].set(input, lanes.contains(lane)));
    }
}
