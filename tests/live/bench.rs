//! `osmosis bench`, on switches whose behaviour is known.

use std::process::Command;

use serde_json::Value;
use testbed::{
    Exclusive, Namespace, Process, Switch, Totals, assert_refused, cpus, has, run, tempdir,
    wait_for,
};

use crate::{OSMOSIS, PATIENT, threads};

/// Its rows and its plot, and the switch's totals. `keys` are for each port.
fn bench(config: &str, keys: &[&str], flags: &str) -> (Vec<Value>, String, Totals) {
    let (_turn, directory) = (Exclusive::acquire(), tempdir().unwrap());
    let device = |id, role| {
        format!("net_memif{id},role={role},id={id},socket=/osmosis-bench-{}", std::process::id())
    };
    let table = |(id, keys)| format!("[[port]]\ndevice = '{}'\n{keys}\n", device(id, "server"));
    let tables: String = keys.iter().enumerate().map(table).collect();
    let config = format!("{PATIENT}{config}\n{}{tables}", threads(1, true));
    let switch = Switch::start(Command::new(OSMOSIS), &config, &[]);

    let (mut command, plot) = (Command::new(OSMOSIS), directory.path().join("bench.svg"));
    command.args(["bench", "--json", "--cpu", &cpus()[0].to_string(), "--plot"]).arg(&plot);
    command.args(flags.split(' ')).args((0..keys.len()).map(|id| device(id, "client")));
    let rows = run(&mut command).lines().map(|row| serde_json::from_str(row).unwrap()).collect();
    (rows, std::fs::read_to_string(plot).unwrap(), switch.stop())
}

#[test]
fn a_lossless_switch_passes_every_test_and_its_table_is_measured() {
    let flags = "--size imix,64 --duration 50ms --patience 20s --burst 5000 --addresses 3000 --check-payload";
    let (rows, plot, totals) = bench("bridge.addresses = 1000", &[""; 6], flags);
    let (learning, rest) = rows.split_last().unwrap();
    let tests = ["throughput", "latency", "back-to-back", "mesh", "congestion", "bystander"];
    let cases = tests.into_iter().flat_map(|test| [[test, "64"], [test, "imix"]]);
    assert_eq!(rest.len(), 12);
    for (row, case) in rest.iter().zip(cases) {
        assert_eq!([&row["test"], &row["size"]], case);
        assert_eq!(
            ["lost", "reordered", "strays", "foreign"].map(|key| &row[key]),
            [0; 4],
            "{row}"
        );
        assert_ne!(row["limit"], "loss");
    }
    assert_eq!([&rows[4]["burst_frames"], &rows[4]["sent"]], [5000, 6 * 5000]);
    assert_eq!(rows[10]["bystander_lost"], 0);
    // The tester's own six addresses are in the table too.
    assert_eq!([&learning["addresses"], &learning["learnt"]], [3000, 994]);
    assert_eq!(totals.drops(), []);
    assert!(plot.contains("full mesh, with no loss, IMIX") && plot.contains("The longest burst"));
}

#[test]
fn frames_that_a_switch_drops_are_found_missing() {
    let flags = "--test congestion --size 64 --duration 500ms --reader-rate 10Mb/s --patience 1s";
    let (rows, _, totals) = bench("", &["when_full = 'drop'"; 4], flags);
    let dropped: u64 = totals.drops().iter().map(|(.., frames)| frames).sum();
    // The switch also counts the warm-up's.
    assert!((1..=dropped).contains(&rows[0]["congested_lost"].as_u64().unwrap()), "{}", rows[0]);
    assert_eq!(rows[0]["limit"], "loss");
}

#[test]
fn a_size_that_never_arrives_has_no_throughput() {
    let flags = "--test throughput --size 64,1518 --duration 10ms --patience 300ms";
    let (rows, ..) = bench("", &["mtu = 1000"; 2], flags);
    assert_eq!((rows[1]["mpps"].as_f64(), &rows[1]["limit"]), (Some(0.0), &"loss".into()));
    assert_eq!(rows[1]["lost"], rows[1]["sent"]);
}

/// Two interfaces, `east` and `west`, that are cabled to each other.
fn cable(mtu: usize) -> Option<(Namespace, Exclusive)> {
    has(&["root", "ip"]).then(|| {
        let (turn, namespace) = (Exclusive::acquire(), Namespace::create());
        namespace.run(&format!("ip link add east mtu {mtu} up type veth peer name west mtu {mtu}"));
        namespace.run("ip link set west up");
        (namespace, turn)
    })
}

fn bench_in(namespace: &Namespace, flags: &str) -> Command {
    let mut command = namespace.command(OSMOSIS);
    command.args(["bench", "--json"]).args(flags.split(' '));
    command
}

#[test]
fn interfaces_carry_any_size_and_are_put_back() {
    let Some((namespace, _turn)) = cable(9000) else { return };
    for size in [64, 1939, 2048, 4000, 8083, 9018] {
        let flags = format!(
            "--test back-to-back --burst 3 --patience 5s --check-payload --size {size} east west"
        );
        let row: Value = serde_json::from_str(&run(&mut bench_in(&namespace, &flags))).unwrap();
        assert_eq!([&row["burst_frames"], &row["lost"]], [3, 0], "{row}");
    }
    assert!(!namespace.run("ip link").contains("PROMISC"));
}

#[test]
fn an_interface_that_is_unfit_is_named() {
    let Some((namespace, _turn)) = cable(1500) else { return };
    let refused = |flags, words| assert_refused(&mut bench_in(&namespace, flags), 2, words);
    refused("--size 1600 east west", "east: its MTU is 1500, and --size needs 1582");
    refused("east nosuch", "nosuch: there is no such interface");
    namespace.run("ip link set west down");
    refused("east west", "west: it is down");
}

#[test]
fn an_interrupt_ends_a_trial_and_keeps_the_results_before_it() {
    let Some((namespace, _turn)) = cable(1500) else { return };
    let flags =
        "--test latency,back-to-back --size 64 --duration 10ms --burst 1000000000 east west";
    let mut bench = Process::spawn(&mut bench_in(&namespace, flags));
    bench.wait_for_output("running back-to-back");
    bench.signal(libc::SIGINT);
    assert_eq!(wait_for("the end", || bench.exit()).code(), Some(1));
    bench.wait_for_output("interrupted");
    let row: Value = wait_for("a row", || serde_json::from_str(&bench.stdout()).ok());
    assert_eq!(row["test"], "latency");
}
