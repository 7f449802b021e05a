//! Merges by a unique key: as a MERGE statement, and as a query of its outcome.

use mesh_sql::{Token, significant};

use crate::change::{Keys, derived};
use crate::{Result, Target, join};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Merge {
    keys: Keys,
    filter: Option<String>,
    /// The first whose condition holds applies.
    clauses: Vec<Clause>,
}

/// One `WHEN MATCHED`, over the aliases `source` and `target`.
#[derive(Clone, Debug, PartialEq)]
struct Clause {
    condition: Option<String>,
    /// Quoted columns with their new values. `None` deletes the row.
    assignments: Option<Vec<(String, String)>>,
}

impl Merge {
    pub fn new(
        target: &Target,
        keys: Keys,
        when_matched: Option<&str>,
        filter: Option<String>,
    ) -> Result<Merge> {
        let clauses = match when_matched {
            None => vec![Clause { condition: None, assignments: Some(all_columns(target)) }],
            Some(sql) => parse(target, sql).ok_or_else(|| {
                target.error(
                    "when_matched has a form that is not supported, or sets a column that the model lacks",
                    "write WHEN MATCHED [AND ...] THEN UPDATE SET target.column = ..., or THEN DELETE",
                )
            })?,
        };
        Ok(Merge { keys, filter, clauses })
    }

    fn on(&self, target: &Target) -> String {
        let filter = self.filter.as_ref().map_or(String::new(), |filter| format!(" AND ({filter}\n)"));
        self.keys.join(target, "target", "source") + &filter
    }

    pub fn statement(&self, target: &Target, rows: &str) -> String {
        let clause = |Clause { condition, assignments }: &Clause| {
            let condition =
                condition.as_ref().map_or(String::new(), |condition| format!(" AND ({condition})"));
            let set = |assignments| {
                join(assignments, ", ", |(column, value): &(String, String)| format!("{column} = {value}"))
            };
            let action =
                assignments.as_ref().map_or("DELETE".to_owned(), |all| format!("UPDATE SET {}", set(all)));
            format!("WHEN MATCHED{condition} THEN {action}")
        };
        merge_statement(target, rows, &self.on(target), &join(&self.clauses, "\n", clause), "")
    }

    /// What the table would hold after the merge.
    pub fn outcome(&self, target: &Target, rows: &str) -> String {
        let first_match = |otherwise: &str, then: &dyn Fn(&Clause) -> String| {
            let when = |clause: &Clause| {
                let condition = clause.condition.as_deref().unwrap_or("true");
                format!("WHEN source.mesh_found AND ({condition}) THEN {}", then(clause))
            };
            format!("CASE {} ELSE {otherwise} END", join(&self.clauses, " ", when))
        };
        let merged = join(target.columns, ", ", |column| {
            let name = target.ident(column);
            let old = format!("target.{name}");
            let new = |clause: &Clause| {
                let assigned = clause.assignments.iter().flatten().find(|(column, _)| *column == name);
                assigned.map_or(old.clone(), |(_, value)| format!("CAST({value} AS {})", column.data_type))
            };
            format!("{} AS {name}", first_match(&old, &new))
        });
        let is_kept = first_match("true", &|clause| clause.assignments.is_some().to_string());
        let (table, on, source) = (target.sql(), self.on(target), derived(rows, "source"));
        let found =
            |relation: &str, alias| derived(&format!("SELECT *, true AS mesh_found FROM {relation}"), alias);
        format!(
            "SELECT {merged} FROM {table} AS target LEFT JOIN {} ON {on} WHERE {is_kept}\nUNION ALL\n\
             SELECT {} FROM {source} LEFT JOIN {} ON {on} WHERE target.mesh_found IS NULL",
            found(&source, "source"),
            target.names_in("source"),
            found(&table, "target"),
        )
    }
}

/// A MERGE that inserts the rows that match nothing, if they meet `insert_if` (empty, or ` AND ...`).
pub(crate) fn merge_statement(
    target: &Target,
    rows: &str,
    on: &str,
    when_matched: &str,
    insert_if: &str,
) -> String {
    format!(
        "MERGE INTO {} AS target USING {} ON {on}\n{when_matched}\n\
         WHEN NOT MATCHED{insert_if} THEN INSERT ({}) VALUES ({})",
        target.sql(),
        derived(rows, "source"),
        target.names(),
        target.names_in("source"),
    )
}

fn all_columns(target: &Target) -> Vec<(String, String)> {
    let names = target.columns.iter().map(|column| target.ident(column));
    names.map(|name| (name.clone(), format!("source.{name}"))).collect()
}

fn parse(target: &Target, sql: &str) -> Option<Vec<Clause>> {
    let tokens = significant(sql, target.dialect()).ok()?;
    let text = |tokens: &[Token]| Some(sql[tokens.first()?.start..tokens.last()?.end()].to_owned());
    let tokens = match tokens.as_slice() {
        [open, inner @ .., _] if open.is("(") => inner,
        all => all,
    };
    let assignment = |tokens: &[Token]| {
        let equals = tokens.iter().position(|token| token.is("="))?;
        let column = target.find(&tokens[..equals].last()?.name(target.dialect())?)?;
        Some((target.ident(column), text(&tokens[equals + 1..])?))
    };
    let clause = |tokens: &&[Token]| {
        let tokens = if tokens.last()?.is(",") { &tokens[..tokens.len() - 1] } else { tokens };
        let [head, action] = split(tokens, "then")[..] else { return None };
        let condition = match head {
            [matched] if matched.is("matched") => None,
            [matched, and, condition @ ..] if matched.is("matched") && and.is("and") => {
                Some(text(condition)?)
            }
            _ => return None,
        };
        let assignments = match action {
            [delete] if delete.is("delete") => None,
            [update, _, star] if update.is("update") && star.is("*") => Some(all_columns(target)),
            [update, set, list @ ..] if update.is("update") && set.is("set") => {
                Some(split(list, ",").into_iter().map(assignment).collect::<Option<_>>()?)
            }
            _ => return None,
        };
        Some(Clause { condition, assignments })
    };
    match split(tokens, "when").as_slice() {
        [[], clauses @ ..] if !clauses.is_empty() => clauses.iter().map(clause).collect(),
        _ => None,
    }
}

/// Splits at each `separator` that is outside brackets and CASE expressions.
fn split<'a, 'b>(tokens: &'a [Token<'b>], separator: &str) -> Vec<&'a [Token<'b>]> {
    let mut depth = 0;
    let is_separator = |token: &Token| {
        depth += i32::from(token.is_any(&["(", "[", "{", "case"]))
            - i32::from(token.is_any(&[")", "]", "}", "end"]));
        depth == 0 && token.is(separator)
    };
    tokens.split(is_separator).collect()
}
