use std::collections::BTreeSet;

use mesh_coordinator::{Error, Result};

use crate::context::Context;
use crate::output::{cell, print, print_json, table};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut session = context.session()?;
    let mut names = context.workers.clone();
    if names.is_empty() {
        let dialled = session
            .refresh()
            .await?
            .coordinators
            .values()
            .flat_map(|coordinator| coordinator.workers.clone());
        names = dialled.collect::<BTreeSet<_>>().into_iter().collect();
    }
    let workers = context.dial(&session.config, &names)?.survey().await;
    let rows = workers.iter().map(|worker| match &worker.info {
        Some(info) => {
            let state = if info.draining { "draining" } else { "up" };
            vec![
                worker.address.clone(),
                state.into(),
                format!("{} of {}", info.running, info.capacity),
                cell(&info.version),
                cell(&info.engine),
            ]
        }
        None => vec![
            worker.address.clone(),
            "down".into(),
            String::new(),
            String::new(),
            cell(worker.error.as_deref().unwrap_or_default()),
        ],
    });
    if args.json {
        print_json(&workers)
    } else {
        print(table(&["worker", "state", "running", "version", "detail"], rows))
    }
    match workers.iter().any(|worker| worker.info.is_some()) {
        true => Ok(()),
        false => Err(Error::Unreachable("no worker answers".into())),
    }
}
