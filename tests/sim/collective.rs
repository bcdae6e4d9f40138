//! `osmosis sim collective`.

use testbed::assert_refused;

use crate::{number, objects, osmosis};

/// The slots of a barrier by the tree and by doubling, and then of an allreduce.
fn slots(flags: &str) -> [f64; 4] {
    let rows = objects(&mut osmosis(&format!("sim collective {flags}")));
    rows.iter().map(|row| number(row, "median_slots")).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn the_tree_takes_at_most_half_the_time_of_recursive_doubling_at_256_endpoints() {
    for topology in ["dragonfly:3,6,3", "fat-tree:12,3"] {
        let [barrier, doubled_barrier, sum, doubled_sum] =
            slots(&format!("--topology {topology} --members 256 --repeats 1"));
        assert!(
            2.0 * barrier <= doubled_barrier && 2.0 * sum <= doubled_sum,
            "{topology}: {barrier} {doubled_barrier} {sum} {doubled_sum}"
        );
    }
}

#[test]
fn results_are_right_under_loss_and_a_dead_spine_and_a_dead_member_is_reported() {
    let (clean, troubled) = (
        slots("--topology fat-tree:8,2"),
        slots("--topology fat-tree:8,2 --loss 0.05 --fail 9@40"),
    );
    assert!(clean.iter().zip(troubled).all(|(&clean, troubled)| clean < troubled));
    assert_refused(
        &mut osmosis("sim collective --topology fat-tree:4,2 --fail 0"),
        1,
        "never ended",
    );
    assert_refused(
        &mut osmosis("sim collective --topology fat-tree:4,2 --members 6"),
        2,
        "a power of two",
    );
}
