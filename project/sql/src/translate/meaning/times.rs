//! Trino's time zones, and dates that stay dates.

use super::{Forms, Refused};
use crate::expression::{cast, operand_end, operand_start, starts_operand, unwrap};
use crate::filters::TimePart;
use crate::tree::{self, Nodes, follows, is_at};
use crate::{Dialect, TokenKind};

/// They give what a clock in the value's zone shows.
#[rustfmt::skip]
const WALL_READERS: [&str; 22] = [
    "date", "date_format", "format_datetime", "last_day_of_month", "year", "quarter", "month", "week", "week_of_year",
    "year_of_week", "yow", "day", "day_of_month", "day_of_week", "dow", "day_of_year", "doy", "hour", "minute",
    "second", "millisecond", "extract",
];
const COMPARISONS: [&str; 8] = ["=", "<>", "!=", "<", "<=", ">", ">=", "between"];
const ARITHMETIC: [&str; 6] = ["+", "-", "*", "/", "%", "||"];

/// What is read of a timestamp with a zone. DuckDB has a type for each, and none for both.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Wall,
    Instant,
}

/// Trino's AT TIME ZONE keeps the instant and changes the clock, so what reads it decides its form.
pub(super) fn zones(forms: &mut Forms, level: Nodes) -> Refused {
    if forms.from != Dialect::Trino {
        return Ok(());
    }
    let (mut start, mut end, mut calls) = (0, 0, String::new());
    for at in 0..level.len() {
        // A level comes before those within it.
        if let Some((value, reading)) = level.get(at..at + 2).and_then(reader)
            && let Some(last) = value.last()
        {
            forms.readings.insert(tree::span(value).start, (last.end(), reading));
        }
        if let [word, text, ..] = &level[at..]
            && word.is("timestamp")
            && text.kind == TokenKind::String
            && has_zone(&text.value(forms.from))
        {
            return Err(format!("its timestamps keep no zone, as in {}; write it in UTC", text.text));
        }
        if at == 0 || !is_zone(level, at) {
            continue;
        }
        // One that follows another takes all of it.
        start = if at == end { start } else { operand_start(level, at) };
        end = operand_end(level, at + 3, forms.from);
        let (value, whole) = (tree::span(&level[start..at]), tree::span(&level[start..end]));
        let is_compared = (is_at(level, end, &COMPARISONS) && !follows(level, start, &ARITHMETIC))
            || (follows(level, start, &COMPARISONS) && !is_at(level, end, &ARITHMETIC));
        let is_utc = matches!(&level[at + 3..end], [zone] if is_utc(&zone.value(forms.from)));
        let template = match forms.readings.get(&whole.start).filter(|(last, _)| *last == whole.end) {
            Some((_, Reading::Wall)) if !is_utc => "timezone({1}, CAST({0} AS TIMESTAMPTZ))",
            None if !(is_utc || is_compared || is_zone(level, end)) => {
                return Err("its timestamps keep no zone; say what is meant, as in \
                    CAST(x AT TIME ZONE 'Europe/Madrid' AS TIMESTAMP) for the time on that zone's clocks"
                    .into());
            }
            _ => "CAST({0} AS TIMESTAMPTZ)",
        };
        // The last of a chain is outermost, and opens the calls of all of them.
        calls = format!(" {}({calls}", forms.name(template));
        forms.edits.replace(value.end..level[at + 2].end(), ",");
        forms.edits.insert(whole.end, ")");
        if !is_zone(level, end) {
            forms.edits.insert(whole.start, std::mem::take(&mut calls));
        }
    }
    Ok(())
}

fn is_zone(level: Nodes, at: usize) -> bool {
    at + 3 < level.len() && level[at].is("at") && level[at + 1].is("time") && level[at + 2].is("zone")
}

fn is_utc(zone: &str) -> bool {
    ["utc", "etc/utc", "z", "+00:00", "+00"].iter().any(|name| zone.eq_ignore_ascii_case(name))
}

/// Whether a timestamp's text ends in a zone other than UTC.
fn has_zone(text: &str) -> bool {
    let time = text.trim().split_once(' ').map_or("", |(_, time)| time);
    let zone = time.trim_start_matches(|c: char| c.is_ascii_digit() || ":. ".contains(c));
    !zone.is_empty() && !is_utc(zone)
}

/// The timestamp that a call takes, if the call reads only one side of it.
fn reader<'a>(call: Nodes<'a>) -> Option<(Nodes<'a>, Reading)> {
    let [name, arguments] = call else { return None };
    let first = tree::list(&arguments.children).next().filter(|_| arguments.is("("))?;
    let mut value = match (cast(call), first) {
        (Some((value, to)), _) if is_at(to, 0, &["date", "time", "timestamp"]) => {
            Some(value).filter(|_| !to.iter().any(|word| word.is("with")))?
        }
        _ if name.is("to_unixtime") => return Some((unwrap(first), Reading::Instant)),
        (_, [unit, _, value @ ..]) if name.is("extract") => {
            Some(value).filter(|_| !unit.is_any(&["timezone_hour", "timezone_minute"]))?
        }
        _ => Some(first).filter(|_| name.is_any(&WALL_READERS))?,
    };
    while let [name, arguments] = unwrap(value)
        && name.is("date_trunc")
    {
        value = tree::list(&arguments.children).nth(1)?;
    }
    Some((unwrap(value), Reading::Wall))
}

/// On Trino and Spark a date plus days or months is a date, where DuckDB makes a timestamp.
pub(super) fn date_sums(forms: &mut Forms, level: Nodes) -> Refused {
    let mut at = 1;
    while forms.from != Dialect::Postgres && at < level.len() {
        let start = if step_end(level, at).is_some() { operand_start(level, at) } else { at };
        let is_plain = start < at
            && operand_end(level, start, forms.from) == at
            && !follows(level, start, &ARITHMETIC)
            && !follows(level, start, &["zone"])
            && !(start + 1 == at && (level[start].is_literal() || level[start].is("null")))
            && starts_operand(level, start)
            && TimePart::parse(level[start].text)
                .is_none_or(|_| start < 2 || !level[start - 2].is("interval"));
        let mut calls = String::new();
        while is_plain && let Some(end) = step_end(level, at) {
            let template = format!("cast_to_type({{0}} {} {{1}}, {{0}})", level[at].text);
            calls = format!(" {}({calls}", forms.name(&template));
            forms.edits.replace(level[at].span(), ",");
            forms.edits.insert(level[end - 1].end(), ")");
            at = end;
        }
        if is_plain {
            forms.edits.insert(level[start].start, calls);
        }
        at += 1;
    }
    Ok(())
}

/// The index after a sign and an interval of whole days that start here.
fn step_end(level: Nodes, at: usize) -> Option<usize> {
    use TimePart::{Day, Month, Quarter, Week, Year};
    if !is_at(level, at, &["+", "-"]) || !is_at(level, at + 1, &["interval"]) {
        return None;
    }
    let count = at + 2 + usize::from(is_at(level, at + 2, &["-"]));
    let text = level.get(count).filter(|count| count.is_literal())?.text.trim_matches('\'');
    let (unit, end) = match text.split_once(' ') {
        Some((_, unit)) => (unit, count + 1),
        None => (level.get(count + 1)?.text, count + 2),
    };
    let goes_on =
        is_at(level, end, &["*", "/", "to"]) || level.get(end).is_some_and(|next| next.is_literal());
    (matches!(TimePart::parse(unit), Some(Day | Week | Month | Quarter | Year)) && !goes_on).then_some(end)
}
