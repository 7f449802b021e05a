use std::collections::{BTreeMap, BTreeSet};

use mesh_coordinator::Result;
use mesh_project::{ColumnId, Direction, Hop, Lineage, Project};
use serde::Serialize;

use crate::context::Context;
use crate::output::{cell, print, print_json, printable};

/// Deeper steps are listed, but indented no further.
const MOST_INDENTS: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// A model, or with --downstream also a table that models read
    model: String,
    /// With none, every column
    column: Option<String>,
    /// Follow the column to all that is computed from it
    #[arg(long)]
    downstream: bool,
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Trace {
    model: String,
    column: String,
    /// The columns that it originates in.
    sources: Vec<ColumnId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    downstream: Option<Vec<ColumnId>>,
    /// Where the answer may be incomplete or too wide, and why.
    unknown: BTreeSet<String>,
    path: Vec<Hop>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let project = Project::load(&context.config()?)?;
    let lineage = Lineage::new(&project.models);
    let table = match project.find(&args.model) {
        Ok(model) => model.key(),
        Err(_) if lineage.knows(&args.model.to_lowercase()) => args.model.to_lowercase(),
        Err(error) => return Err(error.into()),
    };
    let trace = |column: &String| -> Result<Trace> {
        let id = lineage.find(&table, column)?;
        let upstream = lineage.trace(&id, Direction::Upstream);
        let sources = lineage.sources(&upstream);
        let path = if args.downstream { lineage.trace(&id, Direction::Downstream) } else { upstream };
        Ok(Trace {
            downstream: args.downstream.then(|| path[1..].iter().map(Hop::id).collect()),
            unknown: path
                .iter()
                .flat_map(|hop| hop.doubts.iter().map(|doubt| format!("{}: {doubt}", hop.id())))
                .collect(),
            model: id.table,
            column: id.column,
            sources,
            path,
        })
    };
    let columns = args.column.clone().map_or_else(|| lineage.columns(&table), |column| vec![column]);
    let traces = columns.iter().map(trace).collect::<Result<Vec<_>>>()?;
    match (args.json, args.column) {
        (true, Some(_)) => print_json(&traces[0]),
        (true, None) => {
            let sources: BTreeSet<_> = traces.iter().flat_map(|trace| &trace.sources).collect();
            print_json(&serde_json::json!({"model": table, "sources": sources, "columns": traces}));
        }
        (false, _) => print(printable(&traces.iter().map(tree).collect::<Vec<_>>().join("\n\n"))),
    }
    Ok(())
}

/// A column that is reached a second time is named, and not followed again.
fn tree(trace: &Trace) -> String {
    let mut unseen: BTreeMap<ColumnId, &Hop> = trace.path.iter().map(|hop| (hop.id(), hop)).collect();
    let mut pending = vec![(trace.path[0].id(), String::new(), String::new())];
    let mut lines = Vec::new();
    while let Some((id, branch, indent)) = pending.pop() {
        let Some(hop) = unseen.remove(&id) else {
            lines.push(format!("{branch}{id} (see above)"));
            continue;
        };
        let expression = hop
            .expression
            .as_ref()
            .map(|sql| format!(" = {}", cell(&sql.split_whitespace().collect::<Vec<_>>().join(" "))));
        lines.push(format!("{branch}{id}{}", expression.unwrap_or_default()));
        lines.extend(hop.doubts.iter().map(|doubt| format!("{indent}? cannot tell: {doubt}")));
        for (at, next) in hop.next.iter().enumerate().rev() {
            let (fork, below) =
                if at + 1 == hop.next.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            let below = if indent.chars().count() < 3 * MOST_INDENTS { below } else { "" };
            pending.push((next.clone(), format!("{indent}{fork}"), format!("{indent}{below}")));
        }
    }
    lines.join("\n")
}
