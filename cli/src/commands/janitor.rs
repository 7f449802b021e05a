use mesh_coordinator::{Cleanup, Error, Result};

use crate::context::Context;
use crate::output::{count, print, print_json};

#[derive(clap::Args)]
pub struct Args {
    /// Drop unused tables now, however recently they were used
    #[arg(long)]
    ignore_ttl: bool,
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    report(context.session()?.janitor(args.ignore_ttl).await?, args.json)
}

pub fn report(cleanup: Cleanup, json: bool) -> Result<()> {
    if json {
        print_json(&cleanup);
    } else {
        cleanup.environments.iter().for_each(|name| print(format!("Removed the environment '{name}'.")));
        cleanup.tables.iter().for_each(|name| print(format!("Dropped {name}.")));
        print("The clean-up is finished.");
    }
    match cleanup.failures.len() {
        0 => Ok(()),
        n => Err(Error::Failed(format!(
            "{} failed\n  hint: the next janitor run tries again",
            count(n, "drop", "drops")
        ))),
    }
}
