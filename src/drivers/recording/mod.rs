//! The files of a `net_pcap` port.
//!
//! DPDK's driver waits for a pipe inside the polling loop, and does not look at whether a write has
//! failed. So the switch writes every `tx_pcap` itself, and reads every `rx_pcap` of a port that has
//! a pipe among them. The driver is left with the regular inputs.

mod reader;
mod writer;

use dpdk::Pool;
use itertools::Itertools;

pub use self::reader::PcapReader;
pub use self::writer::PcapWriter;
use super::port::{Ends, Receiver, Transmitter};
use crate::config::{Device, PortSettings};
use crate::error::{Result, failure, usage};

const INPUT: &str = "rx_pcap";
const OUTPUT: &str = "tx_pcap";

/// The ends that stand in for the driver's.
pub struct Recordings {
    pub inputs: Vec<PcapReader>,
    output: Option<PcapWriter>,
}

fn files<'a>(device: &'a Device, key: &'a str) -> impl Iterator<Item = &'a str> {
    let arguments = device.of_driver("net_pcap").into_iter().flat_map(|pcap| pcap.arguments());
    arguments.filter(move |pair| pair.0 == key).map(|pair| pair.1)
}

fn has_pipe(device: &Device) -> bool {
    files(device, INPUT).any(|path| std::fs::metadata(path).is_ok_and(|file| !file.is_file()))
}

/// The device as DPDK is to be told it.
pub fn device_string(port: &PortSettings) -> String {
    let Some(pcap) = port.device.of_driver("net_pcap") else { return port.device_string() };
    let has_pipe = has_pipe(&port.device);
    let is_ours = |key: &str| key == OUTPUT || (has_pipe && key == INPUT);
    let mut arguments = pcap
        .arguments()
        .filter(|(key, _)| !is_ours(key))
        .map(|(key, value)| format!("{key}={value}"))
        .collect_vec();
    // The driver needs a file or an interface.
    if arguments.len() < pcap.arguments().count() && pcap.argument("tx_iface").is_none() {
        arguments.push(format!("{OUTPUT}=/dev/null"));
    }
    std::iter::once(pcap.name().to_owned()).chain(arguments).join(",")
}

impl Recordings {
    /// Empties the port's output, if it has one.
    pub fn open(port: &PortSettings, pool: Pool) -> Result<Self> {
        let read = |path| {
            PcapReader::open(path, pool, port.max_frame())
                .map_err(|error| failure!("cannot read {path}: {error}"))
        };
        let write =
            |path| PcapWriter::create(path).map_err(|error| usage!("cannot write {path}: {error}"));
        let inputs = files(&port.device, INPUT)
            .filter(|_| has_pipe(&port.device))
            .map(read)
            .try_collect()?;
        Ok(Self { inputs, output: files(&port.device, OUTPUT).next().map(write).transpose()? })
    }

    pub fn replace(self, mut ends: Ends) -> Ends {
        if !self.inputs.is_empty() {
            ends.receivers =
                self.inputs.into_iter().map(|input| Receiver::Own(Box::new(input))).collect();
        }
        if let Some(output) = self.output {
            ends.transmitters = vec![Transmitter::own(output)];
        }
        ends
    }
}
