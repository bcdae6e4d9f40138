//! Processes that attach for messages, through the libfabric provider.

use std::process::Command;

use serde_json::json;
use testbed::{
    Edge, Exclusive, Fabric, Namespace, Network, Parallel, Process, Switch, THROUGH_OSMOSIS,
    assert_refused, frame, has, run, wait_for,
};

use crate::OSMOSIS;

const MPI: [&str; 6] = [
    "root",
    "ip",
    "mpirun.openmpi",
    "mpicc.openmpi",
    "NPopenmpi",
    "/usr/lib/python3/dist-packages/mpi4py",
];

fn lone_switch(keys: &str) -> (Exclusive, Parallel, Switch) {
    let (turn, parallel) = (Exclusive::acquire(), Parallel::new());
    let switch = Switch::start(Command::new(OSMOSIS), &(parallel.table(0) + keys), &[]);
    (turn, parallel, switch)
}

fn refusals(switch: &Switch) -> [u64; 5] {
    ["other_job", "wrong_key", "out_of_bounds", "malformed", "lost"]
        .map(|why| switch.metrics().sum("message_refusals_total", &[why]))
}

fn wait_for_jobs(switch: &Switch, endpoints: usize) -> Vec<serde_json::Value> {
    wait_for("the processes to come or go", || {
        Some(switch.show("jobs")).filter(|rows| rows.len() == endpoints)
    })
}

/// Lets a run of `collectives` end, which it must do well.
fn finish(mut job: Process) {
    job.type_line("");
    assert!(wait_for("the job to end", || job.exit()).success(), "{}", job.stderr());
}

/// NetPIPE's check of each length, and the Python program with and without the PMPI library.
fn run_mpi(parallel: &Parallel, switches: [usize; 3]) {
    let (host, program) = (Namespace::create(), Parallel::python_program());
    let output = parallel
        .mpirun(&host, THROUGH_OSMOSIS, &switches[..2], "NPopenmpi -i -n 2 -u 1100000")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success()
            && said.matches("Integrity check passed").count() > 30
            && !said.contains("failed"),
        "{said}"
    );
    for program in [format!("{} {program}", parallel.with_pmpi()), program] {
        assert_eq!(
            run(&mut parallel.mpirun(&host, THROUGH_OSMOSIS, &switches, &program)),
            "right\n"
        );
    }
}

#[test]
fn messages_remote_memory_and_collectives_work_and_lose_nothing() {
    let (_turn, parallel, switch) = lone_switch("");
    run(&mut parallel.ranks("messages", 0, &[0]));
    run(&mut parallel.ranks("messages", 0, &[0; 3]));
    run(&mut parallel.ranks("memory", 0, &[0; 3]));
    run(&mut parallel.ranks("collectives", 5, &[0; 35]));
    assert_eq!(refusals(&switch), [0, 1, 1, 0, 0]);
    assert!(switch.metrics().sum("message_combined_steps_total", &[]) > 80);
    let totals = switch.stop();
    assert!(totals.sum("tx_bytes") > 20 << 20 && totals.drops().is_empty(), "{}", totals.0);
}

#[test]
fn a_rank_that_is_stopped_loses_nothing_and_holds_nobody() {
    let (_turn, parallel, switch) = lone_switch("");
    run(&mut parallel.ranks(
        "stopped",
        std::env::var("STOPPED_SECONDS").map_or(3, |it| it.parse().unwrap()),
        &[0; 3],
    ));
    assert_eq!(switch.stop().drops(), []);
}

#[test]
fn a_rank_that_is_killed_or_writes_garbage_is_an_error_to_its_peers_and_leaves_nothing_behind() {
    let (_turn, parallel, switch) = lone_switch("");
    let descriptors = switch.process.descriptors();
    for scenario in ["killed", "garbage"] {
        let seconds = run(&mut parallel.ranks(scenario, 1, &[0; 3]));
        println!("{scenario}: the peers were told after {seconds}");
        assert_eq!(seconds.lines().count(), 2);
    }
    assert_eq!(refusals(&switch)[3], 1);
    wait_for("the ports to go", || {
        (switch.show("ports").is_empty() && switch.process.descriptors() == descriptors)
            .then_some(())
    });
    assert!(
        !std::fs::read_to_string(switch.process.proc("maps")).unwrap().contains("osmosis-endpoint")
    );
    switch.stop();
}

#[test]
fn nothing_reaches_an_endpoint_from_another_job_or_from_an_ordinary_port() {
    let parallel = Parallel::new();
    let mut rig = crate::raw_rig(&format!("messages.socket = {:?}", parallel.socket(0)), &["", ""]);
    run(&mut parallel.ranks("stranger", 0, &[0; 2]));
    assert!(refusals(&rig.switch)[0] > 0);
    let forged = frame(0, None, &[0x81, 0x00, 0x0f, 0xff, 0x88, 0xb6], 100);
    assert_eq!(rig.ports[0].offer(&[forged]), 1);
    wait_for("the frame to be refused", || {
        (rig.switch.metrics().sum("dropped_frames_total", &["p0", "vlan"]) == 1).then_some(())
    });
    assert!(rig.ports.iter_mut().all(|port| port.take(1).is_empty()), "no message is flooded");
}

#[test]
fn a_job_is_shown_outlasts_a_reload_and_ends_with_its_switch() {
    let (_turn, parallel, switch) = lone_switch("");
    let mut job = Process::spawn(&mut parallel.ranks("collectives", 0, &[0; 2]));
    let rows = wait_for_jobs(&switch, 2);
    assert!(
        rows[0]["job"] == rows[1]["job"]
            && rows[0]["process"] != rows[1]["process"]
            && rows[0]["user"] != json!(0)
    );
    assert_eq!(run(&mut switch.tool("reload --json")), "");
    assert!(
        !run(&mut switch.tool("show config")).contains("endpoint:")
            && switch.show("addresses").is_empty()
    );
    assert_refused(&mut switch.tool("port set endpoint0 vlan=1"), 2, "it was made for a process");
    assert!(!switch.successor(Command::new(OSMOSIS)).output().unwrap().status.success());
    assert!(switch.process.stderr().contains("a process is attached") && job.exit().is_none());
    let socket = parallel.socket(0);
    switch.stop();
    job.type_line("");
    assert!(!wait_for("the job to fail", || job.exit()).success() && !socket.exists());
}

#[test]
fn each_limit_is_named_to_the_process_that_meets_it() {
    for key in ["endpoints = 1", "endpoints_per_user = 1", "megabytes_per_user = 40"] {
        let (_turn, parallel, switch) = lone_switch(key);
        let output = parallel.ranks("messages", 0, &[0; 2]).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains(&format!("`{}`", key.split(' ').next().unwrap())), "{said}");
        assert_eq!(switch.metrics().sum("message_refused_processes_total", &[]), 1);
        wait_for_jobs(&switch, 0);
        run(&mut parallel.ranks("messages", 0, &[0]));
        switch.stop();
    }
}

#[test]
fn open_mpi_runs_on_one_switch() {
    if has(&MPI) {
        let (_turn, parallel, switch) = lone_switch("");
        run_mpi(&parallel, [0; 3]);
        assert!(switch.metrics().sum("message_combined_steps_total", &[]) > 200);
        assert!(switch.stop().sum("tx_bytes") > 20 << 20);
    }
}

#[test]
fn open_mpi_and_remote_memory_cross_a_fabric_that_loses_one_packet_in_twenty() {
    if !(has(&MPI) && has(&["nft"])) {
        return;
    }
    let (parallel, mut fabric) =
        (Parallel::new(), Fabric::build(OSMOSIS, "[fabric]\ndead_after = '8s'", Edge::Hosts, &[]));
    let file = fabric.file.clone();
    for node in 0..2 {
        fabric.file = file.clone() + &parallel.table(node);
        fabric.start(node, 1 + node);
    }
    fabric.wait_for_sessions();
    fabric.lose(5);
    run_mpi(&parallel, [0, 1, 1]);
    run(&mut parallel.ranks("memory", 0, &[0, 1, 0]));
    assert!(
        fabric.sum("rx_bytes_total", &["uplink"]) > 20 << 20
            && fabric.sum("retransmitted_cells_total", &[]) > 0
    );
    assert_eq!(fabric.sum("fabric_file_differs", &[]), 0);
    fabric.finish();
}

#[test]
fn collectives_in_a_network_survive_loss_and_the_death_of_a_spine() {
    if !has(&["root", "ip", "nft"]) {
        return;
    }
    let (parallel, mut network) =
        (Parallel::new(), Network::build(OSMOSIS, "fat-tree:4,2,2", ("", ""), Edge::Memif));
    let (leaves, spines): (Vec<_>, Vec<_>) =
        (0..4).partition(|&switch| network.files[switch].contains("[[port]]"));
    for &leaf in &leaves {
        let line = |(nth, line): (usize, &str)| {
            if line.contains("net_memif") {
                format!("device = 'endpoint:{nth}'\n")
            } else {
                format!("{line}\n")
            }
        };
        network.files[leaf] = network.files[leaf]
            .lines()
            .enumerate()
            .map(line)
            .chain([parallel.table(leaf)])
            .collect();
    }
    let mut network = network.started(1);
    let homes = [0, 1, 0, 1].map(|nth| leaves[nth]);
    run(&mut parallel.ranks("messages", 0, &homes));
    wait_for("the processes to go", || {
        (network.metrics(leaves[0]).sum("message_endpoints", &[])
            + network.metrics(leaves[1]).sum("message_endpoints", &[])
            == 0)
            .then_some(())
    });
    for &spine in &spines {
        // A frame that is dropped here would only be offered again, so it is spoilt instead.
        let rule = "table netdev t { chain c { type filter hook egress devices = { link0, link1 } priority 0; numgen random mod 100 < 5 ether type set 0x1234; }; }";
        run(network.namespaces[spine].command("nft").arg(rule));
    }
    let mut job = Process::spawn(&mut parallel.ranks("collectives", 0, &homes));
    let mut wait_for_steps = |network: &Network| {
        let steps = || network.metrics(leaves[0]).sum("message_combined_steps_total", &[]);
        let before = steps();
        wait_for("more collectives", || {
            (steps() > before + 100 || job.exit().is_some()).then_some(())
        });
    };
    wait_for_steps(&network);
    network.kill(spines[0]);
    wait_for_steps(&network);
    finish(job);
    assert!(network.sum("link_repeated_packets_total", &[]) > 0);
    network.finish();
}
