//! A model's hashes, and what an edit means.
//!
//! A change to what goes into `data_hash` would rebuild every table of every user. It is built from
//! tokens and stored fields alone, and golden tests pin it.

use std::sync::LazyLock;

use mesh_sql::{Dialect, canonical};
use mesh_time::Unit;
use regex::Regex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Body, Change, Kind, Model, Scd2By, Template, syntax};

const VERSION: u32 = 1;

static JINJA_TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)\{\{.*?\}\}|\{%.*?%\}").expect("a valid pattern"));
static JINJA_COMMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)\{#.*?#\}").expect("a valid pattern"));
/// Statements that leave every row as it is, in canonical form.
static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(create (unique )?index|create schema|drop index|analyze|vacuum|grant|revoke|comment on)\b")
        .expect("a valid pattern")
});

/// 128 bits of SHA-256, in hexadecimal.
pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    finish(Sha256::new_with_prefix(bytes))
}

pub(crate) fn finish(hasher: Sha256) -> String {
    hasher.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Template {
    fn canonical(&self, dialect: Dialect) -> String {
        match self {
            Template::Sql { text, .. } => canonical(text, dialect),
            Template::Jinja { text, .. } => canonical_jinja(text, dialect),
            // The code's digest is in the scope.
            Template::Python { .. } => "python".into(),
            Template::Dbt(template) => template.fingerprint(),
        }
    }

    fn comments(&self, dialect: Dialect) -> Vec<String> {
        let (Template::Sql { text, .. } | Template::Jinja { text, .. }) = self else { return Vec::new() };
        let tokens = syntax::tokens(text, dialect).unwrap_or_default();
        tokens
            .iter()
            .filter(|token| token.kind == mesh_sql::TokenKind::Comment)
            .map(|token| token.value(dialect))
            .collect()
    }
}

/// Tags count as they are written, even within what SQL takes for a comment.
fn canonical_jinja(text: &str, dialect: Dialect) -> String {
    let text = JINJA_COMMENT.replace_all(text, "");
    let tags: Vec<&str> = JINJA_TAG.find_iter(&text).map(|tag| tag.as_str()).collect();
    format!("{} {}", tags.join(" "), canonical(&text, dialect))
}

impl Model {
    /// Changes when the model needs a new table. Its parents are left out.
    pub fn data_hash(&self) -> String {
        let statements =
            [self.canonical_all(&self.pre_statements), self.canonical_all(&self.post_statements)];
        let content = if let Kind::Seed(seed) = &self.kind { json!(seed.column_hashes) } else { Value::Null };
        let scope = [self.variables(), self.definitions()];
        digest(
            json!([
                VERSION,
                self.shape(self.unit),
                self.layout(),
                self.query(),
                self.typed_columns(),
                statements,
                scope,
                content
            ])
            .to_string(),
        )
    }

    /// Changes with all else that is stored, apart from layout and the file's name.
    pub fn metadata_hash(&self) -> String {
        let audits: Vec<Value> = (self.audits.iter())
            .map(|audit| {
                let query = audit.query.as_ref().map(|query| query.canonical(audit.dialect));
                json!([
                    audit.name,
                    audit.blocking,
                    audit.dialect,
                    self.canonical_pairs(&audit.arguments),
                    query
                ])
            })
            .collect();
        let signals: Vec<Value> = self
            .signals
            .iter()
            .map(|call| json!([call.name, self.canonical_pairs(&call.arguments)]))
            .collect();
        let comments =
            if let Body::Query(query) = &self.body { query.comments(self.dialect) } else { Vec::new() };
        let seed = if let Kind::Seed(seed) = &self.kind {
            json!([seed.content_hash, seed.settings])
        } else {
            Value::Null
        };
        let values = json!([
            [self.name, self.default_catalog, self.gateway_catalog],
            [
                self.project,
                self.description,
                self.owner,
                self.tags,
                self.grains,
                self.references,
                self.column_descriptions
            ],
            [self.cron, self.start, self.end, self.allow_partials, self.batch_size, self.batch_concurrency],
            [
                self.forward_only,
                self.disable_restatement,
                self.on_destructive_change,
                self.on_additive_change
            ],
            [self.auto_restatement_cron, self.auto_restatement_intervals, self.parents, self.reads_itself],
            [self.canonical_pairs(&self.virtual_properties), self.canonical_pairs(&self.session_properties)],
            [self.canonical_all(&self.virtual_statements), audits, signals, comments, seed, self.scope],
        ]);
        digest(values.to_string())
    }

    /// What the edit from `old` means. In doubt it is breaking.
    pub fn change_from(&self, old: &Model) -> Change {
        if self.data_hash() == old.data_hash() {
            return Change::Metadata;
        }
        let keeps_rows = self.shape(old.unit) == old.shape(old.unit)
            && self.statements_on_rows() == old.statements_on_rows()
            && self.keeps_columns_of(old)
            && match (&self.kind, &old.kind, &self.body) {
                (Kind::Seed(new), Kind::Seed(old), _) => {
                    includes(&json!(new.column_hashes), &json!(old.column_hashes))
                }
                (_, _, Body::None) => true,
                _ => self.has_query_of(old) || self.only_adds_columns_to(old),
            };
        if keeps_rows { Change::NonBreaking } else { Change::Breaking }
    }

    /// False when the edit from `old` is only to how the same columns are stored.
    pub fn may_have_other_columns(&self, old: &Model) -> bool {
        !self.has_query_of(old) || self.typed_columns() != old.typed_columns() || self.kind != old.kind
    }

    fn has_query_of(&self, old: &Model) -> bool {
        self.query() == old.query()
            && [self.variables(), self.definitions()] == [old.variables(), old.definitions()]
    }

    /// The samples tell, as long as the edit is in nothing that they leave out.
    fn only_adds_columns_to(&self, old: &Model) -> bool {
        let (Some(before), Some(after)) = (old.sample_query(), self.sample_query()) else { return false };
        let (old_query, query) = (old.query(), self.query());
        let branch = |query: &str| {
            let marks = ["runtime_stage", "is_incremental", "this_env", "@ if", "{% if", "{%- if"];
            marks.iter().filter_map(|mark| query.find(mark)).min().map(|at| query[at..].to_owned())
        };
        let hidden = branch(&query).is_some()
            || !self.scope.python_names.is_empty()
            || !self.scope.jinja_macros.is_empty();
        let same_samples = canonical(before, self.dialect) == canonical(after, self.dialect);
        (!hidden || includes(&self.variables(), &old.variables()))
            && branch(&query) == branch(&old_query)
            && includes(&self.definitions(), &old.definitions())
            && (same_samples || mesh_sql::only_adds_columns(before, after, self.dialect))
    }

    fn keeps_columns_of(&self, old: &Model) -> bool {
        let columns = self.typed_columns();
        self.columns.is_some() == old.columns.is_some()
            && old.typed_columns().iter().all(|column| columns.contains(column))
    }

    /// The settings that decide which rows the table holds. Another `unit` only cuts them up differently.
    fn shape(&self, unit: Unit) -> Value {
        let sql = |sql: &String| canonical(sql, self.dialect);
        let all = |list: &[String]| list.iter().map(sql).collect::<Vec<_>>();
        let kind = match &self.kind {
            Kind::TimeRange { time_column, format, .. } => json!([time_column, format]),
            Kind::UniqueKey { unique_key, when_matched, merge_filter } => {
                json!([all(unique_key), when_matched.as_ref().map(sql), merge_filter.as_ref().map(sql)])
            }
            Kind::Partition | Kind::Unmanaged { insert_overwrite: true } => json!(all(&self.partitioned_by)),
            Kind::Scd2(history) => {
                let by = match &history.by {
                    Scd2By::Time { updated_at, updated_at_as_valid_from } => {
                        json!([updated_at, updated_at_as_valid_from])
                    }
                    Scd2By::Column { columns, execution_time_as_valid_from, updated_at } => {
                        json!([columns.as_deref().map(all), execution_time_as_valid_from, updated_at])
                    }
                };
                let validity = json!([history.valid_from, history.valid_to, sql(&history.time_data_type)]);
                json!([
                    all(&history.unique_key),
                    validity,
                    history.invalidate_hard_deletes,
                    by,
                    self.batch_size
                ])
            }
            Kind::View { materialized } => json!(materialized),
            Kind::Custom { materialization, properties } => {
                json!([materialization, self.canonical_pairs(properties)])
            }
            _ => Value::Null,
        };
        json!([self.kind.name(), kind, self.dialect, self.gateway, unit, self.lookback])
    }

    /// The settings that call for a new table with the same rows.
    fn layout(&self) -> Value {
        let all = |list: &[String]| list.iter().map(|sql| canonical(sql, self.dialect)).collect::<Vec<_>>();
        let unpartitioned = matches!(self.kind, Kind::TimeRange { partition_by_time_column: false, .. });
        json!([
            [self.stamp, self.physical_version, self.storage_format, self.table_format],
            [all(&self.partitioned_by), all(&self.clustered_by), unpartitioned],
            self.canonical_pairs(&self.physical_properties),
        ])
    }

    fn query(&self) -> String {
        if let Body::Query(query) = &self.body { query.canonical(self.dialect) } else { String::new() }
    }

    fn typed_columns(&self) -> Vec<(&str, String)> {
        self.columns
            .iter()
            .flatten()
            .map(|column| (column.name.as_str(), canonical(&column.data_type, self.dialect)))
            .collect()
    }

    fn statements_on_rows(&self) -> [Vec<String>; 2] {
        [&self.pre_statements, &self.post_statements].map(|templates| {
            let mut statements = self.canonical_all(templates);
            statements.retain(|sql| !HARMLESS.is_match(sql));
            statements
        })
    }

    fn variables(&self) -> Value {
        let scope = &self.scope;
        let config = scope.variables.iter().filter(|(name, _)| !scope.metadata_only.contains(*name));
        let blueprint = scope
            .blueprint
            .iter()
            .map(|(name, sql)| (format!("@{name}"), json!(canonical(sql, self.dialect))));
        config.map(|(name, value)| (name.clone(), value.clone())).chain(blueprint).collect()
    }

    fn definitions(&self) -> Value {
        let scope = &self.scope;
        let jinja =
            scope.jinja_macros.iter().map(|(name, block)| (name, canonical_jinja(block, self.dialect)));
        let python = scope.python_names.iter().map(|(name, found)| (name, found.digest.clone()));
        jinja.chain(python).filter(|(name, _)| !scope.metadata_only.contains(*name)).collect()
    }

    fn canonical_all(&self, templates: &[Template]) -> Vec<String> {
        templates.iter().map(|template| template.canonical(self.dialect)).collect()
    }

    fn canonical_pairs<'a>(&self, pairs: &'a [(String, String)]) -> Vec<(&'a str, String)> {
        pairs.iter().map(|(name, sql)| (name.as_str(), canonical(sql, self.dialect))).collect()
    }
}

/// Whether the map `new` has every entry of `old`.
fn includes(new: &Value, old: &Value) -> bool {
    old.as_object().into_iter().flatten().all(|(name, value)| new.get(name) == Some(value))
}
