use mesh_coordinator::plan::Request;
use mesh_coordinator::{Result, Session};
use mesh_project::{Model, Project, Source};
use mesh_time::Range;

use crate::context::Context;
use crate::dates::Dates;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

/// One model for one range.
#[derive(clap::Args)]
pub struct Target {
    model: String,
    #[command(flatten)]
    dates: Dates,
    /// The environment whose tables it reads
    #[arg(long = "env", value_name = "NAME")]
    environment: Option<String>,
}

impl Target {
    /// With no dates the range is the last whole interval, and with only a start it runs up to now.
    pub fn open(
        &self,
        context: &Context,
    ) -> Result<(Session, Project, std::sync::Arc<Model>, Request, Range)> {
        let times = self.dates.parse()?;
        let (session, environment) = context.session_in(self.environment.as_deref())?;
        let project = Project::load(&session.config)?;
        let model = project.find(&self.model)?.clone();
        let end = times.end.unwrap_or(model.unit.floor(times.execution_time));
        let range = Range::new(times.start.unwrap_or(model.unit.add(end, -1)), end);
        Ok((session, project, model, Request::at(&environment, times.execution_time), range))
    }
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let (mut session, project, model, at, range) = args.target.open(context)?;
    let rendered = session.render(&project, &model, &at, range).await?;
    let query = match rendered.source {
        Source::Query(query) => query,
        Source::Seed => "-- the rows of a seed".into(),
        Source::Python(_) => "-- the rows of a Python function".into(),
        Source::Nothing => "-- no rows".into(),
    };
    print(rendered.pre.into_iter().chain([query]).chain(rendered.post).collect::<Vec<_>>().join(";\n\n"));
    Ok(())
}
