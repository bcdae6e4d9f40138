//! The dashboard and the alert rules, against a real Prometheus that scrapes a real node.

use std::process::Command;

use serde_json::Value;
use testbed::{Edge, Process, Switch, has, http, tempdir, wait_for};

use crate::fabric::patient_fabric;
use crate::interfaces::ping;
use crate::{OSMOSIS, threads};

const MONITORING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring");

fn ask(path: &str) -> Option<Value> {
    Some(serde_json::from_str::<Value>(&http(([127, 0, 0, 1], 9090).into(), path).ok()?).unwrap()["data"].take())
}

fn first_result(query: &str) -> Option<f64> {
    let query: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
    ask(&format!("/api/v1/query?query={query}"))?["result"][0]["value"][1].as_str()?.parse().ok()
}

fn each<'a>(list: &'a Value, key: &'a str) -> impl Iterator<Item = &'a Value> {
    list.as_array().unwrap().iter().flat_map(move |item| item[key].as_array().unwrap())
}

#[test]
fn every_query_has_an_answer_and_an_alert_follows_a_fault() {
    let Some(fabric) = patient_fabric("", Edge::Hosts, &[0, 0, 1]).filter(|_| has(&["prometheus"]))
    else {
        return;
    };
    let (mut fabric, directory) = (fabric.started(1), tempdir().unwrap());
    ping(&fabric.hosts[0], "10.0.0.3");
    // A switch of a network has the metrics of links, even if nothing is cabled to them.
    let lone = format!(
        "{}[network]\ntopology = 'torus:2'\nswitch = 0\n[[link]]\ndevice = 'net_ring0'\n[[port]]\ndevice = 'net_ring1'",
        threads(1, true)
    );
    let lone = Switch::start(fabric.nodes[0].command(OSMOSIS), &lone, &[]);
    let bridged = format!(
        "{}[bridge]\nspanning_tree = 'rstp'\nlldp = true\nmulticast_snooping = true\n[[bond]]\nname = 'b'\nports = ['p0']\n[[port]]\ndevice = 'net_ring0'",
        threads(1, true)
    );
    let bridged = Switch::start(fabric.nodes[0].command(OSMOSIS), &bridged, &[]);
    let settings = format!(
        "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: ['{MONITORING}/alerts.yml']\n\
         scrape_configs: [{{job_name: osmosis, static_configs: [targets: ['{}', '{}', '{}']]}}]",
        fabric.switch(0).address,
        lone.address,
        bridged.address
    );
    std::fs::write(directory.path().join("prometheus.yml"), settings).unwrap();
    let mut server: Command = fabric.nodes[0].command("prometheus");
    server.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:9090",
    ]);
    let _server = Process::spawn(server.current_dir(&directory));

    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(format!("{MONITORING}/dashboard.json")).unwrap())
            .unwrap();
    fabric.nodes[0].enter(|| {
        wait_for("Prometheus to agree with the switch", || {
            let sent = fabric.metrics(0).sum("tx_frames_total", &[]) as f64;
            (sent >= 8.0 && first_result("sum(osmosis_tx_frames_total)") == Some(sent))
                .then_some(())
        });
        for target in each(&dashboard["panels"], "targets") {
            let query = target["expr"]
                .as_str()
                .unwrap()
                .replace("$instance", ".+")
                .replace("$__rate_interval", "1m");
            wait_for(&query, || first_result(&query));
        }
        let groups = wait_for("the rules", || ask("/api/v1/rules"))["groups"].take();
        assert!(each(&groups, "rules").count() > 10);
        for rule in each(&groups, "rules") {
            // With `bool`, a comparison keeps the series that it would have filtered out.
            let query = rule["query"]
                .as_str()
                .unwrap()
                .replace(" == ", " == bool ")
                .replace(" > ", " > bool ");
            wait_for(&query, || first_result(&query));
        }
        assert_eq!(
            first_result(&format!(
                "ALERTS{{instance!='{}', instance!='{}'}}",
                lone.address, bridged.address
            )),
            None
        );
        fabric.hosts[1].run("ip link set eth0 down");
        wait_for("the alert", || first_result("ALERTS{alertname='OsmosisLinkDown', port='p1'}"));
    });
    fabric.finish();
}
