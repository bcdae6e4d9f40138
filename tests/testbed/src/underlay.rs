//! What joins the nodes of a [`Fabric`](crate::Fabric): a bridge or a router.

use std::process::Command;

use crate::{Namespace, TempDir, run, tempdir};

/// A new key's folder, and the line that names it.
pub fn new_key(binary: &str) -> (TempDir, String) {
    let directory = tempdir().unwrap();
    let file = directory.path().join("key");
    run(Command::new(binary).arg("keygen").arg(&file));
    (directory, format!("key_file = {file:?}"))
}

/// How the nodes reach each other. Over IP, each uplink has a subnet of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Underlay {
    /// A Linux bridge.
    Segment,
    /// A router, through the kernel's sockets.
    Kernel,
    /// The same over IPv6.
    KernelV6,
    /// A router, from interfaces that the nodes drive themselves.
    Device,
}

impl Underlay {
    /// That of `host` on the subnet of one uplink. The router is host 1, and the node is host 2.
    pub fn address(self, node: usize, uplink: usize, host: u8) -> String {
        match self {
            Self::KernelV6 => format!("fd00:{uplink}:{node}::{host}"),
            _ => format!("10.{}.{node}.{host}", 100 + uplink),
        }
    }

    pub(crate) fn create(self) -> Namespace {
        let network = Namespace::create();
        network.run(match self {
            Self::Segment => "ip link add br0 up type bridge mcast_snooping 0",
            _ => "sysctl net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1",
        });
        network
    }

    /// Cables a node's `eth0`, `eth1` and so on to the network's `to_a`, `to_a1` and so on. Returns the
    /// keys of its `[[node]]` table.
    pub(crate) fn attach(
        self,
        network: &Namespace,
        host: &Namespace,
        (node, name): (usize, &str),
        uplinks: usize,
    ) -> String {
        for uplink in 0..uplinks {
            let (near, far) = (
                format!("eth{uplink}"),
                format!("to_{name}{}", if uplink > 0 { uplink.to_string() } else { String::new() }),
            );
            network.cable(&far, host, &near);
            network.run(&format!(
                "ip link set {far} up {}",
                if self == Self::Segment { "master br0" } else { "" }
            ));
            host.run(&format!("ip link set {near} up"));
            let give_address = |to: &Namespace, device: &str, host| {
                let prefix = if self == Self::KernelV6 { "64 nodad" } else { "24" };
                to.run(&format!("sysctl net.ipv6.conf.{device}.accept_dad=0 net.ipv6.conf.{device}.disable_ipv6={}", u8::from(self != Self::KernelV6)));
                to.run(&format!(
                    "ip address add {}/{prefix} dev {device}",
                    self.address(node, uplink, host)
                ));
            };
            if self != Self::Segment {
                give_address(network, &far, 1);
            }
            if matches!(self, Self::Kernel | Self::KernelV6) {
                give_address(host, &near, 2);
                let prefix = if self == Self::KernelV6 { 32 } else { 16 };
                host.run(&format!(
                    "ip route add {}/{prefix} via {}",
                    self.address(0, uplink, 0),
                    self.address(node, uplink, 1)
                ));
            }
        }
        let list = |key: &str, value: &dyn Fn(usize) -> String| {
            format!("{key} = {:?}\n", (0..uplinks).map(value).collect::<Vec<_>>())
        };
        let (devices, addresses) = (
            list("uplink", &|uplink| format!("eth{uplink}")),
            list("address", &|uplink| self.address(node, uplink, 2)),
        );
        match self {
            Self::Segment if uplinks == 1 => "uplink = 'eth0'\n".into(),
            Self::Segment => devices,
            Self::Kernel | Self::KernelV6 => addresses,
            Self::Device => {
                devices + &addresses + &list("gateway", &|uplink| self.address(node, uplink, 1))
            }
        }
    }
}
