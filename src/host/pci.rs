//! Whether DPDK will be able to take a PCI device.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use crate::error::{Result, failure, usage};

/// Drivers that hand a device to userspace, and those that DPDK works beside.
const USABLE_DRIVERS: [&str; 6] =
    ["vfio-pci", "igb_uio", "uio_pci_generic", "mlx4_core", "mlx5_core", "mana"];

fn link_name(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into_owned())
}

pub fn check_pci(address: &str) -> Result<()> {
    let device = Path::new("/sys/bus/pci/devices").join(address);
    let Ok(class) = fs::read_to_string(device.join("class")) else {
        return Err(usage!("there is no such PCI device. `lspci -D` lists them"));
    };
    if !class.starts_with("0x02") {
        return Err(usage!(
            "this is not a network device. `dpdk-devbind.py --status-dev net` lists those"
        ));
    }
    let driver = link_name(&device.join("driver")).unwrap_or_else(|| "no driver".into());
    if !USABLE_DRIVERS.contains(&driver.as_str()) {
        return Err(failure!(
            "it is bound to {driver}. Give it to DPDK with \
             `modprobe vfio-pci && dpdk-devbind.py --bind vfio-pci {address}`, or name its Linux interface"
        ));
    }
    let Some(group) = link_name(&device.join("iommu_group")).filter(|_| driver == "vfio-pci")
    else {
        return Ok(());
    };
    let path = format!("/dev/vfio/{group}");
    match File::options().read(true).write(true).open(&path).map_err(|error| error.kind()) {
        Err(ErrorKind::PermissionDenied) => {
            Err(failure!("no permission to open {path}. Run as root, or as its owner"))
        }
        Err(ErrorKind::ResourceBusy) => {
            Err(failure!("another process has {path} open. Stop it first"))
        }
        // Without an IOMMU the group has another name, and DPDK knows it.
        _ => Ok(()),
    }
}
