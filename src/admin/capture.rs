//! Sending a client copies of frames.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::UNIX_EPOCH;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::CaptureRequest;
use super::rows::CaptureHead;
use super::server::Reply;
use crate::error::Result;
use crate::runtime::{Handle, Switch};
use crate::telemetry::capture::{CaptureReader, Expression, Filter, Record};

const COPYING_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

pub(super) fn capture(reply: Reply, switch: &Handle, request: CaptureRequest) -> io::Result<()> {
    let (mut stream, CaptureRequest { ports: names, kinds, max_bytes, filter }) =
        (reply.stream, request);
    let start = |switch: &mut Switch, expressions| {
        let named = names.iter().map(|name| switch.find_port(name)).collect::<Result<Vec<_>>>()?;
        let mut ports = switch.status()?.ports;
        ports.retain(|port| named.is_empty() || named.contains(&port.id));
        let head = CaptureHead {
            ports: ports.iter().map(|port| (port.id.index(), port.name().into())).collect(),
            epoch: switch.epoch().duration_since(UNIX_EPOCH).unwrap_or_default(),
        };
        let filter = Filter { ports: ports.iter().map(|port| port.id).collect(), kinds, max_bytes };
        Ok((head, switch.start_capture(&filter, expressions)?))
    };
    // Compiling may look a host's name up, so the switch is not held meanwhile.
    let compile = |workers| {
        std::iter::repeat_n(&filter, workers)
            .flatten()
            .map(|text| Expression::compile(text))
            .collect()
    };
    let expressions = switch.with(|switch| Ok(switch.placement.workers.len())).and_then(compile);
    let started =
        expressions.and_then(|expressions| switch.with(|switch| start(switch, expressions)));
    let (head, (id, mut readers)) = match started {
        Ok(started) => started,
        Err(error) => return reply.refuse(error),
    };
    let copied = reply.with(Ok([head])).and_then(|()| copy_until_told(stream, &mut readers));
    let missed = switch.with(|switch| switch.end_capture(id)).unwrap_or(0);
    copied.and_then(|()| copy_records(stream, &mut readers))?;
    stream.write_all(&Record::end(missed))
}

/// Says whether there was anything.
fn copy_records(mut stream: &UnixStream, readers: &mut [CaptureReader]) -> io::Result<bool> {
    readers.iter_mut().try_fold(false, |any, reader| Ok(reader.copy_records(&mut stream)? | any))
}

fn copy_until_told(stream: &UnixStream, readers: &mut [CaptureReader]) -> io::Result<()> {
    // The client's own reader may take its time, and only copies are lost meanwhile.
    stream.set_write_timeout(None)?;
    while !readers.iter().all(CaptureReader::is_finished) {
        let pause =
            if copy_records(stream, readers)? { Timespec::default() } else { COPYING_PAUSE };
        let is_told = poll(&mut [PollFd::new(stream, PollFlags::IN)], Some(&pause));
        if is_told.is_ok_and(|ready| ready > 0) {
            break;
        }
    }
    Ok(())
}
