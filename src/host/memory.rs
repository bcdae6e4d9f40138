//! How much memory there is to be had.

use std::fs;
use std::path::Path;

use derive_more::{Add, Display};

/// An amount of memory, in units of 2^20 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, Add, Display)]
#[display("{_0} MB")]
pub struct Megabytes(pub usize);

impl Megabytes {
    pub fn covering(bytes: usize) -> Self {
        Self(bytes.div_ceil(1 << 20))
    }
}

pub fn number_in(path: impl AsRef<Path>) -> Option<usize> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The tightest limit in `file` of this process's control group and those above it.
fn cgroup_limit(file: &str) -> Option<usize> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let limit = |group| number_in(Path::new("/sys/fs/cgroup").join(group).join(file));
    Path::new(group).ancestors().filter_map(limit).min()
}

/// Ordinary memory, if the kernel says.
pub fn available() -> Option<Megabytes> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let line = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let free = line.trim_end_matches("kB").trim().parse::<usize>().ok()? << 10;
    let address_space = rustix::process::getrlimit(rustix::process::Resource::As).current;
    let limits = [cgroup_limit("memory.max"), address_space.map(|bytes| bytes as usize)];
    Some(Megabytes(limits.into_iter().flatten().fold(free, usize::min) >> 20))
}

/// What is free in hugepages, of the size that has most.
pub fn free_hugepages() -> Megabytes {
    let free = |(kilobytes, name): (usize, &str)| {
        let pages =
            |file| number_in(format!("/sys/kernel/mm/hugepages/hugepages-{kilobytes}kB/{file}"));
        let bytes =
            pages("free_hugepages")?.saturating_sub(pages("resv_hugepages")?) * (kilobytes << 10);
        Some(bytes.min(cgroup_limit(&format!("hugetlb.{name}.max")).unwrap_or(usize::MAX)))
    };
    let sizes = [(2 << 10, "2MB"), (1 << 20, "1GB")];
    Megabytes(sizes.into_iter().filter_map(free).max().unwrap_or(0) >> 20)
}

/// The memory that a switch takes at start.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub buffers: usize,
    /// The number of those buffers that depends on the ports' settings.
    pub in_devices: usize,
    /// The number of ports that the rest are for.
    pub ports: usize,
    /// The bytes that each buffer holds.
    pub room: u16,
    /// The largest MTU that fits those buffers.
    pub max_mtu: usize,
    /// What DPDK takes, from hugepages if there are enough.
    pub dpdk: Megabytes,
    pub heap: Megabytes,
}

impl Footprint {
    pub fn total(&self) -> Megabytes {
        self.dpdk + self.heap
    }
}
