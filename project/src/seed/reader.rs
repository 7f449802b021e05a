//! CSV text as rows under a header.

use std::collections::BTreeMap;

use mesh_sql::Dialect;
use serde::{Deserialize, Serialize};

use super::cells::Type;
use super::records::{Records, Syntax};
use super::text::Pieces;
use crate::{Error, Result, syntax, yaml};

const SETTINGS: [&str; 11] = [
    "delimiter",
    "quotechar",
    "doublequote",
    "escapechar",
    "skipinitialspace",
    "lineterminator",
    "encoding",
    "na_values",
    "keep_default_na",
    "skiprows",
    "dayfirst",
];
/// How far below a title the header is looked for, to say how many lines to skip.
const MAX_TITLE_ROWS: usize = 100;
/// Those that a file under a title is checked for.
const OTHER_DELIMITERS: [char; 2] = [';', '\t'];
const NULL_WORDS: [&str; 2] = ["NULL", "null"];
/// They mean "no value" only where they cannot be text.
const MISSING_WORDS: [&str; 11] =
    ["NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "-nan", "None", "\\N"];

/// A seed's `csv_settings`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CsvSettings {
    delimiter: Option<u8>,
    quote: Option<u8>,
    escape: Option<u8>,
    terminator: Option<u8>,
    no_double_quote: bool,
    skip_initial_space: bool,
    no_default_nulls: bool,
    /// A line of nothing but delimiters is a row of NULLs, as it is to dbt.
    pub(crate) keeps_empty_rows: bool,
    /// By column. The empty name is every column.
    nulls: BTreeMap<String, Vec<String>>,
    /// Fingerprints hash these settings, so the two below are left out unless they are set.
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped_lines: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) day_first: Option<bool>,
}

impl CsvSettings {
    pub(crate) fn parse(value: &str, dialect: Dialect) -> Result<CsvSettings> {
        let pairs = syntax::pairs(value, dialect)?;
        let mut settings = CsvSettings::default();
        for (name, sql) in pairs {
            let words = |sql: &str| {
                Ok::<_, Error>(
                    syntax::items(sql, dialect)?.iter().map(|word| syntax::plain(word, dialect)).collect(),
                )
            };
            match (name.to_lowercase().as_str(), syntax::pairs(&sql, dialect)) {
                ("na_values", Ok(columns)) => {
                    for (column, sql) in columns {
                        settings.nulls.insert(column.to_lowercase(), words(&sql)?);
                    }
                }
                ("na_values", Err(_)) => drop(settings.nulls.insert(String::new(), words(&sql)?)),
                (name, _) => settings.set(name, &syntax::plain(&sql, dialect))?,
            }
        }
        Ok(settings)
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let flag = || yaml::boolean(value).ok_or_else(|| Error::new(format!("`{name}` is true or false")));
        let byte = || match value.replace("\\t", "\t").replace("\\n", "\n").as_bytes() {
            [byte] => Ok(Some(*byte)),
            _ => Err(Error::new(format!("`{name}` must be one ASCII character"))),
        };
        match name {
            "delimiter" | "sep" => self.delimiter = byte()?,
            "quotechar" => self.quote = byte()?,
            "escapechar" => self.escape = byte()?,
            "lineterminator" => {
                self.terminator = byte().ok().flatten().filter(|byte| !b"\r\n".contains(byte))
            }
            "doublequote" => self.no_double_quote = !flag()?,
            "skipinitialspace" => self.skip_initial_space = flag()?,
            "keep_default_na" => self.no_default_nulls = !flag()?,
            "dayfirst" => self.day_first = Some(flag()?),
            "skiprows" => {
                let lines = value.parse().map_err(|_| Error::new("`skiprows` is a number of lines"))?;
                self.skipped_lines = Some(lines);
            }
            // SQLMesh too reads every seed as UTF-8, whatever this says.
            "encoding" => {}
            _ => return Err(Error::new(format!("there is no setting `{name}`")).suggest(name, SETTINGS)),
        }
        Ok(())
    }

    /// The words that mean NULL in a column, beside the empty cell.
    pub(super) fn nulls(&self, column: &str, inferred: bool, kind: Type) -> Vec<String> {
        let defaults = match kind {
            _ if self.no_default_nulls => Vec::new(),
            Type::Text if inferred => NULL_WORDS.to_vec(),
            Type::Text => Vec::new(),
            _ => [&NULL_WORDS[..], &MISSING_WORDS].concat(),
        };
        let column = column.to_lowercase();
        let own = ["", &column].into_iter().filter_map(|name| self.nulls.get(name)).flatten().cloned();
        own.chain(defaults.into_iter().map(str::to_owned)).collect()
    }
}

pub(crate) struct Table<'a> {
    records: Records<'a>,
    /// Empty where a column has no name.
    header: Vec<String>,
    header_line: u32,
    has_read_a_row: bool,
    /// Set where the settings name no delimiter, and the header could be a title.
    doubts_header: bool,
    keeps_empty_rows: bool,
}

pub(crate) struct Row<'t> {
    table: &'t Table<'t>,
}

impl<'a> Table<'a> {
    pub fn open(text: &'a str, settings: &CsvSettings) -> Result<Table<'a>> {
        Table::stream(Box::new([Ok(text.to_owned())].into_iter()), settings)
    }

    pub fn stream(text: Pieces<'a>, settings: &CsvSettings) -> Result<Table<'a>> {
        let syntax = Syntax {
            delimiter: settings.delimiter.unwrap_or(b','),
            quote: settings.quote.unwrap_or(b'"'),
            escape: settings.escape,
            terminator: settings.terminator,
            double_quote: !settings.no_double_quote,
            // Names never start with a space, and their quotes may follow one.
            skip_initial_space: settings.delimiter != Some(b' ') || settings.skip_initial_space,
        };
        let mut table = Table {
            records: Records::new(text, syntax),
            header: Vec::new(),
            header_line: 1,
            keeps_empty_rows: settings.keeps_empty_rows,
            doubts_header: false,
            has_read_a_row: false,
        };
        table.records.skip_lines(settings.skipped_lines.unwrap_or(0))?;
        if !table.advance()? {
            return Err(match settings.skipped_lines {
                Some(lines @ 1..) => Error::new(format!("`skiprows = {lines}` leaves nothing of the file"))
                    .hint("it is the number of lines above the header"),
                _ => Error::new("the file is empty").hint("its first line must name the columns"),
            });
        }
        table.header = table.records.cells().map(|name| name.trim().to_owned()).collect();
        table.header_line = table.line();
        table.doubts_header =
            settings.delimiter.is_none() && matches!(&table.header[..], [only] if only.contains(' '));
        // A header with a space after every separator shows how the rows are written too.
        table.records.syntax.skip_initial_space =
            settings.skip_initial_space || (table.header.len() > 1 && table.records.is_spaced);
        table.check_header(settings).map_err(|error| error.at_line(table.header_line))?;
        Ok(table)
    }

    fn check_header(&self, settings: &CsvSettings) -> Result<()> {
        if let [only] = self.names().collect::<Vec<_>>()[..]
            && let Some(other) =
                only.chars().find(|c| ";\t|,".contains(*c) && *c as u8 != settings.delimiter.unwrap_or(b','))
        {
            let other = other.escape_default();
            if only.to_lowercase().starts_with("sep=") {
                return Err(Error::new(format!("`{only}` is a note for Excel, not a header")).hint(format!(
                    "add csv_settings (delimiter = '{other}', skiprows = {}) to the kind",
                    self.header_line
                )));
            }
            return Err(Error::new(format!("the columns seem to be separated by `{other}`"))
                .hint(format!("add csv_settings (delimiter = '{other}') to the kind")));
        }
        let mut seen = std::collections::BTreeSet::new();
        match self.names().find(|name| !seen.insert(name.to_lowercase())) {
            Some(name) => Err(Error::new(format!("two columns are named `{name}`"))),
            None => Ok(()),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.header.iter().map(String::as_str).filter(|name| !name.is_empty())
    }

    /// After an error, the table has lost its place.
    pub fn position(&mut self, name: &str) -> Result<usize> {
        let is_it = |known: &str| known.trim().to_lowercase() == name.to_lowercase();
        if let Some(at) = self.header.iter().position(|known| is_it(known)) {
            return Ok(at);
        }
        let names: Vec<&str> = self.names().collect();
        let error = Error::new(format!("the header has no column `{name}`, only: {}", names.join(", ")))
            .at_line(self.header_line)
            .hint("the first line must name the columns")
            .suggest(name, names);
        for _ in 0..MAX_TITLE_ROWS {
            if self.advance().unwrap_or(false)
                && self.records.cells().flat_map(|cell| cell.split(OTHER_DELIMITERS)).any(is_it)
            {
                return Err(error.hint(self.title_hint()));
            }
        }
        Err(error)
    }

    /// For when this record seems to be the real header.
    fn title_hint(&self) -> String {
        let line = self.line();
        let delimiter = self
            .other_delimiter()
            .map(|other| format!("delimiter = '{}', ", other.escape_default()))
            .unwrap_or_default();
        format!(
            "if line {line} names the columns, delete the title above it, or add csv_settings ({delimiter}skiprows = {}) to the kind",
            line - 1
        )
    }

    /// What seems to separate the values of a record that has one cell.
    fn other_delimiter(&self) -> Option<char> {
        let only = self.records.cell(0).filter(|_| self.records.cell(1).is_none())?;
        OTHER_DELIMITERS.into_iter().find(|other| only.contains(*other))
    }

    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        if !self.advance()? {
            return Ok(None);
        }
        if std::mem::take(&mut self.doubts_header) && self.other_delimiter().is_some() {
            let hint = format!("{}; if there is only one column, add (delimiter = ',')", self.title_hint());
            return Err(Error::new("this line seems to be a title").at_line(self.header_line).hint(hint));
        }
        let unnamed = |at: usize| self.header.get(at).is_none_or(String::is_empty);
        if let Some((at, _)) =
            self.records.cells().enumerate().find(|(at, cell)| unnamed(*at) && !cell.trim().is_empty())
        {
            let quote = "name every column, and put quotes around a value that has the delimiter in it";
            let hint = match (self.names().count(), self.has_read_a_row) {
                (1, _) => self.title_hint(),
                (_, false) => format!("{quote}; {}", self.title_hint()),
                (_, true) => quote.into(),
            };
            let cause = format!(
                "field {} has a value, but the header on line {} has no name for it",
                at + 1,
                self.header_line
            );
            return Err(Error::new(cause).at_line(self.line()).hint(hint));
        }
        self.has_read_a_row = true;
        Ok(Some(Row { table: self }))
    }

    /// Moves to the next record that is not blank.
    fn advance(&mut self) -> Result<bool> {
        while self.records.advance()? {
            if (self.keeps_empty_rows && self.records.cell(1).is_some())
                || self.records.cells().any(|cell| !cell.trim().is_empty())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn line(&self) -> u32 {
        self.records.line
    }
}

impl Row<'_> {
    pub fn cell(&self, at: usize) -> &str {
        self.table.records.cell(at).unwrap_or_default()
    }

    pub fn line(&self) -> u32 {
        self.table.line()
    }
}
