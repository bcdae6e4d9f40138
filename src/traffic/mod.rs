//! A traffic generator and checker that knows nothing of the switch it loads.
//!
//! A [`Tester`] has a station on each port. Stations send numbered frames as fast as the port
//! takes them, each regardless of the others, and check every byte that comes back.

mod flow;
mod load;
mod methods;
mod port;
mod probe;
mod station;
mod tally;
mod tester;

pub use self::load::{Load, Pace};
pub(crate) use self::methods::{Bench, Limit, Trial};
pub use self::port::TesterPort;
pub(crate) use self::probe::Probe;
pub use self::probe::{Destination, address};
pub use self::tally::{Tally, fairness};
pub use self::tester::Tester;
