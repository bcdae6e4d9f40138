//! A source route: the port by which a packet leaves each switch on its way.

use crate::PortId;

/// What kind of way a route takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Course {
    /// A shortest one.
    #[default]
    Minimal,
    /// By way of a third group of a dragonfly.
    Nonminimal,
    /// Round something that has failed.
    Detour,
    /// By a circuit.
    Optical,
}

impl Course {
    /// Every course, in the order of their discriminants.
    pub const ALL: [Self; 4] = [Self::Minimal, Self::Nonminimal, Self::Detour, Self::Optical];

    /// The course's name in metrics.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Minimal => "minimal",
            Self::Nonminimal => "nonminimal",
            Self::Detour => "detour",
            Self::Optical => "optical",
        }
    }
}

/// The links that are still to be taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    ports: [PortId; Self::MAX_LINKS],
    end: u8,
    taken: u8,
    /// What kind of way it is.
    pub course: Course,
}

impl Route {
    /// The longest route.
    pub const MAX_LINKS: usize = 32;

    /// The rest of one that has come over `taken` links, unless that is too long.
    pub fn resume(course: Course, taken: usize, ports: &[PortId]) -> Option<Self> {
        let mut route = Self { course, ..Self::default() };
        route.ports.get_mut(taken..taken + ports.len())?.copy_from_slice(ports);
        Some(Self { taken: taken as u8, end: (taken + ports.len()) as u8, ..route })
    }

    /// The links behind it.
    #[inline]
    pub fn taken(&self) -> usize {
        self.taken.into()
    }

    /// A port for each link ahead of it.
    #[inline]
    pub fn ahead(&self) -> &[PortId] {
        &self.ports[self.taken.into()..self.end.into()]
    }

    /// The port to leave by, unless it has arrived.
    #[inline]
    pub fn next_port(&self) -> Option<PortId> {
        (self.taken < self.end).then(|| self.ports[self.taken() % Self::MAX_LINKS])
    }

    /// Takes the next link, if there is one.
    #[inline]
    pub fn advance(&mut self) {
        self.taken += u8::from(self.taken < self.end);
    }

    #[inline]
    pub(crate) fn push(&mut self, port: usize) {
        self.ports[usize::from(self.end)] = PortId::new(port);
        self.end += 1;
    }

    /// With nothing ahead, to be written anew from here.
    #[inline]
    pub(crate) fn cut(self, course: Course) -> Self {
        Self { end: self.taken, course, ..self }
    }

    #[inline]
    pub(crate) fn with_next(mut self, port: PortId) -> Self {
        self.ports[self.taken()] = port;
        self
    }
}
