//! One interface, over all the peers that it has in its life.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use crate::channel::{Channel, End, Log};
use crate::connection::Connection;
use crate::server::Listener;
use crate::session::{Layout, Session};
use crate::{Rings, Role, Settings, client, lock};

/// These threads only wait for a socket.
const STACK_BYTES: usize = 256 << 10;

/// A client is let in after this long, even if nobody has taken its rings.
const WELCOME_PATIENCE: Duration = Duration::from_secs(1);

pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<std::thread::JoinHandle<()>> {
    std::thread::Builder::new().name("memif".into()).stack_size(STACK_BYTES).spawn(work)
}

#[derive(Default)]
struct State {
    /// Of the peer that has the interface, from the start of its handshake.
    channel: Option<Arc<Channel>>,
    /// What [`Endpoint::take_change`] will return.
    change: Option<Option<Rings>>,
    /// Whether another process has been using those.
    is_inherited: bool,
    /// That of the peer, once it has rings.
    session: Option<Arc<Session>>,
    /// Whether the latest rings are in use.
    is_welcome: bool,
    is_closed: bool,
}

/// What an endpoint shares with the threads that serve it.
pub struct Interface {
    pub settings: Settings,
    state: Mutex<State>,
    welcomed: Condvar,
    on_change: Box<dyn Fn() + Send + Sync>,
}

impl Interface {
    fn new(settings: Settings, on_change: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            settings,
            state: Mutex::default(),
            welcomed: Condvar::new(),
            on_change: Box::new(on_change),
        })
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).is_closed
    }

    /// Gives the interface to the peer on `channel`, if it is free.
    pub fn claim(self: &Arc<Self>, channel: &Arc<Channel>) -> Option<Claim> {
        let mut state = lock(&self.state);
        (state.channel.is_none() && !state.is_closed).then(|| {
            state.channel = Some(channel.clone());
            Claim(self.clone())
        })
    }

    fn change(&self, rings: Option<(Arc<Session>, Rings)>, is_inherited: bool) {
        let (mut state, (session, rings)) = (lock(&self.state), rings.unzip());
        (state.change, state.session) = (Some(rings), session);
        (state.is_welcome, state.is_inherited) = (false, is_inherited);
        drop(state);
        (self.on_change)();
    }
}

/// One peer's hold on an interface.
pub struct Claim(pub Arc<Interface>);

impl Claim {
    /// Gives the endpoint's user the rings of `session`.
    pub(crate) fn offer(&self, session: Session, rings: Rings, is_inherited: bool) -> Arc<Session> {
        let session = Arc::new(session);
        self.0.change(Some((session.clone(), rings)), is_inherited);
        session
    }

    /// Returns when the connection ends, and takes its rings back. `greet` is called once they are in use.
    pub(crate) fn serve(
        &self,
        connection: &Connection,
        session: &Session,
        greet: impl FnOnce(),
    ) -> End {
        if self.0.settings.role == Role::Server {
            drop(self.0.welcomed.wait_timeout_while(
                lock(&self.0.state),
                WELCOME_PATIENCE,
                |state| !state.is_welcome,
            ));
        }
        greet();
        let end = connection.serve(session.peer());
        self.0.change(None, false);
        end
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&self.0.state).channel = None;
    }
}

/// One end of a memif link. It waits for a peer, and for another when that one has left.
pub struct Endpoint {
    interface: Arc<Interface>,
    /// Unless it is a client.
    listener: Option<Arc<Listener>>,
}

impl Endpoint {
    /// Starts to listen or to connect. Another thread calls `on_change` whenever there is a
    /// [change](Self::take_change).
    pub fn open(
        settings: Settings,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Self> {
        Self::start(Interface::new(settings, on_change), None, None::<fn()>)
    }

    /// `serve` looks after a peer that is there already.
    fn start(
        interface: Arc<Interface>,
        listener: Option<OwnedFd>,
        serve: Option<impl FnOnce() + Send + 'static>,
    ) -> io::Result<Self> {
        let listener = match interface.settings.role {
            Role::Server => {
                serve.map(spawn).transpose()?;
                Some(Listener::join(&interface, listener)?)
            }
            Role::Client => {
                client::start(interface.clone(), || serve.into_iter().for_each(|serve| serve()))
                    .map(|()| None)?
            }
        };
        Ok(Self { interface, listener })
    }

    /// What another process needs to [inherit](Self::inherit) it. This changes nothing.
    pub fn hand_over(&self) -> io::Result<(Option<Layout>, Vec<OwnedFd>)> {
        let state = lock(&self.interface.state);
        let peer = state.channel.iter().zip(&state.session);
        let of_peer = peer
            .flat_map(|(channel, session)| [&channel.0].into_iter().chain(&session.descriptors));
        let descriptors = self
            .listener
            .iter()
            .map(|listener| &*listener.socket)
            .chain(of_peer)
            .map(OwnedFd::try_clone);
        Ok((
            state.session.as_ref().map(|session| session.layout.clone()),
            descriptors.collect::<io::Result<_>>()?,
        ))
    }

    /// As [`open`](Self::open), on the socket and with the peer that another process has. Neither
    /// [take](Self::take_change) its rings nor drop it until that process has stopped using them.
    pub fn inherit(
        settings: Settings,
        layout: Option<Layout>,
        descriptors: Vec<OwnedFd>,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (interface, mut descriptors) =
            (Interface::new(settings, on_change), descriptors.into_iter());
        let listener =
            (interface.settings.role == Role::Server).then(|| descriptors.next()).flatten();
        let peer = layout.zip(descriptors.next());
        let adopt = |(layout, channel)| {
            let (channel, session) = (
                Arc::new(Channel(channel)),
                Session { layout, descriptors: descriptors.by_ref().collect() },
            );
            let (connection, rings) = session
                .open(&channel, false)
                .map_err(|end| io::Error::other(format!("{end:?}")))?;
            let claim = interface.claim(&channel).expect("the interface is new");
            let session = claim.offer(session, rings, true);
            io::Result::Ok(move || {
                channel.finish(
                    claim.serve(&connection, &session, || {}),
                    &claim.0.settings.socket,
                    &Log::default(),
                )
            })
        };
        let serve = peer.map(adopt).transpose()?;
        Self::start(interface, listener, serve)
    }

    /// If a peer has come or gone since the last call, the rings that there now are.
    pub fn take_change(&self) -> Option<Option<Rings>> {
        let mut state = lock(&self.interface.state);
        let mut change = state.change.take();
        change.iter_mut().flatten().filter(|_| state.is_inherited).for_each(Rings::resume);
        change
    }

    /// Says that the rings that were last taken are in use. A server tells its client only then that
    /// they are connected, so that the client can rely on that.
    pub fn welcome(&self) {
        let mut state = lock(&self.interface.state);
        state.is_welcome = state.change.is_none();
        self.interface.welcomed.notify_all();
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.listener.iter().for_each(|listener| listener.leave(self.interface.settings.id));
        let mut state = lock(&self.interface.state);
        state.is_closed = true;
        state.channel.iter().for_each(|channel| channel.shut_down());
    }
}
