//! A child process whose output is kept.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::{TempDir, tempdir, wait_for};

/// Killed when it is dropped. If a test is failing, the end of its output is shown.
pub struct Process {
    child: Child,
    directory: TempDir,
}

impl Process {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        Self::start(command, None)
    }

    /// Starts `command`, whose standard error is not kept.
    pub fn spawn_logging_to(command: &mut Command, log: Stdio) -> Self {
        Self::start(command, Some(log))
    }

    fn start(command: &mut Command, log: Option<Stdio>) -> Self {
        let directory = tempdir().unwrap();
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| File::create(directory.path().join(name)).unwrap());
        let child = command
            .stdin(Stdio::piped())
            .stdout(stdout)
            .stderr(log.unwrap_or(stderr.into()))
            .spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")), directory }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.directory.path().join(name)).unwrap()).into_owned()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// Writes a line to its standard input.
    pub fn type_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Waits until it has written `text` to either stream.
    pub fn wait_for_output(&mut self, text: &str) {
        wait_for(text, || {
            let exit = self.child.try_wait().unwrap();
            let is_there = self.stdout().contains(text) || self.stderr().contains(text);
            assert!(is_there || exit.is_none(), "it ended with {exit:?} before it said `{text}`");
            is_there.then_some(())
        });
    }

    /// Sends it a signal, given by number.
    pub fn signal(&self, signal: i32) {
        kill_process(Pid::from_child(&self.child), Signal::from_named_raw(signal).unwrap())
            .unwrap();
    }

    /// How it ended, if it has.
    pub fn exit(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// One of its entries in `/proc`.
    pub fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.child.id()).into()
    }

    /// The CPU time that its present threads have had.
    pub fn cpu_time(&self) -> std::time::Duration {
        let of_thread = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<u64>()
                .ok()
        };
        std::time::Duration::from_nanos(
            fs::read_dir(self.proc("task")).unwrap().flatten().filter_map(of_thread).sum(),
        )
    }

    /// The files, sockets and the like that it has open.
    pub fn descriptors(&self) -> usize {
        fs::read_dir(self.proc("fd")).unwrap().count()
    }

    /// The most ordinary memory that it has had resident, and the hugepages that it has now.
    pub fn megabytes(&self) -> u64 {
        self.peak_megabytes().unwrap()
    }

    /// The ordinary memory that it has resident now.
    pub fn resident_megabytes(&self) -> u64 {
        let pages = fs::read_to_string(self.proc("statm")).unwrap();
        (pages.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * 4096) >> 20
    }

    /// As [`megabytes`](Self::megabytes), unless it has ended.
    pub fn peak_megabytes(&self) -> Option<u64> {
        let status = fs::read_to_string(self.proc("status")).ok()?;
        let kilobytes = |field| {
            let line = status.lines().find_map(|line| line.strip_prefix(field))?;
            line.trim_matches(|char: char| !char.is_ascii_digit()).parse::<u64>().ok()
        };
        Some((kilobytes("VmHWM")? + kilobytes("HugetlbPages")?) / 1024)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            for text in [self.stdout(), self.stderr()] {
                eprintln!("{}", &text[text.floor_char_boundary(text.len().saturating_sub(6000))..]);
            }
        }
    }
}
