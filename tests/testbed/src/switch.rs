//! `osmosis run`, as a process.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::{Metrics, Process, TempDir, cpus, http, run, tempdir, wait_for};

/// A switch that has said that it is ready.
pub struct Switch {
    /// Its process.
    pub process: Process,
    /// Where its metrics are.
    pub address: SocketAddr,
    binary: PathBuf,
    /// All that follows `run`.
    arguments: Vec<OsString>,
    directory: TempDir,
}

impl Switch {
    /// `command` names the binary, and `config` is the text of the file.
    pub fn start(mut command: Command, config: &str, arguments: &[&str]) -> Self {
        let directory = tempdir().unwrap();
        let file = directory.path().join("switch.toml");
        std::fs::write(&file, config).unwrap();
        let own =
            ["--json", "--metrics", "127.0.0.1:0", "--config"].map(OsString::from).into_iter();
        let paths = [file.into(), "--socket".into(), directory.path().join("socket").into()];
        let arguments: Vec<_> = own.chain(paths).chain(arguments.iter().map(Into::into)).collect();
        let (process, address) = Self::launch(command.arg("run").args(&arguments));
        Self {
            binary: process.proc("exe").read_link().unwrap(),
            process,
            address,
            arguments,
            directory,
        }
    }

    fn launch(command: &mut Command) -> (Process, SocketAddr) {
        let mut process = Process::spawn(command);
        process.wait_for_output("INFO ready");
        let address = process
            .stderr()
            .split_once("http://")
            .unwrap()
            .1
            .split_once('/')
            .unwrap()
            .0
            .parse()
            .unwrap();
        (process, address)
    }

    /// Kills it, and starts it again as it was started.
    pub fn restart(&mut self, mut command: Command) {
        if self.process.exit().is_none() {
            self.process.signal(Signal::KILL.as_raw());
        }
        wait_for("the switch to die", || self.process.exit());
        (self.process, self.address) = Self::launch(command.arg("run").args(&self.arguments));
    }

    /// `command`, with what makes it take this switch over.
    pub fn successor(&self, mut command: Command) -> Command {
        command.args(["run", "--take-over"]).args(&self.arguments);
        command
    }

    /// Has a new process take its place. The old one must exit with 0.
    pub fn take_over(&mut self, command: Command) {
        let (process, address) = Self::launch(&mut self.successor(command));
        assert!(
            wait_for("the old process to exit", || self.process.exit()).success()
                && address == self.address
        );
        self.process = process;
    }

    /// Sends a line to its socket, and returns the lines of the reply as far as they come.
    pub fn ask(&self, request: &Value) -> Vec<Value> {
        let Ok(mut stream) = UnixStream::connect(self.socket()) else { return Vec::new() };
        _ = stream.write_all(format!("{request}\n").as_bytes());
        BufReader::new(stream)
            .lines()
            .map_while(|line| serde_json::from_str(&line.ok()?).ok())
            .collect()
    }

    /// As the `nth` of several that share the CPUs, with the arbiter inline.
    pub(crate) fn start_inline(
        command: Command,
        config: &str,
        (nth, workers): (usize, usize),
        arguments: &[&str],
    ) -> Self {
        let workers: Vec<_> =
            (0..workers).map(|worker| cpus()[(nth + worker) % 2].to_string()).collect();
        Self::start(
            command,
            config,
            &[arguments, &["--arbiter-core", "inline", "--workers", &workers.join(",")]].concat(),
        )
    }

    /// Much of a start is waiting, so several start at once.
    pub(crate) fn start_together(
        count: usize,
        start: impl Fn(usize) -> Self + Sync,
    ) -> Vec<Option<Self>> {
        let start = &start;
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..count).map(|nth| scope.spawn(move || start(nth))).collect();
            threads.into_iter().map(|thread| Some(thread.join().unwrap())).collect()
        })
    }

    /// The file that it was started with.
    pub fn file(&self) -> PathBuf {
        self.directory.path().join("switch.toml")
    }

    /// Its socket.
    pub fn socket(&self) -> PathBuf {
        self.directory.path().join("socket")
    }

    /// `osmosis` with these words, pointed at it.
    pub fn tool(&self, words: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(words.split_whitespace()).arg("--socket").arg(self.socket());
        command
    }

    /// The rows of `osmosis show`.
    pub fn show(&self, view: &str) -> Vec<Value> {
        run(&mut self.tool(&format!("show {view} --json")))
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Waits until `osmosis show` has a row with all these fields.
    pub fn wait_for_row(&self, view: &str, fields: &[(&str, &str)]) {
        let is_wanted = |row: &Value| fields.iter().all(|&(key, value)| row[key] == value);
        wait_for(&format!("{fields:?} in {view}"), || {
            // Each look starts a process, and this may take seconds.
            self.show(view).iter().any(is_wanted).then_some(()).or_else(|| {
                std::thread::sleep(std::time::Duration::from_millis(30));
                None
            })
        });
    }

    /// Scrapes it, from the calling thread's namespace.
    pub fn metrics(&self) -> Metrics {
        Metrics(http(self.address, "/metrics").unwrap())
    }

    /// Sends SIGTERM.
    pub fn ask_to_stop(&self) {
        self.process.signal(Signal::TERM.as_raw());
    }

    /// Does that, and then as [`totals`](Self::totals).
    pub fn stop(self) -> Totals {
        self.ask_to_stop();
        self.totals()
    }

    /// Waits for it to exit with 0, a balanced ledger and every buffer back.
    pub fn totals(mut self) -> Totals {
        let exit = wait_for("the switch to stop", || self.process.exit());
        assert!(exit.success(), "{exit}");
        let totals = Totals(serde_json::from_str(&self.process.stdout()).unwrap());
        let taken = totals.sum("rx_frames") + totals.sum("flood_copies");
        let dropped: u64 = totals.drops().iter().map(|(.., frames)| frames).sum();
        assert_eq!(taken, totals.sum("tx_frames") + dropped, "the ledger balances");
        assert_eq!(totals.0["buffers_in_use"], 0, "every buffer is back");
        totals
    }
}

/// What a switch printed when it stopped.
pub struct Totals(pub Value);

impl Totals {
    fn ports(&self) -> &[Value] {
        self.0["ports"].as_array().unwrap()
    }

    /// A counter, over all ports.
    pub fn sum(&self, counter: &str) -> u64 {
        self.ports().iter().map(|port| port[counter].as_u64().unwrap()).sum()
    }

    /// Each port and reason that has drops, with their number.
    pub fn drops(&self) -> Vec<(&str, &str, u64)> {
        let mut drops = Vec::new();
        for port in self.ports() {
            for (reason, frames) in port["dropped_frames"].as_object().unwrap() {
                drops.push((
                    port["name"].as_str().unwrap(),
                    reason.as_str(),
                    frames.as_u64().unwrap(),
                ));
            }
        }
        drops
    }

    /// Cells that crossed in `mode`.
    pub fn cells(&self, mode: &str) -> u64 {
        self.0["crossbar_cells"][mode].as_u64().unwrap()
    }
}
