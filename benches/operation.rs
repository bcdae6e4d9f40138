//! An idle switch's CPU and its first frame, and the longest pause of a worker that PFC survives.
//! Run it with `scripts/bench`.

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use osmosis::traffic::Destination::Station;
use osmosis::traffic::Load;
use testbed::{Exclusive, MemifRig, Namespace, PfcRig, Switch, cpus, median};

const OSMOSIS: &str = env!("CARGO_BIN_EXE_osmosis");
const MAX_IDLE_CPU: f64 = 0.05;
const FIRST_FRAMES: usize = 101;
/// Longer than a switch stays awake.
const SILENCE: Duration = Duration::from_millis(30);
const MEGABITS: u32 = 1000;
const FRAME_LEN: usize = 1500;
const PAUSES: usize = 5;

/// Keeps this thread off the worker's CPU. A switch that it starts later would inherit that.
fn pin() {
    assert!(core_affinity::set_for_current(core_affinity::CoreId { id: cpus()[0] }));
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

fn idle_cpu(switch: &Switch) -> f64 {
    sleep(SILENCE);
    let (start, before) = (Instant::now(), switch.process.cpu_time());
    sleep(Duration::from_secs(3));
    (switch.process.cpu_time() - before).div_duration_f64(start.elapsed())
}

fn print_idle(what: &str, cpu: f64, mut micros: Vec<f64>) -> f64 {
    micros.sort_by(f64::total_cmp);
    println!(
        "| {what} | {:.1}% | {:.0} | {:.0} |",
        100.0 * cpu,
        median(micros.clone()),
        micros[micros.len() * 99 / 100]
    );
    cpu
}

fn idle_memif(idle: &str, core: &str) -> f64 {
    let config = format!("idle = '{idle}'\nworkers = [{}]\narbiter.core = {core}", cpus()[1]);
    let mut rig = MemifRig::start(OSMOSIS, &config, &[""; 4]);
    pin();
    let first_frame = |_| {
        sleep(SILENCE);
        let mut tally = rig
            .tester
            .run(&Load::default().send(0, [Station(1)], 64).window(1), Duration::from_nanos(300));
        tally += rig.tester.drain(testbed::PATIENCE);
        (tally.delivered() == 1).then(|| tally.latency(1.0).as_secs_f64() * 1e6)
    };
    let micros = (0..).filter_map(first_frame).take(FIRST_FRAMES).collect();
    let arbiter = if core == "'inline'" { "inline" } else { "on its own thread" };
    print_idle(
        &format!("four memif ports, `{idle}`, arbiter {arbiter}"),
        idle_cpu(&rig.switch),
        micros,
    )
}

fn idle_interfaces() -> f64 {
    let (_turn, middle) = (Exclusive::acquire(), Namespace::create());
    let hosts = [1, 2].map(|n| middle.add_host(&format!("veth{n}"), &format!("10.0.0.{n}/24")));
    let switch = Switch::start(middle.command(OSMOSIS), "", &["veth1", "veth2"]);
    let replies =
        hosts[0].run(&format!("ping -c {FIRST_FRAMES} -i {} 10.0.0.2", SILENCE.as_secs_f64()));
    let micros = replies
        .split("time=")
        .skip(1)
        .map(|rest| 1e3 * rest.split(' ').next().unwrap().parse::<f64>().unwrap());
    print_idle("two veths, defaults; a ping's round trip", idle_cpu(&switch), micros.collect())
}

/// The sender fills its link, with both classes while it may, and loses what finds the ring full.
/// The high class's reader takes a tenth of the link. Returns the frames lost.
fn lost_over(rig: &mut PfcRig, pause: Duration) -> u64 {
    let gap = Duration::from_secs_f64(8.0 * (FRAME_LEN + 24) as f64 / (f64::from(MEGABITS) * 1e6));
    let (mut lost, mut next) = (0, Instant::now());
    let mut run = |rig: &mut PfcRig, duration: Duration| {
        let end = Instant::now() + duration;
        for turn in (0..).take_while(|_| Instant::now() < end) {
            // A link does not make up for time that its sender has missed.
            next = (next + gap).max(Instant::now() - gap);
            while Instant::now() < next {}
            let before = rig.sent;
            let missed = if turn % 2 == 0 { rig.send(1, 1, FRAME_LEN) } else { 0 };
            lost += missed
                + if missed == 0 && rig.sent == before { rig.send(0, 1, FRAME_LEN) } else { 0 };
            rig.read(0, 8);
            rig.read(1, usize::from(turn % 10 == 0));
        }
    };
    for _ in 0..PAUSES {
        run(rig, Duration::from_millis(200));
        if !pause.is_zero() {
            rig.rig.switch.process.signal(libc::SIGSTOP);
            run(rig, pause);
            rig.rig.switch.process.signal(libc::SIGCONT);
        }
    }
    run(rig, Duration::from_millis(100));
    lost
}

fn pfc(ring_log2: u32) -> bool {
    let config = format!("workers = [{}]\narbiter.core = 'inline'", cpus()[1]);
    let mut rig = PfcRig::start(OSMOSIS, &config, MEGABITS, ring_log2);
    pin();
    let (start, lost) = (Instant::now(), lost_over(&mut rig, Duration::ZERO));
    let [low, high] = rig.arrived.map(|frames| {
        (8 * (FRAME_LEN + 24) * frames as usize) as f64 / start.elapsed().as_secs_f64() / 1e6
    });
    let step = Duration::from_millis(1 << (ring_log2 - 10));
    let longest =
        (1..).map(|steps| steps * step).take_while(|&pause| lost_over(&mut rig, pause) == 0).last();
    println!(
        "| {} | {lost} | {high:.0} | {low:.0} | {:?} |",
        1 << ring_log2,
        longest.unwrap_or_default()
    );
    let was_paused = rig.pauses[1] > 0;
    rig.finish();
    lost == 0 && was_paused
}

fn main() -> ExitCode {
    println!("| idle switch | CPU | first frame, median us | 99th percentile |\n|---|---|---|---|");
    let idle_memif = |idle: &str, core: &str| on_own_thread(|| idle_memif(idle, core));
    let sleeping = [
        idle_memif("sleep", "'inline'"),
        idle_memif("sleep", &cpus()[0].to_string()),
        idle_interfaces(),
    ];
    idle_memif("poll", "'inline'");
    println!(
        "\n| receive ring | lost | paused class, Mb/s | other class, Mb/s | longest pause survived |\n|---|---|---|---|---|"
    );
    if [10, 12].map(|ring| on_own_thread(|| pfc(ring))).contains(&false)
        || sleeping.iter().any(|&cpu| cpu >= MAX_IDLE_CPU)
    {
        eprintln!("Missed: under {MAX_IDLE_CPU} of a CPU when idle, and no loss under PFC.");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
