//! An emulated machine with an IOMMU and two PCI NICs, each on a tap.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Namespace, Process, TempDir, has, run, tempdir, wait_for};

/// Where `scripts/guest-kernel` leaves a kernel and its VFIO modules.
const KERNEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/guest-kernel");
const DRIVERS: [&str; 6] =
    ["bus_pci", "bus_vdev", "mempool_ring", "net_e1000", "net_memif", "net_virtio"];
const MACHINE: &str = "-machine q35,kernel-irqchip=split -accel tcg -cpu max -smp 2 -m 1024 \
    -nodefaults -nographic -serial stdio -no-reboot -device intel-iommu,intremap=on,caching-mode=on \
    -netdev tap,id=n0,ifname=tap0,script=no,downscript=no,vnet_hdr=off \
    -netdev tap,id=n1,ifname=tap1,queues=2,script=no,downscript=no,vnet_hdr=off \
    -device e1000e,netdev=n0,addr=3,romfile= \
    -device virtio-net-pci,netdev=n1,addr=4,romfile=,disable-legacy=on,iommu_platform=on,mq=on,rss=on,vectors=6";

const PROMPT: &str = "<prompt>\r\n";
/// Modules depend on each other, so it loads them until no more will load.
const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp /var/run /run /etc
chmod 755 /; chmod 1777 /tmp
printf 'root::0:0::/:/bin/sh\nuser::1000:1000::/:/bin/sh\n' > /etc/passwd
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
ip link set lo up
for round in 1 2 3 4; do for module in /modules/*.ko; do insmod $module 2>/dev/null; done; done
give_to_vfio() {
    for nic in "$@"; do
        echo vfio-pci > /sys/bus/pci/devices/$nic/driver_override
        echo $nic > /sys/bus/pci/drivers_probe
    done
}
stty -echo; dmesg -n 1
while echo '<prompt>'; read -r line; do eval "$(echo $line | xxd -r -p)"; done
"#;

/// A running machine.
pub struct Guest {
    /// QEMU, whose standard streams are the guest's console.
    console: Process,
    _files: TempDir,
}

/// Puts `file` at `path` in the guest. It is a link, so that a library with several names is
/// still loaded once.
fn copy_into(root: &Path, file: &Path, path: &Path) {
    let file = file.canonicalize().unwrap();
    let [copy, link] = [&file, path].map(|path| root.join(path.strip_prefix("/").unwrap()));
    for path in [&copy, &link] {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
    }
    fs::copy(&file, copy).unwrap();
    if link.symlink_metadata().is_err() {
        std::os::unix::fs::symlink(file, link).unwrap();
    }
}

/// Copies a program or plugin with the libraries that it needs.
fn install(root: &Path, file: &Path, path: &Path) {
    copy_into(root, file, path);
    let libraries =
        String::from_utf8(Command::new("ldd").arg(file).output().unwrap().stdout).unwrap();
    for library in libraries.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new)
    {
        copy_into(root, library, library);
    }
}

fn entries(directory: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path())
}

fn driver_plugins() -> impl Iterator<Item = PathBuf> {
    let libraries = run(Command::new("pkg-config").args(["--variable=libdir", "libdpdk"]));
    let is_wanted = |path: &PathBuf| {
        DRIVERS
            .iter()
            .any(|driver| path.to_string_lossy().contains(&format!("/librte_{driver}.so.")))
    };
    entries(Path::new(libraries.trim()).join("dpdk"))
        .filter(|path| path.is_dir())
        .flat_map(entries)
        .filter(is_wanted)
}

impl Guest {
    /// The e1000e on `tap0`, and the virtio NIC on `tap1`.
    pub const NICS: [&str; 2] = ["0000:00:03.0", "0000:00:04.0"];

    /// Whether one can be booted. If not, the test is reported as skipped.
    pub fn is_possible() -> bool {
        has(&[
            "root",
            "ip",
            "qemu-system-x86_64",
            "/bin/busybox",
            "cpio",
            "dpkg-shlibdeps",
            &format!("{KERNEL}/vmlinuz"),
        ])
    }

    /// Boots, with `binary` as `osmosis`, into a shell. The taps appear in `namespace`.
    pub fn boot(namespace: &Namespace, binary: &Path) -> Self {
        let files = tempdir().unwrap();
        let root = files.path().join("root");
        install(&root, binary, Path::new("/bin/osmosis"));
        install(&root, Path::new("/bin/busybox"), Path::new("/bin/busybox"));
        driver_plugins().for_each(|plugin| install(&root, &plugin, &plugin));
        for module in entries(Path::new(KERNEL).join("modules")) {
            copy_into(&root, &module, &Path::new("/modules").join(module.file_name().unwrap()));
        }
        fs::write(root.join("init"), INIT).unwrap();
        let pack = "chmod +x init && find . | cpio --quiet -o -H newc > ../initramfs";
        run(Command::new("sh").args(["-c", pack]).current_dir(&root));

        let mut qemu = namespace.command("qemu-system-x86_64");
        qemu.args(MACHINE.split_whitespace()).args(["-kernel", &format!("{KERNEL}/vmlinuz")]);
        qemu.arg("-initrd").arg(files.path().join("initramfs"));
        qemu.args(["-append", "console=ttyS0 intel_iommu=on no_timer_check panic=-1 quiet"]);
        let mut console = Process::spawn(&mut qemu);
        console.wait_for_output(PROMPT);
        Self { console, _files: files }
    }

    /// Runs lines in that shell as root, and returns what they print. There is also a `user`.
    pub fn run(&mut self, script: &str) -> String {
        let seen = self.console.stdout().len();
        self.console
            .type_line(&script.bytes().map(|byte| format!("{byte:02x}")).collect::<String>());
        wait_for(script, || {
            Some(
                self.console.stdout()[seen..].split_once(PROMPT)?.0.replace('\r', "").trim().into(),
            )
        })
    }
}
