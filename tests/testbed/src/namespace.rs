//! A network namespace: a host of its own.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::run;

/// Deleted when it is dropped.
pub struct Namespace(String);

impl Namespace {
    /// One with loopback up and IPv6 off, so that it sends nothing unasked.
    pub fn create() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let name =
            format!("osmosis-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        run(Command::new("ip").args(["netns", "add", &name]));
        let namespace = Self(name);
        namespace.run("ip link set lo up");
        namespace.enter(|| _ = std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1"));
        namespace
    }

    /// A new host with `eth0` at `address`, cabled to this namespace's `port`, which stays down.
    pub fn add_host(&self, port: &str, address: &str) -> Self {
        self.run(&format!("ip link add {port} type veth peer name far"));
        self.give_to_host("far", address)
    }

    /// A new host that has this namespace's `interface` as its `eth0`, at `address`.
    pub fn give_to_host(&self, interface: &str, address: &str) -> Self {
        let host = Self::create();
        self.run(&format!("ip link set {interface} netns {} name eth0", host.0));
        host.run(&format!("ip address add {address} dev eth0"));
        host.run("ip link set eth0 up");
        host
    }

    /// Moves this namespace's `interface` into `other`. It arrives down.
    pub fn give(&self, interface: &str, other: &Self) {
        self.run(&format!("ip link set {interface} netns {}", other.0));
    }

    /// Cables this namespace's `interface` to `other`'s `far_end`. Both stay down.
    pub fn cable(&self, interface: &str, other: &Self, far_end: &str) {
        self.run(&format!(
            "ip link add {interface} type veth peer name {far_end} netns {}",
            other.0
        ));
    }

    /// The file that names it.
    pub fn path(&self) -> String {
        format!("/run/netns/{}", self.0)
    }

    /// A command that runs in here.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.0, program]);
        command
    }

    /// Runs words that must succeed, and returns their output.
    pub fn run(&self, line: &str) -> String {
        let mut words = line.split_whitespace();
        run(self.command(words.next().unwrap()).args(words))
    }

    /// Runs `work` on a thread in here. Sockets that it opens stay in here.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let file = File::open(self.path()).unwrap();
        let inside = || {
            move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        _ = Command::new("ip").args(["netns", "delete", &self.0]).status();
    }
}
