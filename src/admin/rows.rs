//! The rows of the switch's replies. Their fields, in this order, are what `--json` prints.

use dataplane::crossbar::WhenFull;
use dataplane::crossbar::flow_control::FlowControl;
use dataplane::frame::ethernet::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Algorithm, Cpu, Device, Idle, WhenSlow};
use crate::drivers::HoldsBy;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PortState {
    #[default]
    Up,
    Down,
    Absent,
    #[serde(rename = "no link")]
    NoLink,
    Loop,
    Discarding,

    Stalled,
    Holding,
}

/// A switch of an earlier release leaves some fields out.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct PortRow {
    pub port: String,
    pub state: PortState,
    #[schemars(with = "Option<String>")]
    pub device: Option<Device>,
    pub driver: String,
    pub speed_mbps: Option<u64>,
    pub mtu: usize,
    pub vlans: String,
    #[schemars(with = "String")]
    pub when_full: WhenFull,
    #[schemars(with = "String")]
    pub flow_control: FlowControl,
    pub headroom_frames: Option<usize>,
    pub queues: usize,
    pub descriptors: Option<u16>,
    pub rss: bool,
    pub interrupts: bool,
    pub numa_node: Option<u16>,
    pub link_changes: u64,
    pub rx_frames: u64,
    pub rx_bytes: u64,
    pub tx_frames: u64,
    pub tx_bytes: u64,
    pub dropped: u64,
    pub missed: u64,
    pub queued: usize,
    pub ecn_marks: u64,
    pub rx_pause_frames: u64,
    pub tx_pause_frames: u64,
    pub held_seconds: f64,
    #[schemars(with = "String")]
    pub holds_by: HoldsBy,
    pub held_by: Vec<String>,
    #[schemars(with = "String")]
    pub when_slow: WhenSlow,
    pub window_bytes: Option<u32>,
    /// Why it has no device.
    pub trouble: Option<String>,
}

/// It borrows its text, because there may be millions of these.
#[derive(Serialize, JsonSchema)]
pub struct AddressRow<'a> {
    #[schemars(with = "String")]
    pub address: Address,
    pub vlan: Option<u16>,
    pub port: &'a str,
    pub node: Option<&'a str>,
    pub endpoint: Option<u32>,
    pub kind: &'static str,
    pub silent_seconds: Option<u64>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct QueueRow {
    pub queue: String,
    pub input: Option<String>,
    pub output: String,
    pub lane: Option<String>,
    pub frames: usize,
    pub waiting_for: String,
}

#[derive(Serialize, JsonSchema)]
pub struct DropRow<'a> {
    pub port: &'a str,
    pub reason: &'static str,
    pub frames: u64,
    pub meaning: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct ArbiterRow<'a> {
    #[schemars(with = "String")]
    pub algorithm: Algorithm,
    pub slot_cells: usize,
    pub speculation: bool,
    pub core: String,
    #[schemars(with = "Vec<usize>")]
    pub workers: &'a [Cpu],
    #[schemars(with = "String")]
    pub idle: Idle,
    pub slots: u64,
    pub granted_cells: u64,
    pub speculative_cells: u64,
    pub hung_threads: Vec<&'a str>,
}

#[derive(Serialize, JsonSchema)]
pub struct NodeRow<'a> {
    pub node: &'a str,
    pub state: &'static str,
    pub arbiter: bool,
    pub round_trip_us: Option<u64>,
    pub paths: Option<String>,
    pub sessions_ended: u64,
    pub last_trouble: Option<&'static str>,
    pub differences: Option<&'a str>,
}

#[derive(Serialize, JsonSchema)]
pub struct LinkRow<'a> {
    pub link: &'a str,
    pub device: &'a str,
    pub switch: u32,
    pub state: String,
    pub round_trip_us: Option<u64>,
    pub flow_control: &'static str,
    pub xoff_at: Option<u16>,
    pub tx_packets: u64,
    pub rx_packets: u64,
    pub repeated: u64,
    pub failures: u64,
    pub slow: bool,
    pub trouble: Option<String>,
}

/// A process that is attached to a port.
#[derive(Serialize, JsonSchema)]
pub struct JobRow<'a> {
    /// The start of a digest of its key, which is the same on all switches.
    pub job: String,
    pub port: &'a str,
    pub user: u32,
    pub process: i32,
    pub address: String,
    /// The most that it can make the switch take.
    pub megabytes: usize,
    pub rx_frames: u64,
    pub tx_frames: u64,
    pub refusals: u64,
    pub combined_steps: u64,
}

/// A row of a jobs file.
#[derive(Serialize, JsonSchema)]
pub struct TrafficRow {
    pub job: &'static str,
    pub from: u32,
    pub to: usize,
    pub ratio: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct HopRow {
    pub hop: u8,
    pub switch: u32,
    pub r#in: String,
    pub out: String,
    pub virtual_channel: Option<u8>,
    pub wait_us: f64,
}

/// What this switch is and can do.
#[derive(Serialize, JsonSchema)]
pub struct AboutRow {
    /// The latest version of the protocol that it speaks.
    pub protocol: u32,
    pub release: String,
    /// The ID of its process, which changes with an upgrade.
    pub process: u32,
    /// Whether it has a state directory.
    pub keeps_ports: bool,
    /// Whether it can open a tap in another namespace, and that tap would hold its senders.
    pub lossless_taps: bool,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct ConfigRow {
    /// Which node it is, in a fabric.
    pub node: Option<String>,
    /// The keys of a file that gives the settings in force.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub settings: toml::Table,
}

/// What a request has done to one port.
#[derive(Deserialize, Serialize, JsonSchema)]
pub struct ChangeRow {
    pub change: String,
}

/// The one row that precedes a capture.
#[derive(Deserialize, Serialize, JsonSchema)]
pub struct CaptureHead {
    /// Each port's name, with its number in the records.
    pub ports: Vec<(usize, String)>,
    /// The time from 1970 to the start of the records' clock.
    pub epoch: std::time::Duration,
}
