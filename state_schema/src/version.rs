use mesh_time::{Cron, Millis, Range, RangeSet, Unit};
use serde::{Deserialize, Serialize};

use crate::records::is_default;
use crate::{Read, TableId};

/// A model's definition bound to a table and to its parents' tables. Environments share versions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub model: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub project: String,
    /// Key of the stored model.
    pub definition: String,
    /// Covers the data parts of this model and of all its ancestors.
    pub fingerprint: String,
    /// `None` for EMBEDDED and EXTERNAL models.
    pub table: Option<TableId>,
    /// Changes when a forward-only edit needs the table altered.
    pub shape: String,
    pub schedule: Schedule,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reads: Vec<Read>,
    /// The table is a dev preview, which is never promoted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preview: bool,
    /// The change that made this version was forward-only, and stays so when it reaches prod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forward_only: bool,
    /// Since when no environment or plan refers to it. The janitor counts its TTL from here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unused_since: Option<Millis>,
}

/// How a kind's ranges relate to its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// Each range is replaced on its own.
    #[default]
    TimeRange,
    /// Each batch builds on the ones before: unique key, partition, append, SCD2.
    Sequential,
    /// Each batch replaces everything: FULL, VIEW, standalone audits.
    Whole,
    /// Loaded once: seeds.
    Once,
}

/// All that scheduling needs of a model, so that a `run` with nothing due loads no definition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Schedule {
    pub class: Class,
    #[serde(skip_serializing_if = "is_default")]
    pub cron: Cron,
    #[serde(skip_serializing_if = "is_default")]
    pub unit: Unit,
    pub start: Millis,
    /// As written, since it may be relative.
    #[serde(skip_serializing_if = "is_default")]
    pub end: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub allow_partials: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub batch_size: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub batch_concurrency: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub lookback: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub reads_itself: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub disable_restatement: bool,
    /// Its table may hold rows that its query no longer gives.
    #[serde(skip_serializing_if = "is_default")]
    pub forward_only: bool,
    /// The cron, and how many of the last intervals it restates.
    #[serde(skip_serializing_if = "is_default")]
    pub auto_restatement: Option<(Cron, Option<u32>)>,
    /// Its SQL may depend on its parents' rows, so it is created only after they are loaded.
    #[serde(skip_serializing_if = "is_default")]
    pub inspects_parents: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub has_signals: bool,
}

impl Schedule {
    /// Batches run one at a time, earliest first.
    pub fn is_ordered(&self) -> bool {
        self.class != Class::TimeRange || self.reads_itself
    }

    /// The batch that starts at `start`, in an owed range that ends at `end`.
    pub fn cut(&self, start: Millis, end: Millis) -> Range {
        let size = self.batch_size.filter(|_| matches!(self.class, Class::TimeRange | Class::Sequential));
        Range::new(start, size.map_or(end, |size| self.unit.add(start, size.max(1).into()).min(end)))
    }

    /// The batch of `owed` that holds `time`. Batches are counted from the start of the range.
    pub fn batch_at(&self, owed: Range, time: Millis) -> Range {
        let Some(size) = self.batch_size.map(|size| u64::from(size.max(1))) else { return owed };
        let before = self.unit.count(Range::new(owed.start, self.unit.floor(time))) / size * size;
        self.cut(self.unit.add(owed.start, before as i64), owed.end)
    }

    /// The range that the SQL of a batch is given. One that replaces every row, and goes back into what
    /// was loaded, gets all of history: as of its own end it would drop the later rows.
    pub fn rendered_range(&self, batch: Range, loaded: Option<Range>) -> Range {
        match loaded.filter(|all| self.class == Class::Whole && batch.start < all.end) {
            Some(all) => {
                let end = all.end.max(batch.end);
                Range::new(self.unit.floor(self.start).min(self.unit.floor(end - 1)), end)
            }
            None => batch,
        }
    }

    /// How many batches `owed` is cut into.
    pub fn count_batches(&self, owed: &RangeSet) -> u64 {
        match (self.class, self.batch_size) {
            (Class::Whole | Class::Once, _) => u64::from(!owed.is_empty()),
            (_, None) => owed.ranges().len() as u64,
            (_, Some(size)) => {
                owed.iter().map(|range| self.unit.count(range).div_ceil(size.max(1).into())).sum()
            }
        }
    }
}
