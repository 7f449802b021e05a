//! Whether a query gave the rows that a test expects, and if not, a table of the differences.

use mesh_sql::Column;
use serde_json::Value;

use super::Engine;
use super::data::{Data, literal_rows};
use crate::seed::is_numeric;
use crate::{Error, Result, Rows, yaml};

/// How far apart two floats may be, relative to their size.
const TOLERANCE: f64 = 1e-5;
const MAX_SHOWN_ROWS: usize = 20;

pub(super) struct Expectation {
    pub data: Data,
    /// Only the columns that it names are compared.
    pub some_columns: bool,
    /// The query may give further rows.
    pub some_rows: bool,
    pub ordered: bool,
}

type Cells = Vec<Option<String>>;

pub(super) fn compare(mut expectation: Expectation, actual: Rows, engine: Engine) -> Result<()> {
    if let Some(query) = expectation.data.query.take() {
        let Rows { columns, rows } = engine.run(&query)?;
        let named =
            |row: Vec<Value>| columns.iter().map(|column| column.name.to_lowercase()).zip(row).collect();
        expectation.data.rows = rows.into_iter().map(named).collect();
    }
    let names = expectation.data.names();
    let given: Vec<String> = actual.columns.iter().map(|column| column.name.to_lowercase()).collect();
    if let Some(name) = names.iter().find(|name| !given.contains(name)) {
        return Err(Error::new(format!("the query has no column `{name}`, only: {}", given.join(", ")))
            .suggest(name, given.iter().map(String::as_str)));
    }
    let is_compared =
        |at: &usize| !expectation.some_columns || names.is_empty() || names.contains(&given[*at]);
    let compared: Vec<usize> = (0..given.len()).filter(is_compared).collect();
    let columns: Vec<Column> = compared.iter().map(|&at| actual.columns[at].clone()).collect();
    let text = |value: &Value| (!value.is_null()).then(|| yaml::plain(value));
    let found: Vec<Cells> =
        actual.rows.iter().map(|row| compared.iter().map(|&at| text(&row[at])).collect()).collect();

    // The engine spells the expected values as it does its own. Numbers stay text, which no cast can round.
    let text_type = engine.dialect.text_type();
    let spelled = |column: &Column| {
        Column::new(&column.name, if is_numeric(&column.data_type) { text_type } else { &column.data_type })
    };
    let sql = literal_rows(
        &columns.iter().map(spelled).collect::<Vec<_>>(),
        &expectation.data.rows,
        engine.dialect,
    );
    let misfit = |error: Error| {
        Error::new(format!("an expected value does not fit its column's type: {}", error.cause))
    };
    let wanted: Vec<Cells> =
        engine.run(&sql).map_err(misfit)?.rows.iter().map(|row| row.iter().map(text).collect()).collect();

    let same = |left: &Cells, right: &Cells| {
        columns.iter().zip(left.iter().zip(right)).all(|(column, (left, right))| equal(column, left, right))
    };
    let mut extra: Vec<&Cells> = found.iter().collect();
    let mut missing: Vec<&Cells> = wanted.iter().collect();
    missing
        .retain(|row| extra.iter().position(|other| same(row, other)).map(|at| extra.remove(at)).is_none());
    if missing.is_empty() && (extra.is_empty() || expectation.some_rows) {
        let misplaced = wanted.iter().zip(&found).position(|(left, right)| !same(left, right));
        let Some(at) = misplaced.filter(|_| expectation.ordered && !expectation.some_rows) else {
            return Ok(());
        };
        let table = table(&columns, &[&wanted[at]], &[&found[at]]);
        return Err(Error::new(format!(
            "the rows are right, but not in the query's order, from row {} on\n{table}",
            at + 1
        )));
    }
    let summary =
        format!("{} expected (-) and not found, {} found (+) and not expected", missing.len(), extra.len());
    let error = Error::new(format!("the rows differ: {summary}\n{}", table(&columns, &missing, &extra)));
    Err(
        match given
            .iter()
            .find(|name| !names.contains(name) && !names.is_empty() && !expectation.some_columns)
        {
            Some(name) => error.hint(format!(
                "no row lists `{name}`, so it must be NULL; `partial: true` compares only the listed columns"
            )),
            None => error,
        },
    )
}

fn equal(column: &Column, left: &Option<String>, right: &Option<String>) -> bool {
    let (Some(left), Some(right), true) = (left, right, is_numeric(&column.data_type)) else {
        return left == right;
    };
    let data_type = column.data_type.to_lowercase();
    let is_float = ["double", "float", "real"].iter().any(|name| data_type.starts_with(name));
    match (exact(left), exact(right), left.parse::<f64>(), right.parse::<f64>()) {
        (Some(left), Some(right), ..) if !is_float => left == right,
        _ if let (Ok(left), Ok(right)) = (left.parse::<i128>(), right.parse::<i128>()) => left == right,
        (.., Ok(left), Ok(right)) => {
            left.total_cmp(&right).is_eq()
                || (left - right).abs() <= 1e-8 + TOLERANCE * right.abs().min(left.abs())
        }
        _ => left == right,
    }
}

/// A number as its sign, its digits with no zero at either end, and their power of ten.
fn exact(number: &str) -> Option<(bool, String, i64)> {
    let (mantissa, power) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let kept = digits.trim_end_matches('0');
    let power = i64::from(power.parse::<i32>().ok()?) + whole.len() as i64 - kept.len() as i64;
    Some(match kept.trim_start_matches('0') {
        "" => (false, String::new(), 0),
        kept => (mantissa.starts_with('-'), kept.to_owned(), power),
    })
}

/// Each missing row is followed by the unexpected one that is most like it.
fn table(columns: &[Column], missing: &[&Cells], extra: &[&Cells]) -> String {
    let mut extra = extra.to_vec();
    let mut rows = Vec::new();
    for &row in missing {
        let shared =
            |at: &usize| (0..columns.len()).filter(|&n| equal(&columns[n], &row[n], &extra[*at][n])).count();
        let nearest = (0..extra.len()).rev().max_by_key(shared);
        rows.push(('-', row));
        rows.extend(nearest.map(|at| ('+', extra.remove(at))));
    }
    rows.extend(extra.into_iter().map(|row| ('+', row)));
    let shown = |row: &Cells| {
        row.iter().map(|cell| cell.as_ref().map_or("NULL".into(), |text| text.replace('\n', "\\n"))).collect()
    };
    let header = (' ', columns.iter().map(|column| column.name.clone()).collect());
    let lines: Vec<(char, Vec<String>)> = [header]
        .into_iter()
        .chain(rows.iter().take(MAX_SHOWN_ROWS).map(|(sign, row)| (*sign, shown(row))))
        .collect();
    let width = |at: usize| lines.iter().map(|(_, cells)| cells[at].chars().count()).max().unwrap_or(0);
    let line = |(sign, cells): &(char, Vec<String>)| {
        let padded: Vec<String> =
            cells.iter().enumerate().map(|(at, cell)| format!("{cell:<0$}", width(at))).collect();
        format!("  {sign} {}", padded.join("  ").trim_end())
    };
    let more = rows.len().checked_sub(MAX_SHOWN_ROWS + 1).map(|more| format!("    and {} more", more + 1));
    lines.iter().map(line).chain(more).collect::<Vec<_>>().join("\n")
}
