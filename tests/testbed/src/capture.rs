//! Captures, as Wireshark reads them with the project's dissector.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Namespace, Process, TempDir, tempdir, wait_for};

const DISSECTOR: &str =
    concat!("lua_script:", env!("CARGO_MANIFEST_DIR"), "/../../wireshark/osmosis.lua");

/// The different values that `fields` have, in the frames of a file that pass `filter`.
pub fn dissect(file: &Path, filter: &str, fields: &str) -> Vec<String> {
    let mut tshark = Command::new("tshark");
    tshark.args(["-X", DISSECTOR, "-T", "fields", "-Y", filter, "-r"]).arg(file);
    // It complains of a file that is still being written.
    let output = tshark.args(fields.split(' ').flat_map(|field| ["-e", field])).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    Vec::from_iter(text.lines().map(|line| line.replace('\t', " ")).collect::<BTreeSet<_>>())
}

/// A capture of one interface.
pub struct Capture {
    dumpcap: Process,
    /// Where it is being written.
    pub file: PathBuf,
    _directory: TempDir,
}

impl Capture {
    /// Waits until it has begun. It ends by itself at 20 MB.
    pub fn start(namespace: &Namespace, interface: &str) -> Self {
        let directory = tempdir().unwrap();
        let file = directory.path().join("capture.pcapng");
        let mut dumpcap = Process::spawn(
            namespace
                .command("dumpcap")
                .args(["-a", "filesize:20000", "-i", interface, "-w"])
                .arg(&file),
        );
        dumpcap.wait_for_output("File:");
        Self { dumpcap, file, _directory: directory }
    }

    /// Ends it.
    pub fn stop(&mut self) {
        if self.dumpcap.exit().is_none() {
            self.dumpcap.signal(rustix::process::Signal::INT.as_raw());
        }
        wait_for("the capture to end", || self.dumpcap.exit());
    }

    /// As [`dissect`].
    pub fn read(&self, filter: &str, fields: &str) -> Vec<String> {
        dissect(&self.file, filter, fields)
    }
}
