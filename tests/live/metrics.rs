//! `/metrics`, as Prometheus and worse clients see it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use osmosis::traffic::Load;
use testbed::{MemifRig, has, tempdir};

use crate::{OSMOSIS, PATIENT, rig, threads};

#[test]
fn the_page_is_clean_whatever_the_ports_are_called() {
    if !has(&["promtool"]) {
        return;
    }
    let config = format!("{PATIENT}{}speculation = false\n", threads(1, true));
    let mut rig = MemifRig::start(OSMOSIS, &config, &[r#"name = 'a"} 1 \n{ü'"#, ""]);
    rig.run_until(&Load::all_to_all(2, 64), |tally, _| tally.delivered() > 1000);
    let page = rig.switch.metrics();
    assert!(page.sum("rx_bytes_total", &[r#"a\"} 1 \\n{ü"#]) > 0);
    assert!(page.sum("arbiter_slots_total", &[]) > 0);

    testbed::run(Command::new("promtool").args(["check", "metrics"]).stdin(file_with(&page.0)));
    rig.finish_without_loss();
}

fn file_with(text: &str) -> std::fs::File {
    let directory = tempdir().unwrap();
    std::fs::write(directory.path().join("page"), text).unwrap();
    std::fs::File::open(directory.path().join("page")).unwrap()
}

#[test]
fn silent_and_confused_clients_hold_up_nobody() {
    let mut rig = rig(PATIENT, 2);
    let address = rig.switch.address;
    let _silent: Vec<_> = (0..8).map(|_| TcpStream::connect(address).unwrap()).collect();
    let long = format!("GET /{}", "x".repeat(8192 - 5));
    for (request, status) in [
        ("GET / HTTP/1.1\r\n\r\n", 404),
        ("POST /metrics HTTP/1.1\r\n\r\n", 405),
        ("\x16\x03\x01", 400),
        (&long, 431),
    ] {
        let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with(&format!("HTTP/1.1 {status} ")), "{reply}");
    }
    rig.run_until(&Load::all_to_all(2, 64), |_, switch| {
        switch.metrics().sum("tx_frames_total", &[]) > 100_000
    });
    rig.finish_without_loss();
}
