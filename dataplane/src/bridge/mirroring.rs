//! Copies of frames for an analyser. Its port must be lossy, so that it never holds what it watches.

use control::{PortId, PortSet};

use super::{Bridge, FrameStore, Parsed, Policy, longest_frame, rewrite};
use crate::crossbar::Ingress;
use crate::frame::DropReason;
use crate::frame::ethernet::Vlan;

/// What one analyser is shown.
#[derive(Clone, Debug, Default)]
pub struct Mirror {
    /// The ports whose frames are copied as they arrive.
    pub received: PortSet,
    /// Those whose frames are copied as they will leave.
    pub sent: PortSet,
    /// The VLANs whose frames are copied with a tag, whichever of this switch's ports they arrive by. They are in order.
    pub vlans: Vec<Vlan>,
    /// The analyser's port.
    pub to: PortId,
}

impl Policy {
    /// Call it once all ports and bonds have been added.
    pub fn add_mirror(&mut self, mirror: Mirror) {
        let in_vlans =
            mirror.vlans.iter().fold(PortSet::EMPTY, |all, &vlan| all | self.members(vlan).all);
        self.mirrored_inputs =
            self.mirrored_inputs | mirror.received | in_vlans.without(self.uplink);
        self.mirrored_outputs = mirror
            .sent
            .into_iter()
            .flat_map(|port| [port, self.logical(port)])
            .chain(self.mirrored_outputs)
            .collect();
        self.mirrors.push(mirror);
    }
}

impl Bridge {
    fn copy_to<D: FrameStore>(
        &self,
        to: PortId,
        copy: D::Frame,
        parsed: &Parsed,
        ingress: &mut Ingress<D::Frame>,
        store: &mut D,
    ) {
        let len = copy.as_ref().len();
        store.ledger()[parsed.metadata.input].flood_copies += 1;
        if longest_frame::<D>(&copy) > self.policy.rules[to].max_frame {
            store.discard(to, DropReason::OutputMtu, copy.as_ref());
        } else if let Err(copy) = ingress.enqueue_copy(to, parsed.metadata.lane, copy, len) {
            store.discard(to, DropReason::SlowReader, copy.as_ref());
        }
    }

    #[cold]
    pub(super) fn mirror_received<D: FrameStore>(
        &self,
        frame: &D::Frame,
        parsed: &Parsed,
        ingress: &mut Ingress<D::Frame>,
        store: &mut D,
    ) {
        let (input, vlan) = (parsed.metadata.input, parsed.metadata.vlan);
        let is_in_vlan = |mirror: &Mirror| {
            mirror.vlans.binary_search(&vlan).is_ok()
                && self.policy.members(vlan).all.contains(input)
        };
        for mirror in self
            .policy
            .mirrors
            .iter()
            .filter(|mirror| mirror.received.contains(input) || is_in_vlan(mirror))
        {
            let mut copy = store.share(frame);
            // Without a buffer for the tag, the copy goes as it is.
            _ = is_in_vlan(mirror) && rewrite::retag(store, &mut copy, &parsed.header, vlan, true);
            self.copy_to(mirror.to, copy, parsed, ingress, store);
        }
    }

    /// `frame` is as it will leave by `output`.
    #[cold]
    pub(super) fn mirror_sent<D: FrameStore>(
        &self,
        frame: &D::Frame,
        parsed: &Parsed,
        output: PortId,
        ingress: &mut Ingress<D::Frame>,
        store: &mut D,
    ) {
        for mirror in self.policy.mirrors.iter().filter(|mirror| mirror.sent.contains(output)) {
            self.copy_to(mirror.to, store.share(frame), parsed, ingress, store);
        }
    }
}
