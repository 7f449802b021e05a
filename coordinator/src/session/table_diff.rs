//! How one model's rows differ between two environments, or how two tables do.

use mesh_proto::rows::TextRows;
use mesh_sql::{Column, Dialect, TableName};
use serde::Serialize;

use super::Session;
use crate::{Error, Result};

/// Each takes two places in the sample's select list, and Postgres allows 1,664.
const MOST_SAMPLED_COLUMNS: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct TableDiffRequest {
    pub source: String,
    pub target: String,
    /// With a model, source and target are environments. Without one they are tables.
    pub model: Option<String>,
    /// The columns to join on. The model's grain is the default.
    pub on: Vec<String>,
    pub skip_columns: Vec<String>,
    pub filter: Option<String>,
    pub sample: usize,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TableDiff {
    pub added_columns: Vec<Column>,
    pub removed_columns: Vec<Column>,
    /// Each column as the source and as the target have it.
    pub retyped_columns: Vec<(Column, Column)>,
    pub on: Vec<String>,
    pub same_rows: u64,
    pub changed_rows: u64,
    pub source_only_rows: u64,
    pub target_only_rows: u64,
    /// The joined rows that differ in each column.
    pub changed_by_column: Vec<(String, u64)>,
    pub sample_columns: Vec<String>,
    pub sample: TextRows,
}

impl Session {
    pub async fn table_diff(&mut self, request: &TableDiffRequest) -> Result<TableDiff> {
        let (gateway, tables, grain) = self.sides(request).await?;
        let dialect = self.config.warehouse(&gateway)?.dialect;
        let [source, target] = tables.map(|table| format!("SELECT * FROM {}", table.sql(dialect)));
        let (from, to) =
            (self.describe(Some(&gateway), &source).await?, self.describe(Some(&gateway), &target).await?);
        let find = |columns: &[Column], name: &str| {
            columns.iter().find(|column| column.name.eq_ignore_ascii_case(name)).cloned()
        };
        let mut diff = TableDiff {
            added_columns: to.iter().filter(|column| find(&from, &column.name).is_none()).cloned().collect(),
            removed_columns: from
                .iter()
                .filter(|column| find(&to, &column.name).is_none())
                .cloned()
                .collect(),
            retyped_columns: from
                .iter()
                .filter_map(|old| {
                    Some((old.clone(), find(&to, &old.name).filter(|new| new.data_type != old.data_type)?))
                })
                .collect(),
            ..TableDiff::default()
        };
        for name in if request.on.is_empty() { &grain } else { &request.on } {
            let missing = || {
                Error::Usage(format!(
                    "`{name}` is not a column of both tables\n  hint: name the columns to join on with --on"
                ))
            };
            diff.on.push(find(&from, name).and(find(&to, name)).ok_or_else(missing)?.name);
        }
        if diff.on.is_empty() {
            return Err(Error::Usage(
                "there is nothing to join the rows on\n  hint: pass --on COLUMN, or give the model a `grain`"
                    .into(),
            ));
        }
        let compared = from.iter().map(|column| &column.name).filter(|name| {
            find(&to, name).is_some() && !diff.on.contains(name) && !request.skip_columns.contains(name)
        });
        let compared: Vec<&String> = compared.collect();
        let text = mesh_sql::translate_type("TEXT", Dialect::DuckDb, dialect)?;
        let value =
            |side: &str, name: &str| match diff.retyped_columns.iter().any(|(column, _)| column.name == name)
            {
                true => format!("CAST({side}.{} AS {text})", dialect.ident(name)),
                false => format!("{side}.{}", dialect.ident(name)),
            };
        let differs: Vec<String> = compared
            .iter()
            .map(|name| format!("{} IS DISTINCT FROM {}", value("s", name), value("t", name)))
            .collect();
        let filter = request.filter.as_ref().map(|filter| format!(" WHERE {filter}")).unwrap_or_default();
        let side = |query: &str, name: &str| {
            format!("(SELECT r.*, 1 AS mesh_present FROM ({query}{filter}) AS r) AS {name}")
        };
        let keys: Vec<String> =
            diff.on.iter().map(|name| format!("{} = {}", value("s", name), value("t", name))).collect();
        let joined = format!(
            "{} FULL OUTER JOIN {} ON {}",
            side(&source, "s"),
            side(&target, "t"),
            keys.join(" AND ")
        );
        // Compiling the tests of a wide table takes Postgres longer than running them.
        let setup = if dialect == Dialect::Postgres { "SET LOCAL jit = off; " } else { "" };
        let query = async |sql: String| self.workers().query(&gateway, &format!("{setup}{sql}")).await;
        let rows = query(count_query(&joined, &differs, dialect)).await?;
        let counts: Vec<u64> = rows
            .concat()
            .into_iter()
            .map(|count| count.and_then(|count| count.parse().ok()).unwrap_or_default())
            .collect();
        let [same, changed, source_only, target_only, by_column @ ..] = counts.as_slice() else {
            return Err(Error::Failed("the engine returned no counts".into()));
        };
        let changed_by_column: Vec<(String, u64)> = compared
            .iter()
            .map(|name| name.to_string())
            .zip(by_column.iter().copied())
            .filter(|(_, n)| *n > 0)
            .collect();

        let mut shown: Vec<(String, String)> = diff
            .on
            .iter()
            .map(|name| (name.clone(), format!("COALESCE({}, {})", value("s", name), value("t", name))))
            .collect();
        let place = "CASE WHEN t.mesh_present IS NULL THEN 'source' WHEN s.mesh_present IS NULL THEN 'target' ELSE 'both' END";
        shown.push(("in".into(), place.into()));
        shown.extend(changed_by_column.iter().take(MOST_SAMPLED_COLUMNS).flat_map(|(name, _)| {
            [(format!("source {name}"), value("s", name)), (format!("target {name}"), value("t", name))]
        }));
        if request.sample > 0 && changed + source_only + target_only > 0 {
            let list = shown
                .iter()
                .enumerate()
                .map(|(at, (_, sql))| format!("{sql} AS c{at}"))
                .collect::<Vec<_>>()
                .join(", ");
            let unlike = format!("s.mesh_present IS NULL OR t.mesh_present IS NULL OR {}", any(&differs));
            let limit = request.sample;
            diff.sample =
                query(format!("SELECT {list} FROM {joined} WHERE {unlike} ORDER BY 1 LIMIT {limit}")).await?;
        }
        let sample_columns = shown.into_iter().map(|(name, _)| name).collect();
        Ok(TableDiff {
            same_rows: *same,
            changed_rows: *changed,
            source_only_rows: *source_only,
            target_only_rows: *target_only,
            changed_by_column,
            sample_columns,
            ..diff
        })
    }

    /// The gateway, the two tables, and the model's grain.
    async fn sides(&mut self, request: &TableDiffRequest) -> Result<(String, [TableName; 2], Vec<String>)> {
        let gateway = self.config.gateway().to_string();
        let Some(model) = &request.model else {
            let dialect = self.config.warehouse(&gateway)?.dialect;
            return Ok((
                gateway,
                [TableName::parse(&request.source, dialect)?, TableName::parse(&request.target, dialect)?],
                Vec::new(),
            ));
        };
        self.refresh().await?;
        let model = self.deployed(&request.target).await?.find(model)?.clone();
        let table = |environment: &String| {
            let ledger = self.ledger();
            let table = ledger
                .version_in(&ledger.require_environment(environment)?.release, &model.key())
                .and_then(|version| version.table);
            let missing = || Error::Usage(format!("{} has no table in '{environment}'", model.key()));
            Ok::<_, Error>(ledger.tables[&table.ok_or_else(missing)?].name.clone())
        };
        Ok((
            model.gateway.clone().unwrap_or(gateway),
            [table(&request.source)?, table(&request.target)?],
            model.grains.first().cloned().unwrap_or_default(),
        ))
    }
}

/// Counts the rows that are the same, changed, only in the source and only in the target, and then
/// those that meet each test of `differs`.
fn count_query(joined: &str, differs: &[String], dialect: Dialect) -> String {
    let flags: Vec<String> = (0..differs.len()).map(|at| format!("d{at}")).collect();
    let list: String =
        differs.iter().zip(&flags).map(|(test, flag)| format!(", ({test}) AS {flag}")).collect();
    // Or Postgres merges the two queries, and its join hands on every column of both sides.
    let fence = if dialect == Dialect::Postgres { " OFFSET 0" } else { "" };
    let compared =
        format!("SELECT s.mesh_present AS in_source, t.mesh_present AS in_target{list} FROM {joined}{fence}");
    let (both, any) = ("in_source = in_target", any(&flags));
    let tests = [
        format!("{both} AND NOT ({any})"),
        format!("{both} AND ({any})"),
        "in_target IS NULL".into(),
        "in_source IS NULL".into(),
    ];
    let counts = tests.into_iter().chain(flags.iter().map(|flag| format!("{both} AND {flag}")));
    let counts: Vec<String> =
        counts.enumerate().map(|(at, test)| format!("COUNT(CASE WHEN {test} THEN 1 END) AS n{at}")).collect();
    format!("SELECT {} FROM ({compared}) AS compared", counts.join(", "))
}

fn any(tests: &[String]) -> String {
    tests.iter().map(|test| format!("({test})")).chain(["1 = 0".into()]).collect::<Vec<_>>().join(" OR ")
}
