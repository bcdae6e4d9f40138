//! Where a few optical circuits should go, after Shao et al., "sDNA: Software Define Network
//! Accelerator based on Optical Interconnection Architecture".
//!
//! A link's extended edge forwarding index is the sum of the ratios of the pairs whose route
//! crosses it. The best circuit is the one that lowers those most, the greatest first.

mod candidates;
mod loading;

use std::sync::Arc;

use self::candidates::{Survey, farthest};
use self::loading::Loading;
use crate::routing::Atlas;
use crate::topology::{Circuit, SwitchId, Topology};

/// A circuit is added or moved only if that takes this share off the greatest load.
const WORTH_A_CHANGE: f64 = 0.02;
/// Moves in a row that are tried for it, and one more for each link that ties for the greatest load.
const PATIENCE: usize = 4;

/// Traffic from one switch to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Demand {
    /// The source and the destination, which differ and have endpoints.
    pub pair: [SwitchId; 2],
    /// How much, above zero, in any unit that all share.
    pub ratio: f64,
}

/// How circuits are chosen. Whichever it is, pairs are then routed over them in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// By the loads, which are worked out again after each choice.
    ExtendedEfi,
    /// By the number of pairs on each link, whatever their ratios, and worked out once.
    Efi,
    /// Between the pairs that are farthest apart.
    Distance,
}

/// What the circuit switch has.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// In all.
    pub circuits: usize,
    /// For each switch.
    pub ports: usize,
}

/// In the unit of the ratios. Each direction of a link counts by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    /// On any link, optical ones too.
    pub greatest: f64,
    /// On any circuit.
    pub greatest_optical: f64,
    /// On all electrical links together.
    pub total: f64,
}

/// The circuits chosen, and what they do.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Each with the loads that enter it at either end.
    pub circuits: Vec<(Circuit, [f64; 2])>,
    /// With no circuit.
    pub before: Load,
    /// With these.
    pub after: Load,
}

/// The most switches: the planner keeps the distance between every two.
pub const MAX_SWITCHES: u64 = 16_384;

/// Plans for `demands` on a topology without circuits, which has `earlier` ones if it is running.
/// `progress` is called for each circuit chosen.
pub fn plan(
    topology: Arc<Topology>,
    earlier: Option<&[Circuit]>,
    demands: &[Demand],
    method: Method,
    budget: Budget,
    progress: &dyn Fn(),
) -> Plan {
    let atlas = Atlas::new(topology);
    let survey = Survey::new(atlas.topology(), budget);
    let mut loading = Loading::new(&atlas, &survey, demands);
    let before = loading.load();
    let (is_running, earlier) = (earlier.is_some(), earlier.unwrap_or_default());
    match method {
        Method::ExtendedEfi if earlier.is_empty() => {
            while loading.circuits().count() < budget.circuits && loading.add_best() {
                progress();
            }
            loading.reroute();
            loading.remove_idle();
            improve(&mut loading, budget, &|| {});
        }
        Method::ExtendedEfi => revise(&mut loading, earlier, budget, progress),
        Method::Efi => {
            let counted: Vec<_> =
                demands.iter().map(|&demand| Demand { ratio: 1.0, ..demand }).collect();
            fill(
                &mut loading,
                Loading::new(&atlas, &survey, &counted).ranking(budget.circuits),
                budget,
            );
        }
        Method::Distance => fill(&mut loading, farthest(&survey, demands), budget),
    }
    let is_new = |ends: [SwitchId; 2]| {
        !earlier.iter().any(|old| old.ends == ends || old.ends == [ends[1], ends[0]])
    };
    // One that is there already may as well stay.
    let idle = loading.remove_idle().into_iter().filter(|&ends| !is_new(ends));
    idle.for_each(|ends| _ = loading.open(ends));
    let describe = |(slot, ends)| {
        let (carries, loads) = loading.cargo(slot);
        (Circuit { ends, carries, is_new: is_running && is_new(ends) }, loads)
    };
    Plan { circuits: loading.circuits().map(describe).collect(), before, after: loading.load() }
}

/// Takes the first of `ranked` that there are ports for.
fn fill(loading: &mut Loading, ranked: Vec<[SwitchId; 2]>, budget: Budget) {
    for ends in ranked {
        if loading.circuits().count() < budget.circuits && loading.has_ports(ends) {
            loading.add(ends);
        }
    }
    loading.reroute();
}

/// Keeps the earlier circuits, and changes those that it must.
fn revise(loading: &mut Loading, earlier: &[Circuit], budget: Budget, progress: &dyn Fn()) {
    earlier.iter().for_each(|circuit| loading.restore(circuit));
    loading.reroute();
    while let Some(slot) = loading.min_useful(|ends| loading.is_over_budget(ends, budget)) {
        loading.remove(slot);
    }
    // A circuit whose jobs have left gives up its ports, and stays if nothing else wants them.
    let idle = loading.remove_idle();
    improve(loading, budget, progress);
    fill(loading, idle, budget);
}

/// Adds circuits, or moves the least useful, for as long as that is worth it.
fn improve(loading: &mut Loading, budget: Budget, progress: &dyn Fn()) {
    let (mut trial, mut moves) = (loading.clone(), 0);
    let price = |moves: usize| WORTH_A_CHANGE * moves.max(1) as f64;
    while moves < PATIENCE + loading.busiest_links() && price(moves) < 1.0 {
        if trial.circuits().count() >= budget.circuits {
            let Some(slot) = trial.min_useful(|_| true) else { return };
            trial.remove(slot);
            moves += 1;
        }
        if !trial.add_best() {
            return;
        }
        if trial.load().greatest <= loading.load().greatest * (1.0 - price(moves)) {
            trial.reroute();
            (*loading, moves) = (trial.clone(), 0);
            progress();
        }
    }
}
