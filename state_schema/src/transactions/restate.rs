//! Computing loaded ranges again.

use std::collections::{BTreeMap, BTreeSet};

use mesh_time::{Millis, Range, RangeSet, Window};

use super::Ticks;
use super::follow::end_of;
use crate::{Class, Error, Graph, JobId, JobKind, JobOptions, Ledger, PROD, Result, TableId};

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Restatement {
    pub environment: String,
    pub models: BTreeSet<String>,
    /// For a model that is restated because it reads a source table, its window on that.
    pub windows: BTreeMap<String, Window>,
    pub range: Range,
    pub options: JobOptions,
}

impl Restatement {
    fn range_of(&self, model: &str) -> Range {
        self.windows.get(model).map_or(self.range, |window| window.readers(self.range))
    }
}

impl Ledger {
    /// Makes the range owed in each model and in all that was computed from it. In prod that
    /// includes the models' tables in other environments. In dev, prod's tables are left alone.
    pub fn restate(&mut self, request: &Restatement) -> Result<JobId> {
        let in_prod = request.environment == PROD;
        let environment = self.require_environment(&request.environment)?;
        let graph = Graph::new(self, &request.environment, &environment.release);
        let mut asked = BTreeMap::new();
        for model in &request.models {
            let version = self.version_in(graph.release(), model);
            let Some((table, version)) = version.and_then(|version| Some((version.table?, version))) else {
                continue;
            };
            if version.schedule.disable_restatement && in_prod {
                return Err(Error::Refused(format!(
                    "{model} cannot be restated: its history would be lost\n  hint: set `disable_restatement false` in its kind, and plan"
                )));
            }
            if !in_prod && self.is_in_prod(table) {
                return Err(Error::Refused(format!(
                    "{model} in {} is prod's own table\n  hint: restate it in prod, which reaches every environment",
                    request.environment
                )));
            }
            asked.insert(table, RangeSet::from(request.range_of(model)));
        }
        if in_prod {
            let others = self.tables.iter().filter(|(_, table)| request.models.contains(&table.model));
            asked.extend(others.map(|(id, table)| (*id, request.range_of(&table.model).into())));
        }
        let job = self.start_job(JobKind::Restatement, &request.environment, request.options.clone());
        // A new table that is not filled yet has got as far as the one that it replaces.
        let reached =
            |table: &TableId| end_of(&self.progress(*table).touched.union(&self.tables[table].inherited));
        let reached: BTreeMap<TableId, Millis> = asked.keys().map(|table| (*table, reached(table))).collect();
        self.redo(job, asked);
        // What is missing or failed in the range is asked for too.
        let mut ticks = Ticks::at(request.options.execution_time);
        for table in &graph.order {
            let (version, progress) = (&graph.nodes[table].version, self.progress(*table));
            let own = self.has_table(graph.release(), *table);
            if own && request.models.contains(&version.model) && version.schedule.class == Class::TimeRange {
                let range = version.schedule.unit.outward(request.range);
                let start = version.schedule.unit.floor(version.schedule.start);
                // A table that was taken over or restored counts as touched for all time.
                let due = ticks.bound(&version.schedule, false).max(end_of(&progress.loaded));
                let reached = Range::new(start, version.schedule.unit.floor(reached[table].min(due)));
                let gaps = RangeSet::from(range.intersect(reached)).minus(&progress.done);
                self.fill(job, *table, &graph.nodes[table], &gaps);
            }
        }
        if !self.is_owed(job) {
            return Err(Error::Refused(format!(
                "nothing is loaded in {} to restate\n  hint: `mesh status` shows what each model holds",
                request.range
            )));
        }
        Ok(job)
    }

    pub fn require_environment(&self, name: &str) -> Result<&std::sync::Arc<crate::Environment>> {
        let missing = || {
            Error::Refused(format!(
                "environment '{name}' does not exist\n  hint: `mesh plan {name}` creates it"
            ))
        };
        self.environment(name).ok_or_else(missing)
    }
}
