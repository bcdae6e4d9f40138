//! Switch processes in namespaces of their own, whose uplinks a Linux bridge or a router joins.

use std::fmt::Write;

use osmosis::traffic::Tester;

use crate::memif::{assert_intact, client_arguments, stations};
use crate::{
    Exclusive, Metrics, Namespace, PATIENCE, Switch, TempDir, Totals, Underlay, cpus, tempdir,
    wait_for,
};

const NAMES: [&str; 3] = ["a", "b", "c"];

/// What is on a fabric's ports.
#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    /// A namespace behind a veth. Port `n` has 10.0.0.`n + 1`.
    Hosts,
    /// A station of one [`Tester`].
    Memif,
}

/// Nodes `a`, `b` and `c`, whose ports all take jumbo frames. The fields are dropped in order.
pub struct Fabric {
    switches: Vec<Option<Switch>>,
    /// By port, with [`Edge::Hosts`].
    pub hosts: Vec<Namespace>,
    /// By node. Each has its uplink as `eth0`.
    pub nodes: Vec<Namespace>,
    /// It is the bridge or the router, with ports `to_a`, `to_b` and `to_c`, and an MTU of 1,500.
    pub network: Namespace,
    /// What a node is next started with.
    pub file: String,
    binary: String,
    homes: Vec<usize>,
    directory: TempDir,
    _turn: Exclusive,
}

/// What a rate-limited link has done.
#[derive(Debug)]
pub struct ShallowLink {
    /// Bytes that it has passed.
    pub bytes: u64,
    /// The share of the frames offered to it that it has dropped.
    pub dropped: f64,
}

impl Fabric {
    /// `head` begins the file, and `homes` has each port's node. No node is started.
    pub fn build(binary: &str, head: &str, edge: Edge, homes: &[usize]) -> Self {
        Self::build_on((Underlay::Segment, 1), binary, head, edge, homes)
    }

    /// The same on another underlay, with this many uplinks for each node.
    pub fn build_on(
        (underlay, uplinks): (Underlay, usize),
        binary: &str,
        head: &str,
        edge: Edge,
        homes: &[usize],
    ) -> Self {
        let (turn, network, directory) =
            (Exclusive::acquire(), underlay.create(), tempdir().unwrap());
        let (mut file, nodes) = (format!("{head}\n"), NAMES.map(|_| Namespace::create()));
        for (node, name) in NAMES.into_iter().enumerate() {
            let keys = underlay.attach(&network, &nodes[node], (node, name), uplinks);
            write!(file, "[[node]]\nname = '{name}'\n{keys}").unwrap();
        }
        let mut hosts = Vec::new();
        for (port, &node) in homes.iter().enumerate() {
            let device = match edge {
                Edge::Hosts => format!("port{port}"),
                Edge::Memif => server(&directory, node, port),
            };
            if edge == Edge::Hosts {
                hosts.push(nodes[node].add_host(&device, &format!("10.0.0.{}/24", port + 1)));
                hosts[port].run("ip link set eth0 mtu 9000");
            }
            writeln!(file, "[[port]]\nnode = '{}'\ndevice = '{device}'\nmtu = 9000", NAMES[node])
                .unwrap();
        }
        let switches = NAMES.iter().map(|_| None).collect();
        Self {
            switches,
            hosts,
            nodes: nodes.into(),
            network,
            file,
            binary: binary.into(),
            homes: homes.into(),
            directory,
            _turn: turn,
        }
    }

    /// Starts a node with this many workers, sharing the CPUs out.
    pub fn start(&mut self, node: usize, workers: usize) {
        self.switches[node] = Some(self.launch(node, workers));
    }

    fn launch(&self, node: usize, workers: usize) -> Switch {
        let (command, flags) = (self.nodes[node].command(&self.binary), ["--node", NAMES[node]]);
        Switch::start_inline(command, &self.file, (node, workers), &flags)
    }

    /// With [`Edge::Memif`]: starts a lone switch on each node, whose last port is the uplink.
    /// The bridge then carries the stations' frames as they are.
    #[must_use]
    pub fn started_bare(mut self) -> Self {
        for node in 0..NAMES.len() {
            let ports = (0..self.homes.len()).filter(|&port| self.homes[port] == node);
            let devices =
                ports.map(|port| server(&self.directory, node, port)).chain(["eth0".into()]);
            let tables: String =
                devices.map(|device| format!("[[port]]\ndevice = '{device}'\n")).collect();
            let file =
                format!("workers = [{}]\narbiter.core = 'inline'\n{tables}", cpus()[node % 2]);
            self.switches[node] =
                Some(Switch::start(self.nodes[node].command(&self.binary), &file, &[]));
        }
        self
    }

    /// Starts every node, and waits until they have met.
    #[must_use]
    pub fn started(mut self, workers: usize) -> Self {
        self.switches = Switch::start_together(NAMES.len(), |node| self.launch(node, workers));
        self.wait_for_sessions();
        self
    }

    /// Waits until each running node has a session with every other, and with no more.
    pub fn wait_for_sessions(&self) {
        let running = self.switches.iter().flatten().count() as u64;
        wait_for("the nodes to meet", || {
            (self.sum("fabric_node_up", &[]) == running * running.saturating_sub(1)).then_some(())
        });
    }

    /// Has a node take [`file`](Self::file), and returns what it says has changed.
    pub fn reload(&mut self, node: usize) -> String {
        std::fs::write(self.switch(node).file(), &self.file).unwrap();
        crate::run(&mut self.switch(node).tool("reload"))
    }

    /// Shows `look` a node that is running, and its namespace.
    pub fn with_node<T>(&self, node: usize, look: impl FnOnce(&Namespace, &Switch) -> T) -> T {
        look(&self.nodes[node], self.switches[node].as_ref().unwrap())
    }

    /// Has each node's first uplink send packets one by one, as a cable carries them.
    pub fn cut_large_sends(&self) {
        self.nodes.iter().for_each(|node| _ = node.run("ip link set eth0 gso_max_segs 1"));
    }

    /// With SIGKILL.
    pub fn kill(&mut self, node: usize) {
        self.switches[node] = None;
    }

    /// A node that is running.
    pub fn switch(&mut self, node: usize) -> &mut Switch {
        self.switches[node].as_mut().unwrap()
    }

    /// Scrapes a node that is running.
    pub fn metrics(&self, node: usize) -> Metrics {
        self.nodes[node].enter(|| self.switches[node].as_ref().unwrap().metrics())
    }

    /// As [`Metrics::sum`], over all running nodes.
    pub fn sum(&self, name: &str, values: &[&str]) -> u64 {
        let running = (0..NAMES.len()).filter(|&node| self.switches[node].is_some());
        running.map(|node| self.metrics(node).sum(name, values)).sum()
    }

    /// With [`Edge::Memif`]: station `n` is on port `n`, and every node has learnt them all.
    pub fn tester(&self) -> Tester {
        let client = |(port, &node)| client_arguments(&memif(&self.directory, node, port), true);
        let mut tester = stations(self.homes.iter().enumerate().map(client));
        assert!(tester.introduce(PATIENCE), "the first broadcasts arrive");
        tester
    }

    /// Has the network drop this share of all packets at random, in place of the last share.
    pub fn lose(&self, percent: impl Into<f64>) {
        let rule = format!(
            "type filter hook forward priority 0; numgen random mod 10000 < {:.0} drop;",
            100.0 * percent.into()
        );
        let tables = ["bridge", "inet"]
            .map(|family| format!("table {family} t {{ chain c {{ {rule} }}; }}"));
        self.cut_large_sends();
        crate::run(
            self.network.command("nft").arg(format!("flush ruleset; {}", tables.join("; "))),
        );
    }

    /// Limits the link to node `a`, and gives it a queue of 64 KiB.
    pub fn limit(&self, megabits: u32) {
        self.network
            .run(&format!("tc qdisc add dev to_a root tbf rate {megabits}mbit burst 8k limit 64k"));
    }

    /// The counters of that link.
    pub fn shallow_link(&self) -> ShallowLink {
        let listing = self.network.run("tc -json -statistics qdisc show dev to_a");
        let listing: serde_json::Value = serde_json::from_str(&listing).unwrap();
        let [bytes, packets, drops] =
            ["bytes", "packets", "drops"].map(|field| listing[0][field].as_u64().unwrap());
        ShallowLink { bytes, dropped: drops as f64 / (packets + drops) as f64 }
    }

    /// Reads all that `tester` has sent, and stops the nodes. None may have dropped anything.
    pub fn finish_without_loss(self, mut tester: Tester) {
        assert_intact(&tester.drain(PATIENCE));
        assert_eq!(tester.in_flight(), 0, "frames were lost");
        wait_for("the last acknowledgements", || {
            (self.sum("queued_frames", &[]) == 0).then_some(())
        });
        drop(tester);
        self.finish().iter().for_each(|totals| assert_eq!(totals.drops(), []));
    }

    /// Stops the nodes, which must account for every frame and buffer.
    pub fn finish(mut self) -> Vec<Totals> {
        self.switches.iter().flatten().for_each(Switch::ask_to_stop);
        self.switches.drain(..).flatten().map(Switch::totals).collect()
    }
}

/// An abstract socket could not be reached from another namespace.
pub(crate) fn memif(directory: &TempDir, node: usize, port: usize) -> String {
    format!("id={port},socket={}/{node},socket-abstract=no", directory.path().display())
}

pub(crate) fn server(directory: &TempDir, node: usize, port: usize) -> String {
    format!("net_memif{port},role=server,{}", memif(directory, node, port))
}
