//! What joins a bridge and its crossbar to a carrier.

mod gateway;

pub use gateway::Gateway;
