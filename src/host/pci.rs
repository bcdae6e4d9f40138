//! Whether DPDK will be able to take a PCI device.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use itertools::Itertools;
use rustix::thread::CapabilitySet;

use super::has_capability;
use crate::config::Device;
use crate::error::{Result, failure, usage};

const DEVICES: &str = "/sys/bus/pci/devices";
/// The other drivers that hand a device to userspace.
const UIO_DRIVERS: [&str; 2] = ["igb_uio", "uio_pci_generic"];
/// Those that keep the device, and that DPDK works beside.
const BIFURCATED_DRIVERS: [&str; 3] = ["mlx4_core", "mlx5_core", "mana"];
/// These leave a device's IOMMU group free for VFIO.
const HARMLESS_DRIVERS: [&str; 3] = ["vfio-pci", "pci-stub", "pcieport"];

pub fn works_without_vfio(driver: &str) -> bool {
    UIO_DRIVERS.contains(&driver) || BIFURCATED_DRIVERS.contains(&driver)
}

fn names_in(directory: impl AsRef<Path>) -> impl Iterator<Item = String> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
}

/// `None` if there is no such device.
fn is_nic(address: &str) -> Option<bool> {
    Some(
        fs::read_to_string(Path::new(DEVICES).join(address).join("class"))
            .ok()?
            .starts_with("0x02"),
    )
}

pub fn nics() -> Vec<String> {
    names_in(DEVICES).filter(|address| is_nic(address) == Some(true)).sorted().collect()
}

fn link_name(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into_owned())
}

pub fn driver_of(address: &str) -> Option<String> {
    link_name(&Path::new(DEVICES).join(address).join("driver"))
}

fn kernel_driver(device: &Device) -> Option<String> {
    driver_of(device.name()).filter(|_| matches!(device, Device::Pci(_)))
}

/// UIO has one line for the whole device, and not every driver even reports its link on that.
pub fn has_several_interrupts(device: &Device) -> bool {
    kernel_driver(device).is_some_and(|driver| !UIO_DRIVERS.contains(&&*driver))
}

/// As far as this host can tell. A virtual machine cannot.
pub fn is_virtual_function(device: &Device) -> bool {
    matches!(device, Device::Pci(_))
        && Path::new(DEVICES).join(device.name()).join("physfn").exists()
}

/// Whether VFIO has been told to do without an IOMMU. DPDK then takes all its devices to have none.
pub fn is_vfio_without_iommu() -> bool {
    fs::read_to_string("/sys/module/vfio/parameters/enable_unsafe_noiommu_mode")
        .is_ok_and(|mode| mode.trim() == "Y")
}

/// Whether the NIC at `address` reads memory by its physical address.
pub fn needs_physical_addresses(address: &str) -> bool {
    driver_of(address).is_some_and(|driver| match &*driver {
        "vfio-pci" => is_vfio_without_iommu(),
        driver => UIO_DRIVERS.contains(&driver),
    })
}

/// Only then does the kernel say where a page is, and let VFIO open a group that has no IOMMU.
pub(super) fn may_use_physical_addresses() -> bool {
    has_capability(CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_RAWIO)
}

const ABSENT: &str = "there is no such PCI device. `lspci -D` lists them";

/// A cause and a cure, if there is nothing at `address`.
pub fn absence(address: &str) -> Option<String> {
    is_nic(address).is_none().then(|| ABSENT.into())
}

pub fn check_pci(address: &str) -> Result<()> {
    let device = Path::new(DEVICES).join(address);
    let Some(is_nic) = is_nic(address) else {
        return Err(usage!("{ABSENT}"));
    };
    if !is_nic {
        return Err(usage!(
            "this is not a network device. `dpdk-devbind.py --status-dev net` lists those"
        ));
    }
    let driver = driver_of(address).unwrap_or_else(|| "no driver".into());
    if driver != "vfio-pci" && !works_without_vfio(&driver) {
        return Err(failure!(
            "it is bound to {driver}. Give it to DPDK with \
             `modprobe vfio-pci && dpdk-devbind.py --bind vfio-pci {address}`, or name its Linux interface"
        ));
    }
    if needs_physical_addresses(address) && !may_use_physical_addresses() {
        return Err(failure!(
            "without an IOMMU it needs CAP_SYS_ADMIN and CAP_SYS_RAWIO. Run as root, or for the unit: \
             `sudo install -D -t /etc/systemd/system/osmosis.service.d /usr/share/osmosis/no-iommu.conf && sudo systemctl daemon-reload`"
        ));
    }
    let Some(group) = link_name(&device.join("iommu_group")).filter(|_| driver == "vfio-pci")
    else {
        return Ok(());
    };
    let is_busy = |other: &String| {
        driver_of(other).is_some_and(|driver| !HARMLESS_DRIVERS.contains(&&*driver))
    };
    if let Some(other) = names_in(device.join("iommu_group/devices")).find(is_busy) {
        return Err(failure!(
            "{other} is in its IOMMU group, and the kernel still drives that. Move the NIC to another slot, or `dpdk-devbind.py --bind vfio-pci {other}`"
        ));
    }
    let has_no_iommu = fs::read_to_string(device.join("iommu_group/name"))
        .is_ok_and(|name| name.trim() == "vfio-noiommu");
    let path = format!("/dev/vfio/{}{group}", if has_no_iommu { "noiommu-" } else { "" });
    match File::options().read(true).write(true).open(&path).map_err(|error| error.kind()) {
        Err(ErrorKind::PermissionDenied) => {
            Err(failure!("no permission to open {path}. Run as root, or `sudo chown $USER {path}`"))
        }
        Err(ErrorKind::ResourceBusy) => {
            Err(failure!("another process has {path} open. Stop it first"))
        }
        Err(kind) => {
            Err(failure!("cannot open {path}: {kind}. Check that /dev/vfio is visible here"))
        }
        Ok(_) => Ok(()),
    }
}
