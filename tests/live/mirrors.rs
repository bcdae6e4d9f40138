//! Copies for an analyser.

use testbed::{frame, run, wait_for};

use crate::raw_rig;

const LOCAL: [u8; 2] = [0x88, 0xb5];

#[test]
fn a_mirror_copies_what_it_names_as_that_is_on_the_wire() {
    let mut rig = raw_rig("[[mirror]]\nfrom = ['p0']\nto = 'p2'", &["vlan = 7", "trunk = [7]", ""]);
    let plain = |from: usize| frame(from, Some(1 - from), &LOCAL, 60);
    let tagged = |from: usize| frame(from, Some(1 - from), &[0x81, 0, 0, 7, 0x88, 0xb5], 64);
    for (keys, copies) in [
        ("from = ['p0']", vec![plain(0), plain(1)]),
        ("from = ['p1']\ndirection = 'tx'", vec![tagged(0)]),
        ("from = ['p1']\ndirection = 'rx'", vec![tagged(1)]),
        ("from = ['p0']\nvlans = [8]", vec![]),
        ("from = ['p0']\nvlans = [7]", vec![plain(0), plain(1)]),
        ("vlans = [7]", vec![tagged(0), tagged(1)]),
    ] {
        let file = std::fs::read_to_string(rig.switch.file()).unwrap();
        let (start, end) = (file.find("[[mirror]]").unwrap(), file.find("to = 'p2'").unwrap());
        std::fs::write(
            rig.switch.file(),
            format!("{}[[mirror]]\n{keys}\n{}", &file[..start], &file[end..]),
        )
        .unwrap();
        run(&mut rig.switch.tool("reload"));
        rig.ports[0].send(plain(0));
        assert_eq!(rig.ports[1].receive(), tagged(0));
        rig.ports[1].send(tagged(1));
        assert_eq!(rig.ports[0].receive(), plain(1));
        assert_eq!(Vec::from_iter(copies.iter().map(|_| rig.ports[2].receive())), copies, "{keys}");
    }
    rig.ports[2].send(frame(2, None, &LOCAL, 60));
    rig.switch.wait_for_row("drops", &[("port", "p2"), ("reason", "vlan")]);
    assert_eq!(rig.switch.show("mirrors")[0]["copies"], 8);
    assert_eq!(rig.finish().drops(), [("p2", "vlan", 1)]);
}

#[test]
fn an_analyser_that_reads_nothing_holds_nobody() {
    const FRAMES: usize = 20_000;
    let mut rig = raw_rig("[[mirror]]\nfrom = ['p0']\nto = 'p2'", &[""; 3]);
    let (mut sent, mut arrived) = (0, 0);
    wait_for("all frames to cross", || {
        sent += rig.ports[0].offer(&vec![frame(0, Some(1), &LOCAL, 60); (FRAMES - sent).min(256)]);
        arrived += (0..16).map(|_| rig.ports[1].take(32).len()).sum::<usize>();
        (arrived == FRAMES).then_some(())
    });
    let mut copies = 0;
    wait_for("every copy to be read or counted", || {
        copies += rig.ports[2].take(32).len() as u64;
        (copies + rig.switch.show("mirrors")[0]["dropped"].as_u64().unwrap() == FRAMES as u64)
            .then_some(())
    });
    assert_eq!(rig.finish().drops(), [("p2", "slow_reader", FRAMES as u64 - copies)]);
}
