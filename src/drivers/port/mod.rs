//! The ends of a port that workers hold, of any kind.

mod dpdk_writer;
mod receiver;
mod transmitter;

pub use self::dpdk_writer::DpdkWriter;
pub use self::receiver::{Reader, Receiver, Reject};
pub use self::transmitter::{Sent, Transmitter, Writer};

/// Those of a device that is started.
pub struct Ends {
    /// One for each receive queue.
    pub receivers: Vec<Receiver>,
    /// One for each transmit queue. Workers that do not have one each take turns.
    pub transmitters: Vec<Transmitter>,
}

impl Ends {
    /// Those of a device with one queue each way.
    pub fn own(reader: impl Reader + 'static, writer: impl Writer + 'static) -> Self {
        Self {
            receivers: vec![Receiver::Own(Box::new(reader))],
            transmitters: vec![Transmitter::own(writer)],
        }
    }
}
