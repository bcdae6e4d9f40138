//! The side of a port that stays outside the workers: starting it, and asking after it.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use dataplane::crossbar::flow_control::FlowControl;
use dpdk::{Eal, Losses};
use rustix::event::{EventfdFlags, eventfd};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Pools;
use super::capabilities::{CAUTIOUS, Capabilities, HoldsBy};
use super::endpoint::{EndpointPort, Tenant};
use super::port::Ends;
use crate::config::{BitRate, PortSettings};
use crate::error::{Result, failure};
use crate::host::NumaNode;

static CHANGES: OnceLock<OwnedFd> = OnceLock::new();

/// An event that is signalled by each [`announce_change`] from now on.
pub fn changes() -> std::io::Result<&'static OwnedFd> {
    let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    Ok(CHANGES.get_or_init(|| event))
}

/// Has the switch look at its links now, and not only when it next would. Any thread may call it.
pub fn announce_change() {
    // A counter that is full has woken its reader already.
    _ = CHANGES.get().map(|event| rustix::io::write(event, &1_u64.to_ne_bytes()));
}

/// A device that is known to be there and permitted, and has not been touched.
///
/// Each method is called for all ports before the next is called for any, so that a mistake in
/// the last port is found before the first has been disturbed.
pub trait Prepared: Send {
    /// The Linux interface that it is, under whatever name.
    fn interface_index(&self) -> Option<u32> {
        None
    }

    /// Keeps other switches from opening it.
    fn claim(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes the checks that need DPDK to be running.
    fn probe(&mut self, _port: &PortSettings, _eal: Eal) -> Result<()> {
        Ok(())
    }

    /// `may_sleep` asks for receive interrupts.
    fn start(self: Box<Self>, port: &PortSettings, pools: &Pools, may_sleep: bool) -> Result<Port>;

    /// Starts on a device that another process is still using, and so must not read, write or change it.
    fn inherit(self: Box<Self>, _port: &PortSettings, _pools: &Pools, _: Handover) -> Result<Port> {
        Err(failure!("this release cannot take such a device over. Restart the switch"))
    }
}

/// All that another process needs to go on with a device.
pub struct Handover {
    pub state: serde_json::Value,
    pub descriptors: Vec<OwnedFd>,
}

impl Handover {
    pub fn new<'a>(
        state: impl Serialize,
        descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    ) -> std::io::Result<Option<Self>> {
        let descriptors = descriptors
            .into_iter()
            .map(|it| it.try_clone_to_owned())
            .collect::<std::io::Result<_>>()?;
        Ok(Some(Self { state: serde_json::json!(state), descriptors }))
    }

    pub fn read<T: DeserializeOwned, D: TryFrom<Vec<OwnedFd>>>(self) -> Result<(T, D)> {
        let parts = serde_json::from_value(self.state).ok().zip(self.descriptors.try_into().ok());
        parts.ok_or_else(|| {
            failure!("the old process describes it in another way. Restart the switch")
        })
    }
}

/// A device, with its ends unless those come and go with its peer.
pub struct Port {
    pub ends: Option<Ends>,
    pub link: Box<dyn Link>,
}

/// What was read from a device, and made of it.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub driver: String,
    pub descriptors: Option<u16>,
    pub rss: bool,
    pub interrupts: bool,
    /// Of its buffers.
    pub numa_node: Option<NumaNode>,
    /// Whether it has a pool to itself.
    pub has_own_buffers: bool,
    /// The process of an endpoint.
    pub tenant: Option<Tenant>,
}

impl Facts {
    /// Those of one of our own drivers, which has an interrupt and reads into `buffers`.
    pub fn of_own_driver(driver: &str, buffers: &dpdk::Buffers) -> Self {
        Self {
            driver: driver.into(),
            interrupts: true,
            has_own_buffers: buffers.is_on_demand(),
            ..Self::default()
        }
    }
}

/// The state of a port's link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Carrier {
    #[default]
    Down,
    /// With its speed, if that is known.
    Up(Option<BitRate>),
}

impl Carrier {
    /// Drivers and the kernel say zero or less when they do not know.
    pub fn at_megabits(megabits: u32) -> Self {
        Self::Up((megabits > 0).then(|| BitRate(u64::from(megabits) * 1_000_000)))
    }

    pub fn speed(self) -> Option<BitRate> {
        match self {
            Self::Down => None,
            Self::Up(speed) => speed,
        }
    }
}

/// What can change about a device while it runs. The default is a device without a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    pub carrier: Carrier,
    pub holds_by: HoldsBy,
    /// That of a Linux interface.
    pub interface_mtu: Option<usize>,
}

/// A started device, as the thread that tends the switch sees it. Its methods may block.
pub trait Link: Send {
    /// What `osmosis show` says about the device.
    fn facts(&self) -> Facts;

    /// What the switch may rely on the device to do. The default relies on nothing.
    fn capabilities(&self) -> Capabilities {
        CAUTIOUS
    }

    /// Called when the kernel announces a change to any Linux interface.
    fn handle_interface_change(&mut self, _change: linux::Change) {}

    /// Looks whether its link has gone, if it would otherwise wait to be told. Linux can take a second to tell.
    fn poll_carrier(&mut self) {}

    /// Reads the device's present state. `wanted` is the flow control that its settings ask for.
    fn condition(&mut self, wanted: FlowControl) -> Condition;

    /// The frames that the device has lost by itself.
    fn losses(&self) -> Losses {
        Losses::default()
    }

    /// If its ends have changed since the last call, those that it has now.
    fn take_ends(&mut self) -> Option<Option<Ends>> {
        None
    }

    /// Called once the workers have those ends.
    fn note_plugged(&self) {}

    /// Whether it is a NIC that is given frames until someone looks, and finds its link gone.
    fn needs_watching(&self) -> bool {
        false
    }

    /// Whether it must be closed and opened again: a Linux interface that has been deleted or
    /// renamed, or a NIC that has been reset.
    fn is_gone(&self) -> bool {
        false
    }

    /// If its device does not exist, a cause and a cure.
    fn absence(&self) -> Option<&str> {
        None
    }

    /// If processes attach to it, the way to do that.
    fn endpoint(&self) -> Option<&EndpointPort> {
        None
    }

    /// What another process needs to [inherit](Prepared::inherit) the device, if one can.
    fn hand_over(&self) -> std::io::Result<Option<Handover>> {
        Ok(None)
    }

    /// Call it when the port will not be read again.
    fn abandon_backlog(&self) {}
}
