//! What a tester's stations are to do.

use super::Destination;

/// How fast a station reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    /// As fast as it can.
    #[default]
    Unlimited,
    /// This many bytes a second. With zero it does not read at all.
    BytesPerSecond(u64),
}

/// Further addresses behind a station, which frames go through in turn.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Hosts {
    From(u32),
    To(u32),
}

#[derive(Clone, Debug)]
pub(super) struct Sender {
    pub station: usize,
    /// Frames go through each list in turn.
    pub destinations: Vec<Destination>,
    pub lens: Vec<usize>,
}

/// What the stations are to do. Those that it does not name send nothing and read all they can.
#[derive(Clone, Debug, Default)]
pub struct Load {
    pub(super) senders: Vec<Sender>,
    pub(super) paces: Vec<(usize, Pace)>,
    pub(super) window: Option<u64>,
    /// Frames each second, and in all, from each sender.
    pub(super) rate: Option<f64>,
    pub(super) frames: Option<u64>,
    /// A sender and its reader, with one frame on its way at a time. Only those are timed.
    pub(super) probe: Option<Sender>,
    pub(super) hosts: Option<Hosts>,
    pub(super) is_lean: bool,
    pub(super) is_bare: bool,
}

impl Load {
    /// Every station sends to every other in turn.
    pub fn all_to_all(stations: usize, len: usize) -> Self {
        (0..stations).fold(Self::default(), |load, sender| {
            load.send(
                sender,
                (1..stations).map(|step| Destination::Station((sender + step) % stations)),
                len,
            )
        })
    }

    /// Every other station sends to station 0, which reads at `pace`.
    pub fn incast(stations: usize, len: usize, pace: Pace) -> Self {
        (1..stations).fold(Self::default().read(0, pace), |load, sender| {
            load.send(sender, [Destination::Station(0)], len)
        })
    }

    /// `sender` sends frames of `len` bytes to `destinations` in turn, in place of what it did.
    #[must_use]
    pub fn send(
        mut self,
        sender: usize,
        destinations: impl IntoIterator<Item = Destination>,
        len: usize,
    ) -> Self {
        self.senders.retain(|other| other.station != sender);
        let destinations = destinations.into_iter().collect();
        self.senders.push(Sender { station: sender, destinations, lens: vec![len] });
        self
    }

    /// `reader` reads at `pace`, in place of its last.
    #[must_use]
    pub fn read(mut self, reader: usize, pace: Pace) -> Self {
        self.paces.push((reader, pace));
        self
    }

    /// Senders wait while this many frames are on their way.
    #[must_use]
    pub fn window(self, frames: u64) -> Self {
        Self { window: Some(frames), ..self }
    }

    /// For measuring a switch that may drop frames: readers go before senders, so that the tester
    /// loses nothing by itself. All frames have `lens` in turn, and `is_bare` ones no payload to check.
    pub(crate) fn lean(mut self, lens: &[usize], is_bare: bool) -> Self {
        self.senders.iter_mut().chain(&mut self.probe).for_each(|sender| sender.lens = lens.into());
        Self { is_lean: true, is_bare, ..self }
    }

    /// The senders share this many frames each second.
    #[must_use]
    pub fn at(self, rate: f64) -> Self {
        Self { rate: Some(rate / self.senders.len() as f64), ..self }
    }

    /// Each sender stops after this many.
    pub(crate) fn only(self, frames: u64) -> Self {
        Self { frames: Some(frames), ..self }
    }

    pub(crate) fn probe(self, station: usize, reader: usize, len: usize) -> Self {
        let destinations = vec![Destination::Station(reader)];
        Self { probe: Some(Sender { station, destinations, lens: vec![len] }), ..self }
    }

    pub(crate) fn hosts(self, hosts: Hosts) -> Self {
        Self { hosts: Some(hosts), is_bare: true, ..self }
    }
}
