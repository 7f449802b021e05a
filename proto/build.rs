fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=worker.proto");
    tonic_prost_build::compile_fds(protox::compile(["worker.proto"], ["."])?)?;
    Ok(())
}
