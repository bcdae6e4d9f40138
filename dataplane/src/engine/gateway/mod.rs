//! Between a bridge and a carrier: each port of the bridge is an endpoint of the transport.
//!
//! To a port's adapter the gateway is one more crossbar, whose outputs are the other switches'
//! ports. It grants a VOQ while that VOQ's flow has room, so a slow remote port holds only what is
//! for itself.

mod directory;
mod load;
mod unload;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use control::{
    Cells, Grant, Instant, Lane, MAX_PORTS, PerPort, PortId, PortSet, PortSet64, Request,
};

use self::directory::Directory;
use crate::bridge::{Memory, Policy, RemotePorts};
use crate::carrier::Carrier;
use crate::crossbar::{
    AdapterConfig, BURST, Credit, Crossbar, Ingress, Mode, Permit, Train, WhenFull,
};
use crate::transport::Party;

/// The longest grant holds a large send.
const MAX_GRANT: usize = 256;
/// Frames that can cross in one pass without its allocating.
const USUAL_CROSSING: usize = 8192;

/// What one VOQ is owed.
#[derive(Clone, Copy, Debug, Default)]
struct Demand {
    requested: Cells,
    credit: Cells,
    /// Whether it has a grant that it has not answered with a train.
    is_granted: bool,
}

/// One receive queue.
struct Sender<F> {
    /// The port that it belongs to, and the one that it sends as, which for a member is its bond.
    owner: PortId,
    port: PortId,
    demand: Box<PerPort<[Demand; Lane::COUNT]>>,
    /// For each lane, the outputs whose VOQ is owed anything.
    waiting: [PortSet; Lane::COUNT],
    /// Frames for the carrier's tree, which had no room for them.
    for_all: VecDeque<(Lane, F)>,
}

/// A carrier, as the bridge's ports see it.
///
/// In each pass, between the carrier's frames in and its frames out, a driver calls
/// [`unload`](Self::unload), [`poll_permits`](Self::poll_permits) and [`load`](Self::load).
pub struct Gateway<F, C> {
    /// It has an endpoint for each port.
    pub carrier: C,
    memory: Arc<Memory>,
    directory: Directory,
    /// How many of the crossbar's numbers can be ports.
    ports: usize,
    /// By input, and those of them that are waiting for anything.
    senders: Vec<Sender<F>>,
    busy: PortSet64,
    /// What has crossed since the last load: each train with the number of its frames, and those.
    trains: Vec<(Train, usize)>,
    frames: Vec<F>,
    burst: Vec<F>,
}

/// The adapter that holds the frames of the receive queue `input` for other switches.
pub fn remote_adapter<F>(input: PortId, local: &AdapterConfig) -> Ingress<F> {
    Ingress::towards(PortSet::ALL, input, WhenFull::Pause, &local.for_remote_ports(MAX_PORTS))
}

impl<F, C: Carrier<F>> Gateway<F, C> {
    /// The most permits that can be on their way to one adapter: a grant and a credit for each VOQ.
    pub const MAX_PERMITS: usize = 2 * Lane::COUNT * MAX_PORTS;

    /// Each receive queue is taken for the port with its number, until [`set_port`](Self::set_port) says otherwise.
    pub fn new(carrier: C, memory: Arc<Memory>, local: &AdapterConfig) -> Self {
        memory.remote.has_tree.store(C::HAS_TREE, Ordering::Relaxed);
        let port = |input| PortId::new(if input < local.outputs { input } else { 0 });
        let sender = |input| Sender {
            owner: port(input),
            port: port(input),
            demand: Box::default(),
            waiting: Default::default(),
            for_all: VecDeque::with_capacity(if C::HAS_TREE { MAX_GRANT } else { 0 }),
        };
        let mut gateway = Self {
            carrier,
            memory,
            directory: Directory::new(),
            ports: local.outputs,
            senders: (0..local.ports - local.remote_inputs).map(sender).collect(),
            busy: PortSet64::EMPTY,
            trains: Vec::with_capacity(USUAL_CROSSING),
            frames: Vec::with_capacity(USUAL_CROSSING),
            burst: Vec::with_capacity(BURST),
        };
        gateway.exchange_news(Instant::default());
        gateway
    }

    /// Says which port the receive queue `input` belongs to.
    pub fn set_port(&mut self, input: PortId, port: PortId) {
        let sender = &mut self.senders[input.index()];
        if std::mem::replace(&mut sender.owner, port) != port {
            sender.port = port;
        }
    }

    /// Learns which ports are members of bonds.
    pub fn follow(&mut self, policy: &Policy) {
        self.senders.iter_mut().for_each(|sender| sender.port = policy.logical(sender.owner));
    }

    /// Frames that have left their adapters, and that the carrier does not have yet.
    pub fn queued(&self) -> usize {
        self.frames.len() + self.senders.iter().map(|sender| sender.for_all.len()).sum::<usize>()
    }

    /// Tells the bridges of the other switches' ports, and the other switches of this one's.
    #[inline]
    fn exchange_news(&mut self, now: Instant) {
        let remote = &self.memory.remote;
        for port in remote.flushed.get() {
            remote.flushed.take(port);
            if port.index() < self.ports {
                self.carrier.flush_stations(now, port);
            }
        }
        self.carrier
            .poll_remote_ports(|endpoint, state| self.directory.update(remote, endpoint, state));
    }

    /// Lets each VOQ send as much as its flow has room for.
    #[inline]
    pub fn poll_permits(&mut self, permits: &mut Vec<Permit>) {
        for input in self.busy {
            let Sender { port, demand, waiting, for_all, .. } = &mut self.senders[input.index()];
            for lane in Lane::ALL {
                for output in waiting[lane.index()] {
                    let flows = self
                        .directory
                        .members(output)
                        .iter()
                        .map(|&endpoint| Party { endpoint, lane });
                    let packets = match flows.map(|to| self.carrier.room(*port, to)).min() {
                        None if output == RemotePorts::TREE => {
                            if for_all.is_empty() {
                                BURST
                            } else {
                                0
                            }
                        }
                        room => room.unwrap_or(MAX_GRANT),
                    };
                    let Demand { requested, credit, is_granted } =
                        &mut demand[output][lane.index()];
                    if packets == 0 || *is_granted {
                        continue;
                    }
                    if *credit > Cells::ZERO {
                        permits.push(Permit::Credit(Credit {
                            input,
                            output,
                            cells: std::mem::take(credit),
                        }));
                    }
                    // A cell holds up to four frames. Where those become one train, a grant should fill a few.
                    let room =
                        if C::TAKES_TRAINS { packets.max(BURST) } else { (packets / 4).max(8) };
                    let cells = (*requested).min(Cells(room.min(MAX_GRANT) as u32));
                    if cells > Cells::ZERO {
                        (*requested, *is_granted) = (*requested - cells, true);
                        permits.push(Permit::Grant(Grant { input, output, lane, cells }));
                    }
                    waiting[lane.index()].set(output, *requested > Cells::ZERO);
                }
            }
            self.busy.set(
                input,
                !for_all.is_empty() || waiting.iter().any(|outputs| !outputs.is_empty()),
            );
        }
    }

    #[inline]
    fn demand(&mut self, input: PortId, output: PortId, lane: Lane) -> &mut Demand {
        let sender = &mut self.senders[input.index()];
        self.busy.insert(input);
        sender.waiting[lane.index()].insert(output);
        &mut sender.demand[output][lane.index()]
    }
}

impl<F, C: Carrier<F>> Crossbar<F> for Gateway<F, C> {
    #[inline]
    fn request(&mut self, Request { input, output, lane, cells }: Request) {
        self.demand(input, output, lane).requested += cells;
    }

    #[inline]
    fn cross(&mut self, train: Train, frames: impl Iterator<Item = F>) {
        let demand = self.demand(train.input, train.output, train.lane);
        match train.mode {
            Mode::Granted => demand.is_granted = false,
            Mode::Speculative => demand.credit += train.cells,
        }
        let before = self.frames.len();
        self.frames.extend(frames);
        self.trains.push((train, self.frames.len() - before));
    }
}
