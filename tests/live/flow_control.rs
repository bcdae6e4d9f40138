//! PAUSE and PFC, both ways. Links are slow here, so that a pause outlasts any scheduling delay.

use testbed::{PfcRig, frame, wait_for};

use crate::{OSMOSIS, PATIENT, raw_rig, threads};

const SLOW: &str = "speed = '10Mb/s'\nflow_control";
const HIGH: [u8; 6] = [0x81, 0, 0xc0, 0, 0x88, 0xb5];
const LOW: [u8; 2] = [0x88, 0xb5];

fn control(words: &[u16]) -> Vec<u8> {
    let mut frame = frame(
        0,
        None,
        words.iter().map(|word| word.to_be_bytes()).collect::<Vec<_>>().as_flattened(),
        60,
    );
    frame[..6].copy_from_slice(&[1, 0x80, 0xc2, 0, 0, 1]);
    frame
}

#[test]
fn a_class_that_is_paused_loses_nothing_while_the_other_flows() {
    for (workers, stopped) in [(1, 1), (2, 0)] {
        let mut rig =
            PfcRig::start(OSMOSIS, &format!("{PATIENT}{}", threads(workers, true)), 10, 7);
        let mut flowing_since = None;
        wait_for("the other class to flow on", || {
            for _ in 0..100 {
                (0..2).for_each(|class| _ = rig.send(class, 16, 64));
                rig.read(1 - stopped, 64);
            }
            flowing_since =
                flowing_since.or((rig.pauses[stopped] > 0).then_some(rig.arrived[1 - stopped]));
            flowing_since.filter(|before| rig.arrived[1 - stopped] > before + 20_000)
        });
        let metrics = rig.rig.switch.metrics();
        assert!(metrics.sum("pause_seconds_total", &["p0", "tx", ["low", "high"][stopped]]) > 0);
        let before = rig.sent[stopped];
        wait_for("the pause to be lifted", || {
            rig.read(stopped, 512);
            rig.send(stopped, 16, 64);
            (rig.sent[stopped] > before).then_some(())
        });
        rig.finish();
    }
}

#[test]
fn pause_is_sent_after_the_first_ecn_mark_and_lifted_when_the_queue_has_drained() {
    let mut rig = raw_rig("", &[&format!("{SLOW} = 'pause'"), ""]);
    rig.ports[1].send(frame(1, None, &LOW, 60));
    rig.ports[0].receive();
    let packet = frame(0, Some(1), &[0x86, 0xdd, 0x60, 0x20], 1000);
    let (mut sent, mut arrived) = (0, Vec::new());
    let pause = wait_for("a pause", || {
        sent += rig.ports[0].offer(&vec![packet.clone(); 32]);
        rig.ports[0].take(1).pop()
    });
    assert_eq!(
        [&pause[..6], &pause[12..]],
        [&control(&[])[..6], &control(&[0x8808, 1, 0xffff])[12..]]
    );
    wait_for("every frame", || {
        arrived.extend(rig.ports[1].take(256).iter().map(|frame| frame[15]));
        (arrived.len() == sent).then_some(())
    });
    while rig.ports[0].receive()[16..18] != [0, 0] {}
    let marked = arrived.iter().filter(|&&class| class == 0x30).count() as u64;
    assert!(
        arrived[0] == 0x20
            && marked > 0
            && marked == rig.switch.metrics().sum("ecn_marks_total", &["p1"])
    );
    assert_eq!(rig.finish().drops(), []);
}

#[test]
fn a_reader_is_obeyed_for_one_class_or_for_all() {
    let mut rig = raw_rig("", &[&format!("{SLOW} = 'pfc'"), "", ""]);
    let pause = |quanta| control(&[0x8808, 1, quanta]);
    let [high, low] = [&HIGH[..], &LOW].map(|rest| frame(1, Some(0), rest, 100));
    rig.ports[0].send(frame(0, None, &LOW, 60));
    rig.ports[1].receive();
    let mut heard = 0;
    let mut tell = |rig: &mut testbed::RawRig, frame| {
        rig.ports[0].send(frame);
        heard += 1;
        wait_for("the pause", || {
            (rig.switch.metrics().sum("pause_frames_total", &["p0", "rx"]) == heard).then_some(())
        });
    };

    tell(&mut rig, control(&[0x8808, 0x0101, 1 << 6, 0, 0, 0, 0, 0, 0, 0xffff]));
    rig.ports[1].send(high.clone());
    rig.ports[1].send(low.clone());
    assert_eq!(rig.ports[0].receive(), low);
    tell(&mut rig, pause(0xffff));
    rig.ports[1].send(low.clone());
    let waiting = wait_for("both to wait", || {
        rig.switch.show("queues").pop().filter(|queue| queue["frames"] == 2)
    });
    assert_eq!(waiting["waiting_for"], "the output's reader to end its pause");
    tell(&mut rig, control(&[0x8808, 0x0101, 0xf0]));
    assert_eq!(rig.ports[0].receive(), high);
    assert_eq!(rig.switch.metrics().sum("queued_frames", &["p0"]), 1);
    // This one ends by itself.
    tell(&mut rig, pause(2000));
    assert_eq!(rig.ports[0].receive(), low);

    rig.ports[2].send(pause(0xffff));
    wait_for("the drop", || rig.switch.show("drops").pop());
    assert_eq!(rig.finish().drops(), [("p2", "link_local", 1)]);
}
