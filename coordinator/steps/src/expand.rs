//! Steps that depend on what an earlier one found.

use mesh_proto::Step;
use mesh_proto::rows::TextRows;
use serde::{Deserialize, Serialize};

use crate::write::{generations, partitions};
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Expansion {
    DropPartitions(partitions::Emptied),
    DropGenerations(generations::Old),
}

impl Expansion {
    /// Makes this follow from the rows of `step`.
    pub fn after(self, step: Step) -> Step {
        Step { expansion: Some(serde_json::json!(self).to_string()), ..step }
    }
}

/// The steps to run right after `step`, given its rows. They can all be repeated.
pub fn expand(step: &Step, rows: &TextRows) -> Result<Vec<Step>> {
    let Some(expansion) = &step.expansion else { return Ok(Vec::new()) };
    match serde_json::from_str(expansion) {
        Ok(Expansion::DropPartitions(emptied)) => Ok(emptied.drop_steps(&step.gateway, rows)),
        Ok(Expansion::DropGenerations(old)) => Ok(old.drop_steps(&step.gateway, rows)),
        Err(_) => {
            Err(Error(format!("the step `{}` is from a newer version\n  hint: upgrade mesh", step.label)))
        }
    }
}
