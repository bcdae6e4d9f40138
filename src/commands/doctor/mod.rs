//! `osmosis doctor`. It changes nothing.

mod checks;

use std::path::PathBuf;

use itertools::Itertools;

use self::checks::{Verdict, examine};
use super::print;
use crate::config::Config;
use crate::error::{Result, failure};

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
    let lines = findings.iter().map(|finding| {
        let cure = finding.cure.as_ref().map_or(String::new(), |cure| format!("\n{:9}{cure}", ""));
        match arguments.json {
            true => serde_json::json!(finding).to_string(),
            false => format!(
                "{:8} {}: {}{cure}",
                crate::output::table::plain(&serde_json::json!(finding.verdict)),
                finding.check,
                finding.detail
            ),
        }
    });
    print({ lines }.join("\n"))?;
    match findings.iter().filter(|finding| finding.verdict == Verdict::Failed).count() {
        0 => Ok(()),
        failed => Err(failure!("the switch would not start: {failed} of the checks failed")),
    }
}
