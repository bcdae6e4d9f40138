//! `osmosis sim crossbar --commands`.

use std::fmt::Write;
use std::path::Path;

use super::scenarios::Variant;
use crate::commands::destination::Destination;
use crate::commands::forms::Outlets;
use crate::error::{Result, failure, usage};
use crate::sim::crossbar::{Baseline, Command, MAX_BACKLOG, Optics, RECEIVERS, Scenario};

/// Gives the one scenario its optics, if it can have them.
pub fn prepare(
    path: &Path,
    scenarios: &mut [(Variant, Scenario)],
    others: &Outlets,
) -> Result<Destination> {
    let [(_, scenario)] = scenarios else {
        return Err(usage!("--commands is for one run. Give each flag one value"));
    };
    let (file, arbiter) = (Destination::check(path)?, scenario.arbiter);
    let max_slots = MAX_BACKLOG / (arbiter.ports as u64 * u64::from(arbiter.slot_cells.0));
    scenario.has_optics = true;
    match () {
        () if others.has(&file) => {
            Err(usage!("--commands names another result's file. Give each its own"))
        }
        () if scenario.baseline == Some(Baseline::OutputQueued) => Err(usage!(
            "an output has only {RECEIVERS} modules, so --commands is not for output-queued"
        )),
        () if scenario.slots.0 > max_slots => {
            Err(usage!("with --commands, --slots is at most {max_slots}"))
        }
        () => Ok(file),
    }
}

pub fn write(file: &Destination, optics: &Optics) -> Result<()> {
    let mut text = String::from("slot,module,output,fibre,colour\n");
    for Command { slot, module, fibre, colour } in &optics.commands {
        _ = writeln!(text, "{slot},{module},{},{fibre},{colour}", module / RECEIVERS);
    }
    file.write(text.as_bytes())?;
    match optics.astray {
        0 => Ok(()),
        cells => Err(failure!(
            "under these commands {cells} cells went astray. This is a bug; please report it"
        )),
    }
}
