use mesh_coordinator::Result;

use crate::context::Context;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {}

/// Every command migrates when it connects. This one does nothing else.
pub async fn run(_: Args, context: &Context) -> Result<()> {
    context.session()?.refresh().await?;
    print(format!("The state has format {}.", mesh_state::FORMAT));
    Ok(())
}
