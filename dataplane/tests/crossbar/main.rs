//! The bridge, the adapters and the arbiter together, in virtual time.

mod bridging;
mod bystanders;
mod congestion;
mod driver;
mod guards;
mod invariants;
mod model;
mod vlans;
