use mesh_coordinator::Result;

use crate::context::Context;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    environment: String,
    /// Run the janitor now
    #[arg(short, long)]
    sync: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let (mut session, environment) = context.session_in(Some(&args.environment))?;
    session.invalidate(&environment).await?;
    if args.sync {
        return super::janitor::report(session.janitor(false).await?, false);
    }
    print(format!("'{environment}' is invalidated; the next janitor run removes it."));
    Ok(())
}
