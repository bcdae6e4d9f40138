//! The shortest routes from one switch that avoid faults and fit in the virtual channels.
//!
//! The search is breadth-first, but takes up a switch again whenever a longer way arrives there
//! earlier in the order of channels, since that way may go on where the shorter cannot.

use super::faults::Faults;
use crate::PortId;
use crate::topology::{Course, Level, Order, Route, SwitchId, Topology};

const NOWHERE: u32 = u32::MAX;

#[derive(Debug)]
pub(super) struct Search {
    /// Each way's last port, and the way that it continues. The first is the empty way.
    ways: Vec<(PortId, u32)>,
    /// By switch.
    shortest: Vec<u32>,
}

/// The end of a way that may go on.
struct Tip {
    way: u32,
    switch: SwitchId,
    came: Option<(Order, Level)>,
}

impl Search {
    pub fn from(start: SwitchId, topology: &Topology, faults: &Faults, levels: Level) -> Self {
        let switches = topology.switches().len();
        let mut search =
            Self { ways: vec![(PortId::default(), NOWHERE)], shortest: vec![NOWHERE; switches] };
        search.shortest[start.index()] = 0;
        let (mut earliest, mut tips) =
            (vec![None; switches], vec![Tip { way: 0, switch: start, came: None }]);
        // Or else every switch would break ties alike, and load the same links.
        let mut rng = fastrand::Rng::with_seed(start.0.into());
        for _ in 0..Route::MAX_LINKS {
            rng.shuffle(&mut tips);
            for Tip { way, switch, came } in std::mem::take(&mut tips) {
                for (port, far) in topology.electrical_links(switch).iter().enumerate() {
                    let port = PortId::new(port);
                    let level = came.map_or(Level(0), |(last, at)| far.order.level_after(last, at));
                    let (position, best) =
                        (far.order.position(level), &mut earliest[far.switch.index()]);
                    if level >= levels
                        || far.switch == start
                        || best.is_some_and(|best| best <= position)
                        || !faults.is_up(topology, switch, port)
                    {
                        continue;
                    }
                    let longer = search.ways.len() as u32;
                    search.ways.push((port, way));
                    if best.replace(position).is_none() {
                        search.shortest[far.switch.index()] = longer;
                    }
                    tips.push(Tip {
                        way: longer,
                        switch: far.switch,
                        came: Some((far.order, level)),
                    });
                }
            }
        }
        search
    }

    pub fn route(&self, to: SwitchId, course: Course) -> Option<Route> {
        let (mut ports, mut start) = ([PortId::default(); Route::MAX_LINKS], Route::MAX_LINKS);
        let mut way = Some(self.shortest[to.index()]).filter(|&way| way != NOWHERE)?;
        while way != 0 {
            start -= 1;
            (ports[start], way) = self.ways[way as usize];
        }
        Route::resume(course, 0, &ports[start..])
    }
}
