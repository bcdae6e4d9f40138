//! `osmosis sim fabric`. It exits with 1 if its checker finds a broken promise.

use std::process::Command;

use serde_json::Value;
use testbed::{TempDir, assert_refused, run, tempdir};

/// A file with `head`, and nodes that have these numbers of ports.
struct File(TempDir);

impl File {
    fn new(head: &str, ports: &[usize]) -> Self {
        let node = |(node, &ports): (usize, &usize)| {
            let port = |port| {
                format!("[[port]]\nnode = 'n{node}'\ndevice = 'net_null{port}'\nmtu = 9000\n")
            };
            format!(
                "[[node]]\nname = 'n{node}'\nuplink = 'eth0'\n{}",
                (0..ports).map(port).collect::<String>()
            )
        };
        let directory = tempdir().unwrap();
        let text = format!("{head}\n{}", ports.iter().enumerate().map(node).collect::<String>());
        std::fs::write(directory.path().join("fabric.toml"), text).unwrap();
        Self(directory)
    }

    fn command(&self, flags: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_osmosis"));
        command.args(["sim", "fabric", "--json", "--config", "fabric.toml"]);
        command.args(flags.split_whitespace()).current_dir(&self.0);
        command
    }

    fn runs(&self, flags: &str) -> Vec<Value> {
        run(&mut self.command(flags))
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn figures<const N: usize>(&self, flags: &str, fields: [&str; N]) -> [f64; N] {
        let run = self.runs(flags).remove(0);
        fields.map(|field| run[field].as_f64().unwrap())
    }
}

#[test]
fn sixty_fault_schedules_break_no_promise() {
    let mut runs = File::new("", &[2, 1, 1]).runs("--faults --runs 40");
    runs.extend(
        File::new("[fabric]\nlink_rate = '100Mb/s'\nwindow = 256\narbiter = 'n2'", &[1, 2, 0, 1])
            .runs("--faults --runs 10"),
    );
    runs.extend(
        File::new("[fabric]\nretransmission = 'go-back-n'", &[1, 1, 1]).runs("--faults --runs 5"),
    );
    runs.extend(
        File::new("[arbiter]\nspeculation = false\nalgorithm = 'hybrid'", &[1, 2])
            .runs("--faults --runs 5"),
    );
    assert!(runs.len() == 60 && runs.iter().all(|run| run["violations"] == serde_json::json!([])));
    for mechanism in [
        "retransmitted_cells",
        "timeouts",
        "census_corrections",
        "messages_refused",
        "rejected_frames",
        "sessions_ended",
        "lost_frames",
    ] {
        assert!(
            runs.iter().filter(|run| run[mechanism] != 0).count() > 10,
            "few runs have {mechanism}"
        );
    }
}

#[test]
fn sixteen_nodes_survive_faults_and_sixty_four_share_their_links() {
    let [few, file] = [16, 64].map(|nodes| {
        File::new("[fabric]\ndead_after = '40ms'\nlink_rate = '1Gb/s'", &vec![1; nodes])
    });
    let [delivered, ended] =
        few.figures("--faults --seed 3", ["delivered_frames", "sessions_ended"]);
    assert!(delivered > 1000.0 && ended > 0.0, "{delivered} frames, {ended} sessions");
    let [goodput, overflows] =
        file.figures("--duration 20ms --loss 0.01", ["goodput_gbps", "network_overflows"]);
    // So short a run ends while the queues are still filling.
    assert!(goodput > 0.4 * 64.0 && overflows == 0.0, "{goodput} Gb/s, {overflows} overflows");
}

#[test]
fn remote_ports_may_outnumber_the_crossbars_inputs() {
    let file = File::new("[fabric]\nlink_rate = '1Gb/s'", &[31, 31, 31]);
    assert_eq!(file.figures("--duration 20ms --load 0.1 --loss 0.01", ["lost_frames"]), [0.0]);
}

#[test]
fn the_checker_fails_when_census_or_retransmission_is_broken() {
    let file = File::new("", &[1, 1, 1]);
    let flags = "--loss 0.02 --duration 10ms";
    assert_eq!(file.figures(flags, ["lost_frames"]), [0.0]);
    for (mechanism, words) in
        [("census", "it did not drain"), ("retransmission", "were lost between nodes")]
    {
        let output = file.command(&format!("{flags} --break {mechanism}")).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(words), "{mechanism}: {said}");
    }
}

#[test]
fn frames_that_a_port_drops_on_purpose_excuse_no_other_loss() {
    let head = "[[port]]\nnode = 'n0'\ndevice = 'eth1'\nwhen_full = 'drop'";
    let output =
        File::new(head, &[2, 1]).command("--loss 0.01 --break retransmission").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("were lost between nodes"));
}

#[test]
fn goodput_survives_loss_and_more_so_with_selective_retransmission() {
    let goodputs = |head| {
        let file = File::new(head, &[1, 1, 1]);
        [0.0, 0.01, 0.1].map(|loss| file.figures(&format!("--loss {loss}"), ["goodput_gbps"])[0])
    };
    let ([whole, one, ten], back) =
        (goodputs(""), goodputs("[fabric]\nretransmission = 'go-back-n'"));
    assert!(whole > 0.85 * 30.0 && one > 0.8 * whole && ten > 0.4 * whole, "{whole}, {one}, {ten}");
    assert!(back[0] > 0.85 * 30.0 && back[1] < one && back[2] < ten / 2.0, "{back:?}");
}

#[test]
fn incast_fills_the_link_and_not_the_networks_queue() {
    let fields = ["goodput_gbps", "fairness", "network_overflows"];
    let [goodput, fairness, overflows] =
        File::new("", &[1, 3, 1, 2, 1]).figures("--traffic incast --queue-bytes 150000", fields);
    assert!(
        goodput > 8.5 && fairness > 0.99 && overflows == 0.0,
        "{goodput}, {fairness}, {overflows}"
    );
}

#[test]
fn ports_keep_equal_shares_of_a_full_link_however_many_their_node_has() {
    let file = File::new("[fabric]\nlink_rate = '1Gb/s'", &[1, 3, 1]);
    for loss in [0.0, 0.01] {
        let [fairness] =
            file.figures(&format!("--traffic incast --duration 2s --loss {loss}"), ["fairness"]);
        assert!(fairness > 0.99, "{fairness} at a loss of {loss}");
    }
}

#[test]
fn local_and_remote_senders_get_equal_shares_of_a_port() {
    let [fairness] =
        File::new("", &[3, 2, 1]).figures("--traffic incast --port-rate 2Gb/s", ["fairness"]);
    assert!(fairness > 0.999, "{fairness}");
}

#[test]
fn speculation_brings_an_idle_frame_down_to_one_crossing() {
    let [with, without] = [true, false].map(|speculation| {
        let file = File::new(&format!("[arbiter]\nspeculation = {speculation}"), &[1, 1, 1]);
        file.figures("--load 0.0002 --frame-bytes 64 --delay 20us", ["median_latency_us"])[0]
    });
    assert!((20.0..24.0).contains(&with) && without > 3.0 * with, "{with} and {without} us");
}

#[test]
fn a_seed_gives_the_same_run() {
    let file = File::new("", &[1, 1]);
    let runs = file.runs("--faults --seed 7 --runs 2");
    assert!(runs[1..] == file.runs("--faults --seed 8") && runs[0]["cells"] != runs[1]["cells"]);
}

#[test]
fn a_wrong_flag_or_file_is_refused() {
    let file = File::new("", &[1, 1]);
    for (flags, words) in [
        ("--loss 0.6", "from 0 to 0.5"),
        ("--frame-bytes 9100", "at most 9022"),
        ("--break census", "Add --loss or --faults"),
        ("--duration 1h", "from 1ms to 10m"),
        ("--port-rate 10GB/s", "from \"10Mb/s\""),
        ("--faults --loss 0.1", "cannot be used with"),
    ] {
        assert_refused(&mut file.command(flags), 2, words);
    }
    for (head, ports, words) in [
        ("", &[1][..], "from 2 to 64 [[node]] tables"),
        ("", &[1; 65], "from 2 to 64 [[node]] tables"),
        ("", &[32, 1], "node n0: 33 ports are too many"),
        ("", &[30; 9], "the limit is 256"),
        ("[fabric]\narbiter = 'N1'", &[1, 1], "Did you mean `n1`?"),
        ("[fabric]\ndata_vlan = 4094", &[1, 1], "are both 4094"),
        (
            "[fabric]\nlink_rate = '10Mb/s'\ndead_after = '100ms'",
            &[1, 1],
            "`dead_after` is too short",
        ),
        ("[fabric]\nlink_rate = 10", &[1, 1], "such as \"10Gb/s\""),
        ("[[node]]\nname = 'n0'\nuplink = 'eth1'", &[1, 1], "two nodes are named `n0`"),
        ("[[port]]\ndevice = 'eth1'", &[1, 1], "it needs a `node`"),
        ("[[port]]\ndevice = 'eth0'\nnode = 'n1'", &[1, 1], "are one device"),
    ] {
        assert_refused(&mut File::new(head, ports).command(""), 2, words);
    }
}
