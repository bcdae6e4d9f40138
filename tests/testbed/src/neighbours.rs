//! A switch with two cables to switches that are not ours.

use crate::{Guest, Namespace, Ovs, Switch, has, run, wait_for};

/// The switch's ports for the two cables.
pub const CABLES: [&str; 2] = ["left", "right"];
/// The near host has this many addresses, so that its flows use both members of a bond.
const FLOWS: usize = 8;
const FAR_HOST: &str = "10.0.0.100";

/// What the cables lead to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Neighbour {
    /// An LACP bond of Open vSwitch.
    OvsBond,
    /// One of Linux, in a guest.
    LinuxBond,
    /// Two bridges of Open vSwitch with RSTP, which close a ring. The left one is the better root, and has the far host.
    OvsRing,
    /// The same of Linux bridges, which have only classic STP.
    LinuxRing,
}

/// What is done to a cable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cable {
    /// It works.
    Whole,
    /// Both ends lose their link.
    Cut,
    /// Both ends keep their link, and nothing passes.
    Silent,
}

enum Far {
    Ovs(Ovs),
    Guest(Guest),
    Bridges(Namespace),
}

/// The fields are dropped in order.
pub struct DualHomed {
    /// Its ports are `host` and the [`CABLES`].
    pub switch: Switch,
    far: Far,
    /// Behind `host`, from 10.0.0.1 on.
    pub near_host: Namespace,
    _far_host: Option<Namespace>,
    /// Where the switch runs.
    pub middle: Namespace,
    /// The cables pass through it.
    wire: Namespace,
}

fn connect(wire: &Namespace, cable: usize) {
    let chain = |from: &str, to: &str| {
        format!(
            "chain {from} {{ type filter hook ingress device {from}{cable} priority 0; fwd to {to}{cable}; }};"
        )
    };
    run(wire.command("nft").arg(format!(
        "table netdev cable{cable} {{ {} {} }}",
        chain("near", "tap"),
        chain("tap", "near")
    )));
}

fn join_ring(outside: &Namespace) {
    outside.run("ip link add ring0 up type veth peer name ring1");
    outside.run("ip link set ring1 up");
}

impl Neighbour {
    /// If not, the test is reported as skipped.
    pub fn is_possible(self) -> bool {
        has(&["root", "ip", "ping", "nft"])
            && match self {
                Self::OvsBond | Self::OvsRing => has(&["ovs-vswitchd"]),
                Self::LinuxBond => Guest::is_possible(),
                Self::LinuxRing => true,
            }
    }

    fn start(self, wire: &Namespace) -> (Far, Option<Namespace>) {
        if self == Self::LinuxBond {
            return (Far::Guest(Guest::boot_with_bond(wire, &format!("{FAR_HOST}/24"))), None);
        }
        let outside = Namespace::create();
        let host = outside.add_host("host", &format!("{FAR_HOST}/24"));
        for cable in 0..2 {
            outside.cable(&format!("end{cable}"), wire, &format!("tap{cable}"));
        }
        ["host", "end0", "end1"]
            .into_iter()
            .for_each(|port| _ = outside.run(&format!("ip link set {port} up")));
        join_ring(&outside);
        if self == Self::LinuxRing {
            for (nth, ports) in [(0, "end0 ring0 host"), (1, "end1 ring1")] {
                outside.run(&format!("ip link add br{nth} up type bridge stp_state 1 priority {} max_age 600 forward_delay 400", 4096 * (nth + 1)));
                ports.split(' ').for_each(|port| {
                    _ = outside.run(&format!("ip link set {port} master br{nth}"))
                });
            }
            return (Far::Bridges(outside), Some(host));
        }
        let ovs = Ovs::start(outside, "ovs-vswitchd", &[]);
        let bridge = |nth: usize| {
            format!(
                "add-br br{nth} -- set bridge br{nth} datapath_type=netdev rstp_enable={} other_config:rstp-priority={}",
                self == Self::OvsRing,
                4096 * (nth + 1)
            )
        };
        ovs.configure(&format!(
            "{} -- add-port br0 host -- set port host other_config:rstp-port-admin-edge=true",
            bridge(0)
        ));
        ovs.configure(&match self {
            Self::OvsBond => "add-bond br0 bond0 end0 end1 lacp=active bond_mode=balance-tcp other_config:lacp-time=fast".into(),
            _ => format!("{} -- add-port br0 end0 -- add-port br0 ring0 -- add-port br1 end1 -- add-port br1 ring1", bridge(1)),
        });
        (Far::Ovs(ovs), Some(host))
    }
}

impl DualHomed {
    /// `head` begins the file, and `keys` are those of the cables' ports.
    pub fn start(binary: &str, neighbour: Neighbour, head: &str, keys: &str) -> Self {
        let (middle, wire) = (Namespace::create(), Namespace::create());
        let (near_host, (far, _far_host)) =
            (middle.add_host("host", "10.0.0.1/24"), neighbour.start(&wire));
        (2..=FLOWS)
            .for_each(|nth| _ = near_host.run(&format!("ip address add 10.0.0.{nth}/24 dev eth0")));
        let mut file = format!("{head}\n[[port]]\nname = 'host'\ndevice = 'host'\nedge = true\n");
        for (cable, name) in CABLES.into_iter().enumerate() {
            middle.cable(name, &wire, &format!("near{cable}"));
            ["near", "tap"]
                .into_iter()
                .for_each(|end| _ = wire.run(&format!("ip link set {end}{cable} up")));
            connect(&wire, cable);
            file += &format!("[[port]]\nname = '{name}'\ndevice = '{name}'\n{keys}\n");
        }
        let switch = Switch::start_inline(middle.command(binary), &file, (1, 1), &[]);
        Self { switch, far, near_host, _far_host, middle, wire }
    }

    /// Makes `cable`, which was as `from` says, as `to` says. One of the two must be [`Cable::Whole`].
    pub fn change(&self, cable: usize, from: Cable, to: Cable) {
        let is_whole = to == Cable::Whole;
        match if is_whole { from } else { to } {
            Cable::Silent if is_whole => connect(&self.wire, cable),
            Cable::Silent => _ = self.wire.run(&format!("nft delete table netdev cable{cable}")),
            _ => {
                let state = if is_whole { "up" } else { "down" };
                let both = format!(
                    "ip link set near{cable} {state} & ip link set tap{cable} {state}; wait"
                );
                std::thread::scope(|scope| {
                    if let Far::Guest(guest) = &self.far {
                        scope.spawn(|| guest.plug(cable, is_whole));
                    }
                    run(self.wire.command("sh").args(["-c", &both]));
                });
            }
        }
    }

    /// For each address of the near host, a `ping` of the far one with these options.
    pub fn pings(&self, options: &str) -> impl Iterator<Item = std::process::Command> {
        (1..=FLOWS).map(move |nth| {
            let mut ping = self.near_host.command("ping");
            ping.args(options.split(' ')).args(["-I", &format!("10.0.0.{nth}"), FAR_HOST]);
            ping
        })
    }

    /// Waits until each address of the near host is answered.
    pub fn wait_for_answers(&self) {
        for mut ping in self.pings("-c1 -W0.3") {
            wait_for("an answer", || ping.output().unwrap().status.success().then_some(()));
        }
    }

    /// What the neighbour says of its bond, or of its ports' states.
    pub fn far_view(&mut self) -> String {
        match &mut self.far {
            Far::Ovs(ovs) => ["lacp/show", "rstp/show"]
                .map(|what| run(ovs.command("ovs-appctl").arg(what)))
                .concat(),
            Far::Guest(guest) => guest.run("cat /proc/net/bonding/bond0"),
            Far::Bridges(outside) => outside.run("bridge link"),
        }
    }
}
