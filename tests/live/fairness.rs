//! Senders that overload one output get equal bytes of it.

use osmosis::traffic::Destination::Station;
use osmosis::traffic::{Load, Pace, Tally, fairness};
use testbed::MemifRig;

use crate::{OSMOSIS, PATIENT, threads};

/// Slow enough that the reader is the bottleneck on any machine.
const BYTES_PER_SECOND: [u64; 2] = [6_000_000, 48_000_000];

fn assert_fair(load: &Load) {
    for (workers, is_inline, algorithm) in
        [(1, true, "flppr"), (2, false, "flppr"), (1, true, "hybrid")]
    {
        let config = format!("{PATIENT}{}algorithm = '{algorithm}'", threads(workers, is_inline));
        let mut rig = MemifRig::start(OSMOSIS, &config, &[""; 5]);
        for rate in BYTES_PER_SECOND {
            let load = load.clone().read(0, Pace::BytesPerSecond(rate));
            // The first bytes were queued before every sender had started.
            let [_, shares] = [2_000_000, rate / 2].map(|bytes| {
                let shares = |tally: &Tally| tally.shares(1..4, Some(0));
                shares(&rig.run_until(&load, |tally, _| shares(tally).iter().sum::<u64>() > bytes))
            });
            assert!(
                fairness(&shares) >= 0.99,
                "{shares:?} at {rate} bytes/s with {algorithm} and {workers} workers"
            );
        }
        rig.finish_without_loss();
    }
}

#[test]
fn whatever_the_length_of_their_frames() {
    let load = Load::default().send(1, [Station(0)], 64).send(2, [Station(0)], 1500).send(
        3,
        [Station(0)],
        300,
    );
    assert_fair(&load);
}

#[test]
fn when_one_also_loads_an_idle_output() {
    let load = Load::incast(4, 256, Pace::Unlimited).send(3, [Station(0), Station(4)], 256);
    assert_fair(&load);
}
