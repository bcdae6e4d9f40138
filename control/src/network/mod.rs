//! Networks of switches: their shapes, and the ways through them.
//!
//! A [`Shape`] knows its [`Size`] by formula, and is cabled into a [`Topology`]. Each switch has a
//! [`Navigator`], which writes a whole [`Route`] into each packet that starts there. No route can
//! deadlock, because every hop takes a virtual channel that is later in one fixed [`Order`].

mod circuit;
mod dragonfly;
mod fat_tree;
mod faults;
mod graph;
mod navigator;
mod order;
mod route;
mod routing;
mod search;
mod shape;
mod topology;
mod torus;
mod tree;

pub use circuit::{Atlas, Circuit};
pub use dragonfly::Dragonfly;
pub use fat_tree::FatTree;
pub use faults::Bulletin;
pub use graph::Graph;
pub use navigator::{Navigator, Outlook};
pub use order::{Level, Order};
pub use route::{Course, Route};
pub use routing::Routing;
pub use shape::{Shape, Size};
pub use topology::{Endpoint, FarEnd, Span, SwitchId, Topology};
pub use torus::Torus;
