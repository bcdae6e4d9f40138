//! `osmosis-cni`, called as a runtime calls it.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};
use testbed::{Exclusive, Namespace, Switch, TempDir, has, tempdir};

use crate::interfaces::ping;
use crate::{OSMOSIS, threads};

const PLUGINS: &str = "/usr/lib/cni";

struct Host {
    switch: Switch,
    namespace: Namespace,
    directory: TempDir,
    _turn: Exclusive,
}

impl Host {
    fn start() -> Option<Self> {
        has(&["root", "ip", "ping", "nsenter", "/dev/net/tun", "/usr/lib/cni/host-local"]).then(
            || {
                let (_turn, namespace, directory) =
                    (Exclusive::acquire(), Namespace::create(), tempdir().unwrap());
                let switch = Switch::start(
                    Self::within(&namespace, OSMOSIS),
                    &threads(1, true),
                    &["--state-dir", directory.path().to_str().unwrap()],
                );
                Self { switch, namespace, directory, _turn }
            },
        )
    }

    /// `ip netns exec` would hide the namespaces that are made later, by giving it mounts of its own.
    fn within(namespace: &Namespace, program: &str) -> std::process::Command {
        let mut command = std::process::Command::new("nsenter");
        command.args([&format!("--net={}", namespace.path()), program]);
        command
    }

    fn network(&self, keys: Value) -> Value {
        let ranges = json!([[{"subnet": "10.0.0.0/24"}], [{"subnet": "fd00::/64"}]]);
        let ipam = json!({"type": "host-local", "ranges": ranges, "routes": [{"dst": "0.0.0.0/0"}], "dataDir": self.directory.path()});
        let mut network = json!({"cniVersion": "1.0.0", "name": "test", "type": "osmosis-cni", "socket": self.switch.socket(), "ipam": ipam});
        network.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        network
    }

    fn call(&self, command: &str, container: &str, network: &Value) -> Result<Value, Value> {
        let mut plugin = Self::within(&self.namespace, env!("CARGO_BIN_EXE_osmosis-cni"));
        let variables = [
            ("CNI_COMMAND", command),
            ("CNI_NETNS", container),
            ("CNI_CONTAINERID", container.rsplit('/').next().unwrap()),
            ("CNI_IFNAME", "eth0"),
            ("CNI_PATH", PLUGINS),
        ];
        let mut plugin =
            plugin.envs(variables).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        write!(plugin.stdin.take().unwrap(), "{network}").unwrap();
        let output = plugin.wait_with_output().unwrap();
        let result = serde_json::from_slice(&output.stdout).unwrap_or_default();
        if output.status.success() { Ok(result) } else { Err(result) }
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        let leases = self.directory.path().join("test").read_dir().into_iter().flatten().flatten();
        assert_eq!(
            leases
                .filter(|file| file.file_name().to_string_lossy().starts_with(['1', 'f']))
                .count(),
            0
        );
        assert!(
            self.switch.show("ports").is_empty() && !self.namespace.run("ip link").contains("osm")
        );
        assert!(
            !std::fs::read_to_string(self.directory.path().join("state.toml"))
                .unwrap_or_default()
                .contains("device")
        );
    }
}

fn container() -> Namespace {
    let container = Namespace::create();
    container.run("sysctl net.ipv6.conf.default.disable_ipv6=0");
    container
}

#[test]
fn containers_on_taps_and_veths_reach_their_own_vlan_even_after_a_restart_and_leave_nothing() {
    let Some(mut host) = Host::start() else { return };
    let keys = [
        json!({"device": "tap", "vlan": 10, "mtu": 1400}),
        json!({"device": "veth", "vlan": 10}),
        json!({"vlan": 20}),
    ];
    let containers = keys.map(|keys| {
        let (container, mut network) = (container(), host.network(keys));
        network["prevResult"] = host.call("ADD", &container.path(), &network).unwrap();
        (container, network)
    });
    let ([(first, network), (second, _), (third, _)], ports) =
        (&containers, host.switch.show("ports"));
    let result = &network["prevResult"];
    assert_eq!(
        json!([
            result["cniVersion"],
            result["ips"][0]["address"],
            result["ips"][1]["interface"],
            result["interfaces"][0]["sandbox"]
        ]),
        json!(["1.0.0", "10.0.0.2/24", 0, first.path()])
    );
    assert!(
        first.run("ip link show eth0").contains(result["interfaces"][0]["mac"].as_str().unwrap())
    );
    assert!(
        first.run("ip route").contains("default via 10.0.0.1")
            && first.run("ip link show eth0").contains("mtu 1400")
    );
    let is_lossless = ports[0]["holds_by"] == "backpressure";
    assert_eq!(
        json!(Vec::from_iter(ports.iter().map(|port| &port["driver"]))),
        json!(["tap", "linux", if is_lossless { "tap" } else { "linux" }])
    );

    host.switch.restart(Host::within(&host.namespace, OSMOSIS));
    ping(first, "10.0.0.3");
    ping(second, "fd00::2");
    assert!(
        !third
            .command("ping")
            .args(["-c1", "-W0.3", "10.0.0.2"])
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(host.call("CHECK", &first.path(), network), Ok(Value::Null));
    assert!(
        host.call("ADD", &first.path(), network).unwrap_err()["msg"]
            .as_str()
            .unwrap()
            .contains("has an interface eth0 already")
    );
    first.run("ip address delete 10.0.0.2/24 dev eth0");
    assert!(
        host.call("CHECK", &first.path(), network).unwrap_err()["msg"]
            .as_str()
            .unwrap()
            .contains("has lost its address")
    );

    for (index, (container, network)) in containers.into_iter().enumerate() {
        let path = container.path();
        // A runtime may have deleted the namespace first.
        let container = Some(container).filter(|_| index < 2);
        (0..2).for_each(|_| assert_eq!(host.call("DEL", &path, &network), Ok(Value::Null)));
        assert!(container.is_none_or(|container| !container.run("ip link").contains("eth0")));
    }
    host.assert_nothing_is_left();
    host.switch.stop();
}

#[test]
fn a_call_that_fails_has_its_code_and_leaves_nothing() {
    let Some(host) = Host::start() else { return };
    let container = container();
    for (keys, code) in [
        (json!({"cniVersion": "0.1.0"}), 1),
        (json!({"vlan": 5000}), 7),
        (json!({"vlan": "ten"}), 7),
        (json!({"ipam": {"type": "../cni/host-local"}}), 7),
        (json!({"ipam": {"type": "host-local"}, "device": "veth"}), 999),
        (json!({"socket": "/nonexistent"}), 11),
    ] {
        let error = host.call("ADD", &container.path(), &host.network(keys)).unwrap_err();
        assert!(
            error["code"] == code && error["msg"].is_string() && error["cniVersion"].is_string(),
            "{error}"
        );
        assert!(!container.run("ip link").contains("eth0"));
        host.assert_nothing_is_left();
    }
    assert_eq!(
        host.call("VERSION", "", &json!({"cniVersion": "1.0.0"})),
        Ok(json!({"cniVersion": "1.0.0", "supportedVersions": ["0.4.0", "1.0.0"]}))
    );
    host.switch.stop();
}
