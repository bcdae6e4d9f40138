//! The paper's broadcast-and-select crossbar, and the commands that set it.
//!
//! Inputs share a fibre in groups of eight, each on its own colour. Every fibre is split to all
//! 128 modules, two for each output, and a module opens one gate for a fibre and one for a colour.

use std::collections::VecDeque;

use control::{PortId, Slots};

const COLOURS: usize = 8;
const FIBRES: usize = control::MAX_RADIX / COLOURS;
pub const RECEIVERS: u8 = 2;

/// What one module is told for one slot. A module that is told nothing stays dark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    pub slot: u32,
    /// Twice its output, and its receiver there.
    pub module: u8,
    pub fibre: u8,
    pub colour: u8,
}

/// An input, and the output that its cells are meant for.
type Edge = (PortId, PortId);

#[derive(Default)]
pub struct Optics {
    /// From the slot that is next to cross.
    pending: VecDeque<Vec<Command>>,
    next: u64,
    /// Those of the slots that have crossed.
    pub commands: Vec<Command>,
    /// Cells that reached the output that they were meant for.
    pub delivered: u64,
    /// Cells that did not, or did twice, or reached another.
    pub astray: u64,
}

/// What each of the modules passes of the light that `sent` makes: its output, and the edge of the cell.
fn select(commands: &[Command], sent: &[Edge]) -> Vec<(usize, Edge)> {
    let mut fibres: [[Vec<Edge>; COLOURS]; FIBRES] = Default::default();
    for &edge @ (input, _) in sent {
        fibres[input.index() / COLOURS][input.index() % COLOURS].push(edge);
    }
    let pass = |&Command { module, fibre, colour, .. }: &Command| {
        let light = &fibres[usize::from(fibre)][usize::from(colour)];
        light.iter().map(move |&edge| (usize::from(module / RECEIVERS), edge))
    };
    commands.iter().flat_map(pass).collect()
}

impl Optics {
    /// The arbiter joins `input` to `output` for `slot`, if that has a module free.
    pub fn connect(&mut self, slot: Slots, input: PortId, output: PortId) {
        let place = (slot.0 - self.next) as usize;
        self.pending.resize_with(self.pending.len().max(place + 1), Vec::new);
        let (commands, first) = (&mut self.pending[place], output.index() as u8 * RECEIVERS);
        let free = (first..first + RECEIVERS)
            .find(|&module| commands.iter().all(|other| other.module != module));
        let (fibre, colour) = ((input.index() / COLOURS) as u8, (input.index() % COLOURS) as u8);
        commands.extend(free.map(|module| Command { slot: slot.0 as u32, module, fibre, colour }));
    }

    /// Runs the next slot, in which the inputs have sent a cell for each of `sent`.
    pub fn cross(&mut self, sent: &[Edge]) {
        let mut commands = self.pending.pop_front().unwrap_or_default();
        commands.sort_by_key(|command| command.module);
        let mut missing = sent.to_vec();
        for (output, edge) in select(&commands, sent) {
            match missing.iter().position(|&other| other == edge && edge.1.index() == output) {
                Some(place) => {
                    (_, self.delivered) = (missing.swap_remove(place), self.delivered + 1)
                }
                None => self.astray += 1,
            }
        }
        self.astray += missing.len() as u64;
        self.commands.extend(commands);
        self.next += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_arrives_only_if_its_own_module_opens_for_it_in_its_slot() {
        let edge = |input, output| (PortId::new(input), PortId::new(output));
        let outcome = |set: &[(u64, Edge)], sent: &[Edge]| {
            let mut optics = Optics::default();
            set.iter().for_each(|&(slot, (from, to))| optics.connect(Slots(slot), from, to));
            optics.cross(sent);
            (optics.delivered, optics.astray, optics.commands)
        };
        let both = [edge(42, 63), edge(7, 63)];
        let commands = [(126, 5, 2), (127, 0, 7)].map(|(module, fibre, colour)| Command {
            slot: 0,
            module,
            fibre,
            colour,
        });
        assert_eq!(outcome(&both.map(|edge| (0, edge)), &both), (2, 0, commands.into()));
        let faults = [
            outcome(&[(1, edge(1, 2))], &[edge(1, 2)]),
            outcome(&[(0, edge(9, 2))], &[edge(1, 2)]),
            outcome(&[(0, edge(1, 3))], &[edge(1, 2)]),
            outcome(&[(0, edge(1, 2)), (0, edge(1, 3))], &[edge(1, 2), edge(1, 3)]),
        ];
        assert_eq!(faults.map(|(_, astray, _)| astray), [1, 1, 2, 2]);
    }
}
