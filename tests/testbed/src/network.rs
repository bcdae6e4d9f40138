//! A switch process for each switch of a topology, in namespaces of their own that veths join.

use std::fs;
use std::process::Command;

use osmosis::traffic::Tester;

use crate::fabric::{memif, server};
use crate::memif::{assert_intact, client_arguments, stations};
use crate::{
    Edge, Exclusive, Metrics, Namespace, PATIENCE, Switch, TempDir, Totals, run, tempdir, wait_for,
};

/// Run from the files that `osmosis topology` writes. The fields are dropped in order.
pub struct Network {
    switches: Vec<Option<Switch>>,
    /// By endpoint, with [`Edge::Hosts`].
    pub hosts: Vec<Namespace>,
    /// By switch. Its links are `link0` and so on.
    pub namespaces: Vec<Namespace>,
    /// What each switch is next started with.
    pub files: Vec<String>,
    binary: String,
    /// By endpoint, its switch.
    homes: Vec<usize>,
    directory: TempDir,
    _turn: Exclusive,
}

impl Network {
    /// `head` begins each file, and `keys` go in its `[network]` table. No switch is started.
    pub fn build(binary: &str, topology: &str, (head, keys): (&str, &str), edge: Edge) -> Self {
        let (turn, directory) = (Exclusive::acquire(), tempdir().unwrap());
        run(Command::new(binary)
            .arg("topology")
            .args(topology.split(' '))
            .arg("--write")
            .arg(directory.path()));
        let read = |name: String| fs::read_to_string(directory.path().join(name)).ok();
        let with_keys = |file: String| {
            file.replace("[network]", &format!("{head}\n[network]\n{keys}")).replace(
                "\"topology.toml\"",
                &format!("{:?}", directory.path().join("topology.toml")),
            )
        };
        let mut files: Vec<_> =
            (0..).map_while(|switch| read(format!("switch{switch}.toml"))).map(with_keys).collect();
        let namespaces: Vec<_> = files.iter().map(|_| Namespace::create()).collect();
        let (mut hosts, mut homes) = (Vec::new(), Vec::new());
        for cable in read("cables.csv".into()).unwrap().lines().skip(1) {
            let [switch, device, far, far_device, _] =
                cable.split(',').collect::<Vec<_>>().try_into().unwrap();
            let (switch, endpoint): (usize, _) = (switch.parse().unwrap(), homes.len());
            if let Ok(far) = far.parse::<usize>() {
                namespaces[switch].cable(device, &namespaces[far], far_device);
                continue;
            }
            homes.push(switch);
            match edge {
                Edge::Hosts => hosts.push(
                    namespaces[switch].add_host(device, &format!("10.0.0.{}/24", endpoint + 1)),
                ),
                Edge::Memif => {
                    files[switch] =
                        files[switch].replace(device, &server(&directory, switch, endpoint))
                }
            }
        }
        let switches = files.iter().map(|_| None).collect();
        Self {
            switches,
            hosts,
            namespaces,
            files,
            binary: binary.into(),
            homes,
            directory,
            _turn: turn,
        }
    }

    /// Starts a switch with this many workers, sharing the CPUs out.
    pub fn start(&mut self, switch: usize, workers: usize) {
        self.switches[switch] = Some(self.launch(switch, workers));
    }

    fn launch(&self, switch: usize, workers: usize) -> Switch {
        let command = self.namespaces[switch].command(&self.binary);
        Switch::start_inline(command, &self.files[switch], (switch, workers), &[])
    }

    /// Starts every switch, and waits until all links are up.
    #[must_use]
    pub fn started(mut self, workers: usize) -> Self {
        self.switches =
            Switch::start_together(self.files.len(), |switch| self.launch(switch, workers));
        self.wait_for_links();
        self
    }

    /// Waits until every link is up, and every switch knows it.
    pub fn wait_for_links(&self) {
        let links = self.files.iter().map(|file| file.matches("[[link]]").count() as u64).sum();
        wait_for("the links to come up", || {
            (["link_up", "network_unreachable_switches"].map(|name| self.sum(name, &[]))
                == [links, 0])
            .then_some(())
        });
    }

    /// With SIGKILL.
    pub fn kill(&mut self, switch: usize) {
        self.switches[switch] = None;
    }

    /// A switch that is running.
    pub fn switch(&mut self, switch: usize) -> &mut Switch {
        self.switches[switch].as_mut().unwrap()
    }

    /// Scrapes a switch that is running.
    pub fn metrics(&self, switch: usize) -> Metrics {
        self.namespaces[switch].enter(|| self.switches[switch].as_ref().unwrap().metrics())
    }

    /// As [`Metrics::sum`], over all running switches.
    pub fn sum(&self, name: &str, values: &[&str]) -> u64 {
        let running = (0..self.files.len()).filter(|&switch| self.switches[switch].is_some());
        running.map(|switch| self.metrics(switch).sum(name, values)).sum()
    }

    /// With [`Edge::Memif`]: station `n` is on endpoint `n`, and every switch has learnt them all.
    pub fn tester(&self) -> Tester {
        let client =
            |(endpoint, &switch)| client_arguments(&memif(&self.directory, switch, endpoint), true);
        let mut tester = stations(self.homes.iter().enumerate().map(client));
        assert!(tester.introduce(PATIENCE), "the first broadcasts arrive");
        tester
    }

    /// Reads all that `tester` has sent, and stops the switches. None may have dropped anything.
    pub fn finish_without_loss(self, mut tester: Tester) {
        assert_intact(&tester.drain(PATIENCE));
        assert_eq!(tester.in_flight(), 0, "frames were lost");
        wait_for("the last acknowledgements", || {
            (self.sum("queued_frames", &[]) == 0).then_some(())
        });
        drop(tester);
        self.finish().iter().for_each(|totals| assert_eq!(totals.drops(), []));
    }

    /// Stops the switches, which must account for every frame and buffer.
    pub fn finish(mut self) -> Vec<Totals> {
        self.switches.iter().flatten().for_each(Switch::ask_to_stop);
        self.switches.drain(..).flatten().map(Switch::totals).collect()
    }
}
