//! The dates that commands take.

use mesh_coordinator::{Error, Result};
use mesh_time::{Millis, Range};

/// The dates of a command. Relative ones count from the execution time.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Dates {
    /// The first date or time, such as 2025-03-01 or '3 days ago'
    #[arg(short, long, value_name = "DATE")]
    pub start: Option<String>,
    /// The last date, which is included; a time is not
    #[arg(short, long, value_name = "DATE")]
    pub end: Option<String>,
    /// The time to take for now
    #[arg(long, value_name = "TIME")]
    pub execution_time: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Times {
    pub start: Option<Millis>,
    pub end: Option<Millis>,
    pub execution_time: Millis,
}

impl Dates {
    pub fn parse(&self) -> Result<Times> {
        let now = mesh_time::now();
        let execution_time =
            date("--execution-time", &self.execution_time, now, mesh_time::parse_time)?.unwrap_or(now);
        let start = date("--start", &self.start, execution_time, mesh_time::parse_time)?;
        let end = date("--end", &self.end, execution_time, mesh_time::parse_end)?;
        if start.zip(end).is_some_and(|(start, end)| start >= end) {
            return Err(Error::Usage("--start is not before --end\n  hint: a date as --end includes that day; a time, or `yesterday`, is not included".into()));
        }
        Ok(Times { start, end, execution_time })
    }
}

impl Times {
    /// Open where a date was left out.
    pub fn range(self) -> Range {
        Range::new(self.start.unwrap_or(Range::ALL.start), self.end.unwrap_or(Range::ALL.end))
    }
}

pub fn date(
    flag: &str,
    text: &Option<String>,
    now: Millis,
    parse: fn(&str, Millis) -> Result<Millis, mesh_time::Error>,
) -> Result<Option<Millis>> {
    text.as_deref()
        .map(|text| parse(text, now).map_err(|error| Error::Usage(format!("{flag}: {error}"))))
        .transpose()
}
