//! Calls: their arguments, lambdas, and the built-in functions that control expansion.

use mesh_sql::{Token, TokenKind};

use super::generators::GENERATORS;
use super::{Binding, CLAUSES, Expander, Expansion, Lambda, condition};
use crate::{Error, Result, python, syntax};

const CONTROLS: [&str; 9] = ["def", "if", "each", "filter", "reduce", "eval", "sql", "var", "blueprint_var"];

/// A call's arguments, expanded.
#[derive(Default)]
pub(crate) struct Arguments {
    pub positional: Vec<String>,
    pub named: Vec<(String, String)>,
}

impl Expander<'_> {
    pub(super) fn call(&mut self, name: &str, inner: &[Token]) -> Result<Expansion> {
        let parts = syntax::split(inner, ",");
        if let Some(lambda) = self.functions.get(name).cloned() {
            let arguments = self.arguments(&parts)?.positional;
            // The caller's parameters mean nothing in the function's body.
            let outer: Vec<bool> =
                self.bindings.iter_mut().map(|binding| std::mem::take(&mut binding.bare)).collect();
            let result = self.apply(&lambda, arguments);
            self.bindings.iter_mut().zip(outer).for_each(|(binding, bare)| binding.bare = bare);
            return result.map(Expansion::One);
        }
        if self.scope.python_names.contains_key(&format!("@{name}")) {
            let arguments = self.arguments(&parts)?;
            let items = python::call_macro(self, name, &arguments)?;
            let expand = |item: String| if item.contains('@') { self.expand(&item) } else { Ok(item) };
            let mut items = items.into_iter().map(expand).collect::<Result<Vec<_>>>()?;
            return Ok(if items.len() == 1 {
                Expansion::One(items.remove(0))
            } else {
                Expansion::Many(items)
            });
        }
        if let Some((_, generate)) = GENERATORS.iter().find(|(known, _)| *known == name) {
            let arguments = self.arguments(&parts)?;
            let in_call =
                |error: Error| Error { cause: format!("@{}: {}", name.to_uppercase(), error.cause), ..error };
            return generate(self, arguments).map_err(in_call);
        }
        self.control(name, &parts)
    }

    fn control(&mut self, name: &str, parts: &[&[Token]]) -> Result<Expansion> {
        let nothing = Expansion::Many(Vec::new());
        Ok(match (name, parts) {
            ("def", [[variable], value]) if variable.kind == TokenKind::Word => {
                match lambda(value) {
                    Some(lambda) => drop(self.functions.insert(variable.text.to_lowercase(), lambda)),
                    None => {
                        let sql = self.argument(value)?;
                        let list = matches!(sql, Expansion::Many(_));
                        let sql = sql.into_items().join(", ");
                        self.bind(variable.text, if list { format!("[{sql}]") } else { sql });
                    }
                }
                nothing
            }
            ("if", [condition, branches @ ..]) if !branches.is_empty() => {
                // A statement may have commas of its own, and then there is no other branch.
                let is_statement = branches[0][0].is_any(&STATEMENT_WORDS);
                let second_is_statement =
                    branches.get(1).is_some_and(|other| other[0].is_any(&STATEMENT_WORDS));
                match (self.holds(condition)?, branches) {
                    (true, [_, _, ..]) if is_statement && !(second_is_statement && branches.len() == 2) => {
                        let pieces = branches.iter().map(|piece| self.expand_tokens(piece));
                        Expansion::One(pieces.collect::<Result<Vec<_>>>()?.join(", "))
                    }
                    (false, [_, _, ..]) if is_statement && !(second_is_statement && branches.len() == 2) => {
                        nothing
                    }
                    (true, [chosen] | [chosen, _]) | (false, [_, chosen]) => self.argument(chosen)?,
                    (false, [_]) => nothing,
                    _ => return Err(usage(name)),
                }
            }
            ("each" | "filter" | "reduce", [list @ .., last]) if let Some(lambda) = lambda(last) => {
                let items = self.items(list)?;
                self.over_items(name, items, &lambda)?
            }
            ("eval", [expression]) => Expansion::One(
                self.evaluate(|expander| expander.expand_tokens(expression))?.sql(self.dialect),
            ),
            ("sql", [text] | [text, _]) => {
                let text = syntax::plain(&self.expand_tokens(text)?, self.dialect);
                let sql = self.interpolate(&text)?;
                Expansion::One(self.expand(&sql)?)
            }
            ("var" | "blueprint_var", [variable, default @ ..]) if default.len() <= 1 => {
                let variable = syntax::plain(&self.expand_tokens(variable)?, self.dialect).to_lowercase();
                let value = match name {
                    "var" => {
                        self.scope.variables.get(&variable).map(|value| syntax::literal(value, self.dialect))
                    }
                    _ => self.model.scope.blueprint.get(&variable).cloned(),
                };
                match (value, default) {
                    (Some(sql), _) => Expansion::One(sql),
                    (None, [default]) => self.argument(default)?,
                    (None, _) => Expansion::One("NULL".into()),
                }
            }
            _ if CONTROLS.contains(&name) => return Err(usage(name)),
            _ => return Err(self.unknown(name)),
        })
    }

    fn over_items(&mut self, name: &str, items: Vec<String>, lambda: &Lambda) -> Result<Expansion> {
        if name == "reduce" {
            let mut items = items.into_iter();
            let first = items.next().ok_or_else(|| Error::new("@REDUCE was given an empty list"))?;
            return items
                .try_fold(first, |left, right| self.apply(lambda, vec![left, right]))
                .map(Expansion::One);
        }
        let mut results = Vec::new();
        for item in items {
            let unpacks = lambda.parameters.len() > 1;
            let arguments = if unpacks { syntax::items(&item, self.dialect)? } else { vec![item.clone()] };
            if name == "each" {
                results.extend(Some(self.apply(lambda, arguments)?).filter(|sql| !sql.is_empty()));
            } else if self.evaluate(|expander| expander.apply(lambda, arguments))?.is_true() {
                results.push(item);
            }
        }
        Ok(Expansion::Many(results))
    }

    fn apply(&mut self, lambda: &Lambda, arguments: Vec<String>) -> Result<String> {
        if arguments.len() != lambda.parameters.len() {
            let (names, count) = (lambda.parameters.join(", "), arguments.len());
            return Err(Error::new(format!("a function of ({names}) was given {count} values")));
        }
        let outer = self.bindings.len();
        let bind = |(name, sql): (&String, String)| Binding { name: name.clone(), sql, bare: true };
        self.bindings.extend(lambda.parameters.iter().zip(arguments).map(bind));
        let result = self.nested(|expander| expander.expand(&lambda.body));
        self.bindings.truncate(outer);
        result
    }

    pub(super) fn holds(&mut self, condition: &[Token]) -> Result<bool> {
        Ok(self.evaluate(|expander| expander.expand_tokens(condition))?.is_true())
    }

    fn evaluate(&mut self, expand: impl FnOnce(&mut Self) -> Result<String>) -> Result<condition::Value> {
        let outer = std::mem::replace(&mut self.evaluating, true);
        let sql = expand(self);
        self.evaluating = outer;
        condition::evaluate(&sql?, self.dialect)
    }

    /// Keeps the items apart when the argument is itself a call.
    fn argument(&mut self, tokens: &[Token]) -> Result<Expansion> {
        if let Some(open) = self.call_at(tokens, 0)
            && syntax::closing(tokens, open)? == tokens.len() - 1
            && !CLAUSES.iter().any(|(clause, _)| tokens[1].is(clause))
        {
            let name = tokens[1].text.to_lowercase();
            return self.nested(|expander| expander.call(&name, &tokens[open + 1..tokens.len() - 1]));
        }
        self.expand_tokens(tokens).map(Expansion::One)
    }

    fn arguments(&mut self, parts: &[&[Token]]) -> Result<Arguments> {
        let mut arguments = Arguments::default();
        for part in parts {
            let sign = syntax::next(part, 1);
            if part.get(sign).is_some_and(|sign| sign.is(":=")) {
                let value = self.expand_tokens(&part[sign + 1..])?;
                arguments.named.push((part[0].value(self.dialect), value));
            } else {
                arguments.positional.extend(self.argument(part)?.into_items());
            }
        }
        Ok(arguments)
    }

    /// The items to loop over: one list, or several arguments.
    fn items(&mut self, parts: &[&[Token]]) -> Result<Vec<String>> {
        let [list] = parts else { return Ok(self.arguments(parts)?.positional) };
        match self.argument(list)? {
            Expansion::One(sql) => syntax::items(&sql, self.dialect),
            Expansion::Many(items) => Ok(items),
        }
    }

    fn unknown(&self, name: &str) -> Error {
        let own = self.scope.python_names.keys().filter_map(|key| key.strip_prefix('@'));
        let known = own.chain(self.functions.keys().map(String::as_str));
        let built_in = CONTROLS.into_iter().chain(GENERATORS.iter().map(|(name, _)| *name));
        Error::new(format!("the macro @{name} does not exist"))
            .hint("define it in macros/ with the @macro() decorator, or in the model with @DEF")
            .suggest(name, known.chain(built_in).chain(CLAUSES.map(|(name, _)| name)))
    }
}

const STATEMENT_WORDS: [&str; 16] = [
    "alter", "analyze", "call", "comment", "copy", "create", "delete", "drop", "grant", "insert", "merge",
    "revoke", "select", "set", "update", "with",
];

/// `x -> body` or `(x, y) -> body`.
fn lambda(tokens: &[Token]) -> Option<Lambda> {
    let arrow = tokens.iter().position(|token| token.is("->"))?;
    let head = &tokens[..arrow];
    let parameter = |part: &[Token]| match part {
        [word] if word.kind == TokenKind::Word => Some(word.text.to_lowercase()),
        _ => None,
    };
    let parameters = syntax::split(syntax::inside(head).unwrap_or(head), ",").into_iter().map(parameter);
    Some(Lambda { parameters: parameters.collect::<Option<_>>()?, body: syntax::join(&tokens[arrow + 1..]) })
}

fn usage(name: &str) -> Error {
    let arguments = match name {
        "def" => "name, value",
        "if" => "condition, then[, otherwise]",
        "each" => "list, item -> expression",
        "filter" => "list, item -> condition",
        "reduce" => "list, (left, right) -> expression",
        "eval" => "expression",
        "sql" => "'text'",
        _ => "'name'[, default]",
    };
    let name = name.to_uppercase();
    Error::new(format!("@{name} cannot take these arguments")).hint(format!("write @{name}({arguments})"))
}
