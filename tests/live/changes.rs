//! Ports that come and go, and reloads, while other ports are busy.

use std::time::Duration;

use osmosis::traffic::Destination::Station;
use osmosis::traffic::Load;
use testbed::{MemifRig, assert_refused, frame, run, wait_for};

use crate::{OSMOSIS, PATIENT, raw_rig, threads};

/// Does `work` while the stations send without a break.
fn under_load(rig: &mut MemifRig, load: &Load, work: impl FnOnce(&testbed::Switch) + Send) {
    std::thread::scope(|scope| {
        let work = scope.spawn(|| work(&rig.switch));
        while !work.is_finished() {
            testbed::run_until(&mut rig.tester, load, |_| true);
        }
    });
}

#[test]
fn a_port_added_and_removed_a_hundred_times_with_frames_queued_leaks_nothing() {
    let mut rig = MemifRig::start(OSMOSIS, &format!("{PATIENT}{}", threads(2, true)), &[""; 3]);
    let directory = testbed::tempdir().unwrap();
    let devices = [
        format!("net_memif9,role=server,socket=/osmosis-{}-added", std::process::id()),
        format!("net_vhost9,iface={}/vhost", directory.path().display()),
    ];
    let mut descriptors = 0;
    for round in 0..100 {
        let device = &devices[round % 2];
        run(&mut rig
            .switch
            .tool(&format!("port add {device} name=guest static_addresses=02:00:00:00:00:09")));
        (0..50).for_each(|_| rig.tester.inject(0, &frame(0, Some(9), &[], 1000)));
        let load = Load::default().send(1, [Station(2)], 64).send(2, [Station(1)], 1500);
        wait_for("frames to wait for it", || {
            let tally = rig.tester.run(&load, Duration::from_millis(1));
            assert_eq!((tally.reordered, tally.corrupt), (0, 0));
            (rig.switch.metrics().sum("queued_frames", &["guest"]) >= 50).then_some(())
        });
        run(&mut rig.switch.tool("port remove guest"));
        // Each driver keeps a few for itself from its first use on.
        descriptors = if round == 1 { rig.switch.process.descriptors() } else { descriptors };
    }
    wait_for("the descriptors", || (rig.switch.process.descriptors() <= descriptors).then_some(()));
    rig.run_until(&Load::all_to_all(3, 64), |tally, _| tally.frames[0][1] > 10_000);
    assert_eq!(rig.finish_after_drain().drops(), [("(removed)", "port_down", 100 * 50)]);
}

#[test]
fn reloads_lose_nothing_and_a_bad_file_changes_nothing() {
    let mut rig = MemifRig::start(OSMOSIS, &format!("{PATIENT}{}", threads(2, false)), &[""; 3]);
    under_load(&mut rig, &Load::all_to_all(3, 300), |switch| {
        let original = std::fs::read_to_string(switch.file()).unwrap();
        let reload = |file: &str| {
            std::fs::write(switch.file(), file).unwrap();
            switch.tool("reload")
        };
        let settings = || {
            switch
                .show("ports")
                .iter()
                .map(|port| {
                    ["port", "vlans", "mtu", "when_full"].map(|key| port[key].to_string()).join(" ")
                })
                .collect::<Vec<_>>()
        };
        let extra = |keys| {
            format!("{original}\nname = 'last'\n[[port]]\ndevice = 'net_null0,no-rx=1'\n{keys}\n")
        };
        for _ in 0..5 {
            assert_eq!(
                run(&mut reload(&extra("vlan = 5"))),
                "port last (net_memif2): changed\nport p3 (net_null0): added\n"
            );
            assert_eq!(run(&mut reload(&extra("mtu = 1000"))), "port p3 (net_null0): restarted\n");
            assert_eq!(
                run(&mut reload(&original)),
                "port p3 (net_null0): removed\nport p2 (net_memif2): changed\n"
            );
        }
        run(&mut reload(&extra("vlan = 5")));
        let before = settings();
        let null = |number| format!("[[port]]\ndevice = 'net_null{number},no-rx=1'\n");
        for (file, words) in [
            (extra("vlan = 6\nnonsense"), "line"),
            (extra("vlan = 6\n[[port]]\ndevice = 'net_nosuch0'"), "no driver took it"),
            (extra("vlan = 6").replace("no-rx=1", "nonsense=1"), "no driver took it"),
            (extra("mtu = 9000"), "Restart the switch"),
            (extra("queues = 2"), "Restart the switch"),
            (format!("{}{}{}", extra("vlan = 6"), null(1), null(2)), "`spare_ports`"),
            (format!("queue_frames = 2048\n{original}"), "`queue_frames` cannot change"),
        ] {
            assert_refused(&mut reload(&file), 2, words);
            assert_eq!(settings(), before);
        }
        assert_eq!(switch.show("ports")[3]["driver"], "net_null");
        std::fs::write(switch.file(), original).unwrap();
        switch.process.signal(libc::SIGHUP);
        wait_for("the reload", || (settings().len() == 3).then_some(()));
    });
    rig.finish_without_loss();
}

#[test]
fn a_port_that_changes_its_vlan_loses_its_addresses_and_other_ports_keep_theirs() {
    let mut rig = raw_rig("", &["trunk = [7]\nnative = 1", "vlan = 1"]);
    for (from, to) in [(0, 1), (1, 0)] {
        rig.ports[from].send(frame(from, None, &[], 60));
        rig.ports[to].receive();
    }
    assert_eq!(rig.switch.show("addresses").len(), 2);
    let file = std::fs::read_to_string(rig.switch.file()).unwrap();
    std::fs::write(rig.switch.file(), file.replace("vlan = 1", "vlan = 2")).unwrap();
    run(&mut rig.switch.tool("reload"));
    let addresses = rig.switch.show("addresses");
    assert_eq!(addresses.iter().map(|row| &row["port"]).collect::<Vec<_>>(), ["p0"]);
}

#[test]
fn a_port_that_is_down_neither_sends_nor_receives() {
    let mut rig = raw_rig("", &[""; 3]);
    run(&mut rig.switch.tool("port down p1"));
    assert_eq!(rig.switch.show("ports")[1]["state"], "down");
    rig.ports[1].send(frame(1, None, &[], 60));
    rig.ports[0].send(frame(0, None, &[], 61));
    assert_eq!(rig.ports[2].receive().len(), 61);
    wait_for("the drop", || rig.switch.show("drops").pop());
    run(&mut rig.switch.tool("port up p1"));
    rig.ports[0].send(frame(0, None, &[], 62));
    assert_eq!([1, 2].map(|port| rig.ports[port].receive().len()), [62; 2]);

    assert_refused(&mut rig.switch.tool("port down P1"), 2, "Did you mean `p1`?");
    assert_refused(&mut rig.switch.tool("port add net_null0 vlna=1"), 2, "Did you mean `vlan`?");
    assert_refused(&mut rig.switch.tool("port add net_null0 name=p0"), 2, "have one name");
    assert_eq!(rig.finish().drops(), [("p1", "port_down", 1)]);
}

#[test]
fn scrapes_and_listings_of_a_full_table_lose_nothing_and_silent_clients_block_nobody() {
    let mut rig = MemifRig::start(OSMOSIS, &format!("{PATIENT}{}", threads(1, true)), &[""; 3]);
    for batch in 0..64 {
        for station in 0..1024_u32 {
            let mut frame = frame(0, Some(0), &[], 60);
            frame[8..12].copy_from_slice(&(256 + 1024 * batch + station).to_be_bytes());
            rig.tester.inject(0, &frame);
        }
        wait_for("the frames", || {
            rig.tester.run(&Load::default(), Duration::from_millis(1));
            (rig.switch.metrics().sum("dropped_frames_total", &["same_port"])
                == u64::from(1024 * (batch + 1)))
            .then_some(())
        });
    }
    under_load(&mut rig, &Load::all_to_all(3, 64), |switch| {
        let connect = |_| {
            (
                std::os::unix::net::UnixStream::connect(switch.socket()).unwrap(),
                std::net::TcpStream::connect(switch.address).unwrap(),
            )
        };
        let _silent: Vec<_> = (0..100).map(connect).collect();
        std::thread::scope(|scope| {
            for _ in 0..20 {
                scope.spawn(|| {
                    assert_eq!(
                        run(&mut switch.tool("show addresses --json")).lines().count(),
                        65_536
                    )
                });
                assert_eq!(switch.metrics().sum("learnt_addresses", &[]), 65_536);
                std::thread::sleep(Duration::from_millis(100));
            }
        });
    });
    rig.tester.drain(testbed::PATIENCE);
    assert_eq!(rig.tester.in_flight(), 0);
    assert_eq!(rig.finish().drops(), [("p0", "same_port", 65_536)]);
}

#[test]
fn a_device_that_is_renamed_keeps_its_socket() {
    let (_turn, directory) = (testbed::Exclusive::acquire(), testbed::tempdir().unwrap());
    let [vhost, memif] = ["vhost", "memif"].map(|name| directory.path().join(name));
    let file = |n| {
        let memif =
            format!("net_memif{n},role=server,socket-abstract=no,socket={}", memif.display());
        format!(
            "port = [{{ device = 'net_vhost{n},iface={}' }}, {{ device = '{memif}' }}]",
            vhost.display()
        )
    };
    let switch = testbed::Switch::start(std::process::Command::new(OSMOSIS), &file(1), &[]);
    std::fs::write(switch.file(), file(2)).unwrap();
    assert_eq!(run(&mut switch.tool("reload")).matches("2): restarted").count(), 2);
    assert!(vhost.exists() && memif.exists());
    switch.stop();
}
