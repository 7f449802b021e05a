//! End-to-end tests of the real binary. Start at `harness.rs`. The servers come from `scripts/services`.

mod harness;
mod intervals;
mod daily;
mod on_call;
mod plans;
mod restatements;
mod state;
