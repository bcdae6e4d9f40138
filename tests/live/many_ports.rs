//! Ports that are added to a running switch, up to the limit.

use osmosis::traffic::Destination::Station;
use osmosis::traffic::{Load, Pace};
use testbed::{MemifRig, RawPort, assert_refused, frame, run, run_until, tempdir, wait_for};

use crate::{OSMOSIS, PATIENT, threads};

#[test]
fn a_congested_switch_grows_to_256_ports_and_loses_nothing() {
    let (mut rig, folder) = (
        MemifRig::start(OSMOSIS, &format!("{PATIENT}{}", threads(2, true)), &[""; 3]),
        tempdir().unwrap(),
    );
    let socket = |port: usize| format!("{}/{port}", folder.path().display());
    let incast = Load::default()
        .send(1, [Station(0)], 200)
        .send(2, [Station(0)], 900)
        .read(0, Pace::BytesPerSecond(5_000_000));
    rig.run_until(&incast, |_, switch| switch.metrics().sum("port_paused", &[]) == 2);
    for port in 3..256 {
        run(&mut rig.switch.tool(&format!("port add memif:{} vlan=9", socket(port))));
        rig.tester.run(&incast, std::time::Duration::from_millis(1));
    }
    assert_refused(
        &mut rig.switch.tool(&format!("port add memif:{}", socket(256))),
        2,
        "the limit is 256",
    );
    run_until(&mut rig.tester, &incast, |tally| tally.delivered() > 2000);
    for port in (3..256).filter(|port| ![63, 64, 255].contains(port)) {
        run(&mut rig.switch.tool(&format!("port remove p{port}")));
    }
    let connect = |port| {
        RawPort::open("net_memif", &format!("socket-abstract=no,rsize=6,socket={}", socket(port)))
            .connected()
    };
    let [mut first, mut second, mut last] = [63, 64, 255].map(connect);
    last.send(frame(255, None, &[0x88, 0xb5], 60));
    assert_eq!([first.receive().len(), second.receive().len()], [60, 60]);
    // The last port reads only now, so most of these wait for a grant from the wide arbiter.
    let frames =
        |from| (0..800).map(move |number: u16| frame(from, Some(255), &number.to_be_bytes(), 1000));
    frames(63).for_each(|frame| first.send(frame));
    frames(64).for_each(|frame| second.send(frame));
    assert!(
        rig.switch
            .show("queues")
            .iter()
            .any(|row| row["input"] == "p64" && row["output"] == "p255")
    );
    let mut arrived = Vec::new();
    wait_for("all frames", || {
        arrived.extend(last.take(16));
        (arrived.len() == 1600).then_some(())
    });
    for from in [63, 64] {
        assert!(
            arrived.iter().filter(|frame| usize::from(frame[11]) == from).cloned().eq(frames(from))
        );
    }
    wait_for("the incast to drain", || {
        assert_eq!(rig.tester.drain(std::time::Duration::from_millis(50)).reordered, 0);
        (rig.tester.in_flight() == 0).then_some(())
    });
    assert_eq!(rig.finish().drops(), []);
}

#[test]
fn a_guest_that_is_added_with_two_queues_is_read_on_both_and_sent_to_on_each_workers_own() {
    let (mut rig, folder) = (
        testbed::RawRig::start(OSMOSIS, &format!("{PATIENT}{}", threads(2, true)), &[("", ""); 2]),
        tempdir().unwrap(),
    );
    let path = folder.path().join("guest");
    // The port has one reader, which takes as many queues as its guest has.
    run(&mut rig.switch.tool(&format!("port add vhost:{}", path.display())));
    let mut guest =
        RawPort::of_dpdk("net_virtio_user", &format!("path={},queues=2", path.display()), 2)
            .connected();
    for queue in [0, 1] {
        let hello = [frame(2, None, &[0x88, 0xb5, queue as u8], 60)];
        assert_eq!(guest.offer_on(queue, &hello), 1);
        rig.ports.iter_mut().for_each(|port| assert_eq!(port.receive(), hello[0]));
    }
    // More than its rings hold, so that frames go both directly and by the egress queue.
    let frames =
        |from| (0..700).map(move |number: u16| frame(from, Some(2), &number.to_be_bytes(), 100));
    [0, 1].into_iter().for_each(|from| frames(from).for_each(|frame| rig.ports[from].send(frame)));
    let mut arrived = [Vec::new(), Vec::new()];
    wait_for("all frames", || {
        (0..2).for_each(|queue| arrived[queue].extend(guest.take_on(queue, 32)));
        (arrived.iter().map(Vec::len).sum::<usize>() == 1400).then_some(())
    });
    assert!(arrived == [0, 1].map(|from| frames(from).collect::<Vec<_>>()));
    assert_eq!(rig.finish().drops(), []);
}
