//! End-to-end tests of the real binary. Start at `harness.rs`. The servers come from `scripts/services`.

mod daily;
mod harness;
mod intervals;
mod on_call;
mod plans;
mod restatements;
mod state;
