//! What a worker records as it forwards: counts, latencies and captured frames.

pub mod capture;
mod latency;
mod recorder;

pub use self::latency::Latency;
pub use self::recorder::Recorder;
