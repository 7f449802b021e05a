//! Which of a parent's rows a batch reads, worked out from the filters in its query.

use mesh_sql::{Bound, Comparison, Shift, TimePart, column_bounds, table_references};
use mesh_time::{DAY, HOUR, MINUTE, Millis, Offset, Range, SECOND, Unit, Window, civil};

use crate::{Kind, Model, Template};

/// A batch from 2311-02-17 13:35 to 2311-03-22 17:50. No query names these times by chance, and
/// each way of writing a bound gives a different text.
const PROBE: Range = Range { start: 124_594 * DAY + 815 * MINUTE, end: 124_627 * DAY + 1_070 * MINUTE };

impl Model {
    /// What a batch of this model reads of `parent`, or why that is not known.
    pub fn window(&self, parent: &Model) -> Result<Window, String> {
        let key = parent.key();
        let Kind::TimeRange { time_column, format, .. } = &parent.kind else {
            return Err(format!("{key} has no time column"));
        };
        if !format.starts_with("%Y-%m-%d") {
            return Err(format!(
                "{key}.{time_column} is written as {format}, which is not compared as a time"
            ));
        }
        if !parent.post_statements.is_empty() {
            return Err(format!("{key} has post-statements, which may change any of its rows"));
        }
        if self
            .pre_statements
            .iter()
            .chain(&self.post_statements)
            .any(|statement| self.may_read(statement, &key))
        {
            return Err(format!("a statement beside the query may read {key}"));
        }
        if self.outgrows_its_sample() {
            return Err("its SQL is not known until it runs".to_owned());
        }
        self.window_by(&key, time_column)
    }

    /// The same for a table that is no model, by whichever of its columns the query bounds in time.
    pub fn window_on_source(&self, key: &str) -> Option<Window> {
        let tokens = mesh_sql::tokenize(self.sample_query()?, self.dialect).ok()?;
        let names: std::collections::BTreeSet<String> =
            tokens.iter().filter_map(|token| token.name(self.dialect)).collect();
        names.iter().filter_map(|column| self.window_by(key, column).ok()).reduce(Window::hull)
    }

    fn window_by(&self, key: &str, time_column: &str) -> Result<Window, String> {
        let query = self.query_for(PROBE).map_err(|error| error.cause)?.ok_or("it has no SQL query")?;
        let reads = column_bounds(&query, self.dialect, &|table| self.key_of(table) == key, time_column)?;
        let mut windows = reads.iter().map(|bounds| self.window_of(bounds));
        let first = windows.next().ok_or_else(|| format!("its query does not read {key} directly"))?;
        let window = windows.fold(first, Window::hull);
        if window.start.is_none() && window.end.is_none() {
            return Err(format!("it reads {key} without a filter on {time_column} by the batch's own times"));
        }
        Ok(window)
    }

    fn may_read(&self, statement: &Template, key: &str) -> bool {
        // A macro that is called, or that makes a name, may stand for any table.
        let Template::Sql { text, .. } = statement else { return true };
        let calls_python =
            self.scope.python_names.keys().any(|name| text.to_lowercase().contains(&name.to_lowercase()));
        let tables = table_references(text, self.dialect);
        calls_python
            || text.contains("@{")
            || tables.map_or(true, |tables| tables.iter().any(|table| self.key_of(&table.name) == key))
    }

    /// The tightest window that all of `bounds` allow, in whole intervals.
    fn window_of(&self, bounds: &[Bound]) -> Window {
        let grain = self.unit.shortest().min(DAY);
        let (mut starts, mut ends) = (Vec::new(), Vec::new());
        for bound in bounds {
            let Some(mut time) = self.probed(&bound.literal) else { continue };
            bound.shifts.iter().for_each(|&shift| time.shift(shift));
            match (bound.comparison, bound.floor) {
                (Comparison::AtLeast, _) => starts.push(time.earliest),
                (Comparison::Below, floor) if floor.is_none_or(|floor| floor <= time.aligned) => {
                    // The last moment of a batch is a microsecond before its end, not a millisecond.
                    let finer = Millis::from(time.aligned == TimePart::Microsecond);
                    ends.push(Offset { millis: time.latest.millis.saturating_add(finer), ..time.latest });
                }
                (_, floor) => {
                    let floor = floor.unwrap_or(TimePart::Millisecond);
                    time.shift(Shift::Floor(floor));
                    ends.push(Offset {
                        millis: time.latest.millis.saturating_add(longest(floor)),
                        ..time.latest
                    });
                }
            }
        }
        let length = |offset: &Offset| (offset.months * 30 * DAY).saturating_add(offset.millis);
        let rounded = |offset: Offset, up: Millis| Offset {
            millis: (offset.millis + up).div_euclid(grain) * grain,
            ..offset
        };
        let near = |offset: &Offset| length(offset).saturating_abs() < 1_000 * 365 * DAY;
        Window {
            start: starts.into_iter().filter(near).max_by_key(length).map(|start| rounded(start, 0)),
            end: ends.into_iter().filter(near).min_by_key(length).map(|end| rounded(end, grain - 1)),
        }
    }

    /// What a literal stands for, if it is one of the probe's times.
    fn probed(&self, literal: &str) -> Option<Time> {
        let text = literal.trim_end_matches("+00:00").replace('T', " ");
        let written = |time: Millis, format| civil(time).strftime(format).to_string();
        let aligned = match self.unit {
            Unit::Year => TimePart::Year,
            Unit::Month => TimePart::Month,
            Unit::Day => TimePart::Day,
            Unit::Hour => TimePart::Hour,
            _ => TimePart::Minute,
        };
        // A partial batch ends at any moment, and is shorter than its unit.
        let (length, end_aligned) =
            if self.allow_partials { (1, TimePart::Millisecond) } else { (self.unit.shortest(), aligned) };
        let start_aligned = aligned;
        let time = |latest, aligned, ends_part| Time {
            earliest: Offset::default(),
            latest: Offset { months: 0, millis: latest },
            aligned,
            start_aligned,
            ends_part,
        };
        let (start, last) =
            (time(-length, aligned, None), time(-1, TimePart::Microsecond, Some((1, end_aligned))));
        let (mut time, is_date) = match text {
            _ if text == written(PROBE.start, "%F %T") => (start, false),
            _ if text == written(PROBE.start, "%F") => (start, true),
            _ if text == written(PROBE.end - 1, "%F %T.999999") => (last, false),
            _ if text == written(PROBE.end - 1, "%F") => (last, true),
            _ if text == written(PROBE.end, "%F %T") => (time(0, end_aligned, None), false),
            _ => return None,
        };
        if is_date {
            time.shift(Shift::Floor(TimePart::Day));
        }
        Some(time)
    }
}

/// A time that is built from a batch's bounds. It is never before `start + earliest`, and never
/// after `end + latest`.
#[derive(Clone, Copy)]
struct Time {
    earliest: Offset,
    latest: Offset,
    /// It is always at the start of such a part.
    aligned: TimePart,
    /// The same, for `start + earliest`.
    start_aligned: TimePart,
    /// It is always this long before the end of such a part.
    ends_part: Option<(Millis, TimePart)>,
}

impl Time {
    fn shift(&mut self, shift: Shift) {
        match shift {
            Shift::Floor(part) => {
                let on_grid = |aligned: TimePart| part != TimePart::Week && part <= aligned;
                if !on_grid(self.start_aligned) {
                    self.start_aligned = self.start_aligned.min(TimePart::Day);
                    self.earliest.millis -= longest(part) - longest(self.start_aligned);
                }
                self.ends_part = self.ends_part.filter(|(_, ends)| on_grid(*ends)).map(|(before, ends)| {
                    self.latest.millis -= (shortest(part) - before).max(0);
                    (shortest(part).max(before), ends)
                });
                let grid = if part == TimePart::Week { TimePart::Day } else { part };
                self.aligned = if on_grid(self.aligned) { self.aligned } else { grid };
            }
            Shift::Add(count, TimePart::Microsecond) => {
                let millis = count.div_euclid(1_000);
                self.shift(Shift::Add(millis, TimePart::Millisecond));
                self.latest.millis += 1;
                (self.aligned, self.ends_part) = (TimePart::Microsecond, None);
            }
            Shift::Add(count, part) => {
                let months = match part {
                    TimePart::Month => count,
                    TimePart::Quarter => 3 * count,
                    TimePart::Year => 12 * count,
                    _ => 0,
                };
                for (offset, slack) in [(&mut self.earliest, -3 * DAY), (&mut self.latest, 3 * DAY)] {
                    // An offset applies its months first, and months differ in length.
                    let reordered = months != 0 && *offset != Offset::default();
                    let millis = if months == 0 { count.saturating_mul(longest(part)) } else { 0 };
                    offset.months += months;
                    offset.millis = offset.millis.saturating_add(millis + if reordered { slack } else { 0 });
                }
                let grid = if part == TimePart::Week { TimePart::Day } else { part };
                (self.aligned, self.start_aligned) = (self.aligned.min(grid), self.start_aligned.min(grid));
                self.ends_part =
                    self.ends_part.map(|(before, ends)| (before, ends.min(grid).min(TimePart::Day)));
            }
        }
    }
}

fn longest(part: TimePart) -> Millis {
    match part {
        TimePart::Microsecond | TimePart::Millisecond => 1,
        TimePart::Second => SECOND,
        TimePart::Minute => MINUTE,
        TimePart::Hour => HOUR,
        TimePart::Day => DAY,
        TimePart::Week => 7 * DAY,
        TimePart::Month => 31 * DAY,
        TimePart::Quarter => 92 * DAY,
        TimePart::Year => 366 * DAY,
    }
}

fn shortest(part: TimePart) -> Millis {
    longest(part) - if part >= TimePart::Month { 3 * DAY } else { 0 }
}
