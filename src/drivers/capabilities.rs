//! What each of DPDK's drivers really does, as read in the source of DPDK 22.11.
//!
//! No other module names a NIC's driver. `docs/nics.md` has the same table for users.

use std::ffi::CStr;

use dataplane::crossbar::flow_control::FlowControl;
use dataplane::frame::ethernet::MIN_FRAME;
use serde::{Deserialize, Serialize};

use crate::config::Device;

/// How a port really makes its sender wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum HoldsBy {
    /// It is left unread, and the sender finds a shared ring full.
    Ring,
    /// The protocol on it lets the sender send only what there is room for.
    Backpressure,
    /// The switch sends PAUSE.
    Pause,
    /// The switch sends PFC.
    Pfc,
    /// It is left unread, and the NIC sends PAUSE when its own buffer fills.
    NicPause,
    /// It cannot, so it is always read.
    #[default]
    Nothing,
}

/// What becomes of the PAUSE and PFC frames that the switch writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PauseFrames {
    ReachTheWire,
    /// A filter in the NIC discards them.
    AreDropped,
    /// They are sent in case someone obeys, and nothing is promised.
    GoAnywhere,
}

/// What a device's own flow control can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mac {
    /// Its driver has no call for it.
    Absent,
    /// It can be set, but a full receive ring drops frames and pauses nobody.
    DropsAtTheRing,
    /// A full receive ring fills the NIC's buffer, and it sends PAUSE.
    PausesAtTheRing,
}

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// Whether the sender finds the device full when it is not read.
    pub is_ring: bool,
    pub pause_frames: PauseFrames,
    pub mac: Mac,
    /// Whether its receive interrupt can be switched on and off without delaying frames.
    pub has_rx_interrupt: bool,
    pub has_link_interrupt: bool,
    /// Whether a reset may show only as a link that goes and comes back.
    pub hides_resets: bool,
    /// Whether it may carry only frames to and from its own address, whatever its driver answers.
    pub may_filter_addresses: bool,
    /// Whether the kernel drives it too, and has its MTU and its flow control.
    pub shares_interface: bool,
    /// Shorter frames are padded. Some NICs stop sending for good at one of under 17 bytes.
    pub min_frame: usize,
    /// The extended statistic of frames that it took without a link.
    pub link_down_counter: Option<&'static CStr>,
}

/// For a driver that nobody has read.
pub const CAUTIOUS: Capabilities = Capabilities {
    is_ring: false,
    pause_frames: PauseFrames::GoAnywhere,
    mac: Mac::Absent,
    has_rx_interrupt: false,
    has_link_interrupt: false,
    hides_resets: false,
    may_filter_addresses: true,
    shares_interface: false,
    min_frame: MIN_FRAME,
    link_down_counter: None,
};

/// A device of the kernel's, which drops what is left unread.
pub const KERNEL: Capabilities =
    Capabilities { may_filter_addresses: false, min_frame: 0, ..CAUTIOUS };
pub const RING: Capabilities =
    Capabilities { is_ring: true, pause_frames: PauseFrames::ReachTheWire, ..KERNEL };
/// What lies beyond it is a hypervisor's business.
const PARAVIRTUAL: Capabilities = Capabilities {
    has_rx_interrupt: true,
    has_link_interrupt: true,
    may_filter_addresses: false,
    ..CAUTIOUS
};
const VIRTUAL_FUNCTION: Capabilities = Capabilities { has_rx_interrupt: true, ..CAUTIOUS };
const NIC: Capabilities = Capabilities {
    pause_frames: PauseFrames::ReachTheWire,
    mac: Mac::PausesAtTheRing,
    ..PARAVIRTUAL
};
const MELLANOX: Capabilities =
    Capabilities { mac: Mac::DropsAtTheRing, shares_interface: true, ..NIC };
const LINK_DOWN_DROPPED: Option<&CStr> = Some(c"tx_link_down_dropped");

const DRIVERS: &[(&str, Capabilities)] = &[
    ("net_e1000_em", NIC),
    ("net_e1000_igb", NIC),
    ("net_igc", NIC),
    ("net_ixgbe", NIC),
    ("net_txgbe", NIC),
    // While its interrupt is off it is not told to write descriptors back, as ice and iavf are.
    (
        "net_i40e",
        Capabilities {
            pause_frames: PauseFrames::AreDropped,
            has_rx_interrupt: false,
            link_down_counter: LINK_DOWN_DROPPED,
            ..NIC
        },
    ),
    ("net_ice", Capabilities { mac: Mac::Absent, link_down_counter: LINK_DOWN_DROPPED, ..NIC }),
    ("net_bnxt", Capabilities { mac: Mac::DropsAtTheRing, ..NIC }),
    ("net_mlx4", MELLANOX),
    ("mlx5_pci", MELLANOX),
    ("net_e1000_igb_vf", Capabilities { hides_resets: true, ..CAUTIOUS }),
    ("net_ixgbe_vf", VIRTUAL_FUNCTION),
    ("net_iavf", Capabilities { pause_frames: PauseFrames::AreDropped, ..VIRTUAL_FUNCTION }),
    ("net_ena", VIRTUAL_FUNCTION),
    ("net_mana", VIRTUAL_FUNCTION),
    ("net_virtio", PARAVIRTUAL),
    // Under QEMU its link interrupt never comes, and DPDK does not read a link that should have one.
    ("net_vmxnet3", Capabilities { has_link_interrupt: false, ..PARAVIRTUAL }),
    ("net_virtio_user", RING),
    ("net_ring", RING),
    ("net_null", RING),
    ("net_pcap", RING),
    ("net_af_packet", KERNEL),
    ("net_af_xdp", KERNEL),
    ("net_tap", KERNEL),
];

impl Capabilities {
    /// `None` for a driver that is not in the table.
    fn of_driver(driver: &str) -> Option<Self> {
        DRIVERS.iter().find(|(name, _)| *name == driver).map(|&(_, row)| row)
    }

    pub fn is_known(driver: &str) -> bool {
        Self::of_driver(driver).is_some()
    }

    pub fn of(driver: &str, device: &Device) -> Self {
        match Self::of_driver(driver) {
            Some(row) if row.is_ring && device.is_fed_by_the_kernel() => KERNEL,
            row => row.unwrap_or(CAUTIOUS),
        }
    }

    /// What the switch sends when `wanted` is asked for.
    pub fn flow_control(&self, wanted: FlowControl) -> FlowControl {
        if self.pause_frames == PauseFrames::AreDropped { FlowControl::Off } else { wanted }
    }

    /// What its MAC is asked for, if anything. It stands in for frames that would be dropped.
    pub fn mac_pauses(&self, wanted: FlowControl) -> Option<dpdk::Pauses> {
        match self.flow_control(wanted) {
            _ if self.mac == Mac::Absent || wanted == FlowControl::Off => None,
            FlowControl::Pfc => Some(dpdk::Pauses::PassedUp),
            _ => Some(dpdk::Pauses::Link),
        }
    }

    /// `mac_sends` is whether its MAC sends PAUSE, or `None` if the driver has refused to set or
    /// to tell that. A MAC that was asked to, and does not, has a partner that will not obey.
    pub fn holds_by(&self, wanted: FlowControl, mac_sends: Option<bool>) -> HoldsBy {
        let reach = self.pause_frames == PauseFrames::ReachTheWire;
        match (wanted, self.mac, mac_sends) {
            _ if self.is_ring => HoldsBy::Ring,
            (FlowControl::Pfc, Mac::Absent, _) | (FlowControl::Pfc, _, Some(_)) if reach => {
                HoldsBy::Pfc
            }
            (FlowControl::Pause, Mac::Absent, _) | (FlowControl::Pause, _, Some(true)) if reach => {
                HoldsBy::Pause
            }
            (_, Mac::PausesAtTheRing, Some(true)) => HoldsBy::NicPause,
            _ => HoldsBy::Nothing,
        }
    }
}
