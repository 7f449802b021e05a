//! The web page. `views` and `actions` answer it by calling what the commands call, `guard` decides
//! who may ask, and `page/` is the page itself: plain modules, with no build step.

mod actions;
mod assets;
mod graph;
mod guard;
mod views;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use mesh_connection::Secret;
use mesh_coordinator::{Error, Result, Session};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, MutexGuard};

pub use self::assets::standalone_page;
pub use self::graph::{GraphNode, SOURCE, graph_nodes};
use crate::context::Context;

struct App {
    context: Context,
    default_environment: String,
    /// Reads state and makes quick changes to it. Work that takes time gets a session of its own.
    session: Mutex<Session>,
    graphs: graph::Cache,
    background: actions::Background,
}

impl App {
    /// The session, caught up with the state.
    async fn session(&self) -> Result<MutexGuard<'_, Session>> {
        let mut session = self.session.lock().await;
        session.refresh().await?;
        Ok(session)
    }
}

type Shared = axum::extract::State<Arc<App>>;
type Answer = Result<axum::Json<serde_json::Value>, Refusal>;

/// An error as the page gets it: a status, and the text that a command would print.
struct Refusal(Error);

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Refusal(error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self.0 {
            Error::Usage(_) | Error::Outdated(_) => StatusCode::BAD_REQUEST,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, self.0.to_string()).into_response()
    }
}

/// Serves until the session is told to stop, and the work that the page started has stopped too.
pub async fn serve(
    listener: TcpListener,
    context: &Context,
    session: Session,
    default_environment: String,
    token: Option<Secret>,
) -> Result<()> {
    let stop = session.stop().clone();
    let background = actions::Background::new(context, &session);
    let app = Arc::new(App {
        context: context.clone(),
        default_environment,
        session: Mutex::new(session),
        graphs: Default::default(),
        background,
    });
    let api = Router::new()
        .route("/summary", get(views::summary))
        .route("/graph", get(graph::graph))
        .route("/model", get(graph::model))
        .route("/lineage", get(graph::lineage))
        .route("/diff", get(graph::diff))
        .route("/board", get(views::board))
        .route("/batch", get(views::batch))
        .route("/batches", get(views::batches))
        .route("/jobs", get(views::jobs))
        .route("/workers", get(views::workers))
        .route("/environments", get(views::environments))
        .route("/retry", post(actions::retry))
        .route("/pause", post(actions::pause))
        .route("/resume", post(actions::resume))
        .route("/cancel", post(actions::cancel))
        .route("/restate/preview", post(actions::preview))
        .route("/restate", post(actions::restate));
    let router = Router::new()
        .nest("/api", api)
        .fallback(get(assets::serve))
        .layer(middleware::from_fn_with_state(token, guard::check))
        .route("/healthz", get(async || "ok"))
        .with_state(app.clone());
    tokio::spawn(graph::prepare(app.clone()));
    tokio::select! {
        served = axum::serve(listener, router) => served.map_err(|error| Error::Failed(error.to_string())),
        () = stop.now.cancelled() => {
            app.background.finish().await;
            Err(Error::Interrupted)
        }
    }
}
