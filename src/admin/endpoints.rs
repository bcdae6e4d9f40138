//! The socket of `[messages]`, at which any process may ask for an endpoint.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use messages::{Identity, JobId};
use rings::{Applicant, Listener};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::socket_peercred;
use rustix::process::{PidfdFlags, pidfd_open};
use tracing::{info, warn};

use super::Server;
use crate::config::MessageSettings;
use crate::drivers::endpoint::{EndpointPort, TOTALS, Tenant};
use crate::error::{Result, failure};
use crate::host::{check_own_socket, remove_stale_socket, spawn};

/// Each connection has a thread. Past these limits, for one user and for all, a new one is closed unread.
const MAX_CONNECTIONS: [usize; 2] = [320, 2048];
/// A process can ask to have its port woken as often as it likes, and is heard this often.
const WAKING_GAP: Duration = Duration::from_millis(1);

/// Dropping it removes its file.
pub struct MessageSocket(PathBuf);

impl Drop for MessageSocket {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

impl MessageSocket {
    /// Refuses a path that will not do. It makes the last directory of the path if that is missing.
    pub fn check(settings: &MessageSettings) -> Result<()> {
        // If this fails, the check says why.
        _ = Path::new(&settings.socket)
            .parent()
            .map(|directory| DirBuilder::new().mode(0o755).create(directory));
        check_own_socket(&settings.socket).map_err(|error| error.about("[messages]"))
    }

    /// Attaches processes in the background, for as long as this one lives.
    pub fn serve(settings: &MessageSettings, server: &Arc<Server>) -> Result<Self> {
        let (path, settings, server) =
            (PathBuf::from(&settings.socket), settings.clone(), server.clone());
        remove_stale_socket(&path);
        let listener = Listener::bind(&path).and_then(|listener| {
            fs::set_permissions(&path, Permissions::from_mode(0o666)).map(|()| listener)
        });
        let listener = listener
            .map_err(|error| failure!("[messages]: cannot make {}: {error}", path.display()))?;
        // By user, a token of which each of its connections has a clone.
        let mut users: HashMap<u32, Arc<()>> = HashMap::new();
        let listen = move || {
            loop {
                let Ok((who, applicant)) =
                    listener.accept().and_then(|it| Ok((socket_peercred(&it)?, it)))
                else {
                    // Out of descriptors, most likely.
                    std::thread::sleep(Duration::from_millis(100));
                    continue;
                };
                users.retain(|_, token| Arc::strong_count(token) > 1);
                let all: usize = users.values().map(Arc::strong_count).sum();
                let (token, settings, server) = (
                    users.entry(who.uid.as_raw()).or_default().clone(),
                    settings.clone(),
                    server.clone(),
                );
                let has_room =
                    Arc::strong_count(&token) < MAX_CONNECTIONS[0] && all < MAX_CONNECTIONS[1];
                if !(has_room
                    && spawn("endpoint", move || (attend(&applicant, &settings, &server), token))
                        .is_ok())
                {
                    TOTALS.refused_processes.fetch_add(1, Relaxed);
                }
            }
        };
        spawn("messages", listen).map(|_| Self(path))
    }
}

/// A process that gives no key is in the job of its user.
fn job_of(key: &[u8], user: u32) -> JobId {
    let text =
        if key.is_empty() { format!("user {user}").into_bytes() } else { [b"key ", key].concat() };
    JobId(
        *ring::digest::digest(&ring::digest::SHA256, &text)
            .as_ref()
            .first_chunk()
            .expect("a digest is longer"),
    )
}

fn attach(
    applicant: &Applicant,
    settings: &MessageSettings,
    server: &Server,
) -> Result<(String, EndpointPort)> {
    let (who, key) = applicant.request().map_err(|error| failure!("{error}"))?;
    let (user, process, _turn) =
        (who.uid.as_raw(), who.pid.as_raw_pid(), server.manager.hold_changes()?);
    let (name, port, terms) =
        server.manager.switch.with(|switch| switch.offer_endpoint(settings, user))?;
    let tenant = Tenant {
        identity: Identity { terms, job: job_of(&key, user) },
        user,
        process,
        refusals: 0,
        combined_steps: 0,
    };
    let mut is_attached = false;
    let outcome = applicant.admit(terms, |channel| {
        port.attach(tenant, channel);
        is_attached = true;
    });
    match outcome {
        Err(error) if !is_attached => {
            return Err(failure!("cannot make the endpoint's rings: {error}"));
        }
        Err(_) => applicant.0.shut_down(),
        Ok(()) => info!("port {name}: process {process} of user {user} has attached"),
    }
    Ok((name, port))
}

/// Serves one process, from its request to its end.
fn attend(applicant: &Applicant, settings: &MessageSettings, server: &Server) {
    let (name, port) = match attach(applicant, settings, server) {
        Ok(attached) => attached,
        Err(error) => {
            TOTALS.refused_processes.fetch_add(1, Relaxed);
            // The process is told, and not the log, which any user could fill this way.
            _ = applicant.refuse(&error.to_string());
            return;
        }
    };
    let mut heard_at = Instant::now();
    // A child that the process has forked keeps the socket open. A process in another PID namespace has no number here.
    let process =
        socket_peercred(&applicant.0).and_then(|who| pidfd_open(who.pid, PidfdFlags::empty())).ok();
    let has_ended = || {
        process.as_ref().is_some_and(|process| {
            let mut both = [process.as_fd(), applicant.0.as_fd()]
                .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            retry_on_intr(|| poll(&mut both, None)).is_ok() && !both[0].revents().is_empty()
        })
    };
    while !has_ended() && applicant.0.listen(true) {
        port.wake();
        std::thread::sleep(
            WAKING_GAP.saturating_sub(std::mem::replace(&mut heard_at, Instant::now()).elapsed()),
        );
    }
    match port.detach() {
        Ok(()) => info!("port {name}: its process has gone"),
        Err(error) => {
            warn!("port {name}: its process has gone, but it cannot be freed: {error}. Remove it")
        }
    }
}
