//! Cuts a model or audit file into its statements, and tells what each one is.

use std::ops::Range;
use std::sync::LazyLock;

use mesh_sql::{Dialect, Token, TokenKind};
use regex::Regex;

use super::{AuditDefinition, Definition, Properties};
use crate::{Body, Error, Result, Template, syntax};

/// Jinja need not tokenize as SQL, so its blocks are cut out first.
static JINJA_BEGIN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)\bJINJA_(QUERY|STATEMENT)_BEGIN\s*;").expect("a valid pattern"));
static JINJA_END: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)\bJINJA_END\b\s*;?").expect("a valid pattern"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Model,
    Audit,
    Query,
    Statement,
    /// A statement that is one macro call, and may turn out to be the query.
    Call,
    InsertSeed,
    VirtualBegin,
    VirtualEnd,
    JinjaQuery,
    JinjaStatement,
    Comment,
}

/// A statement without its semicolon, but with the comments before it.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub role: Role,
    pub span: Range<usize>,
    pub line: u32,
}

pub(crate) fn pieces(text: &str, dialect: Dialect) -> Result<Vec<Piece>> {
    let mut cutter = Cutter { text, dialect, pieces: Vec::new(), counted: 0, line: 1 };
    let (mut start, mut search) = (0, 0);
    while let Some(begin) = JINJA_BEGIN.captures_at(text, search) {
        let marker = begin.get_match();
        search = marker.end();
        let line_start = text[start..marker.start()].rfind('\n').map_or(start, |newline| start + newline);
        if text[line_start..marker.start()].contains("--") {
            continue;
        }
        cutter.sql(start..marker.start())?;
        let Some(end) = JINJA_END.find_at(text, marker.end()) else {
            return Err(
                Error::new("this Jinja block has no `JINJA_END;`").at_line(cutter.line_at(marker.start()))
            );
        };
        let role =
            if begin[1].eq_ignore_ascii_case("query") { Role::JinjaQuery } else { Role::JinjaStatement };
        cutter.push(role, marker.end()..end.start());
        (start, search) = (end.end(), end.end());
    }
    cutter.sql(start..text.len())?;
    Ok(cutter.pieces)
}

struct Cutter<'a> {
    text: &'a str,
    dialect: Dialect,
    pieces: Vec<Piece>,
    /// The offset up to which `line` has been counted.
    counted: usize,
    line: u32,
}

impl Cutter<'_> {
    fn line_at(&mut self, offset: usize) -> u32 {
        self.line += self.text[self.counted..offset].matches('\n').count() as u32;
        self.counted = offset;
        self.line
    }

    fn push(&mut self, role: Role, span: Range<usize>) {
        let line = self.line_at(span.start);
        self.pieces.push(Piece { role, span, line });
    }

    fn sql(&mut self, span: Range<usize>) -> Result<()> {
        let tokens = syntax::tokens_at(&self.text[span.clone()], self.dialect, self.line_at(span.start))?;
        let mut open = Vec::new();
        let mut from = 0;
        for at in 0..=tokens.len() {
            let token = tokens.get(at);
            if let Some(token) = token.filter(|token| syntax::nesting(token) > 0) {
                open.push(token);
            } else if let Some(token) =
                token.filter(|token| syntax::nesting(token) < 0 && open.pop().is_none())
            {
                let line = self.line_at(span.start + token.start);
                return Err(Error::new(format!("this `{}` closes nothing", token.text)).at_line(line));
            } else if token.is_none_or(|token| token.is(";")) && open.is_empty() {
                self.statement(&tokens[from..at], span.start)?;
                from = at + 1;
            }
        }
        match open.first() {
            Some(token) => Err(Error::new(format!("this `{}` is never closed", token.text))
                .at_line(self.line_at(span.start + token.start))),
            None => Ok(()),
        }
    }

    fn statement(&mut self, tokens: &[Token], base: usize) -> Result<()> {
        let is_text = |token: &&Token| token.kind != TokenKind::Space;
        let (Some(first), Some(last)) = (tokens.iter().find(is_text), tokens.iter().rfind(is_text)) else {
            return Ok(());
        };
        let words = syntax::trim(tokens);
        let role = role(words);
        if matches!(role, Role::Model | Role::Audit) {
            let close = syntax::closing(words, syntax::next(words, 1))?;
            if close + 1 < words.len() {
                return Err(Error::new(format!("expected `;` after {} (...)", words[0].text))
                    .at_line(self.line_at(base + words[close].start)));
            }
        }
        self.push(role, base + first.start..base + last.end());
        Ok(())
    }
}

fn role(tokens: &[Token]) -> Role {
    let second = tokens.get(syntax::next(tokens, 1));
    let Some(first) = tokens.first() else { return Role::Comment };
    let mut depth = 0;
    let mut outer = tokens.iter().filter(|token| {
        depth += syntax::nesting(token);
        depth == 0
    });
    match second {
        Some(open) if open.is("(") && first.is("model") => Role::Model,
        Some(open) if open.is("(") && first.is("audit") => Role::Audit,
        None if first.is("on_virtual_update_begin") => Role::VirtualBegin,
        None if first.is("on_virtual_update_end") => Role::VirtualEnd,
        Some(name) if first.is("@") && name.is("insert_seed") => Role::InsertSeed,
        Some(name) if first.is("@") && name.is_any(&["with", "union"]) => Role::Query,
        Some(name) if first.is("@") && !name.is("def") => Role::Call,
        _ if first.is("with") => {
            match outer.find(|token| token.is_any(&["select", "insert", "update", "delete", "merge"])) {
                Some(verb) if !verb.is("select") => Role::Statement,
                _ => Role::Query,
            }
        }
        _ if first.is_any(&["select", "from", "values", "table", "pivot", "unpivot", "("]) => Role::Query,
        _ => Role::Statement,
    }
}

impl Piece {
    pub fn template(&self, file: &str) -> Template {
        let (text, line) = (file[self.span.clone()].to_owned(), self.line);
        match self.role {
            Role::JinjaQuery | Role::JinjaStatement => Template::Jinja { text, line },
            _ => Template::Sql { text, line },
        }
    }

    /// The properties of a `MODEL` or `AUDIT` block, and the comments above it.
    pub fn header(&self, file: &str, dialect: Dialect) -> Result<(Properties, Option<String>)> {
        let tokens = syntax::tokens_at(&file[self.span.clone()], dialect, self.line)?;
        let keyword = syntax::next(&tokens, 0);
        let comments = tokens[..keyword].iter().filter(|token| token.kind == TokenKind::Comment);
        let description: Vec<String> = comments.map(|comment| comment.value(dialect)).collect();
        let properties = Properties::parse(&tokens, keyword + 1, self.line, dialect)?;
        Ok((properties, Some(description.join("\n")).filter(|text| !text.is_empty())))
    }
}

/// The file's dialect and pieces. The dialect is named in the file, which cannot be cut without one.
pub(crate) fn cut(text: &str, default: Dialect) -> Result<(Dialect, Vec<Piece>)> {
    let mut attempts =
        [default].into_iter().chain(Dialect::ALL).map(|dialect| (dialect, pieces(text, dialect)));
    let Some((tried, Ok(found))) = attempts.find(|(_, found)| found.is_ok()) else {
        return Ok((default, pieces(text, default)?));
    };
    let header = found.iter().find(|piece| matches!(piece.role, Role::Model | Role::Audit));
    let named = header.map(|header| header.header(text, tried)?.0.dialect()).transpose()?.flatten();
    let dialect = named.unwrap_or(default);
    Ok((dialect, if dialect == tried { found } else { pieces(text, dialect)? }))
}

impl Definition {
    /// `None` for a file with nothing but comments.
    pub fn parse(path: &str, text: &str, default: Dialect) -> Result<Option<Definition>> {
        let (dialect, mut pieces) = cut(text, default)?;
        pieces.retain(|piece| piece.role != Role::Comment);
        let Some((header, rest)) = pieces.split_first() else { return Ok(None) };
        if header.role != Role::Model {
            return Err(Error::new("a model's file must start with MODEL (...);")
                .at_line(header.line)
                .hint("for example: MODEL (name shop.orders, kind FULL);"));
        }
        let (properties, description) = header.header(text, dialect)?;
        let mut definition = Definition { description, ..Definition::new(path, text, dialect, properties) };

        let mut statements = Vec::new();
        let mut rest = rest.iter();
        while let Some(piece) = rest.next() {
            let misplaced = |cause| Err(Error::new(cause).at_line(piece.line));
            match piece.role {
                Role::Model => return misplaced("a file can define only one MODEL"),
                Role::VirtualEnd => return misplaced("ON_VIRTUAL_UPDATE_END has no ON_VIRTUAL_UPDATE_BEGIN"),
                Role::Audit => {
                    definition.inline_audits.push(AuditDefinition::read(text, piece, &mut rest, dialect)?)
                }
                Role::VirtualBegin if !rest.clone().any(|piece| piece.role == Role::VirtualEnd) => {
                    return misplaced("ON_VIRTUAL_UPDATE_BEGIN has no ON_VIRTUAL_UPDATE_END");
                }
                Role::VirtualBegin => {
                    let block = rest.by_ref().take_while(|piece| piece.role != Role::VirtualEnd);
                    definition.virtual_statements.extend(block.map(|piece| piece.template(text)));
                }
                _ => statements.push(piece),
            }
        }

        let positions = |roles: &[Role]| -> Vec<usize> {
            (0..statements.len()).filter(|&at| roles.contains(&statements[at].role)).collect()
        };
        let is_seed = definition.properties.is_kind("seed");
        let query = match positions(&[Role::Query, Role::JinjaQuery, Role::InsertSeed])[..] {
            [] => Some(positions(&[Role::Call]))
                .filter(|calls| calls.len() == 1 && !is_seed)
                .map(|calls| calls[0]),
            [only] => Some(only),
            [_, second, ..] => {
                return Err(Error::new("a model can have only one query").at_line(statements[second].line));
            }
        };
        for (at, piece) in statements.iter().enumerate() {
            match query {
                Some(query) if at > query => definition.post_statements.push(piece.template(text)),
                Some(query) if at == query && piece.role == Role::InsertSeed => {}
                Some(query) if at == query => definition.body = Body::Query(piece.template(text)),
                _ => definition.pre_statements.push(piece.template(text)),
            }
        }
        Ok(Some(definition))
    }
}
