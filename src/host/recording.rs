//! Whether the pcap driver will make sense of its files.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::PcapNgReader;

use crate::config::DeviceString;
use crate::error::{Result, usage};

/// Interfaces are declared before their frames, and nearly always at the start.
const MAX_BLOCKS: usize = 1000;

/// The first kind of link in the file that is not Ethernet. What cannot be read is left to the
/// driver, which says why.
fn foreign_link(path: &str) -> Option<DataLink> {
    let is_foreign = |link: &DataLink| *link != DataLink::ETHERNET;
    if let Ok(reader) = PcapReader::new(File::open(path).ok()?) {
        return Some(reader.header().datalink).filter(is_foreign);
    }
    let mut reader = PcapNgReader::new(File::open(path).ok()?).ok()?;
    for _ in 0..MAX_BLOCKS {
        reader.next_block()?.ok()?;
        if let Some(link) =
            reader.interfaces().iter().map(|interface| interface.linktype).find(is_foreign)
        {
            return Some(link);
        }
    }
    None
}

/// Probing a pcap device empties its output, so every input is looked at before any is probed.
pub fn check_recordings(device: &DeviceString) -> Result<()> {
    for (_, path) in device.arguments().filter(|(key, _)| *key == "rx_pcap") {
        let input = fs::metadata(path).map_err(|error| usage!("cannot read {path}: {error}"))?;
        if input.is_dir() || (!input.is_file() && device.argument("infinite_rx") == Some("1")) {
            return Err(usage!(
                "{path} is not a file. `rx_pcap` takes a file, or without `infinite_rx` a pipe"
            ));
        }
        let output = device.argument("tx_pcap").and_then(|path| fs::metadata(path).ok());
        if output.is_some_and(|output| (output.dev(), output.ino()) == (input.dev(), input.ino())) {
            return Err(usage!("it would overwrite its own input. Give `tx_pcap` another file"));
        }
        // A pipe can be read only once.
        if let Some(link) = input.is_file().then(|| foreign_link(path)).flatten() {
            return Err(usage!(
                "{path} has frames of link type {link:?}. Give it a capture that has only Ethernet"
            ));
        }
    }
    Ok(())
}
