//! The packets that wait for each port: for each channel a skew heap, whose least key goes first.
//! All heaps share one array, so an empty one takes four bytes.

use control::{Lane, PortId};

use super::packet::Ticket;
use super::{Channel, Channels, Class};
use crate::crossbar::Mode;

const NONE: Ticket = Ticket::MAX;
/// Packets in a row that the high lane may send while the low one waits.
const HIGH_LANE_RUN: u8 = 15;

#[derive(Clone, Copy, Debug)]
struct Node {
    key: u64,
    children: [Ticket; 2],
}

#[derive(Clone, Debug)]
struct Output {
    waiting: Channels,
    backlog: u32,
    high_run: u8,
    roots: [Ticket; Channel::PLACES],
}

#[derive(Debug)]
pub(super) struct Queues {
    /// By ticket.
    nodes: Vec<Node>,
    outputs: Vec<Output>,
}

impl Queues {
    pub const BYTES_PER_PACKET: usize = size_of::<Node>();

    pub fn new(ports: usize) -> Self {
        let empty =
            Output { waiting: Channels::default(), backlog: 0, high_run: 0, roots: [NONE; _] };
        Self { nodes: Vec::new(), outputs: vec![empty; ports] }
    }

    pub fn reserve(&mut self, packets: usize) {
        self.nodes.reserve_exact(packets);
    }

    /// The channels that have any packet.
    #[inline]
    pub fn waiting(&self, port: PortId) -> Channels {
        self.outputs[port.index()].waiting
    }

    /// Packets of every class. Control packets would not wait behind the rest, but if they all
    /// kept to a busy link they would take it from them.
    #[inline]
    pub fn backlog(&self, port: PortId) -> u32 {
        self.outputs.get(port.index()).map_or(0, |output| output.backlog)
    }

    #[inline]
    pub fn push(&mut self, port: PortId, channel: Channel, ticket: Ticket, key: u64) {
        let node = Node { key, children: [NONE; 2] };
        if self.nodes.len() <= ticket as usize {
            self.nodes.resize(ticket as usize + 1, node);
        }
        self.nodes[ticket as usize] = node;
        let output = &mut self.outputs[port.index()];
        let root = &mut output.roots[channel.index()];
        *root = merge(&mut self.nodes, *root, ticket);
        output.waiting.set(channel, true);
        output.backlog += 1;
    }

    /// The first packet of a channel that has one, and its key.
    #[inline]
    pub fn first(&self, port: PortId, channel: Channel) -> (Ticket, u64) {
        let ticket = self.outputs[port.index()].roots[channel.index()];
        (ticket, self.nodes[ticket as usize].key)
    }

    #[inline]
    pub fn pop(&mut self, port: PortId, channel: Channel) -> Ticket {
        let output = &mut self.outputs[port.index()];
        let ticket = output.roots[channel.index()];
        let [left, right] = self.nodes[ticket as usize].children;
        output.roots[channel.index()] = merge(&mut self.nodes, left, right);
        output.waiting.set(channel, output.roots[channel.index()] != NONE);
        output.backlog -= 1;
        ticket
    }

    /// Which of the `open` channels, all of which have a packet, is to send: control, then each
    /// lane's granted and speculative packets, and among those the least key.
    #[inline]
    pub fn choose(&mut self, port: PortId, open: Channels) -> Option<Channel> {
        let of = |lane, mode| open & Class::Data(lane, mode).channels();
        let or = |first: Channels, second| if first.is_empty() { second } else { first };
        let mut tier = open & Class::Control.channels();
        if tier.is_empty() {
            let high = or(of(Lane::High, Mode::Granted), of(Lane::High, Mode::Speculative));
            let low = of(Lane::Low, Mode::Granted) | (open & Class::Broadcast.channels());
            let low = or(low, of(Lane::Low, Mode::Speculative));
            let run = &mut self.outputs[port.index()].high_run;
            let is_high = !high.is_empty() && (low.is_empty() || *run < HIGH_LANE_RUN);
            *run = if is_high { *run + u8::from(!low.is_empty()) } else { 0 };
            tier = if is_high { high } else { low };
        }
        let mut channels = tier.iter();
        let earlier = |a, b| if self.first(port, b).1 < self.first(port, a).1 { b } else { a };
        channels.next().map(|first| channels.fold(first, earlier))
    }
}

#[inline]
fn merge(nodes: &mut [Node], mut a: Ticket, mut b: Ticket) -> Ticket {
    let (mut root, mut parent) = (NONE, NONE);
    loop {
        if a == NONE || (b != NONE && nodes[b as usize].key < nodes[a as usize].key) {
            (a, b) = (b, a);
        }
        match parent {
            NONE => root = a,
            _ => nodes[parent as usize].children[0] = a,
        }
        if b == NONE {
            return root;
        }
        let children = &mut nodes[a as usize].children;
        (parent, a) = (a, children[1]);
        children[1] = children[0];
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use control::topology::Level;

    use super::*;

    const PORT: PortId = PortId::new(0);

    #[test]
    fn the_least_key_of_a_class_goes_first_whatever_its_level() {
        let (mut rng, mut queues, mut model) =
            (fastrand::Rng::with_seed(1), Queues::new(1), BTreeSet::new());
        for ticket in 0..5000 {
            let key = rng.u64(..);
            queues.push(PORT, Class::Control.at(Level(rng.u8(..3))), ticket, key);
            model.insert((key, ticket));
            while rng.u8(..5) < 2 {
                let channel = queues.choose(PORT, queues.waiting(PORT));
                let first = channel.map(|channel| queues.pop(PORT, channel));
                assert_eq!(first, model.pop_first().map(|(_, ticket)| ticket));
            }
        }
    }

    #[test]
    fn the_high_lane_goes_first_and_leaves_the_low_one_a_sixteenth() {
        let mut queues = Queues::new(1);
        let [low, high] = Lane::ALL.map(|lane| Class::Data(lane, Mode::Granted).at(Level(0)));
        queues.push(PORT, low, 0, 0);
        queues.push(PORT, high, 1, 1);
        let turns = (0..32).filter(|_| queues.choose(PORT, queues.waiting(PORT)) == Some(low));
        assert_eq!(turns.collect::<Vec<_>>(), [15, 31]);
    }
}
