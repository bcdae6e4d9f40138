//! `osmosis bench`.

mod interface;
mod results;
mod size;

use dpdk::{Pool, PortConfig};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;

use self::interface::Borrowed;
use self::results::Finding;
use self::size::Size;
use super::forms::{Forms, name};
use super::signals;
use crate::config::{
    BitRate, Bounded, Config, Cpu, DEFAULT_MTU, Device, MAX_MTU, Period, PortSettings,
};
use crate::drivers::{CheckedPorts, Pools};
use crate::error::{Result, failure, usage};
use crate::host::{Cpus, pin, start_dpdk};
use crate::runtime::footprint;
use crate::traffic::{Bench, Pace, Tester};

/// Where no line limits a reader.
const SLOW_READER: BitRate = BitRate(100_000_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, clap::ValueEnum)]
enum Test {
    /// RFC 2544: the highest rate with no loss between pairs of ports, and the latency at it
    Throughput,
    /// The time from the first port to the second, with one frame in flight
    Latency,
    /// RFC 2544: the longest burst with no loss
    BackToBack,
    /// RFC 2889: throughput from every port to every other
    #[value(alias = "full-mesh")]
    Mesh,
    /// RFC 2889: what one overloaded port does to another that shares a sender. Four ports
    Congestion,
    /// The first two ports' latency and rate, while three others overload a sixth
    Bystander,
    /// RFC 2889: how many addresses are learnt, and how fast. Three ports. It fills the table
    Learning,
}

impl Test {
    fn min_ports(self) -> usize {
        match self {
            Self::Throughput | Self::Latency | Self::BackToBack => 2,
            Self::Mesh | Self::Learning => 3,
            Self::Congestion => 4,
            Self::Bystander => 6,
        }
    }
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Arguments {
    /// What to measure [default: all that there are ports for]
    #[arg(long, alias = "tests", value_name = "NAME,...", value_delimiter = ',')]
    test: Vec<Test>,
    /// Frame sizes with the check sequence, from 64 to 9018, or `imix`
    #[arg(long, alias = "sizes", value_name = "BYTES,...", value_delimiter = ',')]
    #[arg(default_value = "64,128,256,512,1024,1280,1518,imix")]
    size: Vec<Size>,
    /// The length of a trial. RFC 2544 asks for 60s in a final result
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    duration: Period<10>,
    /// The silence after a trial that makes a missing frame a lost one. RFC 2544 asks for 2s
    #[arg(long, value_name = "DURATION", default_value = "250ms")]
    patience: Period<10>,
    /// The longest burst that back-to-back tries, in frames
    #[arg(long, value_name = "N", default_value = "1000000")]
    burst: Bounded<1, 1_000_000_000>,
    /// The addresses that learning tries
    #[arg(long, value_name = "N", default_value = "100000")]
    addresses: Bounded<1, { (1 << 24) - 1 }>,
    /// How fast an overloaded port reads [default: its line's rate on a NIC, or else 100Mb/s]
    #[arg(long, value_name = "RATE")]
    reader_rate: Option<BitRate>,
    /// Write and check every byte of each frame, and not only its header. This slows the tester
    #[arg(long)]
    check_payload: bool,
    /// Receive queues on each device. Open vSwitch over memif needs 2
    #[arg(long, value_name = "N", default_value = "1")]
    queues: Bounded<1, 16>,
    /// The tester's CPU, which the switch should not use [default: the lowest]
    #[arg(long, value_name = "N")]
    cpu: Option<Cpu>,
    /// One for each of the switch's ports: PCI addresses, DPDK device strings or Linux interfaces
    #[arg(value_name = "DEVICE", required = true)]
    devices: Vec<Device>,
    /// Options for DPDK's environment
    #[arg(last = true, value_name = "EAL-OPTIONS")]
    eal: Vec<String>,
    #[command(flatten)]
    forms: Forms,
}

impl Arguments {
    /// In an order that leaves the switch's table alone until the last.
    fn cases(&self) -> Result<Vec<(Test, Size)>> {
        let ports = self.devices.len();
        let all = <Test as clap::ValueEnum>::value_variants().iter();
        let tests = match self.test[..] {
            [] => all.filter(|test| test.min_ports() <= ports.max(2)).collect_vec(),
            _ => self.test.iter().sorted().dedup().collect(),
        };
        if let Some(&&test) = tests.iter().find(|test| test.min_ports() > ports) {
            let (least, test) = (test.min_ports(), name(test));
            return Err(usage!("`{test}` needs {least} devices, each on a port of the switch"));
        }
        let sizes = |test| match test {
            Test::Learning => vec![Size::LEAST],
            _ => self.size.iter().copied().sorted().dedup().collect(),
        };
        Ok(tests.into_iter().flat_map(|&test| std::iter::repeat(test).zip(sizes(test))).collect())
    }

    fn longest_payload(&self) -> usize {
        self.size.iter().map(|size| size.mtu()).fold(0, usize::max)
    }

    fn mtu(&self) -> usize {
        self.longest_payload().max(DEFAULT_MTU)
    }

    fn borrow_interfaces(&self) -> Result<Vec<Borrowed>> {
        let borrow = |device: &Device| match device {
            Device::Interface(name) => {
                Some(Borrowed::new(name, self.longest_payload()).map_err(|error| error.about(name)))
            }
            _ => None,
        };
        self.devices.iter().filter_map(borrow).collect()
    }

    /// The tester's ports are checked, and given memory, as a switch's would be.
    fn settings(&self) -> Result<Config> {
        let mtu = self.mtu();
        let port = |(index, device): (usize, &Device)| {
            // Buffers are sized by the MTU, and must hold a whole slot of an interface's ring.
            let slot = (mtu + interface::SLOT_OVERHEAD).min(MAX_MTU);
            let (device, mtu) = match device {
                Device::Interface(name) => (interface::driver(index, name, mtu)?, slot),
                Device::Tap(_) => {
                    return Err(usage!(
                        "{device}: the tester makes no taps. Name the interface that the switch has made"
                    ));
                }
                other => (other.clone(), mtu),
            };
            // A memif's queues hold no buffers.
            let queues = if device.of_driver("net_memif").is_some() { 1 } else { self.queues.0 };
            Ok(PortSettings::new(device).with_sizes(Bounded(mtu), Bounded(queues)))
        };
        if let Some(twin) = self.devices.iter().duplicates_by(|device| device.name()).next() {
            return Err(usage!("{} is named twice", twin.name()));
        }
        let mut config =
            Config::with_only(self.devices.iter().enumerate().map(port).try_collect()?);
        config.settle()?;
        Ok(config)
    }

    fn start(&self) -> Result<Tester> {
        let (mut config, cpus) = (self.settings()?, Cpus::allowed()?);
        config.workers = vec![self.cpu.unwrap_or(cpus.lowest())];
        cpus.place(&config)?;
        let ports = CheckedPorts::new(&config.ports)?;
        let need =
            footprint(&config, config.ports.len() * Tester::BUFFERS_PER_STATION + Pool::CACHED);
        let eal =
            start_dpdk(&config, &Vec::from_iter(&config.ports), &need, &config.workers, &self.eal)?;
        let pool = Pools::new(eal, &config, need)?.nearest(&config.ports[0]).1;
        pin(config.workers[0])?;
        let (mtu, rx_queues) = (self.mtu() as u16, self.queues.0 as u16);
        let has_client =
            self.devices.iter().any(|device| device.of_driver("net_virtio_user").is_some());
        let hint = "A vhost-user client needs its switch running first. ";
        let hint = if has_client { hint } else { "" };
        let shape = PortConfig { mtu, rx_queues, ..PortConfig::plain(pool) };
        let tester = Tester::with_ports(eal, shape, ports.probe(eal, rx_queues)?);
        tester.map_err(|error| failure!("a device did not start. {hint}{error}"))
    }

    fn slow_reader(&self) -> Pace {
        let is_nic = self.devices.iter().all(|device| matches!(device, Device::Pci(_)));
        let rate = self.reader_rate.or((!is_nic).then_some(SLOW_READER));
        rate.map_or(Pace::Unlimited, |rate| Pace::BytesPerSecond(rate.0 / 8))
    }
}

pub fn bench(arguments: &Arguments) -> Result<()> {
    let (cases, outlets) = (arguments.cases()?, arguments.forms.check(1)?);
    let _interfaces = arguments.borrow_interfaces()?;
    let (is_interrupted, mut tester) = (signals::stop_flag()?, arguments.start()?);
    let style = ProgressStyle::with_template("{spinner} {wide_bar} {pos}/{len} {msg:24}");
    let bar =
        ProgressBar::new(cases.len() as u64).with_style(style.expect("the template is valid"));
    let mut findings = Vec::new();
    let outcome = cases.iter().try_for_each(|&(test, size)| {
        bar.set_message(format!("{}, {size}", name(test)));
        if bar.is_hidden() {
            tracing::info!("running {}", bar.message());
        }
        let mut bench = Bench {
            tester: &mut tester,
            duration: arguments.duration.0,
            patience: arguments.patience.0,
            lens: &size.lens(),
            checks_payload: arguments.check_payload,
            slow_reader: arguments.slow_reader(),
            progress: &|| bar.tick(),
            is_interrupted: &is_interrupted,
        };
        bench.introduce()?;
        findings.push(Finding::measure(&mut bench, test, size, arguments)?);
        bar.inc(1);
        Ok(())
    });
    bar.finish_and_clear();
    // Results may have taken hours, so those before a failure are kept.
    if !findings.is_empty() {
        results::write(outlets, &findings)?;
    }
    outcome
}
