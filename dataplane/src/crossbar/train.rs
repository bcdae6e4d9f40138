//! What passes between adapters.

use control::{Cells, Grant, Lane, PortId, Request};

/// By what right a train crosses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The arbiter granted it.
    Granted,
    /// Its input spent credit that the output had lent in advance.
    Speculative,
}

impl Mode {
    /// Every mode, in the order of their discriminants.
    pub const ALL: [Self; 2] = [Self::Granted, Self::Speculative];

    /// The mode's name in metrics.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Granted => "granted",
            Self::Speculative => "speculative",
        }
    }
}

/// Ingress to egress: consecutive cells of one VOQ. A frame travels with its last cell, so a
/// short train may carry no frame at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Train {
    /// Where it comes from.
    pub input: PortId,
    /// Where it goes.
    pub output: PortId,
    /// From which of the pair's queues.
    pub lane: Lane,
    /// Whose egress space it fills.
    pub mode: Mode,
    /// How much of that space.
    pub cells: Cells,
}

/// Egress to ingress: a speculative train has left, and its cells may be spent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credit {
    /// Who may spend them.
    pub input: PortId,
    /// At which output.
    pub output: PortId,
    /// How many.
    pub cells: Cells,
}

/// An ingress adapter's way out. A driver may delay anything for as long as it likes, but keeps
/// the trains of one input and output in order.
pub trait Crossbar<T> {
    /// Carries a request to the arbiter.
    fn request(&mut self, request: Request);

    /// Carries a train, with all of `items`, to its output.
    fn cross(&mut self, train: Train, items: impl Iterator<Item = T>);
}

/// For the adapter that holds a receive queue's frames for other switches.
#[derive(Clone, Copy, Debug)]
pub enum Permit {
    /// Send this train.
    Grant(Grant),
    /// These cells may be speculated again.
    Credit(Credit),
}

impl Permit {
    /// The port that it is for.
    pub fn input(self) -> PortId {
        let (Self::Grant(Grant { input, .. }) | Self::Credit(Credit { input, .. })) = self;
        input
    }
}
