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
            diff.on.push(find(&to, name).and(find(&from, name)).ok_or_else(missing)?.name);
        }
        if diff.on.is_empty() {
            return Err(Error::Usage(
                "there is nothing to join the rows on\n  hint: pass --on COLUMN, or give the model a `grain`"
                    .into(),
            ));
        }
        let mut skipped = Vec::new();
        for name in &request.skip_columns {
            let missing = || {
                Error::Usage(format!(
                    "`{name}` is not a column of either table\n  hint: check its spelling in --skip-columns"
                ))
            };
            skipped.push(find(&from, name).or_else(|| find(&to, name)).ok_or_else(missing)?.name);
        }
        let compared = from
            .iter()
            .map(|column| &column.name)
            .filter(|name| find(&to, name).is_some() && !diff.on.contains(name) && !skipped.contains(name));
        let compared: Vec<&String> = compared.collect();
        let text = mesh_sql::translate_type("TEXT", Dialect::DuckDb, dialect)?;
        // A column of one side, with the type that it is compared as.
        let typed = |side: &str, name: &str| {
            let column = find(if side == "s" { &from } else { &to }, name).expect("both tables have it");
            let sql = format!("{side}.{}", dialect.ident(&column.name));
            let is_retyped = diff.retyped_columns.iter().any(|(column, _)| column.name == name);
            match if is_retyped { Some(text.as_str()) } else { comparable_type(&column.data_type, dialect) } {
                Some(data_type) => (format!("CAST({sql} AS {data_type})"), data_type.to_owned()),
                None => (sql, column.data_type),
            }
        };
        let value = |side: &str, name: &str| typed(side, name).0;
        let differs: Vec<String> = compared
            .iter()
            .map(|name| format!("{} IS DISTINCT FROM {}", value("s", name), value("t", name)))
            .collect();
        let filter = request.filter.as_ref().map(|filter| format!(" WHERE {filter}")).unwrap_or_default();
        let side = |query: &str, name: &str| {
            format!("(SELECT r.*, 1 AS mesh_present FROM ({query}{filter}) AS r) AS {name}")
        };
        // Compiling the tests of a wide table takes Postgres longer than running them.
        let setup = if dialect == Dialect::Postgres { "SET LOCAL jit = off; " } else { "" };
        let query = async |sql: String| self.workers().query(&gateway, &format!("{setup}{sql}")).await;

        let mut nulls_meet = true;
        for (alias, rows, name) in [("s", &source, &request.source), ("t", &target, &request.target)] {
            let keys: Vec<String> = diff.on.iter().map(|name| value(alias, name)).collect();
            let odd = query(odd_key_query(&side(rows, alias), &keys)).await?.concat();
            match odd.split_first() {
                Some((Some(count), key)) if count != "1" => return Err(repeated(name, &diff.on, key, count)),
                found => nulls_meet &= found.is_some(),
            }
        }
        let keys = diff.on.iter().map(|name| {
            let ((source, data_type), target) = (typed("s", name), value("t", name));
            match nulls_meet {
                true => null_safe_match(&source, &target, &data_type, dialect),
                false => format!("{source} = {target}"),
            }
        });
        let keys = keys.collect::<Vec<_>>().join(" AND ");
        let joined = format!("{} FULL OUTER JOIN {} ON {keys}", side(&source, "s"), side(&target, "t"));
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

/// The column of that name, or else of that name in another case.
fn find(columns: &[Column], name: &str) -> Option<Column> {
    let exact = columns.iter().find(|column| column.name == name);
    exact.or_else(|| columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))).cloned()
}

/// What to cast a type to if it has no `=`, or one that compares only sizes, as that of `box` does.
fn comparable_type(data_type: &str, dialect: Dialect) -> Option<&'static str> {
    if dialect != Dialect::Postgres {
        return None;
    }
    match data_type.trim_end_matches("[]") {
        "json" => Some(if data_type == "json" { "jsonb" } else { "jsonb[]" }),
        "xml" | "jsonpath" | "point" | "line" | "lseg" | "box" | "path" | "polygon" | "circle" => {
            Some("text")
        }
        _ => None,
    }
}

/// A count of rows and their key: the most repeated key, or else one with a NULL, or else no row.
fn odd_key_query(rows: &str, keys: &[String]) -> String {
    let names: Vec<String> = (0..keys.len()).map(|at| format!("k{at}")).collect();
    let list: Vec<String> = keys.iter().zip(&names).map(|(key, name)| format!("{key} AS {name}")).collect();
    let nulls: String = names.iter().map(|name| format!(" OR {name} IS NULL")).collect();
    let (list, names) = (list.join(", "), names.join(", "));
    format!(
        "SELECT COUNT(*) AS n, {names} FROM (SELECT {list} FROM {rows}) AS keyed \
         GROUP BY {names} HAVING COUNT(*) > 1{nulls} ORDER BY 1 DESC LIMIT 1"
    )
}

/// A join would pair each of these rows with each on the other side, and count every pair.
fn repeated(side: &str, on: &[String], key: &[Option<String>], count: &str) -> Error {
    let values =
        on.iter().zip(key).map(|(name, value)| format!("{name} = {}", value.as_deref().unwrap_or("NULL")));
    Error::Usage(format!(
        "the key is not unique in {side}: {count} rows have {}\n  \
         hint: name more columns with --on, or leave these rows out with --where",
        values.collect::<Vec<_>>().join(", ")
    ))
}

/// A join condition under which NULL matches NULL, in a form that the engine can hash.
fn null_safe_match(source: &str, target: &str, data_type: &str, dialect: Dialect) -> String {
    let same = format!("{source} IS NOT DISTINCT FROM {target}");
    match dialect {
        Dialect::DuckDb | Dialect::Spark => format!("({same})"),
        // It cannot FULL JOIN on `same`, but its arrays take NULLs as equal. Wrapped, an array that is NULL
        // looks like an empty one.
        Dialect::Postgres => {
            format!("ARRAY[{source}] = ARRAY[{target}] AND ({source} IS NULL) = ({target} IS NULL)")
        }
        // It hashes only `=`, and would try `same` on every pair of rows.
        Dialect::Trino => {
            let hashed = |key: &str| match data_type.to_lowercase().split('(').next() {
                Some("varbinary") => format!("COALESCE({key}, X'')"),
                Some("array" | "map" | "row" | "json") => {
                    format!("COALESCE(json_format(CAST({key} AS JSON)), '')")
                }
                _ => format!("COALESCE(CAST({key} AS VARCHAR), '')"),
            };
            format!("{} = {} AND ({same})", hashed(source), hashed(target))
        }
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
