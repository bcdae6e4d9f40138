//! The switch's side of an endpoint, as Elan was of a Quadrics node. It believes nothing that its
//! process says about itself, and allocates nothing after it is made.

use std::collections::VecDeque;

use crate::combiner::Combiner;
use crate::wire::{self, Body, Envelope, Message, Sender};
use crate::{Address, Failure, JobId, Terms};

/// Answers that wait to be sent. Whoever gets none asks again.
const MAX_ANSWERS: usize = 1024;
/// Strangers get few of those places, so that they cannot make a process seem dead to its own job.
const MAX_REFUSALS: usize = 64;

/// The process that an adapter serves.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// What it was told.
    pub terms: Terms,
    /// The only job that it can reach.
    pub job: JobId,
}

/// What becomes of a frame that has come for an adapter's port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It goes into the process's ring.
    Deliver,
    /// The adapter has dealt with it.
    Consumed,
    /// The same, by telling its sender that it asks in vain.
    Declined(Failure),
    /// It is dropped.
    Refused(Failure),
}

/// The adapter of one port.
pub struct Adapter {
    /// `None` while it has no process.
    pub identity: Option<Identity>,
    answers: VecDeque<(Envelope, Message)>,
    combiner: Combiner,
}

impl Adapter {
    /// The most memory that one takes.
    pub const BYTES: usize = Combiner::BYTES + MAX_ANSWERS * size_of::<(Envelope, Message)>();

    /// It has combined nothing yet.
    pub fn new(identity: Option<Identity>) -> Self {
        Self { identity, answers: VecDeque::with_capacity(MAX_ANSWERS), combiner: Combiner::new() }
    }

    /// Makes a private copy of a frame from the process fit to be forwarded, or refuses it as malformed.
    /// If the frame refuses another process a remote access, this returns why.
    pub fn admit(&self, frame: &mut [u8]) -> Result<Option<Failure>, Failure> {
        let (Identity { terms, job }, (Envelope { to, .. }, message, _)) =
            self.identity.zip(wire::parse(frame)).ok_or(Failure::Malformed)?;
        let denial = match message {
            _ if frame.len() > terms.max_frame() || to.station[0] & 3 != 2 => {
                return Err(Failure::Malformed);
            }
            Message::Alive { .. } | Message::Result { .. } => return Err(Failure::Malformed),
            Message::Stream {
                body:
                    Body::Done { outcome: Err(why), .. } | Body::Denied { why, is_first: true, .. },
                ..
            } => Some(why),
            _ => None,
        };
        Envelope { to, from: terms.name.address, job }.write(frame);
        Ok(denial.filter(|why| matches!(why, Failure::WrongKey | Failure::OutOfBounds)))
    }

    /// Judges a frame for its port. `has_read_all` says whether the process's ring is empty.
    pub fn handle_frame(&mut self, frame: &[u8], has_read_all: impl FnOnce() -> bool) -> Verdict {
        let Some((Envelope { to, from, job }, message, payload)) = wire::parse(frame) else {
            return Verdict::Refused(Failure::Malformed);
        };
        let mut answer = |limit, message| {
            if self.answers.len() < limit {
                self.answers.push_back((Envelope { to: from, from: to, job }, message));
            }
        };
        let own =
            self.identity.filter(|own| own.terms.name.address == to).ok_or(Failure::Unreachable);
        let own = own.and_then(|own| if own.job == job { Ok(own) } else { Err(Failure::OtherJob) });
        match (own, message) {
            // An answer is never answered, or two adapters could go on for ever.
            (
                Err(Failure::Unreachable),
                Message::Alive { .. }
                | Message::Gone(_)
                | Message::Stream { body: Body::Credit, .. },
            ) => Verdict::Consumed,
            (Err(why), Message::Alive { .. } | Message::Gone(_)) => Verdict::Refused(why),
            (Err(why), message) => {
                answer(MAX_REFUSALS, Message::Gone(why));
                if matches!(message, Message::Probe { .. }) {
                    Verdict::Declined(why)
                } else {
                    Verdict::Refused(why)
                }
            }
            (Ok(own), Message::Probe { sent }) => {
                // Probes must not pile up in the ring of a process that has stopped.
                let checked = Some(sent).filter(|_| has_read_all());
                answer(MAX_ANSWERS, Message::Alive { window: own.terms.window, checked });
                if checked.is_some() { Verdict::Deliver } else { Verdict::Consumed }
            }
            (Ok(_), Message::Contribution(contribution)) => {
                match self.combiner.handle_contribution(from, contribution, payload) {
                    true => Verdict::Consumed,
                    false => Verdict::Refused(Failure::Malformed),
                }
            }
            (Ok(_), Message::Result { step, is_for_combiner: true, is_sound }) => {
                self.combiner.handle_result(from, step, is_sound, payload);
                Verdict::Consumed
            }
            (Ok(_), _) => Verdict::Deliver,
        }
    }

    /// Whether it has nothing of its own to send.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.answers.is_empty() && (self.identity.is_none() || self.combiner.is_idle())
    }

    /// Hands `send` its own frames, until that has no room.
    pub fn poll(&mut self, mut send: impl Sender) {
        if let Some(Identity { terms, job }) = self.identity {
            let envelope = |to: Address| Envelope { to, from: terms.name.address, job };
            self.combiner
                .poll(|to, message, payload| envelope(to).send(message, payload, &mut send));
        }
        while self
            .answers
            .pop_front_if(|(envelope, message)| envelope.send(*message, &[], &mut send))
            .is_some()
        {}
    }

    /// The steps of collectives that it has combined.
    pub fn combined_steps(&self) -> u64 {
        self.combiner.steps
    }
}
