//! Jobs files for the planner.

use std::fmt::Write;

/// `jobs` of equal size, scattered at random so that each of `switches` has at most one.
///
/// Every two switches of a job talk. Their ratio is drawn from a Pareto distribution, cut off at
/// 100, so that a few pairs have much of the traffic.
pub fn scattered_jobs(switches: usize, jobs: usize, seed: u64) -> String {
    let (mut rng, mut places) = (fastrand::Rng::with_seed(seed), Vec::from_iter(0..switches));
    rng.shuffle(&mut places);
    let mut file = String::from("job,from,to,ratio\n");
    for (job, members) in places.chunks(switches / jobs).take(jobs).enumerate() {
        for from in members {
            for to in members.iter().filter(|&to| to != from) {
                let ratio = 1.0 / rng.f64().max(0.01);
                writeln!(file, "job{job},{from},{to},{ratio:.2}").unwrap();
            }
        }
    }
    file
}
