//! What a connection is made of, so that another process can go on with it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Rings;
use crate::channel::{Channel, End};
use crate::connection::Connection;
use crate::message::RingPlace;
use crate::region::Region;
use crate::ring::OwnBuffers;

/// Where a connection's rings are.
#[derive(Clone, Deserialize, Serialize)]
pub struct Layout {
    /// The size of each.
    pub(crate) regions: Vec<u64>,
    pub(crate) receive: Vec<RingPlace>,
    pub(crate) transmit: RingPlace,
    /// Unless this end is the server.
    pub(crate) buffers: Option<OwnBuffers>,
}

pub(crate) struct Session {
    pub layout: Layout,
    /// The regions' files, the interrupts of the rings that this end reads, and the peer's interrupt.
    pub descriptors: Vec<OwnedFd>,
}

impl Session {
    pub fn peer(&self) -> &OwnedFd {
        self.descriptors.last().expect("its rings have been made")
    }

    /// Maps the regions, and finds the rings in them. A client makes those if they are `new`.
    pub fn open(
        &self,
        channel: &Arc<Channel>,
        is_new: bool,
    ) -> Result<(Arc<Connection>, Rings), End> {
        let Layout { regions, receive, transmit, buffers } = &self.layout;
        if self.descriptors.len() != regions.len() + receive.len() + 1 {
            return Err(End::refused("Missing file descriptor"));
        }
        let map =
            |(&size, file): (&u64, &OwnedFd)| Region::map(file.as_fd(), size as usize, channel);
        let connection = Connection::new(
            channel,
            regions.iter().zip(&self.descriptors).map(map).collect::<Result<_, _>>()?,
        )?;
        let copy = |(&place, interrupt): (&RingPlace, _)| {
            rustix::io::fcntl_dupfd_cloexec(interrupt, 0).map(|copy| (place, copy))
        };
        let receive = receive
            .iter()
            .zip(&self.descriptors[regions.len()..])
            .map(copy)
            .collect::<Result<_, _>>()?;
        Rings::new(&connection, receive, *transmit, *buffers, is_new)
            .map(|rings| (connection, rings))
    }
}
