//! The commonly used parts of `modules.datetime`, `modules.re` and `modules.itertools`.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use mesh_time::{Millis, civil};
use minijinja::value::{DynObject, Object, ObjectRepr, Rest, Tuple, ValueOrKwargs};
use minijinja::{ErrorKind, State, Value};
use regex::{Captures, Regex, RegexBuilder};

use super::values::{Arguments, Outcome, fail, none};

/// Python's values of `re.IGNORECASE`, `re.MULTILINE` and `re.DOTALL`.
pub const REGEX_FLAGS: [(&str, &str, i64); 3] =
    [("I", "IGNORECASE", 2), ("M", "MULTILINE", 8), ("S", "DOTALL", 16)];

/// A Python `date` or `datetime`. A time zone is its name.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    time: DateTime,
    has_time: bool,
    /// None for a time with no zone.
    offset: Option<Offset>,
}

impl Moment {
    pub fn zoned(time: Millis) -> Value {
        Value::from_object(Moment { time: civil(time), has_time: true, offset: Some(Offset::UTC) })
    }

    /// The same clock time, in `zone`.
    pub fn localized(self, zone: &str) -> Outcome<Moment> {
        Ok(Moment { offset: Some(self.time.in_tz(zone).map_err(invalid)?.offset()), ..self })
    }

    fn instant(&self) -> Outcome<jiff::ZonedDateTime> {
        self.time.to_zoned_datetime(TimeZone::fixed(self.offset.unwrap_or(Offset::UTC))).map_err(invalid)
    }

    /// The same instant, in `zone`.
    fn seen_from(&self, zone: &str) -> Outcome<Moment> {
        let there = self.instant()?.in_tz(zone).map_err(invalid)?;
        Ok(Moment { time: there.datetime(), has_time: true, offset: Some(there.offset()) })
    }

    fn zone(&self) -> Option<String> {
        self.instant().ok().filter(|_| self.offset.is_some()).map(|time| time.strftime("%:z").to_string())
    }

    fn iso(&self, separator: char) -> String {
        let date = self.time.date();
        let fraction = if self.time.subsec_nanosecond() == 0 {
            String::new()
        } else {
            self.time.strftime(".%6f").to_string()
        };
        let zone = self.zone().unwrap_or_default();
        if self.has_time {
            format!("{date}{separator}{}{fraction}{zone}", self.time.strftime("%T"))
        } else {
            date.to_string()
        }
    }

    fn fields(&self) -> [(&'static str, i64); 7] {
        let time = self.time;
        [
            ("year", time.year().into()),
            ("month", time.month().into()),
            ("day", time.day().into()),
            ("hour", time.hour().into()),
            ("minute", time.minute().into()),
            ("second", time.second().into()),
            ("microsecond", (time.subsec_nanosecond() / 1_000).into()),
        ]
    }

    /// The same moment, with the fields that are given.
    fn replaced(&self, arguments: &Arguments) -> Outcome {
        let mut position = 0..;
        let [year, month, day, hour, minute, second, micros] = self.fields().map(|(name, own)| {
            position.next().and_then(|position| arguments.get(position, name)?.as_i64()).unwrap_or(own)
        });
        let time = format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{micros:06}");
        let moment = Moment { time: time.parse().map_err(invalid)?, ..*self };
        Ok(Value::from_object(match (arguments.get(7, "tzinfo"), arguments.text(7, "tzinfo")) {
            (None, _) => moment,
            (_, None) => Moment { offset: None, ..moment },
            (_, Some(zone)) => moment.localized(&zone)?,
        }))
    }
}

fn invalid(error: impl fmt::Display) -> minijinja::Error {
    fail(error.to_string())
}

impl Object for Moment {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        if key.as_str() == Some("tzinfo") {
            return Some(self.zone().into());
        }
        self.fields()
            .into_iter()
            .take(if self.has_time { 7 } else { 3 })
            .find(|(name, _)| key.as_str() == Some(name))
            .map(|(_, value)| value.into())
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, arguments: &[Value]) -> Outcome {
        let arguments = Arguments::new(arguments);

        Ok(match method {
            "strftime" => {
                let format = arguments.need(0, "format")?.to_string().replace("%f", "%6f");
                jiff::fmt::strtime::format(format, &self.instant()?).map_err(invalid)?.into()
            }
            "isoformat" => self.iso('T').into(),
            "weekday" => self.time.weekday().to_monday_zero_offset().into(),
            "isoweekday" => self.time.weekday().to_monday_one_offset().into(),
            "timestamp" => self.instant()?.timestamp().as_duration().as_secs_f64().into(),
            "date" => {
                Value::from_object(Moment { time: self.time.start_of_day(), has_time: false, offset: None })
            }
            "astimezone" => {
                Value::from_object(self.seen_from(&arguments.text(0, "tz").unwrap_or("UTC".to_owned()))?)
            }
            "replace" => self.replaced(&arguments)?,
            _ => return Err(ErrorKind::UnknownMethod.into()),
        })
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        Some(self.instant().ok()?.cmp(&other.downcast_ref::<Moment>()?.instant().ok()?))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iso(' '))
    }
}

/// `moment + timedelta(...)` or `moment - timedelta(...)`.
pub fn shift(moment: &Moment, sign: &str, arguments: Rest<ValueOrKwargs>) -> Outcome {
    const SECONDS: [(&str, f64); 7] = [
        ("days", 86_400.0),
        ("seconds", 1.0),
        ("microseconds", 1e-6),
        ("milliseconds", 1e-3),
        ("minutes", 60.0),
        ("hours", 3_600.0),
        ("weeks", 604_800.0),
    ];
    let arguments = Arguments::new(&arguments.into_values());
    let mut seconds = 0.0;
    for (position, (name, length)) in SECONDS.into_iter().enumerate() {
        seconds +=
            arguments.get(position, name).map_or(Ok(0.0), |count| f64::try_from(count.clone()))? * length;
    }
    let duration =
        SignedDuration::try_from_secs_f64(if sign == "-" { -seconds } else { seconds }).map_err(invalid)?;
    Ok(Value::from_object(Moment { time: moment.time.checked_add(duration).map_err(invalid)?, ..*moment }))
}

/// Calls the function that follows `modules.`, or gives None if there is none. `now` reads the clock.
pub fn call(name: &str, arguments: &Arguments, now: impl Fn() -> Millis) -> Outcome<Option<Value>> {
    let has_time = !name.starts_with("datetime.date.") && name != "datetime.date";
    let moment = |time: DateTime| Moment {
        time: if has_time { time } else { time.start_of_day() },
        has_time,
        offset: None,
    };
    let first = || arguments.need(0, "text").map(Value::to_string);
    Ok(Some(match name {
        "datetime.datetime" | "datetime.date" => moment(DateTime::ZERO).replaced(arguments)?,
        "datetime.datetime.now"
        | "datetime.datetime.utcnow"
        | "datetime.datetime.today"
        | "datetime.date.today" => {
            let now = moment(civil(now()));
            Value::from_object(arguments.text(0, "tz").map_or(Ok(now), |zone| now.seen_from(&zone))?)
        }
        "datetime.datetime.fromisoformat" | "datetime.date.fromisoformat" => {
            let text = first()?;
            let pieces = Pieces::parse(&text).map_err(invalid)?;
            let time = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            Value::from_object(Moment { offset: pieces.to_numeric_offset(), ..moment(time) })
        }
        "datetime.datetime.strptime" => {
            let format = arguments.need(1, "format")?.to_string();
            Value::from_object(moment(DateTime::strptime(format, first()?).map_err(invalid)?))
        }
        "pytz.timezone" => first()?.into(),
        "itertools.chain" => arguments
            .positional
            .iter()
            .map(Value::try_iter)
            .collect::<Outcome<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect(),
        "itertools.product" => {
            let mut rows = vec![Vec::new()];
            for list in &arguments.positional {
                let items: Vec<_> = list.try_iter()?.collect();
                rows = rows
                    .iter()
                    .flat_map(|row| {
                        items.iter().map(move |item| [&row[..], std::slice::from_ref(item)].concat())
                    })
                    .collect();
            }
            rows.into_iter().map(|row| Value::from(Tuple::from(row))).collect()
        }
        "re.escape" => regex::escape(&first()?).into(),
        _ => {
            return name.strip_prefix("re.").map_or(Ok(None), |function| regex_function(function, arguments));
        }
    }))
}

fn regex_function(function: &str, arguments: &Arguments) -> Outcome<Option<Value>> {
    let pattern = arguments.need(0, "pattern")?.to_string();
    let (pattern, text_at, flags_at) = match function {
        "match" => (format!(r"\A(?:{pattern})"), 1, 2),
        "fullmatch" => (format!(r"\A(?:{pattern})\z"), 1, 2),
        "search" | "findall" => (pattern, 1, 2),
        "split" => (pattern, 1, 3),
        "sub" => (pattern, 2, 4),
        _ => return Ok(None),
    };
    let flags = arguments.get(flags_at, "flags").and_then(Value::as_i64).unwrap_or(0);
    let [ignore_case, multiline, dot_all] = REGEX_FLAGS.map(|(_, _, bit)| flags & bit != 0);
    let mut builder = RegexBuilder::new(&pattern);
    let regex = builder
        .case_insensitive(ignore_case)
        .multi_line(multiline)
        .dot_matches_new_line(dot_all)
        .build()
        .map_err(invalid)?;
    let text = arguments.need(text_at, "string")?.to_string();
    let count = |name| arguments.get(flags_at - 1, name).and_then(Value::as_usize).unwrap_or(0);
    let groups = |found: Captures| {
        found.iter().map(|group| Value::from(group.map(|group| group.as_str()))).collect::<Vec<_>>()
    };
    Ok(Some(match function {
        "sub" => {
            let replacement = arguments.need(1, "repl")?.to_string().replace('$', "$$");
            let group = Regex::new(r"\\(\d+)|\\g<(\w+)>").map_err(invalid)?;
            regex.replacen(&text, count("count"), &*group.replace_all(&replacement, "$${$1$2}")).into()
        }
        "split" => regex
            .splitn(&text, count("maxsplit").checked_sub(1).map_or(usize::MAX, |more| more + 2))
            .collect(),
        "findall" => {
            let shown = |mut groups: Vec<Value>| {
                if groups.len() > 2 {
                    Tuple::from(groups.split_off(1)).into()
                } else {
                    groups.pop().unwrap_or_default()
                }
            };
            regex.captures_iter(&text).map(groups).map(shown).collect()
        }
        _ => regex.captures(&text).map_or(none(), |found| Value::from_object(Match(groups(found)))),
    }))
}

/// A match of a regular expression: the whole, then each group.
#[derive(Debug)]
struct Match(Vec<Value>);

impl Object for Match {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.get(key.as_usize()?).cloned()
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, arguments: &[Value]) -> Outcome {
        match method {
            "group" => self
                .get_value(arguments.first().unwrap_or(&Value::from(0)))
                .ok_or_else(|| fail("there is no such group")),
            "groups" => Ok(Tuple::from(self.0[1..].to_vec()).into()),
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}
