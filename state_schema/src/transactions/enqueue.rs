//! Which intervals are due, and making them owed.

use std::collections::{BTreeMap, BTreeSet};

use mesh_time::{Cron, Millis, Range, RangeSet, Window, parse_end};

use crate::{Class, Graph, JobId, JobKind, JobOptions, Ledger, Node, Schedule, TableId, Work};

/// What a `run` asks for.
#[derive(Clone, Debug, Default)]
pub struct Due {
    pub options: JobOptions,
    pub start: Option<Millis>,
    pub end: Option<Millis>,
    pub ignore_cron: bool,
    /// Ranges whose signals say "not yet".
    pub withheld: BTreeMap<TableId, RangeSet>,
}

/// The last tick of each cron, worked out once however many models share it.
pub struct Ticks {
    time: Millis,
    known: BTreeMap<Cron, Millis>,
}

impl Ticks {
    pub fn at(time: Millis) -> Self {
        Self { time, known: BTreeMap::new() }
    }

    /// Where a model's intervals end at this time.
    pub fn bound(&mut self, schedule: &Schedule, ignore_cron: bool) -> Millis {
        let tick = if ignore_cron { self.time } else { self.last(&schedule.cron) };
        let bound = if schedule.allow_partials { tick } else { schedule.unit.floor(tick) };
        self.cap(schedule, bound)
    }

    /// `bound`, or the model's own `end` where that is earlier.
    pub(crate) fn cap(&self, schedule: &Schedule, bound: Millis) -> Millis {
        let end = schedule.end.as_ref().and_then(|end| parse_end(end, self.time).ok());
        end.map_or(bound, |end| bound.min(schedule.unit.ceil(end)))
    }

    fn last(&mut self, cron: &Cron) -> Millis {
        if !self.known.contains_key(cron) {
            self.known.insert(cron.clone(), cron.last_tick(self.time));
        }
        self.known[cron]
    }
}

impl Ledger {
    /// Makes all that is due owed, and returns the jobs that a `run` must see finished: its own,
    /// and those of overlapping runs that already owe part of it.
    pub fn enqueue(&mut self, graph: &Graph, due: &Due) -> BTreeSet<JobId> {
        let mut ticks = Ticks::at(due.options.execution_time);
        let (mut own, mut jobs) = (None, BTreeSet::new());
        let mut withheld = due.withheld.clone();
        for table in &graph.order {
            let node = &graph.nodes[table];
            let wanted = self.wanted_by_run(graph, *table, due, &mut ticks);
            let wanted = self.ready(*table, node, wanted, &mut withheld);
            jobs.extend(self.jobs_loading(*table, &wanted));
            let missing = self.missing(*table, &node.version.schedule, &wanted);
            if !missing.is_empty() {
                let job = *own.get_or_insert_with(|| {
                    self.start_job(JobKind::Run, &graph.environment, due.options.clone())
                });
                self.fill(job, *table, node, &missing);
            }
        }
        jobs.extend(own);
        jobs.extend(self.auto_restate(graph, due, &mut ticks));
        jobs
    }

    /// `wanted`, less what signals hold back of the table or of its ancestors, which `withheld` passes on.
    pub(crate) fn ready(
        &self,
        table: TableId,
        node: &Node,
        wanted: Range,
        withheld: &mut BTreeMap<TableId, RangeSet>,
    ) -> RangeSet {
        let (schedule, mut held) = (&node.version.schedule, withheld.remove(&table).unwrap_or_default());
        for read in &node.version.reads {
            let ranges = withheld.get(&read.table).into_iter().flat_map(RangeSet::iter);
            held.extend(ranges.map(|range| read.window.unwrap_or(Window::SAME).readers(range)));
        }
        let mut wanted = RangeSet::from(wanted).minus(&held.map(|range| schedule.unit.outward(range)));
        if let Some(first) = held.minus(&self.progress(table).done).hull().filter(|_| schedule.is_ordered()) {
            wanted.remove(Range::new(first.start, Range::ALL.end));
        }
        withheld.extend((!held.is_empty()).then_some((table, held)));
        wanted
    }

    /// The range that a table should hold after a `run`.
    pub fn wanted_by_run(&self, graph: &Graph, table: TableId, due: &Due, ticks: &mut Ticks) -> Range {
        let node = &graph.nodes[&table];
        let schedule = &node.version.schedule;
        let from = due.start.max(graph.release().start.filter(|_| !self.is_in_prod(table)));
        let end = ticks
            .bound(schedule, due.ignore_cron)
            .min(due.end.map_or(Range::ALL.end, |end| schedule.unit.ceil(end)));
        self.wanted(table, schedule, from, self.arrived(graph, &node.version, end))
    }

    pub(crate) fn wanted(
        &self,
        table: TableId,
        schedule: &Schedule,
        from: Option<Millis>,
        end: Millis,
    ) -> Range {
        let range = Range::new(schedule.unit.floor(schedule.start.max(from.unwrap_or(schedule.start))), end);
        match schedule.class {
            Class::Once => Range::ALL,
            // It has no history to be short of, and must never be published empty.
            Class::Whole if range.is_empty() && self.progress(table).done.is_empty() => {
                let end = schedule.unit.floor(end);
                Range::new(schedule.unit.add(end, -1), end)
            }
            // It can skip nothing, and earlier rows cannot be put under a history that may not be rebuilt.
            Class::Sequential if let Some(first) = self.progress(table).begun_at(schedule) => Range::new(
                if self.keeps_history(table, schedule) { first } else { first.min(range.start) },
                end,
            ),
            _ => range,
        }
    }

    /// What of `wanted` is neither done nor owed, with the lookback that its new part brings.
    pub fn missing(&self, table: TableId, schedule: &Schedule, wanted: &RangeSet) -> RangeSet {
        let progress = self.progress(table);
        let Some(hull) = wanted.hull().filter(|_| !wanted.iter().all(|range| progress.done.covers(range)))
        else {
            return RangeSet::new();
        };
        let missing = wanted.minus(&progress.done).minus(&progress.outstanding());
        let mut missing = missing.map(|range| schedule.unit.outward(range).intersect(hull));
        let new = missing.minus(&progress.loaded);
        if schedule.lookback > 0
            && !new.is_empty()
            && matches!(schedule.class, Class::TimeRange | Class::Sequential)
        {
            let back = |time| schedule.unit.add(time, -i64::from(schedule.lookback));
            let successors = new.iter().chain([Range::new(schedule.unit.ceil(hull.end), Range::ALL.end)]);
            let lookback: RangeSet = successors
                .map(|range| Range::new(back(range.start), back(schedule.unit.ceil(range.end))))
                .collect();
            let failed: RangeSet =
                progress.loads().filter(|batch| batch.attempt().is_none()).map(|b| b.range).collect();
            missing.extend(lookback.intersect(wanted).minus(&failed).iter());
        }
        missing
    }

    /// Owes missing ranges, with all that the table's kind must compute again because of them.
    pub(crate) fn fill(&mut self, job: JobId, table: TableId, node: &Node, missing: &RangeSet) {
        let (schedule, progress) = (&node.version.schedule, self.progress(table));
        let first = missing.hull().map_or(Range::ALL.end, |hull| hull.start);
        let mut ranges = missing.clone();
        let before_history = progress.done.hull().is_some_and(|done| first < done.start);
        if schedule.class == Class::Sequential && before_history {
            ranges.extend(progress.done.iter());
            self.progress_mut(table).dissolve(|_| true);
            self.reset(table, job);
        } else if schedule.class == Class::TimeRange && schedule.reads_itself {
            ranges.extend(progress.done.within(Range::new(first, Range::ALL.end)).iter());
        }
        self.owe_chore(job, table, node);
        self.owe(job, table, &ranges);
    }

    pub(crate) fn owe_chore(&mut self, job: JobId, table: TableId, node: &Node) {
        if let Some(chore) = self.chore(table, node).filter(|_| !self.progress(table).owes(job)) {
            self.progress_mut(table).debt_mut(job).chore = Some(chore);
        }
    }

    /// What a table needs before any more rows are loaded. Only prod's version alters one.
    pub(crate) fn chore(&self, table: TableId, node: &Node) -> Option<Work> {
        let unshaped =
            self.shapes.get(&table).is_none_or(|shape| node.from_prod && shape.key != node.version.shape);
        if self.progress(table).needs_swap() { Some(Work::Swap) } else { unshaped.then_some(Work::Shape) }
    }

    fn keeps_history(&self, table: TableId, schedule: &Schedule) -> bool {
        let has_history = self.is_in_prod(table) && !self.progress(table).loaded.is_empty();
        has_history && (schedule.disable_restatement || schedule.forward_only)
    }

    /// The jobs that owe a part of `wanted` that was never loaded, and overlapping runs.
    fn jobs_loading(&self, table: TableId, wanted: &RangeSet) -> Vec<JobId> {
        let progress = self.progress(table);
        if !progress.is_busy() {
            return Vec::new();
        }
        let new = wanted.minus(&progress.loaded);
        let debts = progress.debts.iter().flat_map(|debt| debt.owed.iter().map(|range| (debt.job, range)));
        let batches = progress.loads().flat_map(|batch| batch.jobs.iter().map(|job| (*job, batch.range)));
        let is_run = |job| self.jobs.get(&job).is_some_and(|job| job.kind == JobKind::Run);
        debts
            .chain(batches)
            .filter(|(job, range)| is_run(*job) || new.overlaps(*range))
            .map(|(job, _)| job)
            .collect()
    }

    /// Restates the models whose `auto_restatement_cron` has ticked since they last were.
    fn auto_restate(&mut self, graph: &Graph, due: &Due, ticks: &mut Ticks) -> Option<JobId> {
        let mut asked = BTreeMap::new();
        for (table, node) in graph.nodes.iter().filter(|_| graph.environment == crate::PROD) {
            let schedule = &node.version.schedule;
            let Some((cron, intervals)) = &schedule.auto_restatement else { continue };
            let (tick, progress) = (ticks.last(cron), self.progress(*table));
            if progress.auto_restated_at.is_some_and(|last| last < tick) {
                let end = ticks.bound(schedule, due.ignore_cron);
                let start = intervals.map_or(Range::ALL.start, |n| schedule.unit.add(end, -i64::from(n)));
                asked.insert(*table, RangeSet::from(Range::new(start, end)));
            }
            if progress.auto_restated_at < Some(tick) {
                self.progress_mut(*table).auto_restated_at = Some(tick);
            }
        }
        let options = JobOptions { description: "auto_restatement_cron".into(), ..due.options.clone() };
        let job =
            (!asked.is_empty()).then(|| self.start_job(JobKind::Restatement, &graph.environment, options))?;
        self.redo(job, asked);
        Some(job)
    }
}
