//! `osmosis plan`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use control::plan::{self, Budget, MAX_SWITCHES, Plan};
use control::routing::Routing;
use control::topology::{Circuit, Shape, Topology};
use itertools::Itertools;
use serde_json::{Value, json};

use super::destination::Destination;
use super::{print, progress_bar};
use crate::admin::{Client, Request, View};
use crate::config::Bounded;
use crate::config::jobs::Jobs;
use crate::config::topology::{Design, file_of};
use crate::error::{Result, usage};
use crate::output::drawing;
use crate::output::table::Table;

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
enum Method {
    /// By the links' loads, which are worked out again after each choice
    EEfi,
    /// Baseline: by the number of pairs on each link, worked out once
    Efi,
    /// Baseline: between the pairs that are farthest apart
    Distance,
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Arguments {
    /// A shape such as torus:4,4,4, or a file. Of an earlier plan's circuits, all stay that can
    #[arg(long, value_name = "SHAPE|FILE")]
    topology: String,
    /// CSV with the columns job,from,to,ratio. It may be given several times
    #[arg(long, value_name = "FILE", required_unless_present = "socket")]
    jobs: Vec<PathBuf>,
    /// Take the ratios from what a running switch has sent. Give it once for each switch
    #[arg(long, value_name = "PATH", conflicts_with = "jobs")]
    socket: Vec<PathBuf>,
    /// The most optical links
    #[arg(long, value_name = "N")]
    links: Bounded<0, 4096>,
    /// The most of them on one switch
    #[arg(long, value_name = "N", default_value = "1")]
    ports: Bounded<1, 63>,
    #[arg(long, value_name = "NAME", default_value = "e-efi")]
    method: Method,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Draw the topology and the links in an SVG file
    #[arg(long, alias = "plot", value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Write the topology with its links, for `sim network`, `topology --write` and the next plan
    #[arg(long, alias = "output", value_name = "FILE")]
    write: Option<PathBuf>,
}

impl Arguments {
    fn jobs(&self, topology: &Topology) -> Result<Jobs> {
        let mut jobs = Jobs::read(&self.jobs, topology)?;
        for socket in self.socket.iter().unique() {
            for row in Client::at(socket).rows::<Value>(&Request::Show(View::Traffic))? {
                let [from, to, ratio] =
                    ["from", "to", "ratio"].map(|key| row[key].as_f64().unwrap_or(f64::NAN));
                jobs.add("measured", [from, to], ratio, topology)
                    .map_err(|error| error.about(socket.display()))?;
            }
        }
        Ok(jobs)
    }

    fn destinations(&self) -> Result<[Option<Destination>; 2]> {
        let [svg, file] = [&self.svg, &self.write]
            .map(|path| path.as_deref().map(Destination::check).transpose());
        let (svg, file) = (svg?, file?);
        let is_jobs = |out: &Destination| self.jobs.iter().any(|path| out.is(path));
        let is_topology = svg.iter().any(|out| out.is(Path::new(&self.topology)));
        if (svg.is_some() && svg == file) || svg.iter().chain(&file).any(is_jobs) || is_topology {
            return Err(usage!(
                "--svg or --write would replace another file that is named here. Give each its own"
            ));
        }
        Ok([svg, file])
    }
}

/// To twelve figures, since sums of ratios such as 0.1 are not exact.
fn tidy(load: f64) -> f64 {
    format!("{load:.11e}").parse().unwrap_or(load)
}

/// The ends of each circuit of `all` that is not among `others`. Repeated circuits count one by one.
fn without(all: &[Circuit], others: &[Circuit]) -> Vec<[u32; 2]> {
    let ends = |Circuit { ends: [a, b], .. }: &Circuit| [a.0.min(b.0), a.0.max(b.0)];
    let mut others = others.iter().map(ends).collect_vec();
    let is_unmatched = |own: &_| others.extract_if(.., |other| other == own).next().is_none();
    all.iter().map(ends).filter(is_unmatched).collect()
}

fn facts(
    method: Method,
    jobs: usize,
    pairs: usize,
    earlier: &[Circuit],
    circuits: &[Circuit],
    plan: &Plan,
) -> Value {
    json!({
        "method": method,
        "jobs": jobs,
        "pairs": pairs,
        "links": circuits.iter().map(|circuit| circuit.ends.map(|end| end.0)).collect_vec(),
        "added": without(circuits, earlier),
        "removed": without(earlier, circuits),
        "max_load_before": tidy(plan.before.greatest),
        "max_load_after": tidy(plan.after.greatest),
        "max_optical_load": tidy(plan.after.greatest_optical),
        "total_load_before": tidy(plan.before.total),
        "total_load_after": tidy(plan.after.total),
    })
}

/// `removed` are the circuits that have gone from the earlier plan, if there was one.
fn text(plan: &Plan, removed: Option<Vec<[u32; 2]>>) -> String {
    let figure = |load: f64| format!("{load:.3e}").parse().unwrap_or(load).to_string();
    let mut table = Table::new(&["link", "pairs", "load out", "load back"]);
    for (Circuit { ends: [a, b], carries, is_new }, loads) in &plan.circuits {
        let name = format!("{a}-{b}{}", if *is_new { " (new)" } else { "" });
        let pairs = carries[0].len() + carries[1].len();
        table.row([name, pairs.to_string(), figure(loads[0]), figure(loads[1])]);
    }
    let (mut loads, Plan { before, after, .. }) = (Table::new(&["load", "before", "after"]), plan);
    loads.row(["greatest, on any link".into(), figure(before.greatest), figure(after.greatest)]);
    loads.row(["total, on electrical links".into(), figure(before.total), figure(after.total)]);
    let changes = removed.map_or(String::new(), |removed| {
        let list = removed.iter().map(|[a, b]| format!("{a}-{b}")).pad_using(1, |_| "none".into());
        format!("\nRemoved from the earlier plan: {}.", { list }.join(", "))
    });
    let links =
        if plan.circuits.is_empty() { "No link was chosen.\n".into() } else { table.to_string() };
    format!("{links}\n{loads}{changes}")
}

pub fn plan(arguments: &Arguments) -> Result<()> {
    let ([svg, file], Design { shape, circuits }) =
        (arguments.destinations()?, Design::read(&arguments.topology, Path::new(""))?);
    let obstacle = |shape: &Shape| {
        let switches = Some(shape.size().switches).filter(|&switches| switches > MAX_SWITCHES);
        let too_many = switches.map(|switches| {
            format!("it has {switches} switches, and a plan has at most {MAX_SWITCHES}")
        });
        too_many.or_else(|| svg.as_ref().and_then(|_| drawing::obstacle(shape)))
    };
    let (is_running, usual) = (circuits.is_some(), Routing::all_for(&shape)[0]);
    let earlier = Design { shape: shape.clone(), circuits }.build(obstacle)?;
    let (base, jobs) = (Arc::new(Topology::new(shape.clone())), arguments.jobs(&earlier)?);
    let demands = jobs.demands();
    if demands.is_empty() {
        tracing::warn!("no job sends from one switch to another");
    }
    if !matches!(usual, Routing::Min | Routing::Source) {
        tracing::warn!(
            "these loads are for `source` routing. With no circuit {shape} has `{usual}`, which may carry more than any plan. Compare them with `sim network --routing {usual}`"
        );
    }
    let method = match arguments.method {
        Method::EEfi => plan::Method::ExtendedEfi,
        Method::Efi => plan::Method::Efi,
        Method::Distance => plan::Method::Distance,
    };
    let budget = Budget { circuits: arguments.links.0, ports: arguments.ports.0 };
    let (bar, kept) =
        (progress_bar(budget.circuits as u64), is_running.then(|| earlier.circuits()));
    let plan = plan::plan(base, kept, &demands, method, budget, &|| bar.inc(1));
    bar.finish_and_clear();
    let circuits = plan.circuits.iter().map(|(circuit, _)| circuit.clone()).collect_vec();
    let result = if arguments.json {
        let (method, earlier) = (arguments.method, earlier.circuits());
        facts(method, jobs.count(), demands.len(), earlier, &circuits, &plan).to_string()
    } else {
        text(&plan, kept.map(|kept| without(kept, &circuits)))
    };
    let planned = Design { shape, circuits: Some(circuits) }.build(|_| None)?;
    print(result)?;
    file.map_or(Ok(()), |file| file.write(file_of(&planned).as_bytes()))?;
    svg.map_or(Ok(()), |file| file.write(drawing::svg(&planned).as_bytes()))
}
