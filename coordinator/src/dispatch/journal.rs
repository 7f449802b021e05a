use mesh_proto::{Finding, Statement, Step};
use mesh_sql::TableName;
use mesh_state::{Shape, ViewMove};
use mesh_time::Millis;
use serde::{Deserialize, Serialize};

/// An attempt's steps and what became of each. It is durable before the first step runs, so that a
/// successor can go on without rendering anything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    pub entries: Vec<Entry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub staging: Vec<TableName>,
    /// Set when the batch is audited and published later, with others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deferred: Option<serde_json::Value>,
    /// The shared steps that audited and published it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finish: Vec<Entry>,
    /// What the table is once the steps have run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub views: Vec<ViewMove>,
    /// Its one step could share a transaction with those of other batches.
    #[serde(skip)]
    pub can_join_convoy: bool,
    /// Each batch's own part of a convoy's step, for its history.
    #[serde(skip)]
    pub parts: Vec<Step>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub step: Step,
    /// It came from the rows of an earlier step.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub expanded: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub took: Option<Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
}

impl From<Step> for Entry {
    fn from(step: Step) -> Self {
        Self { step, ..Self::default() }
    }
}

impl Journal {
    pub fn of(steps: Vec<Step>) -> Self {
        Self { entries: steps.into_iter().map(Entry::from).collect(), ..Self::default() }
    }

    /// One step that writes these batches in order, and then audits them.
    pub fn of_convoy(parts: Vec<Step>, audits: Vec<Statement>) -> Self {
        let statements = parts.iter().flat_map(|part| part.statements.clone()).chain(audits).collect();
        let step = Step::new(&parts[0].gateway, &parts[0].label, statements);
        Self { parts, can_join_convoy: true, ..Self::of(vec![step]) }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a journal is plain data")
    }

    /// Where to start again when the step at `position` fails: after the last one that cannot be
    /// repeated. Never the failed step alone, which may be half of a replacement.
    pub(super) fn restart_point(&self, position: usize) -> usize {
        self.entries[..position].iter().rposition(|entry| !entry.step.repeatable).map_or(0, |last| last + 1)
    }

    /// Drops the steps that will be worked out again from rows, once the journal restarts at `from`.
    pub(super) fn rewind(&mut self, from: usize) {
        let source = self.entries[from..].iter().position(|entry| entry.step.expands() && !entry.expanded);
        let tail = self.entries.split_off(source.map_or(self.entries.len(), |at| from + at));
        self.entries.extend(tail.into_iter().filter(|entry| !entry.expanded));
    }

    pub(super) fn findings(&self) -> Vec<Finding> {
        self.entries.iter().chain(&self.finish).flat_map(|entry| entry.findings.iter().cloned()).collect()
    }
}
