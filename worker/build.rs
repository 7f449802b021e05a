use std::env;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=spark_connect.proto");
    let descriptors = protox::compile(["spark_connect.proto"], ["."])?;
    tonic_prost_build::configure().build_server(false).compile_fds(descriptors)?;

    // This crate's tests must find a prebuilt DuckDB when they run.
    println!("cargo::rerun-if-env-changed=DUCKDB_LIB_DIR");
    if let Ok(folder) = env::var("DUCKDB_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
    }

    // See src/engine/duckdb/library.rs, whose jumps are written for this platform.
    println!("cargo::rustc-check-cfg=cfg(loads_duckdb_late)");
    if env::var("TARGET")? == "x86_64-unknown-linux-gnu" && env::var_os("CARGO_FEATURE_BUNDLED").is_none() {
        println!("cargo::rustc-cfg=loads_duckdb_late");
    }
    Ok(())
}
