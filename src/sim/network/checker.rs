//! The check that each flow arrives in order. It sees only what a host is handed.

use std::collections::HashMap;

use control::topology::Endpoint;

use super::Payload;

/// The latest serial number of every flow that has reached one host. A flow is a source and a lane.
#[derive(Default)]
pub(super) struct OrderChecker(HashMap<(u32, bool), u32>);

impl OrderChecker {
    /// The most memory that one source's flows take.
    pub const BYTES_PER_SOURCE: usize = 64;

    /// Says whether the packet comes after all earlier ones of its flow.
    pub fn is_in_order(&mut self, from: Endpoint, payload: &Payload) -> bool {
        let earlier = self.0.insert((from.0, payload.is_high), payload.serial);
        earlier.is_none_or(|earlier| earlier < payload.serial)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flow_is_remembered_however_many_others_come_in_between() {
        let mut checker = OrderChecker::default();
        let mut take = |from, serial, is_high| {
            checker.is_in_order(Endpoint(from), &Payload { born: 0, serial, is_high })
        };
        assert!((0..1000).all(|from| take(from, 5, false)));
        assert_eq!([take(0, 4, false), take(1, 5, false), take(2, 6, false)], [false, false, true]);
        assert!(take(3, 4, true), "the other lane is another flow");
    }
}
