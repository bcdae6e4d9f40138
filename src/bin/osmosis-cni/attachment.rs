//! One interface of one container, and its port.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::error::{Code, Result};
use crate::ipam::Lease;
use crate::link::Namespace;
use crate::switch::Switch;
use crate::{DeviceKind, Network};

const HOST: Namespace = Namespace(None);
/// For the switch to see the link come up.
const LINK_PATIENCE: Duration = Duration::from_secs(10);
const LINK_GAP: Duration = Duration::from_millis(20);

pub struct Attachment<'a> {
    network: &'a Network,
    /// The same as it was given, for the IPAM plugin.
    configuration: &'a str,
    switch: Switch<'a>,
    /// Its name in the container.
    interface: String,
    /// Both follow from the container and the interface, so that no state is needed to find them again.
    port: String,
    veth: String,
}

impl<'a> Attachment<'a> {
    pub fn new(
        network: &'a Network,
        configuration: &'a str,
        container: &str,
        interface: String,
    ) -> Result<Self> {
        let is_plain = |text: &str| {
            text.starts_with(|it: char| it.is_ascii_alphanumeric())
                && text.chars().all(|it| it.is_ascii_alphanumeric() || "_.-".contains(it))
        };
        if !is_plain(container) || !is_plain(&interface) || interface.len() > 15 {
            return Err(Code::Environment.error("CNI_CONTAINERID and CNI_IFNAME may have only letters, digits, `_`, `.` and `-`, and the latter at most 15 of them"));
        }
        let digest = hex::encode(ring::digest::digest(
            &ring::digest::SHA256,
            format!("{container}/{interface}").as_bytes(),
        ));
        let (port, veth) = (format!("{container:.12}-{digest:.8}"), format!("osm{digest:.12}"));
        Ok(Self {
            network,
            configuration,
            switch: Switch(network.socket.as_deref()),
            interface,
            port,
            veth,
        })
    }

    /// Makes the interface, and returns the device that the switch is to take.
    fn create(&self, namespace: &str, is_tap: bool) -> Result<String> {
        let (inside, name) = (Namespace(Some(namespace)), &*self.interface);
        if is_tap {
            // A tap that the switch made would go, with its addresses, whenever the switch restarted.
            inside.ip(&["tuntap", "add", "dev", name, "mode", "tap"])?;
            return Ok(format!("tap:{name}@{namespace}"));
        }
        HOST.ip(&[
            "link", "add", "name", &self.veth, "type", "veth", "peer", "name", name, "netns",
            namespace,
        ])?;
        Ok(self.veth.clone())
    }

    pub fn add(&self, namespace: &str) -> Result<Value> {
        if !namespace.starts_with('/') {
            return Err(Code::Environment.error("CNI_NETNS must be an absolute path"));
        } else if Namespace(Some(namespace)).describe(&self.interface).is_ok() {
            return Err(Code::Failed
                .error(format!("the container has an interface {} already", self.interface)));
        }
        let about = self.switch.call(&json!("about"))?.pop().unwrap_or_default();
        let is_tap = match self.network.device {
            DeviceKind::Auto => about["lossless_taps"] == true,
            kind => kind == DeviceKind::Tap,
        };
        let device = self.create(namespace, is_tap)?;
        // A runtime calls DEL after a failure, but a caller by hand may not.
        self.connect(namespace, &device, about["keeps_ports"] == true)
            .inspect_err(|_| _ = self.delete(Some(namespace)))
    }

    fn connect(&self, namespace: &str, device: &str, persist: bool) -> Result<Value> {
        let (inside, name, Network { vlan, mtu, .. }) =
            (Namespace(Some(namespace)), &*self.interface, self.network);
        if device == self.veth {
            // The host's own stack must not answer the container. Without IPv6 the second fails, and is not needed.
            HOST.ip(&["link", "set", "dev", device, "arp", "off"])?;
            _ = HOST.ip(&["link", "set", "dev", device, "addrgenmode", "none"]);
        }
        let mut port = json!({ "name": self.port, "device": device, "vlan": vlan, "mtu": mtu });
        port.as_object_mut().expect("it is one").retain(|_, value| !value.is_null());
        self.switch
            .call(&json!({ "add": { "port": port, "may_exist": true, "persist": persist } }))?;
        if let Some(mtu) = mtu {
            inside.ip(&["link", "set", "dev", name, "mtu", &mtu.to_string()])?;
        }
        inside.ip(&["link", "set", "dev", name, "up"])?;
        let mut result = self.network.ipam.call("ADD", self.configuration)?;
        self.configure(inside, &Lease::of(&result)?)?;
        self.wait_for_link()?;

        let interface =
            json!({ "name": name, "mac": inside.describe(name)?["address"], "sandbox": namespace });
        let before = self.network.prev_result.clone().unwrap_or_default();
        let earlier = |key: &str| before[key].as_array().cloned().unwrap_or_default();
        result["interfaces"] = json!([interface]);
        result
            .get_mut("ips")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .for_each(|ip| ip["interface"] = earlier("interfaces").len().into());
        for key in ["interfaces", "ips", "routes"] {
            result[key] =
                [earlier(key), result[key].as_array().cloned().unwrap_or_default()].concat().into();
        }
        self.network.dns.iter().for_each(|dns| result["dns"] = dns.clone());
        Ok(result)
    }

    fn configure(&self, inside: Namespace, Lease { ips, routes }: &Lease) -> Result<()> {
        let is_v6 = |address: &str| address.contains(':');
        for ip in ips {
            let flags = if is_v6(&ip.address) { ["nodad"].as_slice() } else { &["broadcast", "+"] };
            inside.ip(&[
                &["address", "add", "local", &ip.address, "dev", &self.interface],
                flags,
            ]
            .concat())?;
        }
        for route in routes {
            let own = || {
                ips.iter()
                    .filter(|ip| is_v6(&ip.address) == is_v6(&route.dst))
                    .find_map(|ip| ip.gateway)
            };
            let gateway = route.gw.or_else(own).map(|gateway| gateway.to_string());
            let via = gateway.iter().flat_map(|gateway| ["via", gateway]);
            // Another network of the container may have a route to the same place.
            inside.ip(&["route", "append", "to", &route.dst, "dev", &self.interface]
                .into_iter()
                .chain(via)
                .collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn wait_for_link(&self) -> Result<()> {
        let start = Instant::now();
        loop {
            match self.check_port() {
                Err(_) if start.elapsed() < LINK_PATIENCE => std::thread::sleep(LINK_GAP),
                outcome => return outcome,
            }
        }
    }

    fn check_port(&self) -> Result<()> {
        let (port, vlans) = (
            self.switch.port(&self.port)?,
            self.network.vlan.map_or("all".into(), |vlan| format!("access {vlan}")),
        );
        let problem = match port["state"].as_str().unwrap_or_default() {
            "absent" => "is absent. The switch must run in the same network and mount namespaces as this plugin".into(),
            state @ ("down" | "no link") => format!("has the state `{state}`"),
            _ if port["vlans"] != vlans => format!("is in the VLANs {}, and should be in {vlans:?}", port["vlans"]),
            _ => return Ok(()),
        };
        Err(Code::Failed.error(format!("port {} {problem}", self.port)))
    }

    pub fn check(&self, namespace: &str) -> Result<()> {
        let result = self
            .network
            .prev_result
            .as_ref()
            .ok_or_else(|| Code::Configuration.error("CHECK needs a `prevResult`"))?;
        let interface = Namespace(Some(namespace)).describe(&self.interface)?;
        let addresses = interface["addr_info"].as_array().into_iter().flatten();
        let addresses: Vec<_> = addresses
            .map(|it| format!("{}/{}", it["local"].as_str().unwrap_or_default(), it["prefixlen"]))
            .collect();
        let is_ours = |index: Option<usize>| {
            index.is_some_and(|index| result["interfaces"][index]["name"] == self.interface)
        };
        if let Some(ip) = Lease::of(result)?
            .ips
            .iter()
            .find(|ip| is_ours(ip.interface) && !addresses.contains(&ip.address))
        {
            return Err(Code::Failed
                .error(format!("{} has lost its address {}", self.interface, ip.address)));
        }
        self.check_port()?;
        self.network.ipam.call("CHECK", self.configuration).map(drop)
    }

    /// Each step is tried, whatever became of those before it, and none minds being repeated.
    pub fn delete(&self, namespace: Option<&str>) -> Result<()> {
        let removed =
            self.switch.call(&json!({ "remove": { "name": self.port, "if_exists": true } }));
        let inside = namespace.map_or(Ok(()), |path| Namespace(Some(path)).delete(&self.interface));
        let outside = HOST.delete(&self.veth);
        self.network.ipam.call("DEL", self.configuration).and(removed).and(inside).and(outside)
    }
}
