//! Authentication and encryption between two ends that share a key.
//!
//! The ends agree on fresh session keys with the handshake `Noise_NNpsk0_25519_AESGCM_SHA256`, and
//! then seal each frame in place with AES-256-GCM. One end leads: it starts every handshake. The
//! other asks it to by sending a first message of its own, so two handshakes never cross.
//!
//! A handshake allocates, and takes its random numbers from the system. Sealing does neither.

use std::fmt;
use std::time::Duration;

use arrayvec::ArrayVec;
use control::Instant;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, Tag, UnboundKey};
use snow::HandshakeState;

/// What sealing adds to a frame: the session and the frame's number in it, and then the tag.
pub const TRAILER: usize = size_of::<u64>() + TAG;
/// For how long a session outlasts the key that it was made with.
pub const KEY_GRACE: Duration = Duration::from_secs(600);

const PATTERN: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
const TAG: usize = 16;
/// The rest of that word names the session.
const COUNTER_BITS: u32 = 40;
/// A session is replaced at this age or after this many frames, far within the limits of AES-GCM.
const REKEY_AFTER: (Duration, u64) = (Duration::from_secs(120), 1 << 28);
/// For how long the frames of a session that has been replaced are still read.
const OVERLAP: Duration = Duration::from_secs(5);
/// The wait for an answer doubles from the first to the second.
const RETRY: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];
/// Each answer costs a key exchange, so recorded messages must not be able to ask for many.
const ANSWER_GAP: Duration = Duration::from_millis(5);
/// How far a frame may be overtaken, in words of a bit for each frame.
const WINDOW_WORDS: usize = 128;
const INITIATION: u8 = 1;
const RESPONSE: u8 = 2;

/// A type, the number of the attempt, and the Noise message.
pub type Handshake = ArrayVec<u8, 80>;

/// What all switches of a fabric or a network share.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(pub [u8; 32]);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Key")
    }
}

/// Why a frame was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsealed {
    /// It is a handshake that was not made with this key.
    WrongKey,
    /// It is forged or damaged, or of a session that is not known.
    Unauthentic,
    /// It has come before, or is too late to tell.
    Replayed,
}

/// The numbers of the frames that have been read, kept as in RFC 6479.
#[derive(Debug)]
struct ReplayWindow {
    highest: u64,
    seen: [u64; WINDOW_WORDS],
}

impl ReplayWindow {
    /// Says whether `number` is new, and notes it.
    fn admit(&mut self, number: u64) -> bool {
        let ([word, top], words) = ([number, self.highest].map(|it| it / 64), WINDOW_WORDS as u64);
        if word + words <= top {
            return false;
        }
        (top + 1..=word.min(top + words)).for_each(|new| self.seen[(new % words) as usize] = 0);
        self.highest = self.highest.max(number);
        let (seen, bit) = (&mut self.seen[(word % words) as usize], 1 << (number % 64));
        std::mem::replace(seen, *seen | bit) & bit == 0
    }
}

#[derive(Debug)]
struct Session {
    id: u64,
    sending: LessSafeKey,
    receiving: LessSafeKey,
    /// The leader's attempt that made it.
    attempt: u64,
    sent: u64,
    window: ReplayWindow,
    began: Instant,
    heard_at: Instant,
    /// It has an end once it or its key has been replaced.
    ends_at: Option<Instant>,
}

impl Session {
    fn new(now: Instant, attempt: u64, mut handshake: HandshakeState) -> Box<Self> {
        let hash = u64::from_be_bytes(
            *handshake.get_handshake_hash().first_chunk().expect("a hash is longer"),
        );
        let (first, second) = handshake.dangerously_get_raw_split();
        let keys = if handshake.is_initiator() { [first, second] } else { [second, first] };
        let [sending, receiving] = keys.map(|key| {
            LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).expect("it has 32 bytes"))
        });
        let window = ReplayWindow { highest: 0, seen: [0; _] };
        let (id, began, heard_at) = (hash >> COUNTER_BITS, now, now);
        Box::new(Self {
            id,
            sending,
            receiving,
            attempt,
            sent: 0,
            window,
            began,
            heard_at,
            ends_at: None,
        })
    }

    fn end_by(&mut self, time: Instant) {
        self.ends_at = Some(self.ends_at.map_or(time, |earlier| earlier.min(time)));
    }
}

/// As Noise writes it for AES-GCM.
fn nonce(number: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[4..].copy_from_slice(&number.to_be_bytes());
    Nonce::assume_unique_for_key(bytes)
}

/// One end's sessions with the other.
#[derive(Debug)]
pub struct Tunnel {
    key: Key,
    /// This end's identity, and the other's.
    ends: [u64; 2],
    patience: Duration,
    /// The session that it sends in, the one before, and one that it has agreed to and not heard yet.
    current: Option<Box<Session>>,
    previous: Option<Box<Session>>,
    pending: Option<Box<Session>>,
    /// Counts up from a random number. The other end's last one tells a replay from a new attempt.
    attempt: u64,
    their_attempt: u64,
    handshake: Option<Box<HandshakeState>>,
    is_asked: bool,
    retry_at: Instant,
    retry_after: Duration,
    answer_at: Instant,
    response: Option<Handshake>,
}

impl Tunnel {
    /// `ends` are this end's identity and the other's, which differ. It asks for a new session when it has
    /// heard nothing for `patience`. `seed` must differ from one start to the next.
    pub fn new(key: Key, ends: [u64; 2], patience: Duration, seed: u64) -> Self {
        let (
            current,
            previous,
            pending,
            their_attempt,
            handshake,
            is_asked,
            retry_at,
            answer_at,
            response,
        ) = Default::default();
        let (attempt, retry_after) = (seed, RETRY[0]);
        Self {
            key,
            ends,
            patience,
            current,
            previous,
            pending,
            attempt,
            their_attempt,
            handshake,
            is_asked,
            retry_at,
            retry_after,
            answer_at,
            response,
        }
    }

    /// Its session goes on until the other end has the new key too, or for [`KEY_GRACE`].
    pub fn change_key(&mut self, now: Instant, key: &Key) {
        if std::mem::replace(&mut self.key, key.clone()) != *key {
            let sessions = [&mut self.current, &mut self.previous, &mut self.pending];
            sessions.into_iter().flatten().for_each(|session| session.end_by(now + KEY_GRACE));
            (self.handshake, self.retry_at, self.retry_after) = (None, now, RETRY[0]);
        }
    }

    fn leads(&self) -> bool {
        self.ends[0] < self.ends[1]
    }

    /// Both identities are in the prologue, so that a message cannot be sent back or to a third end.
    fn begin(&self, is_initiator: bool, attempt: u64) -> HandshakeState {
        let [own, other] = self.ends;
        let words = if is_initiator { [own, other, attempt] } else { [other, own, attempt] };
        let prologue = [&b"osmosis 2"[..], words.map(u64::to_be_bytes).as_flattened()].concat();
        let builder = snow::Builder::new(PATTERN.parse().expect("the pattern is valid"));
        let builder = builder.psk(0, &self.key.0).and_then(|builder| builder.prologue(&prologue));
        builder
            .and_then(|it| if is_initiator { it.build_initiator() } else { it.build_responder() })
            .expect("the pattern has all that it needs")
    }

    fn write(state: &mut HandshakeState, kind: u8, attempt: u64) -> Handshake {
        let mut noise = [0; 64];
        let len = state.write_message(&[], &mut noise).expect("the system gives random numbers");
        [kind].into_iter().chain(attempt.to_be_bytes()).chain(noise.into_iter().take(len)).collect()
    }

    /// The handshake message that is due, if any.
    #[inline]
    pub fn poll_handshake(&mut self, now: Instant) -> Option<Handshake> {
        if now < self.retry_at || self.response.is_some() {
            return self.response.take();
        }
        self.initiate(now)
    }

    #[cold]
    fn initiate(&mut self, now: Instant) -> Option<Handshake> {
        for session in [&mut self.current, &mut self.previous, &mut self.pending] {
            session.take_if(|session| session.ends_at.is_some_and(|end| end <= now));
        }
        let is_good = self.current.as_ref().is_some_and(|session| {
            let is_worn = now.since(session.began) > REKEY_AFTER.0 || session.sent > REKEY_AFTER.1;
            !is_worn && session.ends_at.is_none() && now.since(session.heard_at) <= self.patience
        });
        if is_good && !self.is_asked {
            (self.retry_at, self.retry_after) = (now + RETRY[0], RETRY[0]);
            return None;
        }
        (self.retry_at, self.retry_after) =
            (now + self.retry_after, (2 * self.retry_after).min(RETRY[1]));
        (self.attempt, self.is_asked) = (self.attempt.wrapping_add(1), false);
        let mut state = self.begin(true, self.attempt);
        let message = Self::write(&mut state, INITIATION, self.attempt);
        self.handshake = self.leads().then(|| state.into());
        Some(message)
    }

    /// Says whether the message has opened a session, and so cannot have been a replay.
    #[cold]
    pub fn handle_handshake(&mut self, now: Instant, message: &[u8]) -> Result<bool, Unsealed> {
        let (&[kind, ref attempt @ ..], noise) =
            message.split_first_chunk::<9>().ok_or(Unsealed::Unauthentic)?;
        let attempt = u64::from_be_bytes(*attempt);
        if kind == RESPONSE {
            let state = self
                .handshake
                .as_mut()
                .filter(|_| attempt == self.attempt)
                .ok_or(Unsealed::Replayed)?;
            state.read_message(noise, &mut []).map_err(|_| Unsealed::Unauthentic)?;
            let state = self.handshake.take().expect("it has just been read");
            self.adopt(now, Session::new(now, attempt, *state));
            return Ok(true);
        } else if kind != INITIATION {
            return Err(Unsealed::Unauthentic);
        }
        let mut state = self.begin(false, attempt);
        state.read_message(noise, &mut []).map_err(|_| Unsealed::WrongKey)?;
        // While the leader is heard, it has not restarted, so an attempt that does not follow its last is of an earlier run.
        let is_of_another_run = !self.leads()
            && self.current.as_ref().is_some_and(|session| {
                now.since(session.heard_at) <= self.patience
                    && attempt.wrapping_sub(session.attempt) > u32::MAX.into()
            });
        if is_of_another_run
            || self.their_attempt.wrapping_sub(attempt) <= u32::MAX.into()
            || now < self.answer_at
        {
            return Err(Unsealed::Replayed);
        }
        (self.their_attempt, self.answer_at) = (attempt, now + ANSWER_GAP);
        if self.leads() {
            (self.is_asked, self.retry_at) = (true, self.retry_at.min(now));
        } else {
            self.response = Some(Self::write(&mut state, RESPONSE, attempt));
            self.pending = Some(Session::new(now, attempt, state));
            // The leader's first frame in the new session may be a hello away.
            self.retry_at = self.retry_at.max(now + self.patience);
        }
        Ok(false)
    }

    fn adopt(&mut self, now: Instant, session: Box<Session>) {
        self.previous = self.current.replace(session);
        self.previous.iter_mut().for_each(|previous| previous.end_by(now + OVERLAP));
    }

    /// Encrypts `frame` from the end of its first `clear` bytes up to its [`TRAILER`], and writes that.
    /// Returns false if there is no session yet, and the frame must then not be sent.
    #[inline]
    #[must_use]
    pub fn seal(&mut self, frame: &mut [u8], clear: usize) -> bool {
        let Some(session) = self.current.as_mut().filter(|it| it.sent >> COUNTER_BITS == 0) else {
            return false;
        };
        let (covered, trailer) = frame.split_at_mut(frame.len() - TRAILER);
        let ((header, body), number) = (covered.split_at_mut(clear), session.sent);
        session.sent += 1;
        let tag =
            session.sending.seal_in_place_separate_tag(nonce(number), Aad::from(header), body);
        let (place, end) = trailer.split_at_mut(TRAILER - TAG);
        place.copy_from_slice(&(session.id << COUNTER_BITS | number).to_be_bytes());
        tag.map(|tag| end.copy_from_slice(tag.as_ref())).is_ok()
    }

    /// Undoes [`seal`](Self::seal), unless it refuses the frame.
    #[inline]
    pub fn open(&mut self, now: Instant, frame: &mut [u8], clear: usize) -> Result<(), Unsealed> {
        let (rest, &mut tag) = frame.split_last_chunk_mut::<TAG>().ok_or(Unsealed::Unauthentic)?;
        let (covered, &mut place) = rest.split_last_chunk_mut().ok_or(Unsealed::Unauthentic)?;
        let (header, body) = covered.split_at_mut_checked(clear).ok_or(Unsealed::Unauthentic)?;
        let place = u64::from_be_bytes(place);
        let (id, number) = (place >> COUNTER_BITS, place % (1 << COUNTER_BITS));
        let sessions = [&mut self.current, &mut self.previous, &mut self.pending];
        let session = sessions
            .into_iter()
            .flatten()
            .find(|session| session.id == id)
            .ok_or(Unsealed::Unauthentic)?;
        let opened = session.receiving.open_in_place_separate_tag(
            nonce(number),
            Aad::from(header),
            Tag::from(tag),
            body,
            0..,
        );
        opened.map_err(|_| Unsealed::Unauthentic)?;
        if !session.window.admit(number) {
            return Err(Unsealed::Replayed);
        }
        session.heard_at = now;
        if let Some(confirmed) = self.pending.take_if(|session| session.id == id) {
            self.adopt(now, confirmed);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handshake_of_another_run_is_a_replay_until_the_leader_falls_silent() {
        let patience = Duration::from_millis(100);
        let start = |ends, seed: u64| Tunnel::new(Key([1; 32]), ends, patience, seed << 40);
        let (mut leader, mut follower, now) =
            (start([1, 2], 1), start([2, 1], 2), Instant::default());
        follower.handle_handshake(now, &leader.poll_handshake(now).unwrap()).unwrap();
        leader.handle_handshake(now, &follower.poll_handshake(now).unwrap()).unwrap();
        let mut frame = [0; 2 * TRAILER];
        assert!(leader.seal(&mut frame, 0));
        follower.open(now, &mut frame, 0).unwrap();

        let other = start([1, 2], 3).poll_handshake(now).unwrap();
        assert_eq!(follower.handle_handshake(now + patience, &other), Err(Unsealed::Replayed));
        assert_eq!(follower.handle_handshake(now + 2 * patience, &other), Ok(false));
    }
}
