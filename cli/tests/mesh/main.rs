//! End-to-end tests of the real binary. Start at `harness.rs`. The servers come from `scripts/services`.

mod chaos;
mod cluster;
mod conformance;
mod daily;
mod engine_values;
mod faults;
mod harness;
mod helm;
mod intervals;
mod language;
mod on_call;
mod plans;
mod python;
mod reference;
mod restatements;
mod state;
mod trino;
