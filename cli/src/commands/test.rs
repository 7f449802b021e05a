use std::collections::BTreeMap;
use std::sync::Arc;

use console::style;
use mesh_coordinator::{Error, Result};
use mesh_project::unit_test::Suite;
use mesh_project::{Config, Project};

use crate::context::Context;
use crate::output::{count, print, printable};
use crate::row_source::RowSource;

#[derive(clap::Args)]
pub struct Args {
    /// Files or folders of tests, FILE::TEST, or the names of tests or models; all tests with none
    tests: Vec<String>,
    /// Run only the tests whose file or name matches this pattern
    #[arg(short = 'k', long = "match", value_name = "PATTERN")]
    patterns: Vec<String>,
    /// List the tests that pass too
    #[arg(short, long)]
    verbose: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let config = Arc::new(context.config()?);
    let project = Project::load(&config)?;
    let mut suite = Suite::load(&config, &project)?;
    suite.select(&args.tests, &args.patterns)?;
    print(
        run_suite(context, &config, &suite, args.verbose)
            .await?
            .unwrap_or_else(|| "There are no tests.".into()),
    );
    Ok(())
}

/// Runs all the tests, as `plan` does before it looks at state. It writes only to stderr.
pub async fn run_all(context: &Context, config: &Arc<Config>, project: &Project) -> Result<()> {
    if let Some(summary) = run_suite(context, config, &Suite::load(config, project)?, false).await? {
        tracing::info!("{summary}");
    }
    Ok(())
}

/// The summary, if there were tests and all of them passed.
async fn run_suite(
    context: &Context,
    config: &Arc<Config>,
    suite: &Suite<'_>,
    verbose: bool,
) -> Result<Option<String>> {
    suite.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let mut by_gateway: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for test in &suite.tests {
        let gateway = test.gateway.as_deref().unwrap_or(config.gateway());
        by_gateway.entry((gateway, test.is_dbt())).or_default().push(test);
    }
    let (mut failures, mut engines) = (Vec::new(), Vec::new());
    for ((gateway, is_dbt), tests) in by_gateway {
        let source = match is_dbt {
            true => RowSource::warehouse(context, config, gateway).await?,
            false => RowSource::for_tests(config, gateway)?,
        };
        for test in tests {
            match source.with(|engine| suite.run(test, engine)) {
                Ok(()) if verbose => print(format!("{} {}", style("ok").green(), printable(&test.name))),
                Ok(()) => {}
                Err(error) => failures.push(error.to_string()),
            }
        }
        source.close().await;
        engines.push(source.dialect.name());
    }
    engines.dedup();
    let tests = count(suite.tests.len(), "test", "tests");
    if !failures.is_empty() {
        return Err(Error::Failed(format!(
            "{} of {tests} failed\n\n{}",
            failures.len(),
            failures.join("\n\n")
        )));
    }
    Ok((!engines.is_empty()).then(|| format!("Passed {tests} on {}.", engines.join(" and "))))
}
