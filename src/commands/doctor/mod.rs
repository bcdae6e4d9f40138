//! `osmosis doctor`. It changes nothing.

mod checks;
mod running;

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::json;

use self::checks::{Finding, Verdict, examine};
use super::print;
use crate::admin::Client;
use crate::config::Config;
use crate::error::{Result, failure};
use crate::output::table::plain;

#[derive(clap::Args)]
pub struct Arguments {
    /// Check for this file's ports, CPUs and memory [default: for any two NICs]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Which of the file's nodes this host is, in a fabric
    #[arg(long, value_name = "NAME", requires = "config")]
    node: Option<String>,
    /// Print one JSON object for each check
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: Client,
}

pub fn doctor(arguments: &Arguments) -> Result<()> {
    let load = |path| Config::load(path)?.for_host(arguments.node.as_deref());
    let (client, config) = (&arguments.client, arguments.config.as_deref().map(load).transpose()?);
    // With a socket, only that switch is examined. With a file, only the host is.
    let mut findings = if client.has_own_socket() && config.is_none() {
        Vec::new()
    } else {
        examine(config.as_ref())
    };
    match client.process() {
        Ok(process) if client.has_own_socket() => {
            findings.extend(running::examine(client, process)?)
        }
        Ok(process) if config.is_none() => {
            findings.extend(running::examine(client, process).unwrap_or_default())
        }
        Err(error) if client.has_own_socket() => return Err(error),
        _ => {}
    }
    let mut lines = findings.iter().map(|finding @ Finding { verdict, check, detail, cure }| {
        let cure = cure.as_ref().map_or(String::new(), |cure| format!("\n{:9}{cure}", ""));
        let text = format!("{:8} {check}: {detail}{cure}", plain(&json!(verdict)));
        if arguments.json { json!(finding).to_string() } else { text }
    });
    print(lines.join("\n"))?;
    match findings.iter().filter(|finding| finding.verdict == Verdict::Failed).count() {
        0 => Ok(()),
        failed => Err(failure!("the switch would not start: {failed} of the checks failed")),
    }
}
