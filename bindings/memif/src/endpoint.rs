//! One interface, over all the peers that it has in its life.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use crate::channel::{Channel, End};
use crate::connection::Connection;
use crate::server::Listener;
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

    fn change(&self, rings: Option<Rings>) {
        let mut state = lock(&self.state);
        (state.change, state.is_welcome) = (Some(rings), false);
        drop(state);
        (self.on_change)();
    }
}

/// One peer's hold on an interface.
pub struct Claim(pub Arc<Interface>);

impl Claim {
    /// Offers `rings` for as long as their connection lasts. `peer` interrupts the other end, and
    /// `greet` is called once the rings are in use.
    pub fn serve(
        &self,
        connection: &Connection,
        rings: Rings,
        peer: &OwnedFd,
        greet: impl FnOnce(),
    ) -> End {
        self.0.change(Some(rings));
        if self.0.settings.role == Role::Server {
            drop(self.0.welcomed.wait_timeout_while(
                lock(&self.0.state),
                WELCOME_PATIENCE,
                |state| !state.is_welcome,
            ));
        }
        greet();
        let end = connection.serve(peer);
        self.0.change(None);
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
        let interface = Arc::new(Interface {
            settings,
            state: Mutex::default(),
            welcomed: Condvar::new(),
            on_change: Box::new(on_change),
        });
        let listener = match interface.settings.role {
            Role::Server => Some(Listener::join(&interface)?),
            Role::Client => client::start(interface.clone()).map(|()| None)?,
        };
        Ok(Self { interface, listener })
    }

    /// If a peer has come or gone since the last call, the rings that there now are.
    pub fn take_change(&self) -> Option<Option<Rings>> {
        lock(&self.interface.state).change.take()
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
