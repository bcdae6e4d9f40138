//! Whether this host is ready, and what would make it so.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;
use serde::Serialize;

use crate::config::{Config, Device, PortSettings};
use crate::drivers::{CheckedPorts, absence};

use crate::host::memory::{self, Megabytes, number_in};
use crate::host::{Cpus, Footprint, NumaNode, has_capability, pci};
use crate::runtime::footprint;

const PAGES: &str = "hugepages/hugepages-2048kB";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// The switch would run, but slowly or not on NICs.
    Warning,
    Failed,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: String,
    pub verdict: Verdict,
    pub detail: String,
    pub cure: Option<String>,
}

pub fn finding(check: impl ToString, detail: impl ToString) -> Finding {
    let (check, detail) = (check.to_string(), detail.to_string());
    Finding { check, verdict: Verdict::Ok, detail, cure: None }
}

impl Finding {
    pub fn warn_unless(self, is_well: bool, cure: impl ToString) -> Self {
        self.unless(is_well, Verdict::Warning, cure)
    }

    fn unless(self, is_well: bool, verdict: Verdict, cure: impl ToString) -> Self {
        if is_well { self } else { Self { verdict, cure: Some(cure.to_string()), ..self } }
    }
}

/// Without a file, it examines the host for two NICs that have not been chosen yet.
pub fn examine(config: Option<&Config>) -> Vec<Finding> {
    let mut typical = Config::default();
    typical.ports = vec![PortSettings::nic(); 2];
    let devices = config.into_iter().flat_map(Config::devices).collect_vec();
    let need = footprint(config.unwrap_or(&typical), 0);
    let nics = devices.iter().filter(|port| matches!(port.device, Device::Pci(_)));
    let mut drivers = nics.map(|port| pci::driver_of(port.device.name()));
    let needs_vfio = drivers.any(|it| !it.as_deref().is_some_and(pci::works_without_vfio));
    let needs_hugepages =
        devices.iter().any(|port| pci::needs_physical_addresses(port.device.name()));
    let gravity = |is_needed| if is_needed { Verdict::Failed } else { Verdict::Warning };

    let mut findings = memory(&need, &devices, gravity(needs_hugepages));
    if config.is_none() || needs_vfio {
        findings.extend(vfio(&need, gravity(needs_vfio)));
    }
    findings.extend(cpus(config.unwrap_or(&Config::default())));
    match config {
        Some(_) => findings.extend(devices.into_iter().map(port)),
        None => findings.extend(unchosen_ports()),
    }
    findings
}

fn memory(need: &Footprint, devices: &[&PortSettings], gravity: Verdict) -> Vec<Finding> {
    let hugepages = |check: &str, directory: &str, free: Megabytes| {
        let file = format!("{directory}/{PAGES}/nr_hugepages");
        let pages = number_in(&file).unwrap_or(0) + need.dpdk.0.saturating_sub(free.0).div_ceil(2);
        let detail = format!("{free} is free, and the switch would use {}", need.dpdk);
        let cure = format!("echo {pages} | sudo tee {file}");
        finding(check, detail).unless(free >= need.dpdk, gravity, cure)
    };
    let free = memory::free_hugepages();
    let mut findings = vec![hugepages("hugepages", "/sys/kernel/mm", free)];
    for node in NumaNode::of_ports(devices.iter().copied()) {
        let directory = format!("/sys/devices/system/node/node{node}");
        let free = |megabytes: usize| {
            let pages = format!("{directory}/hugepages/hugepages-{}kB", megabytes << 10);
            Megabytes(megabytes * number_in(format!("{pages}/free_hugepages")).unwrap_or(0))
        };
        let check = format!("hugepages on NUMA node {node}");
        findings.push(hugepages(&check, &directory, free(2).max(free(1024))));
    }
    let ordinary = if free >= need.dpdk { need.heap } else { need.total() };
    findings.extend(memory::available().map(|available| {
        let detail = format!("{available} is available, and the switch would use {ordinary}");
        let cure = "Lower `queue_frames`, `spare_ports` or `mtu`";
        finding("memory", detail).unless(available >= ordinary, Verdict::Failed, cure)
    }));
    findings
}

fn vfio(need: &Footprint, gravity: Verdict) -> [Finding; 3] {
    let groups = fs::read_dir("/sys/kernel/iommu_groups").map_or(0, Iterator::count);
    let is_unprotected = pci::is_vfio_without_iommu();
    let iommu = match groups {
        _ if is_unprotected => {
            "not used, so a NIC needs hugepages, and can reach all memory".into()
        }
        0 => "off, and vfio-pci needs it".into(),
        _ => format!("on, with {groups} groups"),
    };
    let is_loaded = Path::new("/sys/bus/pci/drivers/vfio-pci").exists();
    let module = if is_loaded { "loaded" } else { "not loaded" };
    let limit = getrlimit(Resource::Memlock).current.map(|bytes| Megabytes((bytes >> 20) as usize));
    let limit = limit.filter(|_| !has_capability(CapabilitySet::IPC_LOCK));
    let may_lock = limit.is_none_or(|limit| limit >= need.dpdk);
    let limit =
        limit.map_or("unlimited".into(), |it| format!("{it}, and a NIC needs {}", need.dpdk));
    let turn_on = "Turn VT-d or AMD-Vi on in the firmware, and then: \
        echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX intel_iommu=on iommu=pt\"' | sudo tee /etc/default/grub.d/iommu.cfg \
        && sudo update-grub && sudo reboot. If there is none, as in most clouds, see /usr/share/doc/osmosis/nics.md";
    let raise = "sudo prlimit --pid $$ --memlock=unlimited";
    [
        finding("IOMMU", iommu).unless(groups > 0 || is_unprotected, gravity, turn_on),
        finding("vfio-pci", module).unless(is_loaded, gravity, "sudo modprobe vfio-pci"),
        finding("permission to lock memory", limit).unless(may_lock, gravity, raise),
    ]
}

fn cpus(config: &Config) -> Vec<Finding> {
    let cure = "Change `workers` and the arbiter's `core`, or widen the set with taskset";
    let (count, placement) =
        match Cpus::allowed().and_then(|it| Ok((it.count(), it.place(config)?))) {
            Ok(placed) => placed,
            Err(error) => return vec![finding("CPUs", error).unless(false, Verdict::Failed, cure)],
        };
    let cure = "Give each polling thread a CPU of its own, and leave one for the rest: see `workers`, or `taskset -p $$`";
    let cpus = finding("CPUs", format!("{count} may be used; {placement}"));
    let mut findings = vec![cpus.warn_unless(count > 1 && placement.shared().is_none(), cure)];
    for node in NumaNode::of_ports(config.devices()) {
        let is_near = placement.workers.iter().any(|&cpu| node.has(cpu));
        let detail = format!("it has a NIC, and {} worker", if is_near { "a" } else { "no" });
        let list = format!("/sys/devices/system/node/node{node}/cpulist");
        let cure = format!("Put one of these in `workers`: cat {list}");
        findings.push(finding(format!("NUMA node {node}"), detail).warn_unless(is_near, cure));
    }
    let file = |cpu: &str| format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor");
    if let Ok(governor) = fs::read_to_string(file(&placement.workers[0].to_string())) {
        let (name, cure) = (governor.trim(), format!("echo performance | sudo tee {}", file("*")));
        findings.push(finding("CPU governor", name).warn_unless(name == "performance", cure));
    }
    findings
}

/// By the very checks that come before a start, whose errors are a cause and then a cure.
fn port(port: &PortSettings) -> Finding {
    let Err(error) = CheckedPorts::new([port]) else { return finding(port, "ready") };
    let error = error.to_string();
    let error = error.strip_prefix(&format!("{port}: ")).unwrap_or(&error);
    let (cause, cure) = error.split_once(". ").unwrap_or((error, "Change its `device`"));
    let verdict = if absence(&port.device).is_some() { Verdict::Warning } else { Verdict::Failed };
    finding(port, cause).unless(false, verdict, cure)
}

fn unchosen_ports() -> Vec<Finding> {
    let may_attach =
        has_capability(CapabilitySet::NET_RAW) && has_capability(CapabilitySet::NET_ADMIN);
    let program = std::env::current_exe().unwrap_or_default();
    let detail = if may_attach { "granted" } else { "CAP_NET_RAW and CAP_NET_ADMIN are lacking" };
    let cure = format!("sudo setcap cap_net_raw,cap_net_admin+ep '{}'", program.display());
    let interfaces =
        finding("permission for Linux interfaces", detail).warn_unless(may_attach, cure);
    let nic = |address: String| {
        let driver = pci::driver_of(&address).unwrap_or_else(|| "no driver".into());
        let is_ready = driver == "vfio-pci" || pci::works_without_vfio(&driver);
        let cure = format!(
            "If the host does not use it itself: sudo dpdk-devbind.py --bind vfio-pci {address}"
        );
        finding(format!("driver binding of {address}"), driver).warn_unless(is_ready, cure)
    };
    let nics = pci::nics().into_iter().map(nic).collect_vec();
    let none = nics.is_empty().then(|| finding("driver binding", "there is no PCI NIC"));
    nics.into_iter().chain(none).chain([interfaces]).collect()
}
