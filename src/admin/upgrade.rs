//! Starting the installed program as the running switch's successor. As a child it stays in the same
//! service, with the same user, namespaces and log.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::error::{Result, failure};

const TAKE_OVER: &str = "--take-over";

/// How this process was started.
pub struct Invocation {
    program: PathBuf,
    /// Those after `run`.
    arguments: Vec<OsString>,
    cpus: CpuSet,
}

impl Invocation {
    /// Call it before the program's file is replaced, and before any thread is confined to some CPUs.
    pub fn of_this_process() -> Result<Self> {
        let program = std::env::current_exe()
            .map_err(|error| failure!("cannot find this program's file: {error}"))?;
        let cpus =
            sched_getaffinity(None).map_err(|error| failure!("cannot list the CPUs: {error}"))?;
        Ok(Self {
            program,
            arguments: std::env::args_os().skip(2).filter(|word| word != TAKE_OVER).collect(),
            cpus,
        })
    }

    /// Returns once `has_succeeded` says so, or the successor has ended. It changes the calling thread's CPUs.
    pub(super) fn repeat(&self, has_succeeded: impl Fn() -> bool) -> Result<String> {
        let mut command = Command::new(&self.program);
        command.args(["run", TAKE_OVER]).args(&self.arguments).stdin(Stdio::null());
        linux::close_other_descriptors(&mut command);
        let started =
            sched_setaffinity(None, &self.cpus).map_err(Into::into).and_then(|()| command.spawn());
        let mut child = started
            .map_err(|error| failure!("cannot start {}: {error}", self.program.display()))?;
        while !has_succeeded() {
            if let Ok(Some(status)) = child.try_wait() {
                return Err(failure!(
                    "the new process ended with {status}, and the old one carries on. The switch's log says why"
                ));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(format!("process {} has taken over", child.id()))
    }
}
