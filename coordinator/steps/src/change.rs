//! What a batch does to its table. This is all that the kinds differ in.

use mesh_project::{Body, Kind, Template};
use mesh_sql::{Dialect, tokenize};
use mesh_time::Range;

use crate::columns::base_type;
use crate::merge::Merge;
use crate::{Batch, Result, Target, join, scd2};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Append,
    /// The new rows take the place of some old ones.
    Replace(Old),
    Merge(Merge),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Old {
    All,
    /// Those in these ranges of the time column.
    Ranges(Vec<Range>),
    /// Those in which this column is NULL.
    Open(String),
    /// Those whose keys occur among the new rows.
    Matching(Keys),
}

/// Expressions over the table's columns.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Keys {
    pub expressions: Vec<String>,
    /// Whether NULL matches NULL.
    pub null_is_value: bool,
}

impl Change {
    pub fn of(target: &Target, batch: &Batch) -> Result<Change> {
        let rendered = batch.rendered;
        Ok(match &rendered.kind {
            Kind::TimeRange { .. } => Change::Replace(Old::Ranges(vec![batch.range])),
            _ if batch.reset => Change::Replace(Old::All),
            Kind::UniqueKey { unique_key, when_matched: None, merge_filter: None } if is_dbt(target) => {
                Change::Replace(Old::Matching(Keys::unique(target, unique_key)?))
            }
            Kind::UniqueKey { unique_key, when_matched, merge_filter } => {
                let keys = Keys::unique(target, unique_key)?;
                Change::Merge(Merge::new(target, keys, when_matched.as_deref(), merge_filter.clone())?)
            }
            Kind::Partition | Kind::Unmanaged { insert_overwrite: true }
                if !rendered.partitioned_by.is_empty() =>
            {
                Change::Replace(Old::Matching(Keys::partitions(target, &rendered.partitioned_by)?))
            }
            Kind::Partition => {
                return Err(target.error("it has no partitions to replace", "add partitioned_by"));
            }
            Kind::Unmanaged { insert_overwrite: false } => Change::Append,
            Kind::Scd2(scd2) => {
                Change::Replace(Old::Open(target.ident(target.column(&scd2.valid_to, "valid_to")?)))
            }
            _ => Change::Replace(Old::All),
        })
    }

    /// Whether the batch may be computed and written again after it has committed.
    pub fn is_repeatable(&self, target: &Target) -> bool {
        let replaces_its_own_rows = match self {
            Change::Replace(Old::All | Old::Ranges(_)) => true,
            Change::Replace(Old::Matching(keys)) => keys.null_is_value,
            Change::Replace(Old::Open(_)) | Change::Append | Change::Merge(_) => false,
        };
        replaces_its_own_rows && !target.model.reads_itself
    }

    /// What the table would hold after the change. `rows` may be read more than once.
    pub fn outcome(&self, target: &Target, rows: &str) -> Result<String> {
        let kept = match self {
            Change::Merge(merge) => return Ok(merge.outcome(target, rows)),
            Change::Replace(Old::All) => return Ok(rows.to_owned()),
            Change::Replace(old) => {
                format!(" WHERE NOT coalesce({}, false)", old.condition(target, "target", rows)?)
            }
            Change::Append => String::new(),
        };
        Ok(format!(
            "{} AS target{kept}\nUNION ALL\n{}",
            target.select(&target.sql()),
            target.select(&derived(rows, "source"))
        ))
    }
}

/// A query as a table in FROM.
pub(crate) fn derived(query: &str, alias: &str) -> String {
    format!("(\n{query}\n) AS {alias}")
}

/// A dbt key need not be unique: all the old rows of a key give way to all its new ones.
fn is_dbt(target: &Target) -> bool {
    matches!(target.model.body, Body::Query(Template::Dbt(_)))
}

/// The rows to write, from `source`, the model's own.
pub(crate) fn new_rows(target: &Target, batch: &Batch, source: &str) -> Result<String> {
    match &batch.rendered.kind {
        Kind::Scd2(kind) => scd2::versions(target, batch, kind, source),
        Kind::UniqueKey { unique_key, .. } if !is_dbt(target) => {
            Ok(Keys::unique(target, unique_key)?.one_row_each(target, &target.names(), source, None))
        }
        _ => Ok(source.to_owned()),
    }
}

impl Old {
    /// Whether a row of the table, named `alias`, is one of these.
    pub fn condition(&self, target: &Target, alias: &str, rows: &str) -> Result<String> {
        Ok(match self {
            Old::All => "true".to_owned(),
            Old::Open(column) => format!("{alias}.{column} IS NULL"),
            Old::Ranges(ranges) => {
                let value = |column: &mesh_sql::Column| format!("{alias}.{}", target.ident(column));
                let each = ranges
                    .iter()
                    .map(|range| Ok(target.in_range(*range, value)?.unwrap_or("true".to_owned())));
                let each = each.collect::<Result<Vec<_>>>()?;
                if each.len() == 1 { each.concat() } else { format!("(({}))", each.join(") OR (")) }
            }
            Old::Matching(keys) => {
                let same = keys.equal(
                    target,
                    |index| keys.of(target, index, alias),
                    |index| format!("source.mesh_key_{index}"),
                );
                format!("EXISTS (SELECT 1 FROM {} WHERE {same})", derived(&keys.distinct(rows), "source"))
            }
        })
    }
}

impl Keys {
    pub fn unique(target: &Target, expressions: &[String]) -> Result<Keys> {
        for expression in expressions {
            if let Ok([token]) = tokenize(expression, target.dialect()).as_deref()
                && let Some(name) = token.name(target.dialect())
            {
                target.column(&name, "unique_key")?;
            }
        }
        // SQLMesh lets a NULL part of a composite key match on DuckDB, and nowhere else.
        let null_is_value = target.dialect() == Dialect::DuckDb && expressions.len() > 1 && !is_dbt(target);
        Ok(Keys { expressions: expressions.to_vec(), null_is_value })
    }

    /// The partition `month(ts)` is a month of one year, where the SQL function is that of any.
    fn partitions(target: &Target, partitioned_by: &[String]) -> Result<Keys> {
        let value = |expression: &String| {
            let Some((function, rest)) = expression.split_once('(') else { return Ok(expression.clone()) };
            match function.trim().to_lowercase().trim_end_matches('s') {
                unit @ ("year" | "month" | "day" | "hour") => Ok(format!("date_trunc('{unit}', {rest}")),
                "bucket" | "truncate" => Err(target.error(
                    format!("the partitions of `{expression}` cannot be replaced one by one"),
                    "partition by columns, or by their year, month, day or hour",
                )),
                _ => Ok(expression.clone()),
            }
        };
        Ok(Keys {
            expressions: partitioned_by.iter().map(value).collect::<Result<_>>()?,
            null_is_value: true,
        })
    }

    pub fn of(&self, target: &Target, index: usize, alias: &str) -> String {
        target.qualify(&self.expressions[index], alias)
    }

    /// A select list of the keys, as `mesh_key_0` and so on.
    pub fn aliased(&self) -> String {
        join(self.expressions.iter().enumerate(), ", ", |(index, key)| format!("{key} AS mesh_key_{index}"))
    }

    pub fn distinct(&self, rows: &str) -> String {
        format!("SELECT DISTINCT {} FROM {}", self.aliased(), derived(rows, "mesh_keyed"))
    }

    /// Whether two rows have the same keys, in a form that each engine can hash.
    pub fn equal(
        &self,
        target: &Target,
        left: impl Fn(usize) -> String,
        right: impl Fn(usize) -> String,
    ) -> String {
        join(0..self.expressions.len(), " AND ", |index| {
            let (a, b) = (left(index), right(index));
            match target.dialect() {
                _ if !self.null_is_value => format!("{a} = {b}"),
                Dialect::DuckDb => format!("{a} IS NOT DISTINCT FROM {b}"),
                Dialect::Postgres => format!("ARRAY[{a}] = ARRAY[{b}]"),
                Dialect::Spark => format!("{a} <=> {b}"),
                Dialect::Trino => {
                    let column = target.bare_column(&self.expressions[index]);
                    let text = |value: &str| match column
                        .is_some_and(|column| base_type(&column.data_type) == "varbinary")
                    {
                        true => format!("coalesce('=' || to_hex({value}), '')"),
                        false => format!("coalesce('=' || CAST({value} AS varchar), '')"),
                    };
                    format!("{} = {}", text(&a), text(&b))
                }
            }
        })
    }

    /// [`Keys::equal`] for two relations that have the table's columns.
    pub fn join(&self, target: &Target, left: &str, right: &str) -> String {
        self.equal(target, |index| self.of(target, index, left), |index| self.of(target, index, right))
    }

    /// The first row of each key in `order`. Rows that have no key are all kept.
    pub fn one_row_each(&self, target: &Target, names: &str, rows: &str, order: Option<&str>) -> String {
        let keys = self.expressions.join(", ");
        let order = order.unwrap_or(&keys);
        let ranked = format!(
            "SELECT {names}, row_number() OVER (PARTITION BY {keys} ORDER BY {order}) AS mesh_rank FROM {}",
            derived(rows, "mesh_source")
        );
        let keyless = self.expressions.iter().filter(|_| !self.null_is_value);
        let keyless = join(keyless, "", |key| format!(" OR {} IS NULL", target.qualify(key, "mesh_ranked")));
        format!("SELECT {names} FROM {} WHERE mesh_rank = 1{keyless}", derived(&ranked, "mesh_ranked"))
    }
}
