use mesh_coordinator::plan::Request;
use mesh_coordinator::{Error, Result};
use mesh_project::Project;

use crate::context::Context;
use crate::dates::Dates;
use crate::output::{count, finding, indent, print, print_json};

#[derive(clap::Args)]
pub struct Args {
    /// Only these models
    #[arg(long, value_name = "SELECTOR")]
    model: Vec<String>,
    #[command(flatten)]
    dates: Dates,
    /// The environment whose tables are audited
    #[arg(long = "env", value_name = "NAME")]
    environment: Option<String>,
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let times = args.dates.parse()?;
    let (mut session, environment) = context.session_in(args.environment.as_deref())?;
    let project = Project::load(&session.config)?;
    let selected = (!args.model.is_empty()).then(|| project.select(&args.model)).transpose()?;
    let models = project
        .models
        .iter()
        .filter(|model| selected.as_ref().is_none_or(|selected| selected.contains(&model.key())));
    let models: Vec<_> = models.map(|model| &**model).collect();
    let results = session
        .audit(&project, &models, &Request::at(&environment, times.execution_time), times.range())
        .await?;
    if args.json {
        print_json(&results);
    } else {
        for result in &results {
            print(format!(
                "{}: {} of {} passed",
                result.model,
                result.audits - result.findings.len(),
                count(result.audits, "audit", "audits")
            ));
            result.findings.iter().for_each(|found| print(indent(&finding(found), 2)));
        }
        if results.is_empty() {
            print("No model has an audit.");
        }
    }
    match results.iter().flat_map(|result| &result.findings).filter(|found| found.blocking).count() {
        0 => Ok(()),
        failed => Err(Error::Audit(format!("{} failed", count(failed, "blocking audit", "blocking audits")))),
    }
}
