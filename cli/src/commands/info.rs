use mesh_coordinator::Result;
use mesh_project::Project;

use crate::context::Context;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// Do not try the engine and the state database
    #[arg(long)]
    skip_connection: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut session = context.session()?;
    let config = session.config.clone();
    let (project, warehouse) = (Project::load(&config)?, config.warehouse(config.gateway())?);
    let address = config
        .connection(config.gateway())
        .map(|connection| format!(" {}", connection.address()))
        .unwrap_or_default();
    print(format!("Models:   {}", project.models.len()));
    print(format!("Gateway:  {}", config.gateway()));
    print(format!("Engine:   {}{address}, {} at once", warehouse.dialect, warehouse.concurrent_tasks));
    print(format!("State:    {}", session.state_address()?));
    print(format!(
        "Workers:  {}",
        if context.workers.is_empty() { "one in this process".into() } else { context.workers.join(", ") }
    ));
    if !config.no_effect.is_empty() {
        print(format!("Settings that have no effect: {}", config.no_effect.join(", ")));
    }
    project.warnings.iter().for_each(|warning| session.warn(warning));
    if !args.skip_connection {
        session.refresh().await?;
        print("The state database answers.");
        session.workers().query(session.config.gateway(), "SELECT 1").await?;
        print("The engine answers.");
    }
    Ok(())
}
