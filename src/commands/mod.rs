//! The command line. Results go to standard output, and logs to standard error.

mod bench;
mod capture;
mod check;
mod demo;
mod destination;
mod doctor;
mod events;
mod forms;
mod journal;
mod keygen;
mod log;
mod manual;
mod plan;
mod port;
mod run;
mod show;
mod signals;
mod sim;
mod top;
mod topology;
mod totals;
mod trace;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};

use crate::admin::Request;
use crate::error::{Result, failure};

/// A lossless Ethernet switch in userspace, on DPDK
#[derive(Parser)]
#[command(name = "osmosis", version, max_term_width = 100)]
struct Call {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Switch frames between ports until SIGINT or SIGTERM
    Run(run::Arguments),
    /// Validate a file, and print the settings in force and the memory needed
    Check(check::Arguments),
    /// Say whether this host is ready and a running switch is well, and what would mend them
    Doctor(doctor::Arguments),
    /// Print one of a running switch's tables, such as its ports, addresses, drops, bonds or config
    Show(show::Arguments),
    /// Watch a running switch's rates and queues
    Top(top::Arguments),
    /// Copy a running switch's frames as pcapng, dropped ones with their reason
    Capture(capture::Arguments),
    /// Send a probe across a network, and print its hops and its wait at each
    Trace(trace::Arguments),
    /// Add, change, remove, bring up or take down a port of a running switch
    Port(port::Arguments),
    /// Have a running switch read its file again. A file that is refused changes no setting
    Reload(port::Reply),
    /// Have a running switch hand over to the installed program, without losing a frame
    Upgrade(port::Reply),
    /// Print a running switch's changes as they happen: links, stalls, moved addresses and nodes
    Events(events::Arguments),
    /// Print the JSON Schema of the socket's protocol
    Schema,
    /// Write a new key for the `key_file` of a fabric or a network
    Keygen(keygen::Arguments),
    /// Load the real switch on in-memory ports: no NIC, hugepages or root
    Demo(demo::Arguments),
    /// Test any switch through DPDK devices, after RFC 2544 and RFC 2889
    Bench(bench::Arguments),
    /// Print a network's size, cables, hops and cost; draw it, or write the files that run it
    Topology(topology::Arguments),
    /// Choose where optical links should go, from the jobs that run on a topology
    Plan(plan::Arguments),
    /// Run the same adapters and arbiter in virtual time
    #[command(subcommand)]
    Sim(sim::Model),
    /// Write the man pages and the shell completions
    Manual(manual::Arguments),
}

/// Runs the command that the process was called with.
pub fn main() -> ExitCode {
    let Call { command } = Call::parse();
    let log = matches!(command, Command::Run(_)).then(log::Log::start).and_then(io::Result::ok);
    let stderr = move || -> Box<dyn Write> {
        log.clone().map_or_else(|| Box::new(io::stderr()) as _, |log| Box::new(log) as _)
    };
    let subscriber = tracing_subscriber::fmt().with_writer(stderr.clone());
    subscriber.with_target(false).log_internal_errors(false).init();
    let outcome = match command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Doctor(arguments) => doctor::doctor(&arguments),
        Command::Show(arguments) => show::show(&arguments),
        Command::Top(arguments) => top::top(&arguments),
        Command::Capture(arguments) => capture::capture(&arguments),
        Command::Trace(arguments) => trace::trace(arguments),
        Command::Port(arguments) => port::port(arguments),
        Command::Reload(reply) => reply.of(&Request::Reload),
        Command::Upgrade(reply) => reply.of(&Request::Upgrade),
        Command::Events(arguments) => events::events(&arguments),
        Command::Schema => print(format_args!("{:#}", crate::admin::schema())),
        Command::Manual(arguments) => manual::write(&arguments, Call::command()),
        Command::Check(arguments) => check::check(&arguments),
        Command::Keygen(arguments) => keygen::keygen(&arguments),
        Command::Demo(arguments) => demo::demo(&arguments),
        Command::Bench(arguments) => bench::bench(&arguments),
        Command::Topology(arguments) => topology::topology(&arguments),
        Command::Plan(arguments) => plan::plan(&arguments),
        Command::Sim(model) => model.simulate(),
    };
    if let Err(error) = &outcome {
        _ = stderr().write_all(format!("error: {error}\n").as_bytes());
    }
    _ = stderr().flush();
    outcome.map_or_else(|error| error.exit_code(), |()| ExitCode::SUCCESS)
}

/// Writes a result. A reader that has seen enough, as `head` does, is no failure.
fn print(result: impl Display) -> Result<()> {
    let text = result.to_string();
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(failure!("cannot write the result: {error}"))
        }
        _ => Ok(()),
    }
}

/// On standard error, if that is a terminal.
fn progress_bar(work: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%, {eta} left");
    ProgressBar::new(work).with_style(style.expect("the template is valid"))
}
