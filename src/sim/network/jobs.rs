//! The traffic of a jobs file. At load 1 the busiest switch sends or receives at its endpoints' rate.

use control::plan::Demand;
use control::topology::{Endpoint, SwitchId, Topology};

pub struct JobMix {
    /// By switch: where it sends, each with the sum of the ratios up to there.
    partners: Vec<Vec<(f64, SwitchId)>>,
    /// The most that any endpoint sends or receives.
    busiest: f64,
}

impl JobMix {
    pub fn new(demands: &[Demand], topology: &Topology) -> Self {
        let switches = topology.switches().len();
        let (mut partners, mut totals) = (vec![Vec::new(); switches], vec![[0.0; 2]; switches]);
        for &Demand { pair: [from, to], ratio } in demands {
            totals[from.index()][0] += ratio;
            totals[to.index()][1] += ratio;
            partners[from.index()].push((totals[from.index()][0], to));
        }
        let each = |(switch, [sent, received]): (_, [f64; 2])| {
            sent.max(received) / topology.endpoints_of(switch).len().max(1) as f64
        };
        Self { partners, busiest: topology.switches().zip(totals).map(each).fold(0.0, f64::max) }
    }

    /// What an endpoint offers at load 1.
    pub(super) fn share(&self, from: Endpoint, topology: &Topology) -> f64 {
        let home = topology.home(from);
        let sent = self.partners[home.index()].last().map_or(0.0, |&(total, _)| total);
        (sent / topology.endpoints_of(home).len() as f64 / self.busiest).min(1.0)
    }

    /// For an endpoint that has a share.
    #[inline]
    pub(super) fn address(
        &self,
        from: Endpoint,
        topology: &Topology,
        rng: &mut fastrand::Rng,
    ) -> Endpoint {
        let partners = &self.partners[topology.home(from).index()];
        let drawn = rng.f64() * partners[partners.len() - 1].0;
        let place = partners.partition_point(|&(sum, _)| sum <= drawn).min(partners.len() - 1);
        Endpoint(rng.u32(topology.endpoints_of(partners[place].1)))
    }
}
