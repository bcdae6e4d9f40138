//! How frames reach another switch.
//!
//! A [`segment`] is somebody else's Ethernet, which `[fabric]` in the settings describes. A
//! [`routed`] carrier has links of our own, which `[network]` describes.

pub mod routed;
pub mod segment;
