//! Tells the loader where DuckDB's library is, unless it is compiled in.

use std::env;

fn main() {
    println!("cargo::rerun-if-env-changed=DUCKDB_LIB_DIR");
    if env::var_os("CARGO_FEATURE_BUNDLED").is_some() {
        return;
    }
    let here = if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "macos") {
        "@loader_path"
    } else {
        "$ORIGIN"
    };
    // The release archive's place for it, the wheel's, and where it was at build time.
    let places = [here.to_owned(), format!("{here}/../lib/mesh")];
    for place in places.into_iter().chain(env::var("DUCKDB_LIB_DIR")) {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{place}");
    }
}
