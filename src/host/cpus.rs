//! Which thread runs on which CPU.

use core_affinity::CoreId;
use itertools::Itertools;
use rustix::thread::{CpuSet, sched_setaffinity};

use super::NumaNode;
use crate::config::{ArbiterCore, Bounded, Config, Cpu};
use crate::error::{Result, failure, usage};

/// The CPUs that the process may use. Read them before DPDK starts, which narrows them.
#[derive(Clone, Debug)]
pub struct Cpus(Vec<Cpu>);

/// Where the polling threads go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub workers: Vec<Cpu>,
    pub arbiter: ArbiterCore,
}

impl Cpus {
    pub fn allowed() -> Result<Self> {
        let cores = core_affinity::get_core_ids().filter(|cores| !cores.is_empty());
        let cores =
            cores.ok_or_else(|| failure!("the kernel does not say which CPUs may be used"))?;
        Ok(Self(cores.into_iter().map(|core| Bounded(core.id)).collect()))
    }

    pub fn lowest(&self) -> Cpu {
        self.0[0]
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Fills in what `config` leaves open. CPUs near the first NIC go first, and then high ones,
    /// since the kernel favours low ones.
    pub fn place(&self, config: &Config) -> Result<Placement> {
        let asked = Placement {
            workers: config.workers.clone(),
            arbiter: config.arbiter.core.unwrap_or(ArbiterCore::Inline),
        };
        if let Some(cpu) = asked.cpus().find(|cpu| !self.0.contains(cpu)) {
            return Err(usage!(
                "CPU {cpu} is not available. Choose from those that this process may use: {}",
                list(&self.0)
            ));
        }
        let node = NumaNode::of_ports(config.devices()).next();
        let mut free =
            self.spare(&asked).sorted_by_key(|&cpu| node.is_some_and(|node| node.has(cpu))).rev();
        let workers = match asked.workers[..] {
            [] => vec![free.next().unwrap_or(self.0[0])],
            _ => asked.workers.clone(),
        };
        let own_core = free.next().map_or(ArbiterCore::Inline, ArbiterCore::Pinned);
        Ok(Placement { workers, arbiter: config.arbiter.core.unwrap_or(own_core) })
    }

    fn spare(&self, placement: &Placement) -> impl DoubleEndedIterator<Item = Cpu> {
        self.0.iter().copied().filter(|&cpu| placement.cpus().all(|taken| taken != cpu))
    }

    /// The CPUs for everything that does not poll: those left over, or else all.
    pub fn housekeeping(&self, placement: &Placement) -> Vec<Cpu> {
        let spare: Vec<_> = self.spare(placement).collect();
        if spare.is_empty() { self.0.clone() } else { spare }
    }
}

impl Placement {
    fn cpus(&self) -> impl Iterator<Item = Cpu> {
        let arbiter = match self.arbiter {
            ArbiterCore::Inline => None,
            ArbiterCore::Pinned(cpu) => Some(cpu),
        };
        self.workers.iter().copied().chain(arbiter)
    }

    /// Whether several polling threads take turns on `cpu`.
    pub fn is_shared(&self, cpu: Cpu) -> bool {
        self.cpus().filter(|&other| other == cpu).count() > 1
    }

    pub fn shared(&self) -> Option<Cpu> {
        self.cpus().find(|&cpu| self.is_shared(cpu))
    }
}

impl std::fmt::Display for Placement {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "workers on CPU {}, arbiter {}", list(&self.workers), self.arbiter)
    }
}

fn list(cpus: &[Cpu]) -> String {
    cpus.iter().map(Cpu::to_string).collect::<Vec<_>>().join(",")
}

/// Keeps the calling thread on `cpu`.
pub fn pin(cpu: Cpu) -> Result<()> {
    let is_pinned = core_affinity::set_for_current(CoreId { id: cpu.0 });
    is_pinned
        .then_some(())
        .ok_or_else(|| failure!("the kernel refused to pin a thread to CPU {cpu}"))
}

/// Keeps the calling thread, and those that it starts, on `cpus`.
pub(super) fn confine(cpus: &[Cpu]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|cpu| set.set(cpu.0));
    sched_setaffinity(None, &set)
        .map_err(|error| failure!("cannot run on CPU {}: {error}", list(cpus)))
}

pub fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<std::thread::JoinHandle<T>> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(body);
    thread.map_err(|error| failure!("cannot start a thread: {error}"))
}

thread_local! {
    static IS_CPU_WANTED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Notes that this thread has given work to a process that needs the same CPU for it.
#[inline]
pub fn offer_cpu() {
    IS_CPU_WANTED.set(true);
}

/// Whether it has, since the last call.
#[inline]
pub fn take_cpu_offer() -> bool {
    IS_CPU_WANTED.take()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(allowed: &[usize], workers: &[usize], core: Option<&str>) -> String {
        let cpus = |numbers: &[usize]| numbers.iter().copied().map(Bounded).collect();
        let mut config = Config::default();
        config.workers = cpus(workers);
        config.arbiter.core = core.map(|core| core.parse().unwrap());
        Cpus(cpus(allowed))
            .place(&config)
            .map_or_else(|error| error.to_string(), |found| found.to_string())
    }

    #[test]
    fn the_arbiter_has_its_own_core_while_one_is_spare() {
        assert_eq!(place(&[0, 1, 2, 3], &[], None), "workers on CPU 3, arbiter on CPU 2");
        assert_eq!(place(&[0, 1, 2, 3], &[], Some("3")), "workers on CPU 2, arbiter on CPU 3");
        assert_eq!(place(&[0, 1, 2], &[1, 2], None), "workers on CPU 1,2, arbiter on CPU 0");
        assert_eq!(place(&[0, 1], &[0, 1], None), "workers on CPU 0,1, arbiter inline");
        assert_eq!(place(&[5], &[], None), "workers on CPU 5, arbiter inline");
        assert_eq!(place(&[5], &[], Some("5")), "workers on CPU 5, arbiter on CPU 5");
        assert_eq!(
            place(&[0, 1], &[2], None),
            "CPU 2 is not available. Choose from those that this process may use: 0,1"
        );
    }
}
