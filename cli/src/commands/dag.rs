use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use mesh_coordinator::{Error, Result};
use mesh_project::Project;

use crate::context::Context;
use crate::output::print;
use crate::ui::{self, GraphNode};

#[derive(clap::Args)]
pub struct Args {
    /// One self-contained page, or Graphviz if it ends in .gv or .dot. With none: dag.gv, and
    /// dag.svg where Graphviz is installed
    file: Option<PathBuf>,
    /// Only these models, and the tables that they read
    #[arg(long, value_name = "SELECTOR")]
    select_model: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let project = Project::load(&context.config()?)?;
    let selected =
        if args.select_model.is_empty() { None } else { Some(project.select(&args.select_model)?) };
    let nodes = ui::graph_nodes(&project, selected.as_ref());
    let file = args.file.as_deref().unwrap_or(Path::new("dag.gv"));
    let is_graphviz = file.extension().is_some_and(|extension| extension == "gv" || extension == "dot");
    let text = if is_graphviz { graphviz(&nodes) } else { ui::standalone_page(&nodes) };
    std::fs::write(file, text)
        .map_err(|error| Error::Usage(format!("cannot write {}: {error}", file.display())))?;
    print(format!("Wrote {}", file.display()));
    if args.file.is_some() {
        return Ok(());
    }
    match Command::new("dot").args(["-Tsvg", "-o", "dag.svg", "dag.gv"]).status() {
        Ok(status) if status.success() => print("Wrote dag.svg"),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            print("For a picture, install Graphviz, or run `mesh dag dag.html`.")
        }
        _ => {
            return Err(Error::Failed(
                "Graphviz could not draw dag.gv\n  hint: `mesh dag dag.html` does not need it".into(),
            ));
        }
    }
    Ok(())
}

fn graphviz(nodes: &[GraphNode]) -> String {
    let quoted = |name: &str| format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\""));
    let mut text =
        "digraph models {\n  rankdir=LR;\n  node [shape=box, style=rounded, fontname=Helvetica];\n"
            .to_owned();
    for node in nodes {
        let style = if node.kind == ui::SOURCE { " [style=\"rounded,dashed\"]" } else { "" };
        text += &format!("  {}{style};\n", quoted(&node.name));
        text.extend(
            node.parents.iter().map(|parent| format!("  {} -> {};\n", quoted(parent), quoted(&node.name))),
        );
    }
    text + "}\n"
}
