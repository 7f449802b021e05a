//! DuckDB's prebuilt library is loaded only by commands that open a DuckDB database.

#![cfg(all(target_os = "linux", target_arch = "x86_64", not(feature = "bundled")))]

use crate::daily;
use crate::harness::{Engine, Project};

/// The loader looks in this folder before those that the binary names.
fn break_library(project: &mut Project) {
    project.write("broken/libduckdb.so", "");
    let folder = project.path().join("broken");
    project.set("LD_LIBRARY_PATH", folder.to_str().unwrap());
}

#[test]
fn other_engines_never_load_it() {
    let mut project = daily::project(Engine::Postgres);
    break_library(&mut project);
    project.plan("2025-03-03");
    project.run("2025-03-04");
    assert_eq!(project.values("$S.b"), "1,1,1");
}

#[test]
fn a_broken_one_is_named() {
    let mut project = daily::project(Engine::DuckDb);
    break_library(&mut project);
    let output = project.try_args(&["fetchdf", "SELECT 1"]);
    output.exited(1).says("DuckDB's library cannot be loaded").says("broken/libduckdb.so");
}
