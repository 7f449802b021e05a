use std::path::PathBuf;
use std::sync::Arc;

use mesh_coordinator::Result;
use mesh_project::Project;
use mesh_project::unit_test::{self, NewTest};

use crate::context::Context;
use crate::output::print;
use crate::row_source::RowSource;

#[derive(clap::Args)]
pub struct Args {
    /// The model to write a test for
    model: String,
    /// A table that the model reads, and a query for the rows to use; repeat it for each table
    #[arg(short, long, num_args = 2, value_names = ["TABLE", "SQL"])]
    query: Vec<String>,
    /// A variable of the test, such as `start` or `end`
    #[arg(short, long, num_args = 2, value_names = ["NAME", "VALUE"])]
    var: Vec<String>,
    /// The test's name; test_<model> by default
    #[arg(short, long)]
    name: Option<String>,
    /// The file to write, under tests/
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(short, long)]
    overwrite: bool,
    /// Record the rows of the query's CTEs too
    #[arg(long)]
    include_ctes: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let config = Arc::new(context.config()?);
    let project = Project::load(&config)?;
    let pairs = |values: &[String]| {
        values.as_chunks().0.iter().map(|[name, value]| (name.clone(), value.clone())).collect()
    };
    let gateway = project.find(&args.model)?.gateway.as_deref().unwrap_or(config.gateway());
    let new = NewTest {
        queries: pairs(&args.query),
        variables: pairs(&args.var),
        model: args.model,
        name: args.name,
        path: args.file,
        overwrite: args.overwrite,
        include_ctes: args.include_ctes,
    };
    let warehouse = RowSource::warehouse(context, &config, gateway).await?;
    let tests = RowSource::for_tests(&config, gateway)?;
    let path = warehouse
        .with(|warehouse| tests.with(|tests| unit_test::create(&config, &project, &new, warehouse, tests)));
    tests.close().await;
    let path = path?;
    print(format!("Wrote {}.", path.strip_prefix(&config.root).unwrap_or(&path).display()));
    Ok(())
}
