//! From the trains that have left the adapters to the transport's packets.

use bytes::BufMut;
use control::topology::Endpoint;
use control::{Instant, PortId};

use super::Gateway;
use crate::bridge::{Bridge, RemotePorts};
use crate::carrier::Carrier;
use crate::crossbar::{BURST, CargoStore, Train};
use crate::frame::DropReason;
use crate::transport::{Contents, Party};

/// Frames of up to this length are packed into one buffer. For them a copy costs less than a packet would.
pub(super) const SHORT_FRAME: usize = 512;
/// What every packet buffer holds.
const TRAIN_BYTES: usize = 2048;

/// The start of a frame, as far as it decides where the frame goes: its destination, and any tag.
#[inline(always)]
fn heading(frame: &[u8]) -> Option<(&[u8; 6], &[u8; 4])> {
    Some((frame.first_chunk()?, frame.get(12..)?.first_chunk()?))
}

/// How many of the first `frames` can be one train for `to`, and that train's length.
#[inline]
fn measure_train(frames: &[impl AsRef<[u8]>], to: Endpoint, bridge: &Bridge) -> (usize, usize) {
    let (first, mut bytes) = (heading(frames[0].as_ref()), 0);
    let fitting = frames.iter().take(BURST).map(AsRef::as_ref).take_while(|frame| {
        let more = Contents::PREFIX + frame.len();
        let joins = frame.len() <= SHORT_FRAME
            && bytes + more <= TRAIN_BYTES
            && ((first.is_some() && heading(frame) == first)
                || bridge.endpoint_of(frame) == Some(to));
        bytes += if joins { more } else { 0 };
        joins
    });
    (fitting.count(), bytes)
}

impl<F: AsRef<[u8]>, C: Carrier<F>> Gateway<F, C> {
    /// Gives the carrier the frames that have crossed. Drops and further copies are counted at `uplink`.
    #[inline]
    pub fn load<S: CargoStore<Frame = F>>(
        &mut self,
        now: Instant,
        uplink: PortId,
        bridge: &Bridge,
        store: &mut S,
    ) {
        let (carrier, mut frames) = (&mut self.carrier, self.frames.drain(..));
        for (Train { input, output, lane, .. }, count) in self.trains.drain(..) {
            let (sender, members, after) = (
                &mut self.senders[input.index()],
                self.directory.members(output),
                frames.len() - count,
            );
            if output == RemotePorts::TREE {
                self.busy.insert(input);
                sender.for_all.extend(frames.by_ref().take(count).map(|frame| (lane, frame)));
            }
            while let waiting @ [first, ..] = &frames.as_slice()[..frames.len() - after] {
                // A VOQ does not record which of its frames are flooded copies, but the table shows it.
                let known = bridge
                    .endpoint_of(first.as_ref())
                    .filter(|endpoint| members.contains(endpoint));
                if let Some(endpoint) = known.filter(|_| C::TAKES_TRAINS)
                    && let (count @ 2.., bytes) = measure_train(waiting, endpoint, bridge)
                    && let Some(mut train) = store.allocate_cargo(None, bytes, None)
                {
                    let mut out = S::bytes_mut(&mut train);
                    for frame in waiting[..count].iter().map(F::as_ref) {
                        out.put_u16(frame.len() as u16);
                        out.put_slice(frame);
                    }
                    S::free_all(frames.by_ref().take(count));
                    carrier.send(
                        now,
                        sender.port,
                        Party { endpoint, lane },
                        train,
                        Contents::Train(count as u8),
                    );
                    continue;
                }
                let frame = frames.next().expect("it has just been read");
                match (known, members.len().checked_sub(1)) {
                    (Some(endpoint), _) => carrier.send(
                        now,
                        sender.port,
                        Party { endpoint, lane },
                        frame,
                        Contents::Frame,
                    ),
                    (None, None) => store.discard(uplink, DropReason::PortDown, frame.as_ref()),
                    (None, Some(further)) => {
                        store.ledger()[uplink].flood_copies += further as u64;
                        for &endpoint in members {
                            carrier.send(
                                now,
                                sender.port,
                                Party { endpoint, lane },
                                S::share_cargo(&frame),
                                Contents::Copy,
                            );
                        }
                    }
                }
            }
        }
        for input in self.busy.into_iter().filter(|_| C::HAS_TREE) {
            let sender = &mut self.senders[input.index()];
            while let Some((lane, frame)) = sender.for_all.pop_front() {
                if let Err(frame) = carrier.send_to_all(now, sender.port, lane, frame) {
                    sender.for_all.push_front((lane, frame));
                    break;
                }
            }
        }
    }
}
