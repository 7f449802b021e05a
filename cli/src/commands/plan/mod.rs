mod show;

use mesh_coordinator::plan::{Plan, Request};
use mesh_coordinator::{Conclusion, Error, Result, RunRequest, Session};
use mesh_project::{Change, Project};
use mesh_state::{JobOptions, Restatement};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use show::print_changes;

use crate::context::Context;
use crate::dates::{Dates, Times, date};
use crate::output::{ask, confirm, print, print_conclusion, print_json};

#[derive(clap::Args)]
pub struct Args {
    /// The environment; prod unless the config says otherwise
    environment: Option<String>,
    #[command(flatten)]
    dates: Dates,
    /// Apply without asking
    #[arg(long, visible_alias = "auto-approve")]
    auto_apply: bool,
    /// Never ask for a change's category: fail if one is needed
    #[arg(long)]
    no_prompts: bool,
    /// Print the plan as JSON; it is applied only with --auto-apply
    #[arg(long)]
    json: bool,
    /// Print the SQL that would run, and run none of it
    #[arg(long, conflicts_with = "auto_apply")]
    explain: bool,
    /// Take only these models' changes: a name or pattern, with `+` for parents or children, or `tag:NAME`
    #[arg(long, value_name = "SELECTOR")]
    select_model: Vec<String>,
    /// Compute a loaded range again, of a model or of all that read a source table, and of their descendants
    #[arg(short, long, value_name = "SELECTOR", conflicts_with_all = ["select_model", "forward_only", "skip_backfill"])]
    restate_model: Vec<String>,
    #[command(flatten)]
    pace: Pace,
    /// Keep the changed models' tables, and alter them
    #[arg(long)]
    forward_only: bool,
    /// Compute forward-only changes again from this date
    #[arg(long, value_name = "DATE")]
    effective_from: Option<String>,
    /// Let a forward-only change drop or retype these models' columns
    #[arg(long, value_name = "SELECTOR")]
    allow_destructive_model: Vec<String>,
    /// Create the tables, and leave filling them to `run`
    #[arg(long, visible_alias = "dry-run")]
    skip_backfill: bool,
    /// In dev, create views of unchanged models too
    #[arg(long)]
    include_unmodified: bool,
    /// Ask for each change's category
    #[arg(long)]
    no_auto_categorization: bool,
    /// Afterwards, load what is due
    #[arg(long)]
    run: bool,
    /// Do not run the unit tests first
    #[arg(long)]
    skip_tests: bool,
    /// Leave out the SQL diffs
    #[arg(long)]
    no_diff: bool,
}

/// How a restatement goes about its batches.
#[derive(Clone, clap::Args)]
pub struct Pace {
    /// Run at most this many batches of a restatement at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_concurrency: Option<u32>,
    /// Restate the latest ranges first
    #[arg(long)]
    newest_first: bool,
}

/// A plan that was shown and not applied.
#[derive(Serialize, Deserialize)]
pub enum Shown {
    Changes { request: Request, digest: String },
    Restatement(Restatement),
}

impl Shown {
    pub fn path(session: &Session) -> std::path::PathBuf {
        session.config.root.join(".cache").join("mesh-plan.json")
    }

    fn keep(&self, session: &Session) {
        let path = Self::path(session);
        let text = serde_json::to_string(&(session.config.gateway(), self)).expect("a request is plain data");
        // In a read-only folder there is just no plan for `apply` to find.
        _ = path.parent().map(std::fs::create_dir_all);
        _ = std::fs::write(path, text);
    }
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let times = args.dates.parse()?;
    let (mut session, environment) = context.session_in(args.environment.as_deref())?;
    let project = Project::load(&session.config)?;
    if !args.skip_tests {
        // The tests block their thread, and this one must go on driving the engine.
        let (context, config, project) = (context.clone(), session.config.clone(), project.clone());
        let runtime = tokio::runtime::Handle::current();
        let tests = tokio::task::spawn_blocking(move || {
            runtime.block_on(super::test::run_all(&context, &config, &project))
        });
        tests.await.map_err(|error| Error::Failed(format!("the unit tests crashed: {error}")))??;
    }
    let request = args.request(&session, &project, &environment, times)?;
    let conclusion = match args.restate_model.is_empty() {
        true => args.change(&mut session, &project, request).await?,
        false => args.restate(&mut session, &project, &environment, times).await?,
    };
    let Some(mut conclusion) = conclusion else { return Ok(()) };
    if args.run {
        let request = RunRequest {
            environment: environment.clone(),
            execution_time: times.execution_time,
            ..RunRequest::default()
        };
        conclusion = conclusion.and(session.run(&request).await?);
    }
    if !args.json && conclusion.had_work {
        print_conclusion(&conclusion, false, "");
    }
    Ok(())
}

impl Pace {
    pub async fn restatement(
        &self,
        session: &mut Session,
        environment: &str,
        selectors: &[String],
        times: Times,
    ) -> Result<Restatement> {
        let Pace { max_concurrency, newest_first } = *self;
        let options =
            JobOptions { max_concurrency, newest_first, ..session.job_options("", times.execution_time) };
        session.restatement(environment, selectors, times.range(), options).await
    }
}

impl Args {
    fn request(
        &self,
        session: &Session,
        project: &Project,
        environment: &str,
        times: Times,
    ) -> Result<Request> {
        let settings = &session.config.plan;
        let destructive = &self.allow_destructive_model;
        Ok(Request {
            start: times.start,
            end: times.end,
            effective_from: date(
                "--effective-from",
                &self.effective_from,
                times.execution_time,
                mesh_time::parse_time,
            )?,
            select: self.select_model.clone(),
            forward_only: self.forward_only || settings.forward_only,
            skip_backfill: self.skip_backfill,
            include_unmodified: self.include_unmodified || settings.include_unmodified,
            no_auto_categorization: self.no_auto_categorization,
            allow_destructive: if destructive.is_empty() {
                Default::default()
            } else {
                project.select(destructive)?
            },
            ..Request::at(environment, times.execution_time)
        })
    }

    /// `None` if the plan was only shown.
    async fn change(
        &self,
        session: &mut Session,
        project: &Project,
        mut request: Request,
    ) -> Result<Option<Conclusion>> {
        let mut plan = session.plan(project, &request).await?;
        if plan.changes.iter().any(|change| change.needs_category) && !self.no_prompts && !self.json {
            request.categories = ask_categories(&plan)?;
            plan = session.plan(project, &request).await?;
        }
        if request.effective_from.is_some() && !plan.changes.iter().any(|change| change.alters) {
            return Err(Error::Usage(
                "--effective-from needs a forward-only change\n  hint: add --forward-only".into(),
            ));
        }
        let (digest, outline) = (plan.digest(), session.check(&mut plan).await?);
        let explanations = if self.explain { session.explain(&plan).await? } else { Vec::new() };
        if self.json {
            print_json(&show::plan_json(&plan, &outline, &explanations));
        } else {
            print_changes(&plan, !self.no_diff && !session.config.plan.no_diff);
            show::print_work(&outline, &plan.warnings, &explanations);
        }
        if outline.is_empty {
            return Ok(Some(Conclusion::default()));
        }
        let question = if outline.batches > 0 { "Apply - Backfill Tables" } else { "Apply - Virtual Update" };
        if !self.goes_ahead(session, question, Shown::Changes { request, digest }) {
            return Ok(None);
        }
        session.apply(&plan).await.map(Some)
    }

    async fn restate(
        &self,
        session: &mut Session,
        project: &Project,
        environment: &str,
        times: Times,
    ) -> Result<Option<Conclusion>> {
        let request = self.pace.restatement(session, environment, &self.restate_model, times).await?;
        let (outline, mut warnings) = session.outline_restatement(&request)?;
        if !session.plan(project, &Request::at(environment, times.execution_time)).await?.changes.is_empty() {
            warnings.push(format!("the files differ from '{environment}'; a restatement runs what is deployed, so plan them first if it needs them"));
        }
        let explanations =
            if self.explain { session.explain_restatement(&request).await? } else { Vec::new() };
        if self.json {
            print_json(
                &json!({ "environment": environment, "restate": request.models, "work": outline, "warnings": warnings, "explain": explanations }),
            );
        } else {
            print(format!("Restatement in '{environment}'"));
            show::print_work(&outline, &warnings, &explanations);
        }
        if !self.goes_ahead(session, "Apply - Backfill Tables", Shown::Restatement(request.clone())) {
            return Ok(None);
        }
        let job = session.start_restatement(&request).await?;
        session.finish_job(job, None).await.map(Some)
    }

    fn goes_ahead(&self, session: &Session, question: &str, shown: Shown) -> bool {
        let agreed = !self.explain
            && (self.auto_apply || session.config.plan.auto_apply || !self.json && confirm(question));
        if !agreed {
            shown.keep(session);
            eprintln!("Nothing was applied. `mesh apply` applies this plan.");
        }
        agreed
    }
}

fn ask_categories(plan: &Plan) -> Result<std::collections::BTreeMap<String, Change>> {
    let ask_one = |change: &mesh_coordinator::plan::ModelChange| {
        let model = &change.model;
        print(format!("Directly modified: {model}\n{}", show::coloured(&change.diff().unwrap_or_default())));
        print(format!(
            "[1] [Breaking] Backfill {model} and all that reads it\n[2] [Non-breaking] Backfill {model} alone"
        ));
        loop {
            match ask("Category [1/2]:").as_deref() {
                Some("1") => break Ok((model.clone(), Change::Breaking)),
                Some("2") => break Ok((model.clone(), Change::NonBreaking)),
                Some(_) => {}
                None => {
                    break Err(Error::Usage(format!(
                        "the change to {model} needs a category, and the input has ended"
                    )));
                }
            }
        }
    };
    plan.changes.iter().filter(|change| change.needs_category).map(ask_one).collect()
}
