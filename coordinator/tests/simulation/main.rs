//! A deterministic simulation of the real dispatcher and state transactions, on a fake warehouse
//! that holds rows. One seed fixes the project, the commands, their timing and every fault.
//!
//! `MESH_SIMULATION_SECONDS` runs new seeds for that long, and `MESH_SIMULATION_SEED` traces one.

mod cluster;
mod commands;
mod operator;
mod project;
mod scenarios;
mod scripts;
mod trace;
mod warehouse;

use std::time::{Duration, Instant};

use cluster::Safeguards;

const SEEDS: u64 = 400;

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect("a number"))
}

fn on_paused_clock<T>(future: impl Future<Output = T>) -> T {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, future)
}

fn simulate(seed: u64, safeguards: Safeguards) -> commands::Verdict {
    on_paused_clock(commands::simulate(seed, safeguards))
}

#[test]
fn every_invariant_holds_and_the_rows_equal_a_serial_run() {
    let (started, limit) = (Instant::now(), number("MESH_SIMULATION_SECONDS").map(Duration::from_secs));
    let first = number("MESH_SIMULATION_SEED");
    let (mut seeds, mut faults, mut commits, mut convoys) = (0, 0, 0, 0);
    while limit.map_or(seeds < if first.is_some() { 1 } else { SEEDS }, |limit| started.elapsed() < limit) {
        // Unless one is given, every other seed has an operator.
        let seed = first.map_or(seeds / 2 + seeds % 2 * operator::WINDOWED_SEED, |first| first + seeds);
        let verdict = std::panic::catch_unwind(|| simulate(seed, Safeguards::ALL));
        let verdict = verdict.unwrap_or_else(|_| panic!("seed {seed} panicked"));
        assert!(
            verdict.violations.is_empty(),
            "seed {seed}: {:#?}",
            &verdict.violations[..verdict.violations.len().min(4)]
        );
        (seeds, faults, commits) = (seeds + 1, faults + verdict.faults, commits + verdict.commits);
        convoys += verdict.convoys;
    }
    println!("{seeds} seeds, {faults} faults, {commits} commits, {convoys} convoys");
    assert!(faults > seeds && commits > faults && (convoys > 0 || seeds == 1));
}

/// Two plans fill one child from different tables of its parent, or (2198) a coordinator takes over the
/// shared audit of batches that it wrote itself, or (7216) a run waits behind a rebuild that is cancelled.
/// With an operator, cancels cross rebuilds, shared debts and plans that skip their backfill.
#[test]
fn the_invariants_hold_on_rare_courses() {
    let steered = [
        96, 269, 612, 4_236, 8_542, 9_185, 10_099, 12_983, 105_981, 108_154, 109_566, 207_482, 207_959,
        208_419, 1_000_278,
    ];
    let steered = steered.map(|seed| operator::FIRST_SEED + seed);
    for seed in [815, 1459, 1471, 2198, 2415, 2448, 7216, 10_053, 11_100].into_iter().chain(steered) {
        assert_eq!(simulate(seed, Safeguards::ALL).violations, [""; 0], "seed {seed}");
    }
}

#[test]
fn a_seed_always_takes_the_same_course() {
    for seed in 0..5 {
        assert_eq!(simulate(seed, Safeguards::ALL), simulate(seed, Safeguards::ALL));
    }
}

#[test]
fn without_the_fence_it_fails() {
    assert!(
        (0..40).any(|seed| !simulate(seed, Safeguards { fence: false, ..Safeguards::ALL })
            .violations
            .is_empty())
    );
}

#[test]
fn without_the_lease_check_it_fails() {
    assert!((0..40).any(|seed| {
        !simulate(seed, Safeguards { lease_check: false, ..Safeguards::ALL }).violations.is_empty()
    }));
}
