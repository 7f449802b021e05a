use mesh_coordinator::Result;
use mesh_state::Verdict;

use crate::context::Context;
use crate::output::print_conclusion;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("verdict").required(true))]
pub struct Args {
    /// The batch, as `mesh status` lists it
    id: u64,
    /// The step took effect: go on after it
    #[arg(long, group = "verdict")]
    committed: bool,
    /// It did not: run it again
    #[arg(long, group = "verdict")]
    not_committed: bool,
    /// Run the whole batch again, the steps that cannot be repeated too
    #[arg(long, group = "verdict")]
    start_over: bool,
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let verdict = match (args.committed, args.not_committed) {
        (true, _) => Verdict::Committed,
        (_, true) => Verdict::NotCommitted,
        _ => Verdict::StartOver,
    };
    print_conclusion(&context.session()?.resolve(args.id, verdict).await?, args.json, "Resolved.");
    Ok(())
}
