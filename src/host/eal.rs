//! The options that DPDK is started with.

use dpdk::Eal;

use super::Footprint;
use super::{Megabytes, cpus, memory, pci};
use crate::config::{Config, Cpu, Device, PortSettings};
use crate::error::{Result, failure, usage};

/// The options that the user gave after `--`. Each replaces ours on the same subject.
struct Given<'a>(&'a [String]);

impl Given<'_> {
    fn has(&self, options: &[&str]) -> bool {
        self.0.iter().any(|word| options.iter().any(|option| word.starts_with(option)))
    }
}

fn options(
    config: &Config,
    pool: Megabytes,
    hugepages: bool,
    cpu: Cpu,
    given: &Given,
    at_start: &[&PortSettings],
) -> Vec<String> {
    let mut options = Vec::new();
    let mut add = |unless: &[&str], words: &[&str]| {
        if !given.has(unless) && !given.has(&words[..1]) {
            options.extend(words.iter().map(ToString::to_string));
        }
    };
    add(&["-l", "-c", "--main-lcore"], &["--lcores", &format!("0@{cpu}")]);
    add(&["--telemetry"], &["--no-telemetry"]);
    // Neither way leaves files behind, so switches run side by side.
    if hugepages {
        let in_files =
            ["--huge-dir", "--huge-unlink", "--file-prefix", "--legacy-mem", "--no-shconf"];
        add(&in_files, &["--in-memory"]);
        add(&in_files, &["--single-file-segments"]);
        // DPDK would choose this only if such a NIC were there from the start.
        if pci::is_vfio_without_iommu() && pci::may_use_physical_addresses() {
            add(&[], &["--iova-mode", "pa"]);
        }
    } else {
        add(&[], &["--no-huge"]);
        add(&[], &["--no-shconf"]);
        add(&[], &["-m", &pool.0.to_string()]);
        // Ordinary pages move, so they have no physical address that a device could keep.
        add(&[], &["--iova-mode", "va"]);
    }
    // Unless it is told which, DPDK takes every device that it can.
    let is_pci = |port: &&PortSettings| matches!(port.device, Device::Pci(_));
    let pci = at_start
        .iter()
        .copied()
        .filter(is_pci)
        .filter(|port| pci::absence(port.device.name()).is_none());
    let allowed: Vec<_> = pci.flat_map(|port| ["-a".into(), port.device_string()]).collect();
    if allowed.is_empty() {
        // Allowing only the host bridge takes nothing now, and lets a NIC be added later.
        let may_come = config.devices().any(|port| is_pci(&port))
            || config.spare_ports() > 0 && std::path::Path::new("/dev/vfio/vfio").exists();
        add(
            &["-a", "--allow", "-b", "--block", "--no-pci"],
            if may_come { &["-a", "0000:00:00.0"] } else { &["--no-pci"] },
        );
    }
    options.extend(allowed);
    options.push("--log-level=*:warning".into());
    options.extend_from_slice(given.0);
    options
}

/// Starts DPDK, on hugepages if enough are free, and leaves this thread on `housekeeping`.
/// It takes the NICs of `at_start` now, and leaves the others of `config` for later.
pub fn start_dpdk(
    config: &Config,
    at_start: &[&PortSettings],
    need: &Footprint,
    housekeeping: &[Cpu],
    given: &[String],
) -> Result<Eal> {
    let given = Given(given);
    let free = memory::free_hugepages();
    let insists =
        given.has(&["--huge-", "--in-memory", "--socket-mem", "--socket-limit", "--single-file"]);
    let hugepages = !given.has(&["--no-huge"]) && (insists || free >= need.dpdk);
    if let Some(port) = config
        .devices()
        .find(|port| !hugepages && pci::needs_physical_addresses(port.device.name()))
    {
        return Err(failure!(
            "{port}: without an IOMMU it needs {} of hugepages, and {free} is free. `osmosis doctor` says how to reserve them",
            need.dpdk
        ));
    }
    let ordinary = if hugepages { need.heap } else { need.total() };
    if let Some(available) = memory::available().filter(|&available| available < ordinary) {
        return Err(failure!(
            "too little memory: the switch needs {ordinary}, and {available} is available. \
             Lower `queue_frames` or `mtu`, or use fewer ports"
        ));
    }
    if hugepages {
        tracing::info!("using {} of hugepages", need.dpdk);
    } else {
        tracing::info!("using {} of ordinary memory; {free} of hugepages is free", need.dpdk);
    }

    cpus::confine(housekeeping)?;
    let options = options(config, need.dpdk, hugepages, housekeeping[0], &given, at_start);
    let eal = Eal::init(&options).map_err(|error| {
        let problem = format!("DPDK did not start with `{}`. {error}", options.join(" "));
        match given.0 {
            [] if hugepages => failure!("{problem}. To do without hugepages, add `-- --no-huge`"),
            [] => failure!("{problem}"),
            _ => usage!("{problem}. Check the options after `--`"),
        }
    })?;
    cpus::confine(housekeeping)?;
    Ok(eal)
}
