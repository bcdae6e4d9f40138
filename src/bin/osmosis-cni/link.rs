//! Network interfaces, through iproute2.

use std::process::Command;

use serde_json::Value;

use crate::error::{Code, Result};

/// A network namespace, by its path. `None` is the plugin's own.
#[derive(Clone, Copy)]
pub struct Namespace<'a>(pub Option<&'a str>);

impl Namespace<'_> {
    /// Runs `ip` in it, and returns the output.
    pub fn ip(self, words: &[&str]) -> Result<Vec<u8>> {
        let mut command = Command::new(if self.0.is_some() { "nsenter" } else { "ip" });
        self.0.iter().for_each(|path| _ = command.args([&format!("--net={path}"), "ip"]));
        // A runtime may give no PATH, or one without the system's programs.
        let path = format!(
            "{}:/usr/sbin:/usr/bin:/sbin:/bin",
            std::env::var("PATH").unwrap_or("/usr/bin".into())
        );
        let output = command.env("PATH", path).args(words).output();
        let output = output.map_err(|error| {
            Code::Io.error(format!(
                "cannot run `ip` or `nsenter`: {error}. Install iproute2 and util-linux"
            ))
        })?;
        let refusal = || {
            Code::Failed.error(format!(
                "ip {}: {}",
                words.join(" "),
                String::from_utf8_lossy(&output.stderr).trim()
            ))
        };
        if output.status.success() { Ok(output.stdout.clone()) } else { Err(refusal()) }
    }

    /// What `ip address` says of an interface.
    pub fn describe(self, name: &str) -> Result<Value> {
        let listing = self.ip(&["-json", "address", "show", "dev", name])?;
        Ok(serde_json::from_slice::<Value>(&listing).unwrap_or_default()[0].clone())
    }

    /// It is no error if the interface or the namespace has gone.
    pub fn delete(self, name: &str) -> Result<()> {
        self.ip(&["link", "delete", "dev", name])
            .map(drop)
            .or_else(|error| if self.describe(name).is_ok() { Err(error) } else { Ok(()) })
    }
}
