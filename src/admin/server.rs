//! The switch's end of the socket.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, RwLock};
use std::time::Duration;

use control::Lane;
use crossbeam::channel::Sender;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use serde_json::{Value, json};

use super::capture::capture;
use super::handover::hand_over;
use super::protocols;
use super::request::{Call, Head, VERSION};
use super::rows::{AboutRow, ChangeRow, ConfigRow};
use super::serve::{Connection, Gate, PATIENCE};
use super::trace::trace;
use super::{Events, Invocation, Manager, Request, Socket, View, views};
use crate::config::{Keys, parse_table};
use crate::drivers::has_lossless_taps;
use crate::error::{Code, Error, Result, failure, usage};

const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// How soon it notices that a client that follows events has left.
const EVENT_PATIENCE: Duration = Duration::from_millis(250);

/// All that requests can reach.
pub struct Server {
    pub manager: Manager,
    pub events: Events,
    pub gate: Gate,
    pub(super) path: PathBuf,
    /// The socket, its lock, and any listener for metrics.
    listeners: Vec<OwnedFd>,
    invocation: Invocation,
    /// It is told when another process has taken over.
    handed_over: Sender<()>,
    has_handed_over: OnceLock<()>,
    /// An upgrade holds this until it has replied, so that the process does not exit before that.
    upgrades: RwLock<()>,
}

impl Server {
    pub fn new(manager: Manager, invocation: Invocation, handed_over: Sender<()>) -> Self {
        let (events, gate, path, listeners, has_handed_over, upgrades) = Default::default();
        Self {
            manager,
            events,
            gate,
            path,
            listeners,
            invocation,
            handed_over,
            has_handed_over,
            upgrades,
        }
    }

    /// Answers in the background for as long as the process lives.
    pub fn serve(
        mut self,
        socket: Option<&Socket>,
        metrics: Option<impl AsFd>,
    ) -> io::Result<Arc<Self>> {
        let Some(socket) = socket else { return Ok(self.into()) };
        let descriptors = socket.descriptors().into_iter().chain(metrics.iter().map(AsFd::as_fd));
        (self.path, self.listeners) = (
            socket.path.clone(),
            descriptors.map(|it| it.try_clone_to_owned()).collect::<io::Result<_>>()?,
        );
        let (server, listener) = (Arc::new(self), socket.listener.try_clone()?);
        let (theirs, gate) = (server.clone(), server.gate.clone());
        let turn_away = |stream: &_| {
            // It has not said which version it speaks, so this has the fields of both.
            let error =
                failure!("the switch has too many clients. Try again").with_code(Code::Busy);
            let head = json!({ "Err": error, "ok": false, "error": super::request::Refusal::from(&error) });
            write_reply(stream, &head, [(); 0])
        };
        let accept = move || gate.wait(&listener).and_then(|()| Ok(listener.accept()?.0));
        super::serve::serve(
            "socket",
            accept,
            move |connection| theirs.answer(connection),
            turn_away,
        )
        .map(|()| server)
    }

    fn has_handed_over(&self) -> bool {
        self.has_handed_over.get().is_some()
    }

    pub(super) fn descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        self.listeners.iter().map(OwnedFd::try_clone).collect()
    }

    fn answer(&self, connection: &Connection<UnixStream>) -> io::Result<()> {
        let (stream, mut line, manager) = (&connection.stream, Vec::new(), &self.manager);
        stream.set_read_timeout(Some(PATIENCE))?;
        BufReader::new(stream.take(MAX_REQUEST_BYTES)).read_until(b'\n', &mut line)?;
        connection.note_request();
        let (request, has_codes) = parse(&line);
        let reply = Reply { stream, has_codes };
        let news = match request {
            Err(error) => Err(error),
            Ok(Request::About) => return reply.with(Ok([self.about()])),
            Ok(Request::Show(view)) => return self.show(reply, view),
            Ok(Request::Capture(request)) => return capture(reply, &manager.switch, request),
            Ok(Request::Events) => return self.follow_events(reply),
            Ok(Request::TakeOver) => return self.hand_over(reply),
            Ok(Request::Trace { to, from, is_high }) => {
                let lane = if is_high { Lane::High } else { Lane::Low };
                return reply.with(trace(&manager.switch, &to, from.as_deref(), lane));
            }
            Ok(Request::Upgrade) => {
                let _upgrade = self.upgrades.read();
                return reply.with(
                    self.invocation
                        .repeat(|| self.has_handed_over())
                        .map(|change| [ChangeRow { change }]),
                );
            }
            Ok(Request::Reload) => manager.reload(),
            Ok(Request::Add { port, may_exist, persist }) => manager.add(port, may_exist, persist),
            Ok(Request::AddPort(text)) => {
                parse_table(&text).and_then(|port| manager.add(port, false, false))
            }
            Ok(Request::Set { name, keys, unset, persist }) => {
                manager.set(&name, Keys { set: keys, unset }, persist)
            }
            Ok(Request::Remove { name, if_exists }) => manager.remove(&name, if_exists),
            Ok(Request::RemovePort(name)) => manager.remove(&name, false),
            Ok(Request::EnablePort(name, is_enabled)) => manager.enable(&name, is_enabled),
        };
        reply.with(news.map(|lines| lines.into_iter().map(|change| ChangeRow { change })))
    }

    fn about(&self) -> AboutRow {
        let (release, keeps_ports) =
            (env!("CARGO_PKG_VERSION").into(), self.manager.state.is_some());
        AboutRow {
            protocol: VERSION,
            release,
            process: std::process::id(),
            keeps_ports,
            lossless_taps: has_lossless_taps(),
        }
    }

    fn show(&self, reply: Reply, view: View) -> io::Result<()> {
        let switch = &self.manager.switch;
        let seen =
            switch.with(|switch| Ok((switch.status()?, switch.memory(), switch.placement.clone())));
        let (status, memory, placement) = match seen {
            Ok(seen) => seen,
            Err(error) => return reply.refuse(error),
        };
        let bridge = &status.config.bridge;
        let need = |is_on: bool, key| {
            is_on
                .then_some(())
                .ok_or_else(|| usage!("this switch does not have `{key}` in [bridge]"))
        };
        match view {
            View::Addresses => reply.with(Ok(views::addresses(&status, &memory.table))),
            View::Ports => reply.with(Ok(views::ports(&status))),
            View::Queues => reply.with(Ok(views::queues(&status))),
            View::Drops => reply.with(Ok(views::drops(&status))),
            View::Arbiter => reply.with(Ok([views::arbiter(&status, &placement)])),
            View::Bonds => reply.with(Ok(protocols::bonds(&status))),
            View::SpanningTree => reply.with(
                need(bridge.has_spanning_tree(), "spanning_tree = \"rstp\"")
                    .map(|()| protocols::tree(&status)),
            ),
            View::Neighbours => reply
                .with(need(bridge.lldp, "lldp = true").map(|()| protocols::neighbours(&status))),
            View::Groups => reply.with(
                need(bridge.multicast_snooping, "multicast_snooping = true")
                    .map(|()| protocols::groups(&status)),
            ),
            View::Mirrors => reply.with(Ok(protocols::mirrors(&status))),
            View::Fabric => reply.with(views::fabric(&status)),
            View::Links => reply.with(views::links(&status)),
            View::Jobs => reply.with(views::jobs(&status)),
            View::Traffic => reply.with(switch.with(views::traffic)),
            View::Config => {
                let settings = toml::Table::try_from(status.config.as_written())
                    .map_err(|error| failure!("the settings cannot be written as TOML: {error}"));
                let node = status
                    .config
                    .membership
                    .as_ref()
                    .map(|member| member.fabric.own().name.clone());
                reply.with(settings.map(|settings| [ConfigRow { node, settings }]))
            }
        }
    }

    fn follow_events(&self, reply: Reply) -> io::Result<()> {
        let (mut stream, subscription) = match self.events.subscribe() {
            Ok(subscription) => (reply.stream, subscription),
            Err(error) => return reply.refuse(error),
        };
        reply.with(Ok([(); 0]))?;
        stream.set_write_timeout(None)?;
        // Only a client that has closed both directions is gone.
        while !poll(&mut [PollFd::new(stream, PollFlags::empty())], Some(&Timespec::default()))
            .is_ok_and(|ready| ready > 0)
        {
            if let Ok(event) = subscription.events.recv_timeout(EVENT_PATIENCE) {
                stream.write_all(format!("{}\n", json!(event)).as_bytes())?;
            }
        }
        Ok(())
    }

    fn hand_over(&self, reply: Reply) -> io::Result<()> {
        let (stream, (moratorium, passing)) = match self.manager.stop_changes() {
            Ok(stopped) => (reply.stream, stopped),
            Err(error) => return reply.refuse(error),
        };
        reply.with(Ok([(); 0]))?;
        tracing::info!("another process is taking over");
        if let Err(error) = hand_over(stream, self, passing) {
            tracing::warn!("not taken over, and carrying on: {error}");
            return Ok(());
        }
        // The new process waits for this connection to close, which it does when this process exits.
        std::mem::forget((moratorium, stream.try_clone()));
        _ = self.has_handed_over.set(());
        drop(self.upgrades.write());
        _ = self.handed_over.send(());
        Ok(())
    }
}

/// A request, and whether it has a version.
fn parse(line: &[u8]) -> (Result<Request>, bool) {
    let value = serde_json::from_slice(line).unwrap_or(Value::Null);
    // A versioned request that is cut short still gets its code.
    let has_version =
        value.get("version").is_some() || (value.is_null() && line.starts_with(b"{\"version\""));
    let unknown = |error: serde_json::Error| {
        let why: String = error.to_string().chars().take(200).collect();
        usage!(
            "the switch does not understand the request, or it is over 1 MiB: {why}. Use the same version of osmosis"
        )
    };
    let request = match has_version {
        false => serde_json::from_slice(line).map_err(unknown),
        true if value.is_null() => Err(usage!("the request is not JSON, or it is over 1 MiB")),
        true if value["version"] == VERSION => {
            serde_json::from_value(value).map(|call: Call<_>| call.request).map_err(unknown)
        }
        true => Err(usage!("the switch speaks version {VERSION} of the protocol. Ask in that")),
    };
    (request.map_err(|error| error.with_code(Code::BadRequest)), has_version)
}

#[derive(Clone, Copy)]
pub(super) struct Reply<'a> {
    pub stream: &'a UnixStream,
    has_codes: bool,
}

fn write_reply(
    stream: &UnixStream,
    head: &Value,
    rows: impl IntoIterator<Item = impl Serialize>,
) -> io::Result<()> {
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut out = BufWriter::with_capacity(1 << 16, stream);
    writeln!(out, "{head}")?;
    for row in rows {
        serde_json::to_writer(&mut out, &row)?;
        writeln!(out)?;
    }
    writeln!(out).and_then(|()| out.flush())
}

impl Reply<'_> {
    pub fn with(self, outcome: Result<impl IntoIterator<Item = impl Serialize>>) -> io::Result<()> {
        let head = match self.has_codes {
            true => {
                json!(Head { ok: outcome.is_ok(), error: outcome.as_ref().err().map(Into::into) })
            }
            false => json!(outcome.as_ref().map(|_| ())),
        };
        write_reply(self.stream, &head, outcome.into_iter().flatten())
    }

    pub fn refuse(self, error: Error) -> io::Result<()> {
        self.with(Err::<[(); 0], _>(error))
    }
}
