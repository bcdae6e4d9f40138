//! `osmosis doctor`. It changes nothing.

mod checks;

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::json;

use self::checks::{Finding, Verdict, examine};
use super::print;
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
}

pub fn doctor(arguments: &Arguments) -> Result<()> {
    let load = |path| Config::load(path)?.for_host(arguments.node.as_deref());
    let findings = examine(arguments.config.as_deref().map(load).transpose()?.as_ref());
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
