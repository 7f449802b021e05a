use mesh_coordinator::{Conclusion, Result};

use super::pause::Subject;
use crate::context::Context;
use crate::output::print_conclusion;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,
    /// Only lift the pause, and leave the work to the next run
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut session = context.session()?;
    let selection = args.subject.selection(&mut session).await?;
    let conclusion = match args.no_wait {
        true => session.unpause(&selection).await.map(|_| Conclusion::default())?,
        false => session.resume(&selection).await?,
    };
    print_conclusion(
        &conclusion,
        args.subject.json,
        if args.no_wait { "Resumed." } else { "Resumed; nothing is owed." },
    );
    Ok(())
}
