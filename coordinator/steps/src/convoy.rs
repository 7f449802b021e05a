//! Quick batches of one table that share a transaction. Each keeps its own statements.

use mesh_project::RenderedAudit;
use mesh_proto::{Statement, Step};
use mesh_time::Range;

use crate::audit::{self, shares_scan};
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
    audited: Vec<(Range, Vec<RenderedAudit>)>,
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
            self.audited.push((batch.range, (batch.audits)(&this)?));
        }
        Ok(())
    }

    /// Each batch's write, and the statements that audit them all. These only tell whether any audit
    /// finds a row, which is far quicker to plan than each batch's counts. So every finding blocks.
    pub fn finish(self, target: &Target) -> Result<(Vec<Step>, Vec<Statement>)> {
        let Some((_, first)) = self.audited.first() else { return Ok((self.writes, Vec::new())) };
        let same =
            |a: &RenderedAudit, b: &RenderedAudit| a.row_condition == b.row_condition && a.ranks == b.ranks;
        // A condition that all batches have is counted once, over all their rows.
        let in_all = |audit: &&RenderedAudit| {
            shares_scan(target, audit)
                && self.audited.iter().all(|(_, own)| own.iter().any(|other| same(audit, other)))
        };
        let common: Vec<RenderedAudit> = first.iter().filter(in_all).cloned().collect();
        let mut audits = common.clone();
        for (range, own) in &self.audited {
            for audit in own.iter().filter(|audit| !common.iter().any(|other| same(audit, other))) {
                audits.push(audit::within(target, *range, audit.clone())?);
            }
        }
        audits.iter_mut().for_each(|audit| audit.blocking = true);
        let ranges: Vec<Range> = self.audited.iter().map(|(range, _)| *range).collect();
        let rows = format!("({})", audit::rows_within(target, &ranges)?);
        Ok((self.writes, audit::check_batches(target, &rows, &ranges, &audits)?))
    }
}
