use mesh_coordinator::Result;
use mesh_coordinator::plan::Request;
use mesh_project::Project;

use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    /// The environment; prod unless the config says otherwise
    environment: Option<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let (mut session, environment) = context.session_in(args.environment.as_deref())?;
    let project = Project::load(&session.config)?;
    super::plan::print_changes(
        &session.plan(&project, &Request::at(&environment, mesh_time::now())).await?,
        true,
    );
    Ok(())
}
