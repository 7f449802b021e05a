//! What a change to the files means: which tables are kept, which are new, and what is computed.
//!
//! [`decide`] is pure. It compares models with an environment and gives a [`Plan`], whose proposal
//! state accepts only while that environment has not moved.

mod categorize;
mod decide;
mod outline;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mesh_project::{Change, Model};
use mesh_state::Proposal;
use mesh_time::Millis;
use serde::{Deserialize, Serialize};

pub use decide::{Inputs, decide};
pub use outline::{Backfill, Outline};
pub(crate) use table::storage_of;

/// What the user asked of `plan`, with its dates worked out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub environment: String,
    pub execution_time: Millis,
    pub start: Option<Millis>,
    pub end: Option<Millis>,
    pub effective_from: Option<Millis>,
    /// Only these models' changes are taken.
    pub select: Vec<String>,
    pub forward_only: bool,
    pub skip_backfill: bool,
    pub include_unmodified: bool,
    pub no_auto_categorization: bool,
    /// The categories that the user chose.
    pub categories: BTreeMap<String, Change>,
    /// Models whose forward-only change may drop or retype columns.
    pub allow_destructive: BTreeSet<String>,
    /// Where models with no `start` began under another tool.
    pub starts: BTreeMap<String, Millis>,
}

impl Request {
    /// A request that only says where and when.
    pub fn at(environment: &str, execution_time: Millis) -> Request {
        Request { environment: environment.into(), execution_time, ..Request::default() }
    }
}

pub struct Plan {
    pub request: Request,
    pub proposal: Proposal,
    /// The environment that the changes are against: the target, or prod for a new one.
    pub compared_with: String,
    /// Parents first.
    pub changes: Vec<ModelChange>,
    /// The models of the proposal, in its order.
    pub models: Vec<Arc<Model>>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ModelChange {
    pub model: String,
    pub change: ChangeKind,
    pub category: Option<Category>,
    /// The user must choose its category before the plan is applied.
    pub needs_category: bool,
    /// The downstream columns that the edit reaches, by model.
    pub reaches: BTreeMap<String, Vec<String>>,
    /// It keeps a table that has other columns or another query until the plan is promoted.
    #[serde(skip)]
    pub alters: bool,
    #[serde(skip)]
    pub old: Option<Arc<Model>>,
    #[serde(skip)]
    pub new: Option<Arc<Model>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Removed,
    DirectlyModified,
    IndirectlyModified,
    MetadataUpdated,
}

/// In the order in which one overrides another on the way down the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    Metadata,
    NonBreaking,
    ForwardOnly,
    Breaking,
}

impl std::fmt::Display for Category {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Category::Metadata => "metadata",
            Category::NonBreaking => "non-breaking",
            Category::ForwardOnly => "forward-only",
            Category::Breaking => "breaking",
        })
    }
}

impl ModelChange {
    /// The edit to its file, as a unified diff.
    pub fn diff(&self) -> Option<String> {
        let (old, new) = (self.old.as_ref()?.text(), self.new.as_ref()?.text());
        let diff = similar::TextDiff::from_lines(old, new)
            .unified_diff()
            .context_radius(3)
            .missing_newline_hint(false)
            .to_string();
        Some(diff).filter(|diff| !diff.is_empty() && self.change != ChangeKind::IndirectlyModified)
    }
}

impl Plan {
    /// Changes when the files, the request or the environment do.
    pub fn digest(&self) -> String {
        decide::hash([serde_json::to_string(&self.proposal).expect("a proposal is plain data").as_str()])
    }
}
