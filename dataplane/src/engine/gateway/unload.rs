//! From the packets that have landed into the local crossbar.

use arrayvec::ArrayVec;
use bytes::Buf;
use control::PortId;

use super::Gateway;
use super::load::SHORT_FRAME;
use crate::bridge::Origin;
use crate::carrier::Carrier;
use crate::crossbar::{BURST, CargoStore};
use crate::engine::RemoteInputs;
use crate::frame::DropReason;
use crate::frame::offload::LargeSend;
use crate::transport::{Contents, Delivery, Party};

/// What one port may be brought in a pass. One that drops its excess gets no more than a local sender
/// would bring, because nothing else keeps a burst from overflowing its VOQ.
const BYTES_PER_PASS: usize = 64 << 10;
const LOSSY_BYTES_PER_PASS: usize = 8 << 10;

/// The frames of a train, unless it breaks the format.
#[inline]
fn split_train(mut train: &[u8]) -> Option<ArrayVec<&[u8], BURST>> {
    let mut frames = ArrayVec::new();
    while !train.is_empty() {
        let len = Some(train.try_get_u16().ok()?.into()).filter(|&len| len <= SHORT_FRAME)?;
        frames.try_push(train.split_off(..len)?).ok()?;
    }
    Some(frames)
}

impl<F: AsRef<[u8]>, C: Carrier<F>> Gateway<F, C> {
    /// Forwards what has landed, as far as the crossbar has room for it, and says whether there was any.
    #[inline]
    pub fn unload<S: CargoStore<Frame = F>>(&mut self, remote: RemoteInputs<S>) -> bool {
        let RemoteInputs { now, port: uplink, inputs, touched, stalled, bridge, store } = remote;
        self.exchange_news(now);
        let (count, mut has_moved) = (inputs.len(), false);
        for port in self.carrier.landed_ports() {
            let mut allowance =
                if inputs[0].is_lossy(port) { LOSSY_BYTES_PER_PASS } else { BYTES_PER_PASS };
            while allowance > 0
                && let Some(delivery) =
                    self.carrier.receive(now, port, |Party { endpoint, lane }| {
                        let input = &mut inputs[self.directory.input_of(endpoint, count)];
                        bridge
                            .policy
                            .queues_of(port)
                            .iter()
                            .all(|&queue| input.has_room_for_burst(now, stalled, queue, lane))
                    })
            {
                let Delivery { from, contents, len, .. } = delivery;
                (allowance, has_moved) = (allowance.saturating_sub(len.into()), true);
                // The bridge has flooded its own broadcast to this switch's ports already.
                if self.carrier.is_own(from) {
                    continue;
                }
                if let Err(reason) = unpack(delivery, port, store, &mut self.burst) {
                    let account = &mut store.ledger()[uplink];
                    account.rx_frames += contents.frames() as u64;
                    account.record_drops(reason, contents.frames());
                }
                store.note_landed(uplink, &self.burst);
                let input = self.directory.input_of(from, count);
                let origin = Origin::Endpoint(from, (contents == Contents::Copy).then_some(port));
                bridge.forward_burst(now, &mut self.burst, origin, &mut inputs[input], store, drop);
                touched.insert(PortId::new(input));
            }
        }
        has_moved
    }
}

/// Fills the empty `burst` with the frames of a packet for `port`.
#[inline]
fn unpack<S: CargoStore>(
    Delivery { cargo, contents, .. }: Delivery<S::Frame>,
    port: PortId,
    store: &S,
    burst: &mut Vec<S::Frame>,
) -> Result<(), DropReason> {
    if let Contents::Train(_) = contents {
        let frames = split_train(cargo.as_ref()).ok_or(DropReason::Malformed)?;
        return store
            .allocate_frames(port, &frames, burst)
            .then_some(())
            .ok_or(DropReason::QueueFull);
    }
    // No device is told of offloads that only another switch has checked.
    if S::segment_size(&cargo).is_some_and(|size| !LargeSend::is_sound(cargo.as_ref(), size)) {
        return Err(DropReason::Malformed);
    }
    burst.push(cargo);
    Ok(())
}
