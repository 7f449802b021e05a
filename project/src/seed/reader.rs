//! CSV text as rows under a header.

use std::collections::BTreeMap;

use mesh_sql::Dialect;
use serde::{Deserialize, Serialize};

use super::cells::Type;
use crate::{Error, Result, syntax, yaml};

const SETTINGS: [&str; 9] = [
    "delimiter",
    "quotechar",
    "doublequote",
    "escapechar",
    "skipinitialspace",
    "lineterminator",
    "encoding",
    "na_values",
    "keep_default_na",
];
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
    text: &'a str,
    builder: csv::ReaderBuilder,
    reader: csv::Reader<&'a [u8]>,
    record: csv::StringRecord,
    /// Empty where a column has no name.
    header: Vec<String>,
    header_line: u32,
    quote: u8,
    terminator: u8,
    skip_initial_space: bool,
    keeps_empty_rows: bool,
}

pub(crate) struct Row<'t> {
    table: &'t Table<'t>,
}

impl<'a> Table<'a> {
    pub fn open(text: &'a str, settings: &CsvSettings) -> Result<Table<'a>> {
        let mut builder = csv::ReaderBuilder::new();
        builder
            .has_headers(false)
            .flexible(true)
            .delimiter(settings.delimiter.unwrap_or(b','))
            .quote(settings.quote.unwrap_or(b'"'))
            .escape(settings.escape)
            .double_quote(!settings.no_double_quote)
            .terminator(settings.terminator.map_or(csv::Terminator::CRLF, csv::Terminator::Any));
        let reader = builder.from_reader(text.as_bytes());
        let (record, skip_initial_space) = (csv::StringRecord::new(), settings.skip_initial_space);
        let mut table = Table {
            text,
            builder,
            reader,
            record,
            header: Vec::new(),
            header_line: 1,
            skip_initial_space,
            keeps_empty_rows: settings.keeps_empty_rows,
            quote: settings.quote.unwrap_or(b'"'),
            terminator: settings.terminator.unwrap_or(b'\n'),
        };
        if !table.advance()? {
            return Err(Error::new("the file is empty").hint("its first line must name the columns"));
        }
        table.header = table.record.iter().map(|name| name.trim().to_owned()).collect();
        table.header_line = table.line();
        // A header with a space after every separator shows how the rows are written too.
        table.skip_initial_space |=
            table.record.len() > 1 && table.record.iter().skip(1).all(|name| name.starts_with(' '));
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
                    "delete the line, and add csv_settings (delimiter = '{other}') to the kind"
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

    pub fn position(&self, name: &str) -> Result<usize> {
        self.header.iter().position(|known| known.to_lowercase() == name.to_lowercase()).ok_or_else(|| {
            let names: Vec<&str> = self.names().collect();
            Error::new(format!("the header has no column `{name}`, only: {}", names.join(", ")))
                .at_line(self.header_line)
                .hint("the first line must name the columns, so delete any title above them")
                .suggest(name, names)
        })
    }

    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        if !self.advance()? {
            return Ok(None);
        }
        let unnamed = |at: usize| self.header.get(at).is_none_or(String::is_empty);
        if let Some((at, _)) =
            self.record.iter().enumerate().find(|(at, cell)| unnamed(*at) && !cell.trim().is_empty())
        {
            let hint = match self.names().count() {
                1 => "the first line must name the columns, so delete any title above them",
                _ => "name every column, and put quotes around a value that has the delimiter in it",
            };
            let cause = format!(
                "field {} has a value, but the header on line {} has no name for it",
                at + 1,
                self.header_line
            );
            return Err(Error::new(cause).at_line(self.line()).hint(hint));
        }
        Ok(Some(Row { table: self }))
    }

    /// The reader takes all that follows a quote that is never closed as one cell.
    fn check_quotes(&self) -> Result<()> {
        let from = self.record.position().map_or(0, |position| position.byte() as usize);
        if (self.reader.position().byte() as usize) < self.text.len() {
            return Ok(());
        }
        // An open quote would swallow one more record too.
        let longer = [&self.text.as_bytes()[from..], &[self.terminator, b'x']].concat();
        if self.builder.from_reader(&longer[..]).byte_records().count() == 1 {
            let hint = "a quote within a value is written twice, with quotes around the whole value";
            return Err(Error::new("a quote is never closed").at_line(self.line()).hint(hint));
        }
        Ok(())
    }

    /// Moves to the next record that is not blank.
    fn advance(&mut self) -> Result<bool> {
        while self.reader.read_record(&mut self.record).map_err(Error::new)? {
            self.check_quotes()?;
            if (self.keeps_empty_rows && self.record.len() > 1)
                || self.record.iter().any(|cell| !cell.trim().is_empty())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The reader's own count is off after blank lines and with CRLF.
    fn line(&self) -> u32 {
        let from = self.record.position().map_or(0, |position| position.byte() as usize);
        let blanks = self.text.bytes().skip(from).take_while(|byte| b"\r\n".contains(byte)).count();
        crate::files::line_at(self.text, from + blanks)
    }
}

impl Row<'_> {
    pub fn cell(&self, at: usize) -> &str {
        let cell = self.table.record.get(at).unwrap_or_default();
        if !(self.table.skip_initial_space && cell.starts_with(' ')) {
            return cell;
        }
        // To the reader, a quote after a space is text.
        let (cell, quote) = (cell.trim_start_matches(' '), char::from(self.table.quote));
        cell.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote)).unwrap_or(cell)
    }

    /// Counts from the top of the file, so it is for errors only.
    pub fn line(&self) -> u32 {
        self.table.line()
    }
}
