//! One cell's text, checked against its column's type and respelled for a `CAST`.
//!
//! Numbers are never parsed into floats, so every digit reaches the engine.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use jiff::civil::{Date, Time};
use mesh_sql::Dialect;
use regex::Regex;

use crate::{Error, Result, yaml};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// Three numbers with the year last, or first, or a month's name; then maybe a time and a zone.
static MOMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)^(?:(?<year>\d{4})[-/.]?(?<month>\d\d?)[-/.]?(?<day>\d\d?)|(?<first>\d\d?)[-/.](?<second>\d\d?)[-/.](?<last>\d{4})",
        r"|(?<named>\d\d?[ -][a-z]{3,}[ -]\d{4}|[a-z]{3,} \d\d?,? \d{4}))",
        r"(?:[T ]+(?<hour>\d\d?):(?<minute>\d\d)(?::(?<seconds>\d\d)(?:\.(?<fraction>\d{1,9}))?)? ?(?<half>[ap]m)?",
        r" ?(?<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?)?$",
    ))
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Type {
    Boolean,
    Integer,
    Number,
    Date,
    Timestamp,
    Text,
    /// The engine reads it as it is written.
    Other,
}

impl Type {
    pub fn of(data_type: &str) -> Type {
        let lower = data_type.to_lowercase();
        let word = lower.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        match word.strip_prefix('u').unwrap_or(word) {
            _ if lower.contains('[') => Type::Other,
            "bool" | "boolean" => Type::Boolean,
            "tinyint" | "smallint" | "int" | "integer" | "bigint" | "hugeint" | "int2" | "int4" | "int8"
            | "long" => Type::Integer,
            "decimal" | "numeric" | "double" | "float" | "real" | "float4" | "float8" => Type::Number,
            "date" => Type::Date,
            "timestamp" | "timestamptz" | "datetime" => Type::Timestamp,
            "text" | "varchar" | "char" | "character" | "string" | "nvarchar" | "bpchar" => Type::Text,
            _ => Type::Other,
        }
    }
}

/// The numbers that a column can hold. `None` where the type does not say.
pub(super) fn bounds(data_type: &str) -> Option<RangeInclusive<f64>> {
    let lower = data_type.to_lowercase();
    let words: Vec<&str> =
        lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let digits = |word: &str| word.parse::<i32>().unwrap_or_default();
    let integer = |bits: i32| -(2_f64.powi(bits - 1))..=2_f64.powi(bits - 1) - 1.0;
    // Just short of what is rounded up to one digit more.
    let decimal = |precision: i32, scale: i32| {
        let most = 10_f64.powi(precision - scale) - 0.500_001 * 10_f64.powi(-scale);
        let most = if precision > 15 { most.next_up() } else { most };
        -most..=most
    };
    Some(match words[..] {
        ["tinyint"] => integer(8),
        ["smallint" | "int2"] => integer(16),
        ["int" | "integer" | "int4"] => integer(32),
        ["bigint" | "int8" | "long"] => integer(64),
        ["decimal" | "numeric", precision] => decimal(digits(precision), 0),
        ["decimal" | "numeric", precision, scale] => decimal(digits(precision), digits(scale)),
        _ => return None,
    })
}

/// How one column's cells are read.
pub(super) struct Cells {
    pub column: String,
    pub kind: Type,
    pub bounds: Option<RangeInclusive<f64>>,
    pub day_first: bool,
    pub nulls: Vec<String>,
}

impl Cells {
    pub fn read<'t>(&self, written: &'t str) -> Result<Option<Cow<'t, str>>> {
        let text = if self.kind == Type::Text { written } else { written.trim() };
        if text.is_empty() || self.nulls.iter().any(|word| word == text) {
            return Ok(None);
        }
        let (value, expected) = match self.kind {
            Type::Text | Type::Other => (Some(text.into()), ""),
            Type::Boolean => (
                yaml::boolean(text).map(|value| if value { "true" } else { "false" }.into()),
                "true or false",
            ),
            Type::Integer => {
                (integer(text).map(Cow::from), "a whole number, with no separators or signs of currency")
            }
            Type::Number => (
                is_number(text).then(|| text.into()),
                "a number with a decimal point, and no separators or signs of currency",
            ),
            Type::Date | Type::Timestamp if is_plain_date(text) => (Some(text.into()), ""),
            Type::Date | Type::Timestamp => {
                (self.moment(text).map(Cow::from), "a date like 2025-03-21, or 2025-03-21 09:30:00")
            }
        };
        let is_large = |bounds: &RangeInclusive<f64>| {
            text.parse::<f64>().is_ok_and(|number| number < *bounds.start() || number > *bounds.end())
        };
        let (value, expected) = match value {
            Some(_) if self.bounds.as_ref().is_some_and(is_large) => {
                (None, "a smaller number, or declare a wider type")
            }
            value => (value, expected),
        };
        value.map(Some).ok_or_else(|| {
            let shown: String = text.chars().take(80).collect();
            Error::new(format!("the column `{}` cannot hold `{shown}`", self.column))
                .hint(format!("write {expected}; or declare the column as TEXT, or list the word in csv_settings (na_values = (...))"))
        })
    }

    fn moment(&self, text: &str) -> Option<String> {
        let found = MOMENT.captures(text)?;
        let number = |name: &str| found.name(name).and_then(|digits| digits.as_str().parse::<i16>().ok());
        let date = match (found.name("named"), number("year")) {
            (Some(named), _) => {
                let words = named.as_str().replace('-', " ").replace(',', "");
                ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]
                    .iter()
                    .find_map(|form| Date::strptime(form, &words).ok())?
            }
            // Without separators, 2025111 could be either of two days.
            (_, Some(_))
                if found.name("month")?.end() == found.name("day")?.start()
                    && found["month"].len() + found["day"].len() < 4 =>
            {
                return None;
            }
            (_, Some(year)) => Date::new(year, number("month")? as i8, number("day")? as i8).ok()?,
            _ => {
                let (day, month) = if self.day_first { ("first", "second") } else { ("second", "first") };
                Date::new(number("last")?, number(month)? as i8, number(day)? as i8).ok()?
            }
        };
        let Some(hour) = number("hour") else { return Some(date.to_string()) };
        if hour > 12
            && found.name("half").is_some_and(|half| hour > 23 || half.as_str().eq_ignore_ascii_case("am"))
        {
            return None;
        }
        let hour = found
            .name("half")
            .map_or(hour, |half| hour % 12 + if half.as_str().eq_ignore_ascii_case("pm") { 12 } else { 0 });
        let nanoseconds = found
            .name("fraction")
            .map_or(Some(0), |digits| format!("{:0<9}", digits.as_str()).parse().ok())?;
        let time =
            Time::new(hour as i8, number("minute")? as i8, number("seconds").unwrap_or(0) as i8, nanoseconds)
                .ok()?;
        if self.kind == Type::Date {
            return Some(date.to_string());
        }
        // Engines differ on an offset in a timestamp with no zone, and every session is in UTC.
        let offset = found.name("zone").map(|zone| zone.as_str()).filter(|zone| zone.starts_with(['+', '-']));
        let instant: jiff::Timestamp = format!("{date}T{time}{}", offset.unwrap_or("Z")).parse().ok()?;
        let utc = jiff::tz::Offset::UTC.to_datetime(instant);
        Some(if utc.time() == Time::midnight() {
            utc.date().to_string()
        } else {
            format!("{} {}", utc.date(), utc.time())
        })
    }
}

fn is_plain_date(text: &str) -> bool {
    text.len() == 10 && text.as_bytes()[4] == b'-' && text.parse::<Date>().is_ok()
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['-', '+']).unwrap_or(text)
}

/// Exports from data frames write whole numbers as `7.0`. But `7.000` may well be seven thousand.
fn integer(text: &str) -> Option<&str> {
    let whole = text.strip_suffix(".0").or(text.strip_suffix(".00")).unwrap_or(text);
    is_digits(unsigned(whole)).then(|| whole.strip_prefix('+').unwrap_or(whole))
}

fn is_number(text: &str) -> bool {
    text.parse::<f64>().is_ok()
}

/// What a column's cells have shown so far.
pub(super) struct Guess {
    /// `None` while the type is being inferred.
    declared: Option<Type>,
    nulls: Vec<String>,
    inferred: Option<Type>,
    /// Some date could only be day first, or only month first.
    day_first: bool,
    month_first: bool,
    /// The first date that could be either, and its line.
    unclear: Option<(String, u32)>,
}

impl Guess {
    pub fn new(declared: Option<Type>, nulls: Vec<String>) -> Guess {
        Guess { declared, nulls, inferred: None, day_first: false, month_first: false, unclear: None }
    }

    pub fn see(&mut self, written: &str, line: impl FnOnce() -> u32) {
        let text = written.trim();
        if text.is_empty() || self.inferred == Some(Type::Text) || self.nulls.iter().any(|word| word == text)
        {
            return;
        }
        match self.declared {
            None => self.infer(text),
            Some(Type::Date | Type::Timestamp) if !text.get(..4).is_some_and(is_digits) => {
                let number = |name| MOMENT.captures(text)?.name(name)?.as_str().parse::<u8>().ok();
                let (Some(first), Some(second)) = (number("first"), number("second")) else { return };
                self.day_first |= first > 12;
                self.month_first |= second > 12;
                if first != second && self.unclear.is_none() {
                    self.unclear = Some((text.to_owned(), line()));
                }
            }
            Some(_) => {}
        }
    }

    /// A code with leading zeros, or a number too long to keep, stays text.
    fn infer(&mut self, text: &str) {
        let digits = unsigned(text);
        let padded = digits.len() > 1 && digits.starts_with('0') && digits.as_bytes()[1].is_ascii_digit();
        let kind = match text {
            _ if padded => Type::Text,
            _ if text.parse::<i64>().is_ok() => Type::Integer,
            _ if is_number(text)
                && !is_digits(digits)
                && digits.starts_with(|c: char| !c.is_alphabetic()) =>
            {
                Type::Number
            }
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => Type::Boolean,
            _ => Type::Text,
        };
        self.inferred = Some(match (self.inferred, kind) {
            (None, _) => kind,
            (Some(before), _) if before == kind => kind,
            (Some(Type::Integer | Type::Number), Type::Integer | Type::Number) => Type::Number,
            _ => Type::Text,
        });
    }

    pub fn data_type(&self, dialect: Dialect) -> &'static str {
        match (self.inferred, dialect) {
            (Some(Type::Boolean), _) => "BOOLEAN",
            (Some(Type::Integer), _) => "BIGINT",
            (Some(Type::Number), Dialect::Postgres) => "DOUBLE PRECISION",
            (Some(Type::Number), _) => "DOUBLE",
            (_, Dialect::Spark) => "STRING",
            (_, Dialect::Trino) => "VARCHAR",
            _ => "TEXT",
        }
    }

    /// Refuses to guess when the column's dates do not settle the order.
    pub fn day_first(&self, column: &str) -> Result<bool> {
        match &self.unclear {
            Some((text, line)) if self.day_first == self.month_first => Err(Error::new(format!(
                "cannot tell the day from the month in `{text}`, in the column `{column}`"
            ))
            .at_line(*line)
            .hint("write dates as 2025-03-21; or add csv_settings (dayfirst = true) to the kind, or false if the month is first")),
            _ => Ok(self.day_first),
        }
    }
}
