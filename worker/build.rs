fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=spark_connect.proto");
    let descriptors = protox::compile(["spark_connect.proto"], ["."])?;
    tonic_prost_build::configure().build_server(false).compile_fds(descriptors)?;

    // This crate's tests must find a prebuilt DuckDB when they run.
    println!("cargo::rerun-if-env-changed=DUCKDB_LIB_DIR");
    if let Ok(folder) = std::env::var("DUCKDB_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
    }
    Ok(())
}
