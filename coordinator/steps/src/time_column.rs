//! The rows of a time-range table that lie in a range.

use mesh_connection::Warehouse;
use mesh_project::{Kind, Model};
use mesh_sql::Column;
use mesh_time::{Millis, Range, Unit, civil};

use crate::columns::{base_type, is_text};
use crate::format::Layout;
use crate::{Result, Target, join};

/// The most values of a time column that are listed one by one.
const MAX_LISTED: u64 = 50_000;
/// The numeric `strftime` fields, from the most significant down, with their widths.
const FIELDS: [(&str, usize); 6] = [("%Y", 4), ("%m", 2), ("%d", 2), ("%H", 2), ("%M", 2), ("%S", 2)];

/// A batch's lease is its range rounded outward to this unit. `None` is the whole table.
pub fn lease_unit(model: &Model, warehouse: &Warehouse, columns: &[Column]) -> Option<Unit> {
    let target = Target { warehouse, gateway: "", model, table: &model.name, columns };
    let column = target.find(model.kind.time_column()?)?;
    match target.layout(&target.own_partitions()).ok()? {
        Layout::Generations => None,
        Layout::Partitions(partitions) if !partitions.contains(column) => None,
        _ => Some(resolution(model, column)?.max(model.unit)),
    }
}

/// The range that a batch must compute. It is wider than the batch's own when the time column cannot
/// tell that from its neighbours, as a DATE cannot tell one hour from the next.
pub fn written_range(model: &Model, columns: &[Column], range: Range) -> Range {
    let named = |name: &str| columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
    model
        .kind
        .time_column()
        .and_then(|name| resolution(model, named(name)?))
        .map_or(range, |unit| widen(unit, range))
}

fn widen(resolution: Unit, range: Range) -> Range {
    if resolution == Unit::FiveMinute { range } else { resolution.outward(range) }
}

/// The shortest unit whose intervals the column tells apart. `None` if its values are not the intervals
/// of any unit, as weeks are not, or if they recur, as days with no year do.
fn resolution(model: &Model, column: &Column) -> Option<Unit> {
    let format = match (&model.kind, base_type(&column.data_type).as_str()) {
        (_, "date") => return Some(Unit::Day),
        (Kind::TimeRange { format, .. }, name) if !name.starts_with("timestamp") => {
            format.replace("%%", "").replace("%-", "%")
        }
        _ => return Some(Unit::FiveMinute),
    };
    let fields: Vec<char> =
        format.split('%').skip(1).map(|rest| rest.chars().next()).collect::<Option<_>>()?;
    let has = |letters: &str| fields.iter().any(|field| letters.contains(*field));
    // Each unit, the fields that fix it, and all the fields that vary with it.
    let levels = [
        (Unit::Year, has("YyFDs"), "Yy"),
        (Unit::Month, has("mbBjFDs"), "mbB"),
        (Unit::Day, has("dejFDs"), "dejFDaA"),
        (Unit::Hour, has("HTRs") || has("I") && has("p"), "HIp"),
        (Unit::FiveMinute, has("MTRs"), "MSTRfs"),
    ];
    let fixed: Vec<_> = levels.into_iter().take_while(|(_, is_fixed, _)| *is_fixed).collect();
    let is_covered =
        |field: &char| "zZ".contains(*field) || fixed.iter().any(|(.., letters)| letters.contains(*field));
    fixed.last().filter(|_| fields.iter().all(is_covered)).map(|(unit, ..)| *unit)
}

/// A UTC time as a value of `data_type`.
pub(crate) fn time_literal(time: Millis, data_type: &str) -> String {
    let civil = civil(time);
    match base_type(data_type).as_str() {
        "date" => format!("DATE '{}'", civil.date()),
        _ => format!("CAST('{}' AS {data_type})", civil.strftime("%Y-%m-%d %H:%M:%S%.f")),
    }
}

impl Target<'_> {
    pub(crate) fn time_column(&self) -> Result<Option<&Column>> {
        self.model.kind.time_column().map(|name| self.column(name, "time_column")).transpose()
    }

    /// A half-open condition on the time column, given the SQL of its `value`. `None` for other kinds.
    pub(crate) fn in_range(&self, range: Range, value: impl Fn(&Column) -> String) -> Result<Option<String>> {
        let (Some(column), Kind::TimeRange { format, .. }) = (self.time_column()?, &self.model.kind) else {
            return Ok(None);
        };
        let unit = resolution(self.model, column).ok_or_else(|| {
            self.error(
                format!(
                    "the time column's format '{format}' does not name one year, month, day, hour or minute"
                ),
                "for weeks and other periods, make the time column the DATE on which each starts",
            )
        })?;
        let (range, value, name) = (widen(unit, range), value(column), base_type(&column.data_type));
        let between =
            |value: &str, start: String, end: String| Some(format!("{value} >= {start} AND {value} < {end}"));
        if name == "date" || name.starts_with("timestamp") {
            let literal = |time| time_literal(time, &column.data_type);
            return Ok(between(&value, literal(range.start), literal(range.end)));
        }

        let is_text = is_text(&column.data_type);
        let format = format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S").replace("%f", "%6f");
        let literal = |time| self.formatted(time, &format, is_text);
        if is_sortable(&format) || format == "%s" && !is_text {
            return Ok(between(&value, literal(range.start)?, literal(range.end)?));
        }
        if let Some((key, key_format)) = sortable_key(&value, &format).filter(|_| is_text) {
            let literal = |time| self.formatted(time, &key_format, true);
            return Ok(between(&key, literal(range.start)?, literal(range.end)?));
        }
        if unit == Unit::FiveMinute || unit.count(range) > MAX_LISTED {
            let cause = format!("ranges of a time column in the format '{format}' cannot be told apart");
            return Err(self.error(cause, "cast the time column to a DATE or TIMESTAMP"));
        }
        let times = (0..unit.count(range) as i64).map(|index| literal(unit.add(range.start, index)));
        Ok(Some(format!("{value} IN ({})", times.collect::<Result<Vec<_>>>()?.join(", "))))
    }

    fn formatted(&self, time: Millis, format: &str, is_text: bool) -> Result<String> {
        let instant = jiff::Timestamp::from_millisecond(time);
        let text = instant.and_then(|time| jiff::fmt::strtime::format(format, time)).map_err(|error| {
            self.error(
                format!("the time column's format '{format}' is invalid: {error}"),
                "use strftime's fields",
            )
        })?;
        match is_text {
            true => Ok(self.dialect().string(&text)),
            _ if text.parse::<i64>().is_ok() => Ok(text),
            _ => Err(self.error(
                format!("the time column is not a date or text, and its format '{format}' is not a number"),
                "give it a format, as in time_column (day, '%Y%m%d')",
            )),
        }
    }
}

/// Whether text in this format sorts as time does.
fn is_sortable(format: &str) -> bool {
    let fields: Vec<&str> = format.match_indices('%').filter_map(|(at, _)| format.get(at..at + 2)).collect();
    !fields.is_empty() && fields.iter().zip(FIELDS).all(|(field, (expected, _))| *field == expected)
}

/// For a format of fixed-width fields in another order: SQL that reorders them, and its format.
fn sortable_key(value: &str, format: &str) -> Option<(String, String)> {
    let present: Vec<_> = FIELDS.into_iter().take_while(|(field, _)| format.contains(field)).collect();
    if present.is_empty() || present.len() != format.matches('%').count() {
        return None;
    }
    let piece = |(field, width): &(&str, usize)| {
        let before = format.split(field).next().unwrap_or_default().replace("%Y", "YYYY");
        format!("substr({value}, {}, {width})", before.chars().count() + 1)
    };
    Some((format!("({})", join(&present, " || ", piece)), join(&present, "", |(field, _)| field.to_string())))
}
