//! End-to-end tests of the real binary. Start at `harness.rs`. The servers come from `scripts/services`.

mod browser;
mod chaos;
mod cluster;
mod conformance;
mod convoys;
mod daily;
mod dbt;
mod dialects;
mod duckdb_library;
mod engine_values;
mod faults;
mod harness;
mod helm;
mod history;
mod intervals;
mod language;
mod lineage;
mod on_call;
mod plans;
mod python;
mod reference;
mod restatements;
mod state;
mod trino;
mod ui;
