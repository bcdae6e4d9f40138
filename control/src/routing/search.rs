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
        while !tips.is_empty() {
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

    /// Of a way that is longer than a route can be, this is the start. The switch at its end writes the rest.
    pub fn route(&self, to: SwitchId, course: Course) -> Option<Route> {
        let (mut ports, mut links) = ([PortId::default(); Route::MAX_LINKS], 0);
        let mut way = Some(self.shortest[to.index()]).filter(|&way| way != NOWHERE)?;
        while way != 0 {
            (ports[links % Route::MAX_LINKS], way) = self.ways[way as usize];
            links += 1;
        }
        // The way was read from its end, and the last links that were read are its first.
        ports.rotate_left(links % Route::MAX_LINKS);
        ports.reverse();
        Route::resume(course, 0, &ports[..links.min(Route::MAX_LINKS)])
    }
}
