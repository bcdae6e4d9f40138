//! `osmosis capture`: the switch's records, written as pcapng with an interface for each port.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, IsTerminal, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::blocks::opt_common::CommonOption;

use super::signals;
use crate::admin::rows::CaptureHead;
use crate::admin::{CaptureRequest, Client, Request};
use crate::config::{Bounded, Period};
use crate::error::{Result, failure, usage, with_causes};
use crate::host::spawn;
use crate::telemetry::capture::{Event, Kind, Record};

const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pcapng file, or - for standard output
    #[arg(short = 'w', long, visible_alias = "output", value_name = "FILE", default_value = "-")]
    write: PathBuf,
    /// Only these ports [default: all]
    #[arg(long, value_name = "NAME")]
    port: Vec<String>,
    /// Which frames
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', default_value = "rx,tx,drop")]
    frames: Vec<Kind>,
    /// Only frames that match, in tcpdump's syntax, as in 'tcp port 80'
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
    /// Stop after this many frames [default: at SIGINT]
    #[arg(short, long, value_name = "N")]
    count: Option<Bounded<1, 1_000_000_000_000>>,
    /// Stop after this long, as in 10s
    #[arg(long, value_name = "TIME")]
    duration: Option<Period<1>>,
    /// Keep this many bytes of each frame, 14 to 65,535
    #[arg(short, long, value_name = "N", default_value = "65535")]
    snap: Bounded<14, 65_535>,
    #[command(flatten)]
    client: Client,
}

#[derive(Default)]
struct Outcome {
    frames: usize,
    missed: u64,
}

pub fn capture(arguments: &Arguments) -> Result<()> {
    let is_stdout = arguments.write.as_os_str() == "-";
    if is_stdout && io::stdout().is_terminal() {
        return Err(usage!(
            "pcapng is not text. Give `-w FILE`, or pipe it, as in `osmosis capture | tshark -r -`"
        ));
    }
    let (ports, kinds) = (arguments.port.clone(), arguments.frames.clone());
    let request = Request::Capture(CaptureRequest {
        ports,
        kinds,
        max_bytes: arguments.snap.0 as u16,
        filter: arguments.filter.clone(),
    });
    let (rows, mut records) = arguments.client.call(&request)?;
    let head = serde_json::from_str(&rows.concat())
        .map_err(|_| failure!("the switch is of another version. Use the same one"))?;
    // Only now, so that a refusal leaves an earlier capture alone.
    let refused = |error| usage!("cannot write {}: {error}", arguments.write.display());
    let out: Box<dyn Write> = match is_stdout {
        true => Box::new(io::stdout().lock()),
        false => Box::new(File::create(&arguments.write).map_err(refused)?),
    };
    end_in_time(records.get_ref(), arguments.duration.map(|period| period.0))?;
    tracing::info!("capturing");
    let mut outcome = Outcome::default();
    let written = write(&head, &mut records, BufWriter::new(out), arguments, &mut outcome);
    let is_broken_pipe = |error: &(dyn Error + 'static)| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    };
    if let Err(error) = written
        && !std::iter::successors(Some(&*error as &(dyn Error + 'static)), |&error| error.source())
            .any(is_broken_pipe)
    {
        return Err(failure!("cannot write the capture: {}", with_causes(&*error)));
    }
    let Outcome { frames, missed } = outcome;
    tracing::info!("{frames} frames captured");
    if missed > 0 {
        let cure = "Narrow it with --filter, --port, --frames or --snap";
        tracing::warn!("{missed} more were switched and not captured. {cure}");
    }
    Ok(())
}

/// Shutting our side of the socket tells the switch to send the rest and end.
fn end_in_time(stream: &UnixStream, duration: Option<Duration>) -> Result<()> {
    let signals = signals::stops()?;
    let stream = stream.set_read_timeout(None).and(stream.try_clone());
    let stream = stream.map_err(|error| failure!("cannot wait for the capture: {error}"))?;
    let wait = move || {
        _ = signals.recv_timeout(duration.unwrap_or(Duration::MAX));
        _ = stream.shutdown(Shutdown::Write);
        // The output may be a pipe that nobody reads, so a second signal ends the process.
        _ = signals.recv();
        std::process::exit(1);
    };
    spawn("signals", wait).map(drop)
}

fn write(
    head: &CaptureHead,
    records: &mut BufReader<UnixStream>,
    out: impl Write,
    arguments: &Arguments,
    outcome: &mut Outcome,
) -> std::result::Result<(), Box<dyn Error>> {
    let mut file = PcapNgWriter::new(out)?;
    for (_, name) in &head.ports {
        let options = vec![
            InterfaceDescriptionOption::IfName(name.into()),
            InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
        ];
        let (linktype, snaplen) = (DataLink::ETHERNET, arguments.snap.0 as u32);
        file.write_pcapng_block(InterfaceDescriptionBlock { linktype, snaplen, options })?;
    }
    while arguments.count.is_none_or(|count| outcome.frames < count.0) {
        if records.buffer().is_empty() {
            file.get_mut().flush()?;
        }
        let (at, port, event, len, bytes) = match Record::read(records) {
            Ok(Record::Frame { at, port, event, len, bytes }) => (at, port, event, len, bytes),
            Ok(Record::End { missed }) => {
                outcome.missed = missed;
                break;
            }
            Err(_) => {
                tracing::warn!("the switch has gone");
                break;
            }
        };
        let option = match event {
            Event::Received => EnhancedPacketOption::Flags(INBOUND),
            Event::Sent => EnhancedPacketOption::Flags(OUTBOUND),
            Event::Dropped(why) => EnhancedPacketOption::Common(CommonOption::Comment(
                format!("dropped as {}: {}", why.name(), why.explanation()).into(),
            )),
        };
        file.write_pcapng_block(EnhancedPacketBlock {
            interface_id: head.ports.iter().position(|(number, _)| *number == port).unwrap_or(0)
                as u32,
            timestamp: head.epoch + Duration::from_nanos(at.as_nanos()),
            original_len: len,
            data: bytes.into(),
            options: vec![option],
        })?;
        outcome.frames += 1;
    }
    Ok(file.get_mut().flush()?)
}
