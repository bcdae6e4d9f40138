//! Copies of frames for an analyser. Its port must be lossy, so that it never holds what it watches.

use control::{PortId, PortSet};

use super::{Bridge, FrameStore, Parsed, Policy, rewrite};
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
    /// If there are any, only these VLANs are copied. They are in order.
    pub vlans: Vec<Vlan>,
    /// The analyser's port.
    pub to: PortId,
}

impl Mirror {
    /// Whether it copies its VLANs with a tag, whichever of this switch's ports they arrive by.
    fn is_for_all_ports(&self) -> bool {
        (self.received | self.sent).is_empty()
    }

    fn takes(&self, vlan: Vlan) -> bool {
        self.vlans.is_empty() || self.vlans.binary_search(&vlan).is_ok()
    }
}

impl Policy {
    /// Call it once all ports and bonds have been added.
    pub fn add_mirror(&mut self, mirror: Mirror) {
        let in_vlans = mirror
            .vlans
            .iter()
            .filter(|_| mirror.is_for_all_ports())
            .fold(PortSet::EMPTY, |all, &vlan| all | self.members(vlan).all);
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
        if !self.fits::<D>(&copy, to) {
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
            mirror.is_for_all_ports() && self.policy.members(vlan).all.contains(input)
        };
        for mirror in self.policy.mirrors.iter().filter(|mirror| {
            mirror.takes(vlan) && (mirror.received.contains(input) || is_in_vlan(mirror))
        }) {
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
        for mirror in self
            .policy
            .mirrors
            .iter()
            .filter(|mirror| mirror.sent.contains(output) && mirror.takes(parsed.metadata.vlan))
        {
            self.copy_to(mirror.to, store.share(frame), parsed, ingress, store);
        }
    }
}
