use mesh_sql::{Column, TableName};
use mesh_time::{RangeSet, Unit, Window};
use serde::{Deserialize, Serialize};

use crate::TableId;
use crate::records::is_default;

/// A physical table or view. Its name is never used again, so a late DROP hits nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub model: String,
    pub name: TableName,
    pub storage: Storage,
    /// `None` is the gateway of the command that runs it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gateway: Option<String>,
    /// What the table that this one replaces had loaded. Children that kept their own table have
    /// read those rows already, so the first load of them here owes those children nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherited: RangeSet,
    /// Marked by the janitor before it is dropped. Nothing may refer to it again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub condemned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    Table,
    View,
    /// A standalone audit has ranges, but nothing in the warehouse.
    Nothing,
}

/// A table as it was last created or altered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// Matches [`crate::Version::shape`] while no ALTER is owed.
    pub key: String,
    pub columns: Vec<Column>,
    /// A write replaces whole units of this; `None` is the whole table.
    pub lease_unit: Option<Unit>,
}

/// One parent of a table, looking through VIEW and EMBEDDED models.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Read {
    pub table: TableId,
    /// `None` where the SQL does not prove one: a batch then waits for the whole parent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub window: Option<Window>,
}
