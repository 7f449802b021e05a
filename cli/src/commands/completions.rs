use clap::CommandFactory;
use mesh_coordinator::Result;

use crate::context::Context;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub async fn run(args: Args, _: &Context) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "mesh", &mut script);
    print(String::from_utf8_lossy(&script));
    Ok(())
}
