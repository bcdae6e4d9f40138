//! Whether DPDK will be able to take a PCI device.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use itertools::Itertools;

use crate::config::Device;
use crate::error::{Result, failure, usage};

const DEVICES: &str = "/sys/bus/pci/devices";
/// The other drivers that hand a device to userspace, and those that DPDK works beside.
const OTHER_DRIVERS: [&str; 5] = ["igb_uio", "uio_pci_generic", "mlx4_core", "mlx5_core", "mana"];
/// These leave a device's IOMMU group free for VFIO.
const HARMLESS_DRIVERS: [&str; 3] = ["vfio-pci", "pci-stub", "pcieport"];

pub(super) fn works_without_vfio(driver: &str) -> bool {
    OTHER_DRIVERS.contains(&driver)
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

pub(super) fn nics() -> Vec<String> {
    names_in(DEVICES).filter(|address| is_nic(address) == Some(true)).sorted().collect()
}

fn link_name(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into_owned())
}

pub(super) fn driver_of(address: &str) -> Option<String> {
    link_name(&Path::new(DEVICES).join(address).join("driver"))
}

/// Only then does a NIC have an interrupt for each queue.
pub fn is_vfio(device: &Device) -> bool {
    matches!(device, Device::Pci(device) if driver_of(device.name()).as_deref() == Some("vfio-pci"))
}

pub fn check_pci(address: &str) -> Result<()> {
    let device = Path::new(DEVICES).join(address);
    let Some(is_nic) = is_nic(address) else {
        return Err(usage!("there is no such PCI device. `lspci -D` lists them"));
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
    let path = format!("/dev/vfio/{group}");
    match File::options().read(true).write(true).open(&path).map_err(|error| error.kind()) {
        Err(ErrorKind::PermissionDenied) => {
            Err(failure!("no permission to open {path}. Run as root, or `sudo chown $USER {path}`"))
        }
        Err(ErrorKind::ResourceBusy) => {
            Err(failure!("another process has {path} open. Stop it first"))
        }
        // Without an IOMMU the group has another name, and DPDK knows it.
        _ => Ok(()),
    }
}
