//! What is known about a frame besides its bytes.

use control::{Instant, Lane, PortId};

use super::ethernet::Vlan;

/// What the bridge works out when a frame arrives. Queueing, flooding and the slow path read it
/// from here, and do not parse the frame again. The frames of a run that are alike share one.
#[derive(Clone, Copy, Debug)]
pub struct Metadata {
    /// When the frame was received.
    pub arrival: Instant,
    /// The port that it came in by. For a frame from another switch, this is the uplink.
    pub input: PortId,
    /// The VLAN that its tag names, or that its port puts untagged frames in.
    pub vlan: Vlan,
    /// The lane that its priority belongs to.
    pub lane: Lane,
}
