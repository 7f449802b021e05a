//! Forms that DuckDB runs as well, but with another result.
//!
//! Each is hidden from the transpiler as a call of a made-up function, so that only its arguments
//! are transpiled, and is then spelled out in DuckDB's SQL. Types are not known here, so a form
//! that depends on one asks `typeof`, which DuckDB answers while it plans.
//!
//! In a template, `{0}` is the text of the first argument. `_a`, `_b` and `_c` are the values of
//! the first three, each computed once.

mod calls;
mod casts;
mod functions;
mod operators;
mod patterns;
mod times;
mod typed;

use std::collections::BTreeMap;
use std::ops::Range;

use super::transpile::refusal;
use crate::outline::{self, Clause, Select};
use crate::tree::{self, Edits, Node, Nodes, each_level, follows, is_at};
use crate::{Dialect, Result};

const CALL: &str = "mesh_form_";
/// QUALIFY travels as a condition of HAVING, since the transpiler would refuse or rewrite it.
const QUALIFY: &str = "mesh_qualify";
const PARAMETERS: [&str; 3] = ["_a", "_b", "_c"];
/// The template of a Spark form that gives NULL where it fails.
const LENIENT: &str = "{0}";
/// For a template's `error(`. DuckDB takes its own as volatile, and refuses that in a PARTITION BY.
const FAIL: &str = "invoke(lambda _m: CASE WHEN CAST(_m AS BOOLEAN) THEN NULL END, ";
/// Some forms repeat an argument, so nesting them multiplies the text.
const MAX_BYTES: usize = 4 << 20;

/// Why a form cannot keep its meaning.
type Refused<T = ()> = std::result::Result<T, String>;

/// The forms that were hidden in one text.
pub(super) struct Forms {
    from: Dialect,
    /// DuckDB's SQL for each made-up function.
    templates: Vec<String>,
    edits: Edits,
    /// By where a timestamp starts: where it ends, and what the call around it reads.
    readings: BTreeMap<usize, (usize, times::Reading)>,
}

/// `sql` for the transpiler, and what [`Forms::spell_out`] needs to finish its output.
pub(super) fn hide(sql: &str, from: Dialect) -> Result<(String, Forms)> {
    let mut forms = Forms { from, templates: Vec::new(), edits: Edits::default(), readings: BTreeMap::new() };
    let mut sql = sql.to_owned();
    // One after another, since forms of two kinds may start at the same place.
    for pass in [
        qualify,
        operators::divisions,
        operators::matches,
        operators::json_paths,
        times::zones,
        times::date_sums,
        operators::subscripts,
        calls::in_place,
        calls::calls,
    ] {
        let mut outcome = Ok(());
        each_level(&tree::parse(&sql, from)?, &mut |level| {
            if outcome.is_ok() {
                outcome = pass(&mut forms, level);
            }
        });
        outcome.map_err(|cause| refusal(None, from, Dialect::DuckDb, &cause))?;
        sql = std::mem::take(&mut forms.edits).apply(&sql);
    }
    Ok((sql, forms))
}

fn qualify(forms: &mut Forms, level: Nodes) -> Refused {
    for select in outline::branches(level).iter().map(|branch| Select::new(branch.nodes)) {
        if let Some(clause) = select.part(Clause::Qualify) {
            let word = if select.has(Clause::Having) { "AND" } else { "HAVING" };
            forms.edits.replace(clause.keyword.span(), format!("{word} {QUALIFY} AND"));
        }
    }
    Ok(())
}

impl Forms {
    fn name(&mut self, template: &str) -> String {
        // One name for one form, so that the transpiler still sees equal expressions as equal.
        let index = self.templates.iter().position(|known| known == template).unwrap_or_else(|| {
            self.templates.push(template.to_owned());
            self.templates.len() - 1
        });
        format!("{CALL}{index}")
    }

    /// Makes a part of the text the arguments of a form.
    fn wrap(&mut self, span: Range<usize>, template: &str) {
        let name = self.name(template);
        self.edits.insert(span.start, format!(" {name}("));
        self.edits.insert(span.end, ")");
    }

    /// Makes a call's arguments those of a form.
    fn rename(&mut self, function: &Node, template: &str) {
        let name = self.name(template);
        self.edits.replace(function.span(), name);
    }

    /// The transpiler's output with every hidden form in DuckDB's SQL.
    pub fn spell_out(&self, sql: &str) -> Result<String> {
        let mut edits = Edits::default();
        self.spell_level(sql, &tree::parse(sql, Dialect::DuckDb)?, false, &mut edits)?;
        Ok(edits.apply(sql))
    }

    fn spell_level(&self, sql: &str, level: Nodes, is_lenient: bool, edits: &mut Edits) -> Result<()> {
        let mut nodes = level.iter().enumerate();
        while let Some((at, node)) = nodes.next() {
            let is_call = is_at(level, at + 1, &["("]) && !follows(level, at, &["."]);
            if is_call
                && let Some(template) = self.template(node, &level[at + 1])
                && let Some((_, group)) = nodes.next()
            {
                let mut arguments = Vec::new();
                for argument in tree::list(&group.children) {
                    let mut inner = Edits::default();
                    self.spell_level(sql, argument, template == LENIENT, &mut inner)?;
                    arguments.push(format!("({})", inner.apply_within(sql, tree::span(argument))));
                }
                let text = fill(&template, &arguments);
                if text.len() > MAX_BYTES {
                    let cause = "an expression nests too deep; compute its inner parts in a CTE";
                    return Err(refusal(None, self.from, Dialect::DuckDb, cause));
                }
                edits.replace(node.start..group.end(), format!("({text})"));
            } else if node.is(QUALIFY) && at > 0 && is_at(level, at + 1, &["and"]) {
                edits.replace(tree::span(&level[at - 1..=at + 1]), "QUALIFY");
            } else if is_call && self.from == Dialect::Spark && node.is("try_cast") && !is_lenient {
                // The transpiler follows Spark 3, where a cast that fails gives NULL.
                edits.replace(node.span(), "CAST");
            } else {
                self.spell_level(sql, &node.children, false, edits)?;
            }
        }
        Ok(())
    }

    fn template(&self, function: &Node, arguments: &Node) -> Option<String> {
        // The transpiler writes Spark's `||` as CONCAT too, which on DuckDB skips NULL.
        if function.is("concat") && self.from == Dialect::Spark {
            return Some(each(tree::list(&arguments.children).count(), " || "));
        }
        let index: usize = function.text.to_ascii_lowercase().strip_prefix(CALL)?.parse().ok()?;
        self.templates.get(index).cloned()
    }
}

/// The placeholders of `count` arguments.
fn each(count: usize, separator: &str) -> String {
    (0..count).map(|index| format!("{{{index}}}")).collect::<Vec<_>>().join(separator)
}

fn fill(template: &str, arguments: &[String]) -> String {
    let argument = |index: &str| match index {
        // What an AVG averages has the type of the same aggregate's MAX.
        "max" => arguments.first().map(|average| average.replacen("AVG", "MAX", 1)),
        _ => arguments.get(index.parse::<usize>().ok()?).cloned(),
    };
    let parts = template.split(['{', '}']).enumerate();
    let body: String = parts
        .map(
            |(at, part)| {
                if at % 2 == 1 { argument(part).unwrap_or_default() } else { part.replace("error(", FAIL) }
            },
        )
        .collect();
    let words = || template.split(|c: char| !c.is_alphanumeric() && c != '_');
    if template.starts_with("invoke(") || !words().any(|word| word == PARAMETERS[0]) {
        return body;
    }
    let count = arguments.len().min(PARAMETERS.len());
    // As an argument of `invoke`, JSON's `->` would be taken for a lambda.
    let value = |text: &String| if text.contains("->") { format!("coalesce{text}") } else { text.clone() };
    let values: Vec<_> = arguments[..count].iter().map(value).collect();
    format!("invoke(lambda {}: {body}, {})", PARAMETERS[..count].join(", "), values.join(", "))
}
