use mesh_coordinator::{Error, Result};
use mesh_project::Project;

use super::plan::Shown;
use crate::context::Context;
use crate::output::print_conclusion;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args, context: &Context) -> Result<()> {
    let session = context.session()?;
    let path = Shown::path(&session);
    let stored = std::fs::read_to_string(&path)
        .ok()
        .and_then(|text| serde_json::from_str::<(String, Shown)>(&text).ok());
    let Some((_, shown)) = stored.filter(|(gateway, _)| gateway == session.config.gateway()) else {
        return Err(Error::Usage(
            "no plan is waiting to be applied on this gateway\n  hint: `mesh plan` shows one".into(),
        ));
    };
    let conclusion = match shown {
        Shown::Changes { request, digest } => {
            let (mut session, _) = context.session_in(Some(&request.environment))?;
            let mut plan = session.plan(&Project::load(&session.config)?, &request).await?;
            if plan.digest() != digest {
                let moved = "the files or the environment have changed since the plan was shown";
                return Err(Error::Outdated(format!("{moved}\n  hint: run `mesh plan` again")));
            }
            session.check(&mut plan).await?;
            _ = std::fs::remove_file(path);
            session.apply(&plan).await?
        }
        Shown::Restatement(request) => {
            let (mut session, _) = context.session_in(Some(&request.environment))?;
            let job = session.start_restatement(&request).await?;
            _ = std::fs::remove_file(path);
            session.finish_job(job, None).await?
        }
    };
    print_conclusion(&conclusion, false, "Nothing to do.");
    Ok(())
}
