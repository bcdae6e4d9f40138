//! PCI NICs that play the quirks of real drivers, for the switch's unchanged binary.
//!
//! `fake_nic.c` is preloaded into it, and a folder of ours takes the place of `/sys/bus`. Each NIC
//! has these numbers there:
//!
//! | file | |
//! |---|---|
//! | `cable`, `link` | Whether its cable is in, and whether the NIC has acted on that. |
//! | `slow_to_notice` | While this is set, its driver reports a link whatever the cable. |
//! | `reset` | Setting it kills the NIC until it is probed again. The NIC clears it. |
//! | `missed` | Its count of the frames that found the ring full. |
//! | `mtu`, `pause` | Its kernel interface's MTU, and its `rte_eth_fc_mode`. |
//! | `was_armed` | Whether its receive interrupt has ever been switched on. |

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::{TempDir, has, run, tempdir, wait_for};

const NUMBERS: [(&str, u64); 8] = [
    ("cable", 1),
    ("link", 1),
    ("slow_to_notice", 0),
    ("reset", 0),
    ("missed", 0),
    ("mtu", 1500),
    ("pause", 0),
    ("was_armed", 0),
];

static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempdir().unwrap();
    let flags = run(Command::new("pkg-config").args(["--cflags", "--libs", "libdpdk"]));
    run(Command::new("cc")
        .args("-shared -fPIC -O1 -Wall -Wextra -Werror -o library".split(' '))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/fake_nic.c"))
        .args(flags.split_whitespace())
        .current_dir(&folder));
    fs::read(folder.path().join("library")).unwrap()
});

/// The PCI bus of one host.
pub struct FakeBus(TempDir);

/// One NIC on it.
pub struct FakeNic {
    /// What a port's `device` is.
    pub address: String,
    folder: PathBuf,
}

impl FakeBus {
    /// Unless the test must be skipped.
    pub fn new(binary: &str) -> Option<Self> {
        has(&["root", "ip", "cc", "unshare"]).then(|| {
            let bus = Self(tempdir().unwrap());
            let folder = bus.0.path().display();
            fs::create_dir_all(bus.0.path().join("pci/devices")).unwrap();
            fs::write(bus.0.path().join("nic.so"), &*LIBRARY).unwrap();
            let inside = format!(
                "mount --bind {folder} /sys/bus && LD_PRELOAD={folder}/nic.so exec {binary} \"$@\""
            );
            fs::write(
                bus.binary(),
                format!("#!/bin/sh\nexec unshare --mount sh -c '{inside}' osmosis \"$@\"\n"),
            )
            .unwrap();
            fs::set_permissions(bus.binary(), fs::Permissions::from_mode(0o755)).unwrap();
            bus
        })
    }

    /// A program that is the switch on this host.
    pub fn binary(&self) -> String {
        format!("{}/osmosis", self.0.path().display())
    }

    /// Adds a NIC that Linux's `kernel_driver` has, and whose DPDK driver is `pmd`. Its wire is an
    /// interface in the switch's namespace, and `quirks` are the words that `fake_nic.c` looks for.
    pub fn add(&self, kernel_driver: &str, pmd: &str, wire: &str, quirks: &str) -> FakeNic {
        let devices = self.0.path().join("pci/devices");
        let address = format!("0000:ff:{:02}.0", fs::read_dir(&devices).unwrap().count());
        let nic = FakeNic { folder: devices.join(&address), address };
        fs::create_dir(&nic.folder).unwrap();
        symlink(kernel_driver, nic.folder.join("driver")).unwrap();
        for (name, text) in
            [("class", "0x020000"), ("pmd", pmd), ("wire", wire), ("quirks", quirks)]
        {
            fs::write(nic.folder.join(name), text).unwrap();
        }
        NUMBERS.into_iter().for_each(|(name, number)| nic.set(name, number));
        nic
    }
}

impl FakeNic {
    /// Writes one of its numbers. The file is never seen empty, since every number has one width.
    pub fn set(&self, name: &str, number: u64) {
        let file =
            File::options().write(true).create(true).truncate(false).open(self.folder.join(name));
        file.unwrap().write_all(format!("{number:08}").as_bytes()).unwrap();
    }

    /// Reads one of its numbers.
    pub fn get(&self, name: &str) -> u64 {
        fs::read_to_string(self.folder.join(name)).unwrap().parse().unwrap()
    }

    /// Pulls its cable or puts it back, and waits until the NIC has acted on that.
    pub fn plug(&self, is_in: bool) {
        self.set("cable", is_in.into());
        wait_for("the NIC's link", || (self.get("link") == u64::from(is_in)).then_some(()));
    }
}
