//! MPI between two processes, through the switch and without it. Run it with `scripts/bench`.

use std::process::{Command, ExitCode};

use testbed::{
    Edge, Exclusive, Fabric, Namespace, Parallel, Process, Switch, THROUGH_OSMOSIS, cpus, median,
    run, wait_for,
};

const OSMOSIS: &str = env!("CARGO_BIN_EXE_osmosis");
const ROUNDS: usize = 5;
/// Each with the number of round trips in one of NetPIPE's three trials.
const SIZES: [(usize, usize); 3] = [(8, 20_000), (64 << 10, 1000), (4 << 20, 30)];
const TCP: &str = "--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo";
const SHARED_MEMORY: &str = "--mca pml ob1 --mca btl vader,self";

/// The microseconds that a message of each size takes one way.
fn netpipe(
    parallel: &Parallel,
    host: &Namespace,
    transport: &str,
    switches: [usize; 2],
) -> [f64; 3] {
    SIZES.map(|(bytes, repeats)| {
        let program = format!("NPopenmpi -l {bytes} -u {bytes} -p 0 -n {repeats}");
        run(&mut parallel.mpirun(host, transport, &switches, &program));
        let row = std::fs::read_to_string(parallel.directory().join("np.out")).unwrap();
        row.split_whitespace().nth(2).unwrap().parse::<f64>().unwrap() * 1e6
    })
}

/// The same for libfabric's own ping-pong, since Open MPI 4.1 refuses the provider `shm`.
fn ping_pong(parallel: &Parallel, host: &Namespace, provider: &str) -> [f64; 3] {
    SIZES.map(|(bytes, repeats)| {
        let end = |cpu: usize| {
            let mut command = host.command("taskset");
            command.args(
                format!(
                    "-c {cpu} fi_pingpong -p {provider} -e rdm -m tagged -S {bytes} -I {repeats}"
                )
                .split(' '),
            );
            command
                .env("FI_PROVIDER_PATH", parallel.directory())
                .env("FI_OSMOSIS_SOCKET", parallel.socket(0));
            command
        };
        let _server = Process::spawn(&mut end(cpus()[0]));
        wait_for("the server", || (!host.run("ss -Hltn").is_empty()).then_some(()));
        let table = run(end(cpus()[1]).arg("127.0.0.1"));
        table.split_whitespace().nth_back(1).unwrap().parse().unwrap()
    })
}

/// Prints the medians of some rounds, and returns them.
fn row(name: &str, rounds: &[[f64; 3]]) -> [f64; 3] {
    let times = [0, 1, 2].map(|size| median(rounds.iter().map(|round| round[size])));
    let gigabits = |size: usize| SIZES[size].0 as f64 * 8e-3 / times[size];
    println!("| {name} | {:.1} | {:.1} | {:.1} |", times[0], gigabits(1), gigabits(2));
    times
}

/// Runs the HPC Challenge with four ranks, and says whether its own checks have passed.
fn hpcc(parallel: &Parallel, host: &Namespace, switches: [usize; 4]) -> bool {
    let (input, output) =
        (parallel.directory().join("hpccinf.txt"), parallel.directory().join("hpccoutf.txt"));
    std::fs::copy("/usr/share/doc/hpcc/examples/_hpccinf.txt", input).unwrap();
    run(&mut parallel.mpirun(
        host,
        THROUGH_OSMOSIS,
        &switches,
        &format!("{} hpcc", parallel.with_pmpi()),
    ));
    let report = std::fs::read_to_string(&output).unwrap();
    std::fs::remove_file(output).unwrap();
    report.contains("\nSuccess=1\n") && !report.contains("FAILED") && !report.contains("(failed)")
}

fn main() -> ExitCode {
    let (turn, parallel, host) = (Exclusive::acquire(), Parallel::new(), Namespace::create());
    let switch = Switch::start(Command::new(OSMOSIS), &parallel.table(0), &[]);
    let contenders = [
        ("osmosis, one switch", THROUGH_OSMOSIS),
        ("Open MPI's TCP, over loopback", TCP),
        ("Open MPI's shared memory", SHARED_MEMORY),
    ];
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| contenders.map(|(_, transport)| netpipe(&parallel, &host, transport, [0, 0])))
        .collect();
    println!("| transport | 8 bytes, us | 64 KiB, Gb/s | 4 MiB, Gb/s |\n|---|---|---|---|");
    let [ours, tcp, _] = [0, 1, 2].map(|nth| {
        row(contenders[nth].0, &rounds.iter().map(|round| round[nth]).collect::<Vec<_>>())
    });
    let providers = ["osmosis", "shm"];
    let rounds: Vec<_> =
        (0..ROUNDS).map(|_| providers.map(|name| ping_pong(&parallel, &host, name))).collect();
    for (nth, name) in providers.iter().enumerate() {
        row(
            &format!("`fi_pingpong` on `{name}`"),
            &rounds.iter().map(|round| round[nth]).collect::<Vec<_>>(),
        );
    }
    let mut are_right = vec![hpcc(&parallel, &host, [0; 4])];
    switch.stop();
    drop(turn);

    let mut fabric = Fabric::build(OSMOSIS, "[fabric]\nlink_rate = '100Gb/s'", Edge::Hosts, &[]);
    let file = fabric.file.clone();
    for node in 0..2 {
        fabric.file = file.clone() + &parallel.table(node);
        fabric.start(node, 1);
    }
    fabric.wait_for_sessions();
    row(
        "osmosis, two nodes",
        &[(); ROUNDS].map(|()| netpipe(&parallel, &host, THROUGH_OSMOSIS, [0, 1])),
    );
    fabric.lose(5);
    are_right.push(hpcc(&parallel, &host, [0, 1, 0, 1]));
    println!("\nhpcc is right on one switch, and across two nodes with 5% loss: {are_right:?}");
    fabric.finish();

    let (latency, bandwidth) = (ours[0] / tcp[0], tcp[2] / ours[2]);
    println!(
        "To TCP: latency {latency:.2} (target at most 0.5), bandwidth {bandwidth:.2} (target above 1)"
    );
    ExitCode::from(u8::from(latency > 0.5 || bandwidth <= 1.0 || are_right.contains(&false)))
}
