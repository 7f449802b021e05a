use mesh_coordinator::Result;
use mesh_coordinator::report::environments;

use crate::context::Context;
use crate::output::{print, print_json, table};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let environments = environments(context.session()?.refresh().await?);
    let rows = environments.iter().map(|environment| {
        let changes = [
            (environment.added.len(), "added"),
            (environment.modified.len(), "modified"),
            (environment.removed.len(), "removed"),
        ];
        let changes: Vec<String> =
            changes.iter().filter(|(n, _)| *n > 0).map(|(n, how)| format!("{n} {how}")).collect();
        let expires = environment.expires_at.map_or("never".into(), |at| at.to_string());
        vec![
            environment.name.clone(),
            environment.models.to_string(),
            environment.updated_at.to_string(),
            expires,
            if environment.unfinished { "its first plan is unfinished".into() } else { changes.join(", ") },
        ]
    });
    match (args.json, environments.is_empty()) {
        (true, _) => print_json(&environments),
        (false, true) => print("No environment exists yet; `mesh plan` creates prod."),
        (false, false) => {
            print(table(&["environment", "models", "updated", "expires", "against prod"], rows))
        }
    }
    Ok(())
}
