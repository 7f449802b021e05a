//! Quick batches of one table that share a transaction. Each keeps its own statements.

use mesh_proto::{Statement, Step};
use mesh_time::Range;

use crate::audit::{self, Audited};
use crate::{Batch, Result, Target, write};

/// Whether the step of a batch can share its transaction: it replaces its range and does no more.
pub(crate) fn can_join(target: &Target, batch: &Batch, step: &Step) -> bool {
    let is_own = |statement: &Statement| matches!(statement, Statement::Execute(_) | Statement::Check { .. });
    batch.rendered.kind.time_column().is_some()
        && !target.model.reads_itself
        && step.repeatable
        && step.session.is_empty()
        && step.statements.iter().all(is_own)
}

#[derive(Default)]
pub struct Convoy {
    writes: Vec<Step>,
    audited: Vec<Audited>,
}

impl Convoy {
    pub fn add(&mut self, target: &Target, batch: &Batch) -> Result<()> {
        let script = write(target, &Batch { audits: &|_| Ok(Vec::new()), ..*batch })?;
        if !script.can_join_convoy {
            return Err(target.error("the batch cannot share a transaction", "it runs alone instead"));
        }
        self.writes.extend(script.steps);
        if !target.model.audits.is_empty() {
            let this = audit::stored(target, &target.sql(), batch.range)?;
            self.audited.push(Audited { range: batch.range, audits: (batch.audits)(&this)? });
        }
        Ok(())
    }

    /// Each batch's write, and the statements that [screen](audit::screen) them all.
    pub fn finish(self, target: &Target) -> Result<(Vec<Step>, Vec<Statement>)> {
        if self.audited.is_empty() {
            return Ok((self.writes, Vec::new()));
        }
        let ranges: Vec<Range> = self.audited.iter().map(|batch| batch.range).collect();
        let rows = format!("({})", audit::rows_within(target, &ranges)?);
        let audits = audit::screen(target, &self.audited.iter().collect::<Vec<_>>())?;
        Ok((self.writes, audit::check_batches(target, &rows, &ranges, &audits)?))
    }
}
