//! A switch in its own process, with this process as the memif peer on every port.

use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use dpdk::{Eal, Pool, PortConfig};
use osmosis::traffic::{Load, Tally, Tester, TesterPort};

use crate::{Exclusive, RawPort, Switch, Totals, cpus, wait_for};

/// After this much silence, a frame that has not arrived is lost.
pub const PATIENCE: Duration = Duration::from_secs(20);
const ROOM: u16 = 10 * 1024;

pub(crate) static DPDK: LazyLock<(Eal, Pool)> = LazyLock::new(|| {
    let options = format!(
        "--no-huge --no-shconf --no-telemetry --no-pci --iova-mode va -m 128 --lcores 0@{}",
        cpus()[0]
    );
    // Starting DPDK pins the thread, and a test's children would inherit that.
    let start = move || {
        let eal = Eal::init(&options.split(' ').map(String::from).collect::<Vec<_>>()).unwrap();
        (eal, Pool::new(eal, 8192, ROOM, None).unwrap())
    };
    std::thread::spawn(start).join().unwrap()
});

/// A switch with a memif server for each of `ports`, and the name of their socket.
fn serve(binary: &str, config: &str, ports: &[&str]) -> (Switch, String) {
    let socket = format!("/osmosis-{}-{}", std::process::id(), unused_number());
    let table = |(id, keys)| {
        format!(
            "\n[[port]]\ndevice = 'net_memif{id},role=server,id={id},socket={socket}'\n{keys}\n"
        )
    };
    let tables: String = ports.iter().enumerate().map(table).collect();
    (Switch::start(Command::new(binary), &format!("{config}\n{tables}"), &[]), socket)
}

/// As [`MemifRig`], for any frames.
pub struct RawRig {
    /// By port.
    pub ports: Vec<RawPort>,
    /// The switch.
    pub switch: Switch,
    _turn: Exclusive,
}

impl RawRig {
    /// `ports` has further keys for each port's table, and further arguments for its client.
    pub fn start(binary: &str, config: &str, ports: &[(&str, &str)]) -> Self {
        let turn = Exclusive::acquire();
        let (switch, socket) =
            serve(binary, config, &ports.iter().map(|port| port.0).collect::<Vec<_>>());
        let client = |(id, (keys, arguments)): (usize, &(&str, &str))| {
            let client =
                client_arguments(&format!("id={id},socket={socket}"), keys.contains("mtu"));
            RawPort::open("net_memif", format!("{client},{arguments}").trim_end_matches(','))
                .connected()
        };
        Self { ports: ports.iter().enumerate().map(client).collect(), switch, _turn: turn }
    }

    /// Stops the switch, which must account for every frame and buffer.
    pub fn finish(self) -> Totals {
        self.switch.stop()
    }
}

/// The fields are dropped in order.
pub struct MemifRig {
    /// Station `n` is on port `pn`.
    pub tester: Tester,
    /// The switch.
    pub switch: Switch,
    socket: String,
    ports: Vec<String>,
    _turn: Exclusive,
}

/// The arguments that name a memif server, for a client that needs long slots or not.
pub(crate) fn client_arguments(server: &str, is_jumbo: bool) -> String {
    format!("{server},role=client,bsize={}", if is_jumbo { ROOM } else { 2048 })
}

/// A station on each of these memif clients. They have not introduced themselves.
pub(crate) fn stations(clients: impl Iterator<Item = String>) -> Tester {
    let (eal, pool) = *DPDK;
    let open = |arguments: String| TesterPort::Memif(endpoint(&arguments, 1));
    Tester::with_ports(eal, PortConfig::plain(pool), clients.map(open).collect()).unwrap()
}

/// A memif with DPDK's `arguments`.
pub(crate) fn endpoint(arguments: &str, receive_rings: u16) -> ::memif::Endpoint {
    let mut settings =
        ::memif::Settings::parse(arguments.split(',').filter_map(|pair| pair.split_once('=')))
            .unwrap();
    settings.receive_rings = receive_rings;
    ::memif::Endpoint::open(settings, || {}).unwrap()
}

fn connect(socket: &str, ports: &[String]) -> Tester {
    let client = |(id, keys): (usize, &String)| {
        client_arguments(&format!("id={id},socket={socket}"), keys.contains("mtu"))
    };
    let mut tester = stations(ports.iter().enumerate().map(client));
    assert!(tester.introduce(PATIENCE), "the first broadcasts arrive");
    tester
}

/// Applies `load` until the counts since the call satisfy `is_enough`, however long that takes.
/// No frame may be damaged meanwhile.
pub fn run_until(
    tester: &mut Tester,
    load: &Load,
    mut is_enough: impl FnMut(&Tally) -> bool,
) -> Tally {
    let mut tally = tester.run(load, Duration::ZERO);
    wait_for("enough traffic", || {
        tally += tester.run(load, Duration::from_millis(50));
        assert_intact(&tally);
        is_enough(&tally).then_some(())
    });
    tally
}

pub(crate) fn assert_intact(tally: &Tally) {
    assert_eq!(
        (tally.reordered, tally.corrupt, tally.strays),
        (0, 0, 0),
        "reordered, corrupt, strays"
    );
}

pub(crate) fn unused_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl MemifRig {
    /// `config` is the file's head, and `ports` has further keys for each port's table.
    pub fn start(binary: &str, config: &str, ports: &[&str]) -> Self {
        let turn = Exclusive::acquire();
        let (switch, socket) = serve(binary, config, ports);
        let ports: Vec<_> = ports.iter().map(ToString::to_string).collect();
        Self { tester: connect(&socket, &ports), switch, socket, ports, _turn: turn }
    }

    /// Closes every station without warning, and connects new ones once the switch has noticed
    /// and has nothing left for the old.
    #[must_use]
    pub fn reconnect(self) -> Self {
        let Self { tester, switch, socket, ports, _turn } = self;
        drop(tester);
        wait_for("the links to go down", || {
            let metrics = switch.metrics();
            (metrics.sum("port_up", &[]) + metrics.sum("queued_frames", &[]) == 0).then_some(())
        });
        Self { tester: connect(&socket, &ports), switch, socket, ports, _turn }
    }

    /// As [`run_until`], with a look at the switch.
    pub fn run_until(
        &mut self,
        load: &Load,
        mut is_enough: impl FnMut(&Tally, &Switch) -> bool,
    ) -> Tally {
        run_until(&mut self.tester, load, |tally| is_enough(tally, &self.switch))
    }

    /// Reads what is left and stops the switch. Every frame sent must have arrived intact, or be
    /// among those that the switch says it dropped.
    pub fn finish_after_drain(mut self) -> Totals {
        wait_for("every frame to arrive or be counted", || {
            assert_intact(&self.tester.drain(Duration::from_millis(50)));
            (self.tester.in_flight() == self.switch.metrics().sum("dropped_frames_total", &[]))
                .then_some(())
        });
        self.finish()
    }

    /// As [`finish_after_drain`](Self::finish_after_drain), and nothing may have been dropped.
    pub fn finish_without_loss(self) -> Totals {
        let totals = self.finish_after_drain();
        assert_eq!(totals.drops(), []);
        totals
    }

    /// Stops the switch, which must account for every frame and buffer.
    pub fn finish(self) -> Totals {
        drop(self.tester);
        self.switch.stop()
    }
}
