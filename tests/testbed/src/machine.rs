//! What this machine has, and taking turns on it.

use std::fs::File;
use std::io::Write;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

/// Far longer than anything takes, so that a slow machine fails no test.
const DEADLINE: Duration = Duration::from_secs(120);

/// Whether there is each of `needs`: `root`, a path, or a program. If not, the test is reported
/// as skipped, and under CI it fails.
pub fn has(needs: &[&str]) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_missing = |need: &&&str| match **need {
        "root" => !rustix::process::geteuid().is_root(),
        program => !std::env::split_paths(&path).any(|directory| directory.join(program).exists()),
    };
    let Some(need) = needs.iter().find(is_missing) else { return true };
    let notice =
        format!("SKIPPED {}: it needs {need}", std::thread::current().name().unwrap_or_default());
    assert!(std::env::var_os("CI").is_none(), "{notice}");
    // The test harness would hide `eprintln!`.
    _ = writeln!(std::io::stderr(), "{notice}");
    false
}

/// The first and the last CPU that may be used.
pub fn cpus() -> [usize; 2] {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<_> =
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    [cpus[0], cpus[cpus.len() - 1]]
}

/// While this lives, no other test or benchmark that polls is running, in any process.
pub struct Exclusive(#[expect(dead_code, reason = "closing it unlocks it")] File);

impl Exclusive {
    /// Waits for its turn.
    pub fn acquire() -> Self {
        let name = format!("osmosis-tests-{}.lock", rustix::process::geteuid().as_raw());
        let file = File::create(std::env::temp_dir().join(name)).unwrap();
        file.lock().unwrap();
        Self(file)
    }
}

/// Runs a command that must succeed, and returns its output.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// Tries until `attempt` yields.
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// It must exit with `status`, print no result, and say `words` in one short error.
#[track_caller]
pub fn assert_refused(command: &mut Command, status: i32, words: &str) {
    let Output { status: exit, stdout, stderr } = command.output().unwrap();
    let said = String::from_utf8_lossy(&stderr);
    assert!(
        said.contains(words) && said.matches("error: ").count() == 1,
        "{command:?} said: {said}"
    );
    assert!(said.len() < 1000, "{command:?} said: {said}");
    assert_eq!((exit.code(), stdout.len()), (Some(status), 0), "{command:?} said: {said}");
}
