//! An emulated machine, with two PCI NICs on taps or with one on a vhost-user socket.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Namespace, Process, TempDir, has, run, tempdir, wait_for};

/// Where `scripts/guest-kernel` leaves a kernel and its VFIO modules.
const KERNEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/guest-kernel");
const DRIVERS: [&str; 6] =
    ["bus_pci", "bus_vdev", "mempool_ring", "net_e1000", "net_virtio", "net_vmxnet3"];
const MACHINE: &str = "-machine q35,kernel-irqchip=split -accel tcg -cpu max -smp 2 \
    -nodefaults -nographic -serial stdio -no-reboot";

const PROMPT: &str = "<prompt>\r\n";
const BUSYBOX_INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp /var/run /run /etc
chmod 755 /; chmod 1777 /tmp
printf 'root::0:0::/:/bin/sh\nuser::1000:1000::/:/bin/sh\n' > /etc/passwd
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
ip link set lo up
exec sh /console
"#;
/// Modules depend on each other, so it loads them until no more will load.
const CONSOLE: &str = r#"
for round in 1 2 3 4; do for module in /modules/*.ko; do busybox insmod $module 2>/dev/null; done; done
echo 0 > /sys/bus/pci/drivers_autoprobe
driver=vfio-pci
# Debian's kernels cannot use VFIO without an IOMMU.
[ -n "$(ls /sys/class/iommu)" ] || echo 1 > /sys/module/vfio/parameters/enable_unsafe_noiommu_mode || driver=uio_pci_generic
give_to_dpdk() {
    for nic in "$@"; do
        [ ! -e /sys/bus/pci/devices/$nic/driver ] || echo $nic > /sys/bus/pci/devices/$nic/driver/unbind
        echo $driver > /sys/bus/pci/devices/$nic/driver_override
        echo $nic > /sys/bus/pci/drivers_probe
    done
}
stty -echo; busybox dmesg -n 1
while echo '<prompt>'; read -r line; do eval "$(echo $line | busybox xxd -r -p)"; done
"#;
/// Makes a system at `$2` that has what the package `$1` needs.
const BOOTSTRAP: &str = r#"
. /etc/os-release
needs=$(dpkg-deb --field "$1" Depends | sed 's/([^)]*)//g; s/ //g')
drivers=$(dpkg-query --show --showformat ',${Package}' 'librte-net-e1000*' 'librte-net-virtio*')
mmdebstrap --quiet --variant=apt --include="systemd-sysv,udev,busybox,$needs$drivers" \
    --aptopt='Acquire::Check-Valid-Until false' "$VERSION_CODENAME" "$2" && cp "$1" "$2/osmosis.deb"
"#;
const CONSOLE_UNIT: &str = "[Service]\nExecStart=/bin/sh /console\nStandardInput=tty\nStandardOutput=tty\nTTYPath=/dev/ttyS0\n";

/// A running machine.
pub struct Guest {
    /// QEMU, whose standard streams are the guest's console.
    console: Process,
    files: TempDir,
}

/// A model of NIC that QEMU emulates.
#[derive(Clone, Copy, Debug)]
pub enum Nic {
    /// Intel's 82574L.
    E1000e,
    /// Intel's 82576, with SR-IOV. It needs QEMU 8.1.
    Igb,
    /// With two queues and RSS.
    Virtio,
    /// VMware's.
    Vmxnet3,
}

/// What a guest is made of.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// On `tap0` and `tap1`, at [`Guest::NICS`].
    pub nics: [Nic; 2],
    /// Without one, NICs go to VFIO if the kernel allows that, and otherwise to UIO.
    pub has_iommu: bool,
}

impl Machine {
    fn arguments(self) -> String {
        let iommu =
            if self.has_iommu { "-device intel-iommu,intremap=on,caching-mode=on" } else { "" };
        let nic = |(index, nic): (usize, Nic)| {
            let (device, queues) = match nic {
                Nic::E1000e => ("e1000e".into(), ""),
                Nic::Igb => ("igb".into(), ""),
                Nic::Vmxnet3 => ("vmxnet3".into(), ""),
                Nic::Virtio => {
                    let platform = if self.has_iommu { "on" } else { "off" };
                    (
                        format!(
                            "virtio-net-pci,disable-legacy=on,iommu_platform={platform},mq=on,rss=on,vectors=6"
                        ),
                        ",queues=2",
                    )
                }
            };
            // A virtual function needs a bus of its own to appear on.
            format!(
                "-device pcie-root-port,id=slot{index},chassis={index} \
                 -netdev tap,id=wire{index},ifname=tap{index},script=no,downscript=no{queues} \
                 -device {device},id=nic{index},netdev=wire{index},bus=slot{index},romfile= "
            )
        };
        format!(
            "{MACHINE} {iommu} {}",
            self.nics.into_iter().enumerate().map(nic).collect::<String>()
        )
    }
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

/// The files of a guest that has these programs, and Linux's own driver for virtio NICs.
fn with_virtio(programs: &[&str]) -> TempDir {
    let files = tempdir().unwrap();
    let root = files.path().join("root");
    programs.iter().map(Path::new).for_each(|program| install(&root, program, program));
    for module in entries(Path::new(KERNEL).join("virtio")) {
        copy_into(&root, &module, &Path::new("/modules").join(module.file_name().unwrap()));
    }
    fs::write(root.join("init"), BUSYBOX_INIT).unwrap();
    files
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
    /// The addresses of its NICs.
    pub const NICS: [&str; 2] = ["0000:01:00.0", "0000:02:00.0"];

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
    pub fn boot(namespace: &Namespace, machine: Machine, binary: &Path) -> Self {
        let files = tempdir().unwrap();
        let root = files.path().join("root");
        install(&root, binary, Path::new("/bin/osmosis"));
        install(&root, Path::new("/bin/busybox"), Path::new("/bin/busybox"));
        // busybox's `ip` does not know virtual functions.
        install(&root, Path::new("/bin/ip"), Path::new("/iproute2/ip"));
        driver_plugins().for_each(|plugin| install(&root, &plugin, &plugin));
        fs::write(root.join("init"), BUSYBOX_INIT).unwrap();
        Self::start(namespace, files, &format!("{} -m 1024", machine.arguments()))
    }

    /// Boots into a shell that has `iperf3`, and `eth0` at `address` with Linux's own driver. That has
    /// `queues` queues, on a vhost-user socket that QEMU listens on. It waits there for the switch.
    pub fn boot_on_vhost(
        namespace: &Namespace,
        socket: &Path,
        queues: usize,
        address: &str,
    ) -> Self {
        let files = with_virtio(&["/bin/busybox", "/usr/bin/iperf3"]);
        // Open vSwitch lacks ECN and UFO in large sends, and a guest that has those cannot move to it.
        let arguments = format!(
            "{MACHINE} -m 512 -object memory-backend-memfd,id=ram,size=512M,share=on -machine memory-backend=ram \
        -chardev socket,id=wire,path={},server=on -netdev vhost-user,id=nic,chardev=wire,queues={queues} \
        -device virtio-net-pci,netdev=nic,mq=on,host_ecn=off,host_ufo=off,vectors=0,romfile=,mac=02:00:00:00:00:{:02x}",
            socket.display(),
            crate::memif::unused_number() % 256,
        );
        let mut guest = Self::start(namespace, files, &arguments);
        guest.run(&format!("ip address add {address} dev eth0; ip link set eth0 up"));
        guest
    }

    /// Boots into a shell whose two NICs, on `tap0` and `tap1`, are an LACP bond at `address`.
    pub fn boot_with_bond(namespace: &Namespace, address: &str) -> Self {
        let nic = |nth| {
            format!(
                "-netdev tap,id=wire{nth},ifname=tap{nth},script=no,downscript=no -device virtio-net-pci,id=nic{nth},netdev=wire{nth},speed=1000,duplex=full,romfile="
            )
        };
        let mut guest = Self::start(
            namespace,
            with_virtio(&["/bin/busybox"]),
            &format!("{MACHINE} -m 256 {} {}", nic(0), nic(1)),
        );
        guest.run(&format!(
            "cd /sys/class/net/bond0/bonding; echo 802.3ad > mode; echo fast > lacp_rate; echo 10 > miimon; echo layer2+3 > xmit_hash_policy
             echo +eth0 > slaves; echo +eth1 > slaves; ip address add {address} dev bond0; ip link set bond0 up"
        ));
        guest
    }

    /// Boots Debian, as this host's release of it, under systemd and with `package` installed.
    pub fn boot_debian(namespace: &Namespace, machine: Machine, package: &Path) -> Self {
        let files = tempdir().unwrap();
        let root = files.path().join("root");
        run(Command::new("sh").args(["-c", BOOTSTRAP, "sh"]).arg(package).arg(&root));
        fs::write(root.join("init"), "#!/bin/sh\nexec /sbin/init\n").unwrap();
        let units = root.join("etc/systemd/system");
        fs::write(units.join("serial-getty@ttyS0.service"), CONSOLE_UNIT).unwrap();
        let mut guest = Self::start(namespace, files, &format!("{} -m 2048", machine.arguments()));
        let installed = guest.run("dpkg --install /osmosis.deb 2>&1 && echo done");
        assert!(installed.ends_with("done"), "{installed}");
        guest
    }

    fn start(namespace: &Namespace, files: TempDir, arguments: &str) -> Self {
        let root = files.path().join("root");
        for module in entries(Path::new(KERNEL).join("modules")) {
            copy_into(&root, &module, &Path::new("/modules").join(module.file_name().unwrap()));
        }
        fs::write(root.join("console"), CONSOLE).unwrap();
        let pack = "chmod +x init && find . | cpio --quiet -o -H newc > ../initramfs";
        run(Command::new("sh").args(["-c", pack]).current_dir(&root));

        let mut qemu =
            namespace.command(&std::env::var("QEMU").unwrap_or("qemu-system-x86_64".into()));
        qemu.args(arguments.split_whitespace());
        qemu.args(["-kernel", &format!("{KERNEL}/vmlinuz")]);
        qemu.arg("-initrd").arg(files.path().join("initramfs"));
        qemu.args(["-qmp", &format!("unix:{}/qmp,server=on,wait=off", files.path().display())]);
        qemu.args(["-append", "console=ttyS0 intel_iommu=on no_timer_check panic=-1 quiet"]);
        let mut console = Process::spawn(&mut qemu);
        console.wait_for_output(PROMPT);
        Self { console, files }
    }

    /// Pulls the cable of its first or its second NIC, or puts it back.
    pub fn plug(&self, nic: usize, is_in: bool) {
        let mut monitor = UnixStream::connect(self.files.path().join("qmp")).unwrap();
        let arguments = serde_json::json!({ "name": format!("nic{nic}"), "up": is_in });
        writeln!(monitor, r#"{{"execute": "qmp_capabilities"}} {{"execute": "set_link", "arguments": {arguments}}}"#).unwrap();
        let replies = BufReader::new(monitor).lines().map(Result::unwrap);
        let mut outcomes = replies
            .filter(|line| line.starts_with(r#"{"return""#) || line.starts_with(r#"{"error""#));
        assert_eq!(outcomes.nth(1).unwrap().trim(), r#"{"return": {}}"#);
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
