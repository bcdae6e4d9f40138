//! How long frames wait while a new process takes a loaded switch over. Run it with `scripts/bench`.

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use testbed::{LoadedRig, Process, Switch, cpus, median, run, wait_for};

const OSMOSIS: &str = env!("CARGO_BIN_EXE_osmosis");
const ROUNDS: usize = 9;
const KILLS: usize = 41;
const MAX_MILLISECONDS: f64 = 100.0;

/// Stops a new process at some point, and kills it there unless it has taken over. Says whether it did.
fn kill_half_way(switch: &mut Switch, after: Duration) -> bool {
    let failures = |switch: &Switch| switch.process.stderr().matches("not taken over").count();
    let (before, new) =
        (failures(switch), Process::spawn(&mut switch.successor(Command::new(OSMOSIS))));
    wait_for("the new process to call", || new.stderr().contains("INFO using").then_some(()));
    std::thread::sleep(after);
    new.signal(libc::SIGSTOP);
    std::thread::sleep(Duration::from_millis(20));
    if switch.process.stderr().contains("handed over") {
        new.signal(libc::SIGCONT);
        switch.process = new;
        switch.process.wait_for_output("INFO ready");
        return false;
    }
    drop(new);
    wait_for("the old process to carry on", || (failures(switch) > before).then_some(true))
}

fn main() -> ExitCode {
    let mut loaded = LoadedRig::start(
        OSMOSIS,
        &format!("stall_timeout = '60s'\nworkers = [{}]\narbiter.core = 'inline'\n", cpus()[1]),
    );
    let mut is_met = true;
    let mut row = |what: &str, rounds: Vec<[Duration; 2]>| {
        let [memif, taps] = [0, 1].map(|kind| {
            let times = || rounds.iter().map(|round| round[kind].as_secs_f64() * 1e3);
            let worst = times().fold(0.0, f64::max);
            is_met &= worst < MAX_MILLISECONDS;
            format!("{:.0} ({worst:.0})", median(times()))
        });
        println!("| {what} | {memif} | {taps} |");
    };
    let repeat = |loaded: &mut LoadedRig, disturb: &mut (dyn FnMut(&mut Switch) + Send)| {
        Vec::from_iter((0..ROUNDS).map(|_| loaded.under_load(&mut *disturb)))
    };
    println!("| longest delay in ms, median (worst) | memif | taps |\n|---|---|---|");
    row(
        "Nothing is done",
        repeat(&mut loaded, &mut |_| std::thread::sleep(Duration::from_millis(500))),
    );
    let mut whole = Duration::ZERO;
    let mut take_over = |switch: &mut Switch| {
        let start = Instant::now();
        switch.take_over(Command::new(OSMOSIS));
        whole = start.elapsed();
    };
    row("A take-over", repeat(&mut loaded, &mut take_over));
    // The steps that matter come just before the end, so the time of the kill closes in on that.
    let (mut after, mut killed) = (whole / 2, Vec::new());
    while killed.len() < KILLS {
        let mut is_killed = false;
        let delays = loaded.under_load(|switch| is_killed = kill_half_way(switch, after));
        after = after.mul_f64(if is_killed { 1.05 } else { 0.9 });
        killed.extend(is_killed.then_some(delays));
    }
    row("The new process is killed", killed);
    let sockets = testbed::tempdir().unwrap();
    (0..200).for_each(|port| {
        _ = run(&mut loaded
            .rig
            .switch
            .tool(&format!("port add memif:{}/{port} vlan=30", sockets.path().display())))
    });
    row(
        "A take-over with 200 more ports",
        repeat(&mut loaded, &mut |switch| switch.take_over(Command::new(OSMOSIS))),
    );
    loaded.rig.finish_without_loss();
    ExitCode::from(u8::from(!is_met))
}
