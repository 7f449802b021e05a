//! What the page can do. Each action changes the state at once, as its command does, and answers.
//! The work that follows is done in the background, by this process as a coordinator.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, PoisonError};

use axum::Json;
use axum::extract::State;
use mesh_coordinator::dispatch::Stop;
use mesh_coordinator::{Error, Result, Session};
use mesh_project::Config;
use mesh_state::{BatchId, JobId, Restatement, Selection, TableId};
use mesh_time::{Millis, Range};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;
use tokio_util::task::TaskTracker;

use super::{Answer, App, Shared};
use crate::context::Context;

const MOST_NOTICES: usize = 20;

type Work = Vec<(JobId, Option<BTreeSet<TableId>>)>;

pub struct Background {
    config: Arc<Config>,
    stop: Stop,
    tasks: TaskTracker,
    /// How many tasks use the context's embedded worker. The last one closes it, since a DuckDB
    /// file that stayed open would lock every command out.
    context: Mutex<(usize, Context)>,
    notices: std::sync::Mutex<VecDeque<Notice>>,
}

/// Why work that the page started has stopped short.
#[derive(Clone, Serialize)]
pub struct Notice {
    id: u64,
    text: String,
}

impl Background {
    pub fn new(context: &Context, session: &Session) -> Background {
        let (config, stop, context) =
            (session.config.clone(), session.stop().clone(), Mutex::new((0, context.detached())));
        Background { config, stop, tasks: TaskTracker::new(), context, notices: Default::default() }
    }

    pub fn notices(&self) -> VecDeque<Notice> {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub async fn finish(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn work(&self, jobs: Work) {
        let context = {
            let mut shared = self.context.lock().await;
            shared.0 += 1;
            shared.1.clone()
        };
        if let Err(error) = self.see_through(&context, jobs).await {
            tracing::warn!("{error}");
            let mut notices = self.notices.lock().unwrap_or_else(PoisonError::into_inner);
            let id = notices.back().map_or(1, |last| last.id + 1);
            notices.push_back(Notice { id, text: error.to_string() });
            let surplus = notices.len().saturating_sub(MOST_NOTICES);
            notices.drain(..surplus);
        }
        let mut shared = self.context.lock().await;
        shared.0 -= 1;
        if shared.0 == 0 {
            context.close().await;
            shared.1 = context.detached();
        }
    }

    async fn see_through(&self, context: &Context, jobs: Work) -> Result<()> {
        let workers = context.dial(&self.config, &context.workers)?;
        let mut session = context.open(self.config.clone(), workers, Arc::new(|_| {}), self.stop.clone())?;
        session.refresh().await?;
        session.finish_jobs(jobs).await.map(drop)
    }
}

fn start(app: &Arc<App>, jobs: Work) {
    let shared = app.clone();
    app.background.tasks.spawn(async move { shared.background.work(jobs).await });
}

fn done(message: String) -> Answer {
    Ok(Json(json!({ "message": message })))
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Batch(BatchId),
    Job(JobId),
}

#[derive(Deserialize)]
pub struct OfJob {
    job: JobId,
}

pub async fn retry(State(app): Shared, Json(subject): Json<Subject>) -> Answer {
    let (selection, what) = match subject {
        Subject::Batch(id) => (Selection::Batch(id), format!("Batch {id} runs")),
        Subject::Job(id) => (Selection::Job(id), format!("The failed batches of job {id} run")),
    };
    let jobs = app.session().await?.requeue(&selection).await?;
    if jobs.is_empty() {
        return Err(Error::Usage("Nothing there can be retried.".into()).into());
    }
    start(&app, jobs.into_iter().map(|(job, tables)| (job, Some(tables))).collect());
    done(format!("{what} again."))
}

pub async fn pause(State(app): Shared, Json(OfJob { job }): Json<OfJob>) -> Answer {
    app.session().await?.pause(&Selection::Job(job)).await?;
    done(format!("Job {job} is paused. Its running batches finish."))
}

pub async fn resume(State(app): Shared, Json(OfJob { job }): Json<OfJob>) -> Answer {
    let unattended = app.session().await?.unpause(&Selection::Job(job)).await?;
    start(&app, unattended.into_iter().map(|job| (job, None)).collect());
    done(format!("Job {job} goes on."))
}

pub async fn cancel(State(app): Shared, Json(OfJob { job }): Json<OfJob>) -> Answer {
    let (_, remainders) = app.session().await?.cancel(&Selection::Job(job)).await?;
    let rest =
        remainders.iter().map(|job| format!(" Children still owe the ranges that it rewrote, as job {job}."));
    done(format!("Job {job} is cancelled.{}", rest.collect::<String>()))
}

#[derive(Deserialize)]
pub struct Chosen {
    env: String,
    model: String,
    start: Millis,
    end: Millis,
}

impl Chosen {
    async fn restatement(self, session: &mut Session) -> Result<Restatement> {
        let range = Range::new(self.start, self.end).intersect(Range::ALL);
        if range.is_empty() {
            return Err(Error::Usage("the range does not start before it ends".into()));
        }
        let options = session.job_options("", mesh_time::now());
        session.restatement(&self.env, &[self.model], range, options).await
    }
}

pub async fn preview(State(app): Shared, Json(chosen): Json<Chosen>) -> Answer {
    let mut session = app.session().await?;
    let request = chosen.restatement(&mut session).await?;
    let (outline, warnings) = session.outline_restatement(&request)?;
    let mut answer = json!(outline);
    answer["warnings"] = json!(warnings);
    Ok(Json(answer))
}

pub async fn restate(State(app): Shared, Json(chosen): Json<Chosen>) -> Answer {
    let mut session = app.session().await?;
    let request = chosen.restatement(&mut session).await?;
    let job = session.start_restatement(&request).await?;
    start(&app, vec![(job, None)]);
    done(format!("The restatement has started, as job {job}."))
}
