//! Schema YAML: what it says about models, seeds and snapshots, and the sources that it declares.

use std::sync::Arc;

use mesh_sql::Dialect;

use super::jinja::{self, Json, Relation, Scope, Settings};
use super::package::{File, HOOK_KEYS};
use super::settings::{Layered, items, members};
use crate::{Error, Result, files, yaml};

/// One entry of a list such as `models:`, or one table of a source.
#[derive(Clone, Debug)]
pub struct Entry {
    /// `models`, `seeds`, `snapshots`, `sources` or `unit_tests`.
    pub list: &'static str,
    pub name: String,
    pub values: Json,
    pub package: usize,
    pub path: String,
    /// Of its file, without the file's own name.
    pub fqn: Vec<String>,
    pub line: u32,
    /// The file's text from the entry on.
    pub text: String,
}

impl Entry {
    pub fn locate(&self, error: Error) -> Error {
        error.in_file(&self.path).at_line(self.line)
    }

    /// The line where `word` next stands, after each of the words before it.
    pub fn line_of(&self, words: &[&str]) -> u32 {
        let at = words.iter().fold(0, |at, word| self.text[at..].find(word).map_or(at, |found| at + found));
        self.line + files::line_at(&self.text, at) - 1
    }
}

pub fn read(
    root: &std::path::Path,
    file: &File,
    package: usize,
    scope: &Arc<Scope>,
    docs: &Arc<Settings>,
) -> Result<Vec<Entry>> {
    let text = files::read(&root.join(&file.path))?;
    let mut values = yaml::parse(&text).map_err(|error| error.in_file(&file.path))?;
    if values.get("functions").is_some() {
        let error = Error::new("dbt's user-defined `functions` are not supported")
            .hint("create them in an on-run-start hook");
        return Err(Error { line: yaml::line_of(&text, &["functions"]), ..error }.in_file(&file.path));
    }
    let verbatim = [
        &HOOK_KEYS[..],
        &["tests", "data_tests", "relation", "constraints", "loaded_at_query", "given", "expect"],
    ]
    .concat();
    let mut entries = Vec::new();
    for list in ["models", "seeds", "snapshots", "sources", "unit_tests"] {
        let Some(listed) = values.get_mut(list).and_then(Json::as_array_mut) else { continue };
        let starts = starts(&text, list);
        let mut line = (0, 1);
        for (index, mut values) in listed.drain(..).enumerate() {
            let start = starts.get(index).copied().unwrap_or(line.0);
            line = (start, line.1 + files::line_at(&text[line.0..], start - line.0) - 1);
            let locate = |error: Error| error.in_file(&file.path).at_line(line.1);
            jinja::render_settings(&mut values, scope, docs, &verbatim).map_err(locate)?;
            let name = values
                .get("name")
                .map(yaml::plain)
                .ok_or_else(|| locate(Error::new(format!("this entry of `{list}` has no `name`"))))?;
            let text = text[start..starts.get(index + 1).copied().unwrap_or(text.len())].to_owned();
            let fqn = file.fqn[..file.fqn.len() - 1].to_vec();
            entries.push(Entry {
                list,
                name,
                values,
                package,
                path: file.path.clone(),
                fqn,
                line: line.1,
                text,
            });
        }
    }
    Ok(entries)
}

/// The offset of each item of a top-level list that is written with dashes.
fn starts(text: &str, list: &str) -> Vec<usize> {
    let offsets =
        text.split_inclusive('\n').scan(0, |at, line| Some((std::mem::replace(at, *at + line.len()), line)));
    let below = offsets
        .skip_while(|(_, line)| !line.strip_prefix(list).is_some_and(|rest| rest.starts_with(':')))
        .skip(1);
    let within = below.take_while(|(_, line)| !line.starts_with(char::is_alphabetic));
    let mut dashes = within
        .filter(|(_, line)| line.trim_start().starts_with('-'))
        .map(|(at, line)| (at, line.find('-')))
        .peekable();
    let indent = dashes.peek().map(|(_, indent)| *indent);
    dashes.filter(|(_, own)| Some(*own) == indent).map(|(at, _)| at).collect()
}

/// A table of a source.
pub struct SourceTable {
    pub source: String,
    pub relation: Relation,
    pub enabled: bool,
    pub entry: Entry,
}

/// `trees` are the `sources:` blocks of the project files that apply.
pub fn source_tables(
    source: &Entry,
    trees: [&Json; 2],
    target: &Json,
    dialect: Dialect,
) -> Result<Vec<SourceTable>> {
    if source.values.get("overrides").is_some() {
        return Err(source.locate(Error::new("`overrides` on a source is not supported")));
    }
    let table = |values: &Json| {
        let name = values
            .get("name")
            .map(yaml::plain)
            .ok_or_else(|| source.locate(Error::new("a table of this source has no `name`")))?;
        let path = [&source.fqn[..], &[source.name.clone(), name.clone()]].concat();
        let mut config = Layered::default();
        config.add_tree(trees[0], &path);
        for level in [&source.values, values] {
            config.add(
                members(level)
                    .filter(|(key, _)| ["quoting", "meta"].contains(&key.as_str()))
                    .chain(members(&level["config"])),
            );
        }
        config.add_tree(trees[1], &path);
        let part = |key, written: Option<String>| {
            let quoted = config.get("quoting").is_none_or(|quoting| quoting[key] != false);
            written.map(|written| if quoted { written } else { dialect.normalize(&written, false) })
        };
        let text = |value: &Json| Some(value).filter(|value| !value.is_null()).map(yaml::plain);
        let mut relation = Relation {
            database: part("database", text(&source.values["database"]).or(text(&target["database"]))),
            schema: part("schema", text(&source.values["schema"]).or(Some(source.name.clone()))),
            identifier: part("identifier", text(&values["identifier"]).or(Some(name.clone()))),
            event_time: config.text("event_time"),
            ..Relation::default()
        };
        let location =
            config.text("external_location").or_else(|| text(&config.get("meta")?["external_location"]));
        relation.location = location
            .filter(|_| dialect == Dialect::DuckDb)
            .map(|pattern| external(&pattern, &name, &relation));
        let line = source.line_of(&[&format!("name: {name}")]);
        let text = source.text.split_inclusive('\n').skip((line - source.line) as usize).take(200).collect();
        let entry = Entry {
            name,
            values: values.clone(),
            line,
            text,
            path: source.path.clone(),
            fqn: source.fqn.clone(),
            ..*source
        };
        Ok(SourceTable {
            source: source.name.clone(),
            relation,
            enabled: config.is_enabled().map_err(|error| entry.locate(error))?,
            entry,
        })
    };
    items(&source.values["tables"]).map(table).collect()
}

/// A file or a table function that DuckDB reads in place of a table.
fn external(pattern: &str, name: &str, relation: &Relation) -> String {
    let fields = [
        ("{name}", Some(name)),
        ("{identifier}", relation.identifier.as_deref()),
        ("{schema}", relation.schema.as_deref()),
    ];
    let location = fields
        .iter()
        .fold(pattern.to_owned(), |text, (field, value)| text.replace(field, value.unwrap_or_default()));
    if location.contains('(') || location.starts_with('\'') {
        location
    } else {
        Dialect::DuckDb.string(&location)
    }
}
