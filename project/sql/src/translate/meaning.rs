//! Forms that DuckDB runs as well, but with another result.
//!
//! Each is hidden from the transpiler as a call of a made-up function, so that only its arguments
//! are transpiled, and is then spelled out in DuckDB's SQL. Types are not known here, so a form
//! that depends on one asks `typeof`, which DuckDB answers while it plans.

use super::transpile::refusal;
use crate::expression::{cast, is_keyword, operand_start};
use crate::tree::{self, Edits, Node, Nodes, each_level, follows, is_at};
use crate::{Dialect, Result, TokenKind};

const CALL: &str = "mesh_form_";
/// `a / b` travels as `a / mesh_divided / b`, apart from the divisions that the transpiler writes.
const DIVIDED: &str = "mesh_divided";
/// Some forms repeat an argument, so nesting them multiplies the text.
const MAX_BYTES: usize = 4 << 20;

/// An array counts from 0, and a map's key is left alone.
const SUBSCRIPT: &str = "{0}[CASE WHEN typeof({0}) NOT LIKE '%]' THEN {1} \
    WHEN TRY_CAST({1} AS BIGINT) >= 0 THEN cast_to_type(TRY_CAST({1} AS BIGINT) + 1, {1}) END]";

/// The forms that were hidden in one text.
pub(super) struct Forms {
    from: Dialect,
    /// DuckDB's SQL for each made-up function, with `{0}` for its first argument.
    templates: Vec<String>,
}

/// `sql` for the transpiler, and what [`Forms::spell_out`] needs to finish its output.
pub(super) fn hide(sql: &str, from: Dialect) -> Result<(String, Forms)> {
    let mut forms = Forms { from, templates: Vec::new() };
    let (mut edits, mut fault) = (Edits::default(), None);
    each_level(&tree::parse(sql, from)?, &mut |level| {
        for (at, node) in level.iter().enumerate() {
            if node.is("/") && from != Dialect::Spark && may_divide_integers(level, at, from) {
                edits.replace(node.span(), format!("/ {DIVIDED} /"));
            } else if from == Dialect::Spark && is_subscript(level, at) {
                let call = forms.name(SUBSCRIPT.into());
                edits.insert(level[operand_start(level, at)].start, format!(" {call}("));
                edits.replace(node.start..node.start + 1, ", ");
                edits.replace(node.end() - 1..node.end(), ")");
            } else if is_at(level, at + 1, &["("]) && !follows(level, at, &["."]) {
                fault = fault.or(forms.call(&level[at..at + 2], &mut edits).err());
            }
        }
    });
    match fault {
        Some(cause) => Err(refusal(None, from, Dialect::DuckDb, cause)),
        None => Ok((edits.apply(sql), forms)),
    }
}

impl Forms {
    fn name(&mut self, template: String) -> String {
        // One name for one form, so that the transpiler still sees equal expressions as equal.
        let index = self.templates.iter().position(|known| *known == template).unwrap_or_else(|| {
            self.templates.push(template);
            self.templates.len() - 1
        });
        format!("{CALL}{index}")
    }

    /// `call` is a name and its brackets.
    fn call(&mut self, call: Nodes, edits: &mut Edits) -> std::result::Result<(), &'static str> {
        use Dialect::{Spark, Trino};
        let (name, inside) = (call[0].text.to_ascii_lowercase(), &call[1].children);
        let arguments: Vec<_> = tree::list(inside).collect();
        let each = |separator: &str| {
            (0..arguments.len()).map(|index| format!("{{{index}}}")).collect::<Vec<_>>().join(separator)
        };
        let template = match (self.from, &*name, arguments.len()) {
            (Spark | Trino, "concat", 1..) => each(" || "),
            (Spark | Trino, "regexp_replace", 3) if !arguments[2].iter().any(|node| node.is("->")) => {
                if let [text] = arguments[2]
                    && text.kind == TokenKind::String
                {
                    edits.replace(text.span(), self.from.string(&replacement(&text.value(self.from))?));
                }
                "regexp_replace({0}, {1}, {2}, 'g')".into()
            }
            (Spark, "regexp_replace", 4) => return Err("REGEXP_REPLACE cannot start at a position"),
            (Spark, "dayofweek", 1) => "dayofweek(CAST({0} AS DATE)) + 1".into(),
            (Spark, "substr" | "substring", _) => {
                let position = inside.split(|node| node.is_any(&[",", "from", "for"])).nth(1);
                if let Some(position) = position.filter(|position| may_be_zero(position)) {
                    let (span, name) =
                        (tree::span(position), self.name("CASE WHEN {0} = 0 THEN 1 ELSE {0} END".into()));
                    edits.insert(span.start, format!(" {name}("));
                    edits.append(span.end, ")");
                }
                return Ok(());
            }
            (Spark, "cast" | "try_cast", _) => {
                let Some((operand, [data_type])) = cast(call) else { return Ok(()) };
                let Some(integer) = integer_type(data_type) else { return Ok(()) };
                edits.replace(tree::span(operand).end..data_type.end(), "");
                // Through text, since a double would round a long decimal.
                format!(
                    "CASE WHEN regexp_matches(typeof({{0}}), '^(DECIMAL|DOUBLE|FLOAT|VARCHAR)') \
                     THEN TRY_CAST(regexp_replace(CAST({{0}} AS TEXT), '[.][0-9]+$', '.0') AS {integer}) \
                     ELSE TRY_CAST({{0}} AS {integer}) END"
                )
            }
            (Trino, "greatest" | "least", 2..) => {
                format!(
                    "CASE WHEN {} IS NULL THEN NULL ELSE {name}({}) END",
                    each(" IS NULL OR "),
                    each(", ")
                )
            }
            (Trino, "date_diff", 3) => "date_sub({0}, {1}, {2})".into(),
            _ => return Ok(()),
        };
        edits.replace(call[0].span(), self.name(template));
        Ok(())
    }

    /// The transpiler's output with every hidden form in DuckDB's SQL.
    pub fn spell_out(&self, sql: &str) -> Result<String> {
        let mut edits = Edits::default();
        self.spell_level(sql, &tree::parse(sql, Dialect::DuckDb)?, &mut edits)?;
        Ok(edits.apply(sql))
    }

    fn spell_level(&self, sql: &str, level: Nodes, edits: &mut Edits) -> Result<()> {
        let refuse = |cause| Err(refusal(None, self.from, Dialect::DuckDb, cause));
        let mut nodes = level.iter().enumerate();
        while let Some((at, node)) = nodes.next() {
            if node.is(DIVIDED) {
                if !(follows(level, at, &["/"]) && is_at(level, at + 1, &["/"])) {
                    return refuse("a division would lose its meaning; put brackets around it");
                }
                edits.replace(tree::span(&level[at - 1..=at + 1]), "//");
            } else if let Some(template) = self.template(node)
                && let Some((_, group)) = nodes.next()
            {
                let mut arguments = Vec::new();
                for argument in tree::list(&group.children) {
                    let mut inner = Edits::default();
                    self.spell_level(sql, argument, &mut inner)?;
                    arguments.push(format!("({})", inner.apply_within(sql, tree::span(argument))));
                }
                let text = fill(template, &arguments);
                if text.len() > MAX_BYTES {
                    return refuse("casts or subscripts nest too deep; compute the inner ones in a CTE");
                }
                edits.replace(node.start..group.end(), format!("({text})"));
            } else {
                self.spell_level(sql, &node.children, edits)?;
            }
        }
        Ok(())
    }

    fn template(&self, node: &Node) -> Option<&String> {
        self.templates.get(node.text.to_ascii_lowercase().strip_prefix(CALL)?.parse::<usize>().ok()?)
    }
}

fn fill(template: &str, arguments: &[String]) -> String {
    let argument = |index: &str| arguments.get(index.parse::<usize>().ok()?).map(String::as_str);
    let parts = template.split(['{', '}']).enumerate();
    parts.map(|(at, part)| if at % 2 == 1 { argument(part).unwrap_or_default() } else { part }).collect()
}

/// False beside an interval, which `//` does not take, and beside Postgres's EXTRACT, which is
/// never an integer there and is one on DuckDB.
fn may_divide_integers(level: Nodes, at: usize, from: Dialect) -> bool {
    let left = operand_start(level, at);
    let is_interval = is_at(level, left, &["interval"]) || (at >= 3 && level[at - 3].is("interval"));
    let is_extract = |at| from == Dialect::Postgres && is_at(level, at, &["extract", "date_part"]);
    !(is_interval || is_extract(left) || (is_extract(at + 1) && !is_at(level, at + 3, &["::"])))
}

/// A text key is a map's or a struct's, and means the same on DuckDB.
fn is_subscript(level: Nodes, at: usize) -> bool {
    let is_operand =
        |node: &Node| node.is_group() || (node.is_name() && !is_keyword(node) && !node.is("array"));
    level[at].is("[")
        && at > 0
        && is_operand(&level[at - 1])
        && tree::list(&level[at].children).count() == 1
        && !matches!(&level[at].children[..], [key] if key.kind == TokenKind::String)
}

fn may_be_zero(position: Nodes) -> bool {
    match position {
        [] => false,
        [number] => !number.text.parse::<u64>().is_ok_and(|number| number > 0),
        _ => true,
    }
}

fn integer_type(name: &Node) -> Option<&'static str> {
    Some(match &*name.text.to_ascii_lowercase() {
        "tinyint" | "byte" => "TINYINT",
        "smallint" | "short" => "SMALLINT",
        "int" | "integer" => "INTEGER",
        "bigint" | "long" => "BIGINT",
        _ => return None,
    })
}

/// A regular expression's replacement, from Java's spelling (`$1`) to DuckDB's (`\1`).
fn replacement(java: &str) -> std::result::Result<String, &'static str> {
    let mut text = String::new();
    let mut chars = java.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '$' if chars.peek().is_some_and(char::is_ascii_digit) => text.push('\\'),
            '$' => return Err("a replacement can name a group only by its number, as in $1"),
            '\\' if chars.next_if_eq(&'\\').is_some() => text.push_str(r"\\"),
            '\\' => text.extend(chars.next()),
            _ => text.push(c),
        }
    }
    Ok(text)
}
