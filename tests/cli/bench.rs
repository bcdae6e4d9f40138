//! `osmosis bench`, where it cannot measure.

use testbed::assert_refused;

use crate::osmosis;

#[test]
fn wrong_calls_are_refused_before_anything_is_sent() {
    for (flags, words) in [
        ("net_null0", "`throughput` needs 2 devices"),
        ("--test bystander net_null0 net_null1", "`bystander` needs 6 devices"),
        ("--test speed net_null0 net_null1", "back-to-back"),
        ("--size 63 net_null0 net_null1", "from 64 to 9018"),
        ("--size 64,9019 net_null0 net_null1", "from 64 to 9018"),
        ("--duration 0s net_null0 net_null1", "--duration"),
        ("--addresses -1 net_null0 net_null1", "--addresses"),
        ("net_null0 net_null0", "net_null0 is named twice"),
        ("--plot /nowhere/a.svg net_null0 net_null1", "/nowhere"),
    ] {
        assert_refused(&mut osmosis(&format!("bench {flags}")), 2, words);
    }
}

#[test]
fn a_switch_that_is_not_there_is_named_as_the_cause() {
    let client = |id| format!("net_memif{id},role=client,id={id},socket=/osmosis-nobody");
    let line = format!("bench {} {}", client(0), client(1));
    assert_refused(&mut osmosis(&line), 1, "the link of device 1 is down. Is the switch running");
}
