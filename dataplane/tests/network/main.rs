//! Links, routes and routers, in virtual time from a seed.

mod deadlock;
mod link;
mod model;
mod routers;
