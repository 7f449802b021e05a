//! A child follows its parents: owing a range owes what was computed from it.

use std::collections::BTreeMap;

use mesh_time::{Range, RangeSet, Window};

use crate::{Class, JobId, JobKind, Ledger, Schedule, TableId};

/// Why a range is computed again, which decides how far that reaches.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// New rows and lookback reach time-range children only.
    TimeRanges,
    /// A plan also reaches the FULL tables that it will promote: dev may have made them of a sample.
    Planned,
    /// When it adds earlier history, it reaches every table that prod does not use yet.
    Unreleased,
    /// A restatement reaches every kind that allows it.
    AllKinds,
}

impl Ledger {
    fn reach_of(&self, job: JobId) -> Reach {
        match self.jobs.get(&job).map(|job| job.kind) {
            Some(JobKind::Restatement) => Reach::AllKinds,
            Some(JobKind::Plan) => Reach::Planned,
            _ => Reach::TimeRanges,
        }
    }

    /// Makes `ranges` of `table` owed to `job`, and what descendants computed from them.
    pub(crate) fn owe(&mut self, job: JobId, table: TableId, ranges: &RangeSet) {
        let changed = self.news_for_children(table, ranges);
        let earlier = ranges
            .hull()
            .zip(self.progress(table).loaded.hull())
            .is_some_and(|(new, old)| new.start < old.start);
        let reach = Some(self.reach_of(job)).filter(|reach| !earlier || *reach != Reach::Planned);
        self.add_debt(job, table, ranges);
        self.follow(job, changed, reach.unwrap_or(Reach::Unreleased));
    }

    /// Owes again whatever these tables hold in these ranges, and so on down. A table that the
    /// job's environment does not use only stops being done there, and pays when it is next run.
    pub(crate) fn redo(&mut self, job: JobId, ranges: BTreeMap<TableId, RangeSet>) {
        self.follow(job, ranges, self.reach_of(job));
    }

    /// Owes all that any kind of child made of the table.
    pub(crate) fn restate_children(&mut self, job: JobId, table: TableId) {
        self.follow(job, self.news_for_children(table, &self.progress(table).loaded), Reach::AllKinds);
    }

    fn follow(&mut self, job: JobId, mut waiting: BTreeMap<TableId, RangeSet>, reach: Reach) {
        let mut seen: BTreeMap<TableId, RangeSet> = BTreeMap::new();
        while let Some((table, asked)) = waiting.pop_first() {
            let Some(version) = self.version_of(table).cloned() else { continue };
            let seen = seen.entry(table).or_default();
            let ranges = self.computed(table, &version.schedule, &asked, reach).minus(seen);
            seen.extend(ranges.iter());
            // Where it has no rows yet, children that kept theirs are out of date all the same.
            let unloaded = self.disinherit(table, &asked.map(|range| version.schedule.unit.outward(range)));
            for (child, more) in self.news_for_children(table, &ranges.union(&unloaded)) {
                waiting.entry(child).or_default().extend(more.iter());
            }
            if ranges.is_empty() {
                continue;
            }
            let own = self.release_of(job).is_some_and(|release| self.has_table(release, table));
            // Reset first: it widens what is owed, and a failed batch must not run ahead of it.
            if version.schedule.class == Class::Sequential {
                self.progress_mut(table).dissolve(|_| true);
                self.reset(table, if own { job } else { 0 });
            }
            if own { self.add_debt(job, table, &ranges) } else { self.forget(table, &ranges) }
        }
    }

    /// `disable_restatement` guards only prod's history.
    pub(crate) fn refuses_restatement(&self, table: TableId, schedule: &Schedule) -> bool {
        schedule.disable_restatement && self.is_in_prod(table)
    }

    /// What a table must compute again when `asked` of it is out of date.
    fn computed(&self, table: TableId, schedule: &Schedule, asked: &RangeSet, reach: Reach) -> RangeSet {
        let progress = self.progress(table);
        let held = progress.held();
        let asked = asked.map(|range| schedule.unit.outward(range));
        let Some(first) = asked.hull().map(|hull| hull.start) else { return RangeSet::new() };
        match (schedule.class, reach) {
            (_, Reach::AllKinds) if self.refuses_restatement(table, schedule) => RangeSet::new(),
            (Class::TimeRange, _) if schedule.reads_itself => held.within(Range::new(first, Range::ALL.end)),
            (Class::TimeRange, _) => held.intersect(&asked),
            (_, Reach::TimeRanges) | (Class::Sequential, Reach::Planned) => RangeSet::new(),
            (_, Reach::Planned | Reach::Unreleased) if self.is_in_prod(table) => RangeSet::new(),
            // The range is passed on to children; the batch replaces the whole table anyway.
            (Class::Whole, _) if !held.is_empty() => {
                let mut ranges = asked.within(Range::new(Range::ALL.start, end_of(&held)));
                // Some of it must stop being done, or another environment would never pay.
                if ranges.intersect(&held).is_empty() {
                    ranges.insert(last_interval(schedule, &held));
                }
                ranges
            }
            _ => held.union(&progress.loaded),
        }
    }

    /// The ranges of each child that read `ranges` of `table`.
    pub(crate) fn news_for_children(&self, table: TableId, ranges: &RangeSet) -> BTreeMap<TableId, RangeSet> {
        let mut news: BTreeMap<TableId, RangeSet> = BTreeMap::new();
        let children = self.links().children.get(&table).filter(|_| !ranges.is_empty());
        let Some(children) = children else { return news };
        let copied = self
            .tables
            .get(&table)
            .map(|t| t.inherited.minus(&self.progress(table).loaded))
            .unwrap_or_default();
        for (child, window) in children {
            let is_empty = self.progress(*child).touched.is_empty();
            // Prod's rows never come from a table that prod does not use.
            if self.is_in_prod(*child) && !self.is_in_prod(table)
                || is_empty && self.tables[child].inherited.is_empty()
            {
                continue;
            }
            let changed = if *child < table || is_empty { ranges.minus(&copied) } else { ranges.clone() };
            news.entry(*child)
                .or_default()
                .extend(changed.iter().map(|range| window.unwrap_or(Window::SAME).readers(range)));
        }
        news
    }

    pub(crate) fn add_debt(&mut self, job: JobId, table: TableId, ranges: &RangeSet) {
        if ranges.is_empty() {
            return;
        }
        let whole = self.version_of(table).is_some_and(|version| version.schedule.class == Class::Whole);
        let progress = self.progress_mut(table);
        // A failed batch that overlaps is cut anew, so that no two batches wait for one range.
        progress.dissolve(|batch| batch.work == crate::Work::Load && (whole || ranges.overlaps(batch.range)));
        progress.debt_mut(job).owed.extend(ranges.iter());
    }

    /// The next batch of the table replaces all its rows.
    pub(crate) fn reset(&mut self, table: TableId, job: JobId) {
        let progress = self.progress_mut(table);
        // With two reasons to reset, cancelling one job must not undo it.
        progress.reset = Some(if progress.reset.is_some() { 0 } else { job });
    }

    /// The ranges stop being done, also where an attempt is writing them now.
    pub(crate) fn forget(&mut self, table: TableId, ranges: &RangeSet) {
        let progress = self.progress_mut(table);
        progress.done = progress.done.minus(ranges);
        for batch in progress.batches.iter_mut().filter(|batch| batch.attempt().is_some()) {
            batch.stale.extend(ranges.within(batch.range).iter());
        }
    }
}

pub(crate) fn end_of(set: &RangeSet) -> i64 {
    set.hull().map_or(Range::ALL.start, |hull| hull.end)
}

fn last_interval(schedule: &Schedule, held: &RangeSet) -> Range {
    Range::new(schedule.unit.add(end_of(held), -1), end_of(held))
}
