//! The switch's end of the socket.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use control::Lane;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use serde_json::json;

use super::rows::{CaptureHead, ChangeRow};
use super::serve::{Connection, PATIENCE};
use super::trace::trace;
use super::{CaptureRequest, Request, Socket, View, views};
use crate::config::{Config, PortSettings};
use crate::error::{Error, Result, failure, usage};
use crate::runtime::{Handle, Switch};
use crate::telemetry::capture::{CaptureReader, Filter, Record};

const MAX_REQUEST_BYTES: u64 = 1 << 20;
const COPYING_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

/// Reads the settings again, as they were read at start.
pub type Reload = Arc<dyn Fn() -> Result<Config> + Send + Sync>;

pub fn serve(socket: &Socket, switch: Handle, settings: Reload) -> io::Result<()> {
    let listener = socket.listener.try_clone()?;
    let answer = move |connection: &Connection<UnixStream>| answer(connection, &switch, &settings);
    let turn_away =
        |stream: &_| refuse(stream, failure!("the switch has too many clients. Try again"));
    super::serve::serve("socket", move || Ok(listener.accept()?.0), answer, turn_away)
}

/// Returns what changed, and logs it or the refusal.
pub fn reload(switch: &Handle, settings: &Reload) -> Result<Vec<String>> {
    let outcome = settings().and_then(|wanted| change(switch, |_| Ok(wanted)));
    match &outcome {
        Ok(_) => tracing::info!("reloaded"),
        Err(error) => tracing::warn!("not reloaded: {error}"),
    }
    outcome
}

fn change(switch: &Handle, wanted: impl FnOnce(&Switch) -> Result<Config>) -> Result<Vec<String>> {
    let news = switch.with(|switch| switch.change(wanted(switch)?))?;
    news.iter().for_each(|line| tracing::info!("{line}"));
    Ok(news)
}

fn reply(
    stream: &UnixStream,
    outcome: Result<impl IntoIterator<Item = impl Serialize>>,
) -> io::Result<()> {
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut out = BufWriter::with_capacity(1 << 16, stream);
    writeln!(out, "{}", json!(outcome.as_ref().map(|_| ())))?;
    for row in outcome.into_iter().flatten() {
        serde_json::to_writer(&mut out, &row)?;
        writeln!(out)?;
    }
    writeln!(out).and_then(|()| out.flush())
}

fn refuse(stream: &UnixStream, error: Error) -> io::Result<()> {
    reply(stream, Err::<[(); 0], _>(error))
}

fn answer(
    connection: &Connection<UnixStream>,
    switch: &Handle,
    settings: &Reload,
) -> io::Result<()> {
    let (stream, mut line) = (&connection.stream, Vec::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    BufReader::new(stream.take(MAX_REQUEST_BYTES)).read_until(b'\n', &mut line)?;
    connection.note_request();
    let news = match serde_json::from_slice(&line) {
        Err(_) => Err(usage!(
            "the switch does not understand the request, or it is over 1 MiB. Use the same version of osmosis"
        )),
        Ok(Request::Show(view)) => return show(stream, switch, view),
        Ok(Request::Capture(request)) => return capture(stream, switch, request),
        Ok(Request::Trace { to, from, is_high }) => {
            let lane = if is_high { Lane::High } else { Lane::Low };
            return reply(stream, trace(switch, &to, from.as_deref(), lane));
        }
        Ok(Request::Reload) => reload(switch, settings),
        Ok(Request::AddPort(table)) => PortSettings::parse(&table)
            .and_then(|port| change(switch, |switch| switch.config().with_port(port))),
        Ok(Request::RemovePort(name)) => change(switch, |switch| {
            switch.find_port(&name).and_then(|_| switch.config().without_port(&name))
        }),
        Ok(Request::EnablePort(name, is_enabled)) => {
            switch.with(|switch| switch.enable(&name, is_enabled)).map(|()| {
                let action = if is_enabled { "brought up" } else { "taken down" };
                let line = format!("port {name}: {action}");
                tracing::info!("{line}");
                vec![line]
            })
        }
    };
    reply(stream, news.map(|lines| lines.into_iter().map(|change| ChangeRow { change })))
}

fn show(stream: &UnixStream, switch: &Handle, view: View) -> io::Result<()> {
    let seen =
        switch.with(|switch| Ok((switch.status()?, switch.memory(), switch.placement.clone())));
    let (status, memory, placement) = match seen {
        Ok(seen) => seen,
        Err(error) => return refuse(stream, error),
    };
    match view {
        View::Addresses => reply(stream, Ok(views::addresses(&status, &memory.table))),
        View::Ports => reply(stream, Ok(views::ports(&status))),
        View::Queues => reply(stream, Ok(views::queues(&status))),
        View::Drops => reply(stream, Ok(views::drops(&status))),
        View::Arbiter => reply(stream, Ok([views::arbiter(&status, &placement)])),
        View::Fabric => reply(stream, views::fabric(&status)),
        View::Links => reply(stream, views::links(&status)),
        View::Traffic => reply(stream, switch.with(views::traffic)),
    }
}

fn capture(mut stream: &UnixStream, switch: &Handle, request: CaptureRequest) -> io::Result<()> {
    let CaptureRequest { ports: names, kinds, max_bytes } = request;
    let started = switch.with(|switch| {
        let named = names.iter().map(|name| switch.find_port(name)).collect::<Result<Vec<_>>>()?;
        let mut ports = switch.status()?.ports;
        ports.retain(|port| named.is_empty() || named.contains(&port.id));
        let head = CaptureHead {
            ports: ports.iter().map(|port| (port.id.index(), port.name().into())).collect(),
            epoch: switch.epoch().duration_since(UNIX_EPOCH).unwrap_or_default(),
        };
        let filter = Filter { ports: ports.iter().map(|port| port.id).collect(), kinds, max_bytes };
        Ok((head, switch.start_capture(&filter)?))
    });
    let (head, (id, mut readers)) = match started {
        Ok(started) => started,
        Err(error) => return refuse(stream, error),
    };
    let copied = reply(stream, Ok([head])).and_then(|()| copy_until_told(stream, &mut readers));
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
