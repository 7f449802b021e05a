//! The walk over a template's tokens, which writes each macro's result in its place.

use mesh_sql::{Dialect, Token, TokenKind};

use super::{CLAUSES, Expander};
use crate::{Error, Result, files, syntax};

const JOIN_WORDS: [&str; 10] =
    ["left", "right", "full", "inner", "outer", "cross", "natural", "semi", "anti", "asof"];

const CLAUSE_WORDS: [&str; 15] = [
    "select",
    "join",
    "where",
    "group",
    "group_by",
    "having",
    "qualify",
    "window",
    "order",
    "order_by",
    "limit",
    "union",
    "intersect",
    "except",
    ";",
];

/// Expanded SQL, and where its last few words and symbols are, so that they can be taken back.
#[derive(Default)]
struct Output {
    sql: String,
    marks: Vec<std::ops::Range<usize>>,
    /// It is a whole statement, so a macro that fills it may give several.
    is_statement: bool,
}

impl Output {
    fn push(&mut self, text: &str) {
        // Two minus signs in a row would start a comment.
        if text.starts_with('-') && self.sql.ends_with('-') {
            self.sql.push(' ');
        }
        self.marks.push(self.sql.len()..self.sql.len() + text.len());
        self.sql.push_str(text);
    }

    fn ends_with(&self, texts: &[&str]) -> bool {
        let last = self.marks.last().map(|mark| &self.sql[mark.clone()]);
        last.is_some_and(|last| texts.iter().any(|text| last.eq_ignore_ascii_case(text)))
    }

    fn take_back(&mut self, texts: &[&str]) -> bool {
        let found = self.ends_with(texts);
        if found && let Some(mark) = self.marks.pop() {
            self.sql.replace_range(mark, "");
        }
        found
    }
}

impl Expander<'_> {
    pub(super) fn expand_from(&mut self, text: &str, line: Option<u32>) -> Result<String> {
        if !text.contains('@') && self.depth == 0 {
            return Ok(text.to_owned());
        }
        let Some(line) = line else { return self.expand_tokens(&syntax::tokens(text, self.dialect)?) };
        let tokens = syntax::tokens_at(text, self.dialect, line)?;
        let (mut output, mut at) = (Output { is_statement: true, ..Output::default() }, 0);
        while let Some(token) = tokens.get(at) {
            let located = |error: Error| error.at_line(line + files::line_at(text, token.start) - 1);
            at = self.step(&tokens, at, &mut output).map_err(located)?;
        }
        Ok(output.sql)
    }

    pub(super) fn expand_tokens(&mut self, tokens: &[Token]) -> Result<String> {
        let (mut output, mut at) = (Output::default(), 0);
        self.spend(tokens.len())?;
        while at < tokens.len() {
            at = self.step(tokens, at, &mut output)?;
        }
        Ok(output.sql.trim().to_owned())
    }

    /// Writes what the token at `at` starts, and returns the index after it.
    fn step(&mut self, tokens: &[Token], at: usize, output: &mut Output) -> Result<usize> {
        let token = &tokens[at];
        let after = tokens.get(at + 1);
        match token.kind {
            // What a macro wrote may be put on one line with other SQL.
            TokenKind::Comment if self.depth > 0 => output.sql.push(' '),
            TokenKind::Comment | TokenKind::Space => output.sql.push_str(token.text),
            TokenKind::Word if placeholder(tokens, at + 1).is_some() && !token.is_any(&CLAUSE_WORDS) => {
                return self.compose_name(tokens, at, output);
            }
            TokenKind::Word if let Some(sql) = self.parameter(token, after, output) => {
                self.write(&sql, &tokens[at + 1..], output)?
            }
            TokenKind::QuotedIdent if token.text.contains('@') => {
                let name = self.interpolate(&token.value(self.dialect))?;
                output.push(&self.dialect.ident(&name));
            }
            TokenKind::Symbol if token.text == "@" => return self.expand_macro(tokens, at, output),
            _ => output.push(token.text),
        }
        Ok(at + 1)
    }

    fn parameter(&self, word: &Token, after: Option<&Token>, output: &Output) -> Option<String> {
        let binding = self.bindings.iter().rfind(|binding| binding.bare && word.is(&binding.name))?;
        let names_something_else = output.ends_with(&["."]) || after.is_some_and(|after| after.is("("));
        (!names_something_else).then(|| binding.sql.clone())
    }

    /// Writes a variable's value. After `AS`, a string can only be meant as a name.
    fn write(&mut self, sql: &str, rest: &[Token], output: &mut Output) -> Result<()> {
        self.spend(sql.len())?;
        if output.ends_with(&["as"]) && syntax::is_string(sql, self.dialect) {
            output.push(&self.dialect.ident(&syntax::plain(sql, self.dialect)));
        } else {
            self.paste(sql, rest, output);
        }
        Ok(())
    }

    /// As in SQLMesh, a value gets no brackets. But it is one operand in what is evaluated here, and
    /// of the operators that SQLMesh writes as functions.
    fn paste(&self, sql: &str, rest: &[Token], output: &mut Output) {
        let powers: &[&str] = if self.dialect == Dialect::Spark { &[] } else { &["^", "**"] };
        let next = rest.get(syntax::next(rest, 0));
        let binds = output.ends_with(powers) || next.is_some_and(|next| next.is("::") || next.is_any(powers));
        if (self.evaluating || binds) && !output.ends_with(&["::", "as", "."]) {
            output.push(&syntax::operand(sql, self.dialect));
        } else {
            output.push(sql);
        }
    }

    fn expand_macro(&mut self, tokens: &[Token], at: usize, output: &mut Output) -> Result<usize> {
        if let Some(open) = self.call_at(tokens, at) {
            return self.expand_call(tokens, at, open, output);
        }
        let Some((name, end)) = placeholder(tokens, at) else {
            return Ok(match tokens.get(at + 1) {
                Some(text) if matches!(text.kind, TokenKind::String | TokenKind::QuotedIdent) => {
                    let text = self.interpolate(&text.value(self.dialect))?;
                    output.push(&self.dialect.string(&text));
                    at + 2
                }
                _ => {
                    output.push("@");
                    at + 1
                }
            });
        };
        if end > at + 2 || placeholder(tokens, end).is_some() {
            return self.compose_name(tokens, at, output);
        }
        match self.variable(name) {
            // In `@schema.orders`, the variable is part of a name.
            Some(sql)
                if tokens.get(end).is_some_and(|dot| dot.is("."))
                    && syntax::is_string(&sql, self.dialect) =>
            {
                return self.compose_name(tokens, at, output);
            }
            Some(sql) => self.write(&sql, &tokens[end..], output)?,
            // Postgres has the operators `<@` and `@@`.
            None if at > 0 && tokens[at - 1].is_any(&["<", "@"]) && self.dialect == Dialect::Postgres => {
                output.push(&format!("@{name}"));
            }
            None => return Err(self.undefined(name)),
        }
        Ok(end)
    }

    /// The index of the `(`, if a call starts at `at`. A variable may stand before a bracket too.
    pub(super) fn call_at(&self, tokens: &[Token], at: usize) -> Option<usize> {
        let name = tokens.get(at + 1).filter(|name| name.kind == TokenKind::Word && tokens[at].is("@"))?;
        let open = syntax::next(tokens, at + 2);
        let is_call = tokens.get(open)?.is("(") && (open == at + 2 || self.variable(name.text).is_none());
        is_call.then_some(open)
    }

    fn expand_call(
        &mut self,
        tokens: &[Token],
        at: usize,
        open: usize,
        output: &mut Output,
    ) -> Result<usize> {
        let name = tokens[at + 1].text.to_lowercase();
        let close = syntax::closing(tokens, open)?;
        let inner = &tokens[open + 1..close];
        if let Some((_, keyword)) = CLAUSES.iter().find(|(clause, _)| *clause == name) {
            if self.nested(|expander| expander.holds(inner))? {
                output.push(keyword);
                output.sql.push(' ');
                return Ok(close + 1);
            }
            while name == "join" && output.take_back(&JOIN_WORDS) {}
            return Ok(end_of_clause(tokens, close + 1));
        }
        let items = self.nested(|expander| expander.call(&name, inner))?.into_items();
        let after = syntax::next(tokens, close + 1);
        if !items.is_empty() {
            let whole_statement = output.is_statement && output.marks.is_empty() && after == tokens.len();
            let sql = items.join(if whole_statement { ";\n" } else { ", " });
            self.spend(sql.len())?;
            if items.len() == 1 {
                self.paste(&sql, &tokens[close + 1..], output);
            } else {
                output.push(&sql);
            }
            if tokens.get(close + 1).is_some_and(|next| {
                next.kind != TokenKind::Space && !next.is_any(&[",", ")", "]", ".", "::", ";"])
            }) {
                output.sql.push(' ');
            }
        } else if !output.take_back(&[","]) && tokens.get(after).is_some_and(|comma| comma.is(",")) {
            return Ok(after + 1);
        }
        Ok(close + 1)
    }

    /// Builds one name out of words and variables, as in `total_@{currency}_net`.
    fn compose_name(&mut self, tokens: &[Token], mut at: usize, output: &mut Output) -> Result<usize> {
        let (start, mut name) = (at, String::new());
        loop {
            if let Some((variable, end)) = placeholder(tokens, at) {
                let sql = self.variable(variable).ok_or_else(|| self.undefined(variable))?;
                let part = syntax::plain(&sql, self.dialect);
                self.spend(sql.len())?;
                if at == start && part == sql && !continues_name(tokens, end) {
                    output.push(&sql);
                    return Ok(end);
                }
                name.push_str(&part);
                at = end;
            } else if continues_name(tokens, at) {
                name.push_str(tokens[at].text);
                at += 1;
            } else {
                break;
            }
        }
        let is_word = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let is_function_or_type =
            output.ends_with(&["::"]) || tokens.get(at).is_some_and(|open| open.is("("));
        if is_word && is_function_or_type {
            output.push(&name);
        } else {
            output.push(&self.dialect.ident(&self.dialect.normalize(&name, !is_word)));
        }
        Ok(at)
    }
}

/// The name in `@name` or `@{name}` at `at`, and the index after it.
fn placeholder<'s>(tokens: &[Token<'s>], at: usize) -> Option<(&'s str, usize)> {
    match tokens.get(at..)? {
        [sign, ..] if sign.text != "@" => None,
        [_, name, ..] if name.kind == TokenKind::Word => Some((name.text, at + 2)),
        [_, open, name, close, ..] if open.is("{") && name.kind == TokenKind::Word && close.is("}") => {
            Some((name.text, at + 4))
        }
        _ => None,
    }
}

fn continues_name(tokens: &[Token], at: usize) -> bool {
    let is_part = |token: &Token| matches!(token.kind, TokenKind::Word | TokenKind::Number);
    tokens.get(at).is_some_and(is_part) || placeholder(tokens, at).is_some()
}

/// The index at which the next clause starts, or the query ends.
fn end_of_clause(tokens: &[Token], from: usize) -> usize {
    let mut depth = 0;
    let length = (from..tokens.len()).position(|at| {
        depth += syntax::nesting(&tokens[at]);
        let at_word = if tokens[at].is("@") { at + 1 } else { at };
        let Some(word) = tokens.get(at_word).filter(|_| !tokens[at - 1].is_any(&[".", "@"])) else {
            return depth < 0;
        };
        let is_function = || tokens.get(syntax::next(tokens, at_word + 1)).is_some_and(|open| open.is("("));
        let starts = word.is_any(&CLAUSE_WORDS) || (word.is_any(&JOIN_WORDS) && !is_function());
        depth < 0 || (depth == 0 && starts)
    });
    length.map_or(tokens.len(), |length| from + length)
}
