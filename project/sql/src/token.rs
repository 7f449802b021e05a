//! A lossless tokenizer: the texts of the tokens, joined, are the input.

use std::ops::Range;

use crate::{Dialect, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword or an unquoted identifier.
    Word,
    QuotedIdent,
    String,
    Number,
    /// One character, or one of the few operators in `OPERATORS`. `@` is always alone.
    Symbol,
    /// A line comment stops before its newline.
    Comment,
    Space,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    /// The offset of the first byte.
    pub start: usize,
}

const OPERATORS: [&str; 12] = ["->>", "<=>", "::", ":=", "=>", "->", "<=", ">=", "<>", "!=", "==", "||"];

impl<'a> Token<'a> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn span(&self) -> Range<usize> {
        self.start..self.end()
    }

    /// Whether this is the given keyword, in any case, or the given symbol.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    /// Space or a comment.
    pub fn is_trivia(&self) -> bool {
        matches!(self.kind, TokenKind::Space | TokenKind::Comment)
    }

    /// A word or a quoted identifier.
    pub fn is_name(&self) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::QuotedIdent)
    }

    /// The normalized identifier, for a word or a quoted identifier.
    pub fn name(&self, dialect: Dialect) -> Option<String> {
        self.is_name().then(|| dialect.normalize(&self.value(dialect), self.kind == TokenKind::QuotedIdent))
    }

    /// The text without quotes, escapes or comment marks.
    pub fn value(&self, dialect: Dialect) -> String {
        let text = self.text;
        match self.kind {
            TokenKind::Comment if text.starts_with("--") => text[2..].trim().to_owned(),
            TokenKind::Comment => text[2..text.len() - 2].trim().to_owned(),
            TokenKind::QuotedIdent => unquote(text, false),
            TokenKind::String => match text.as_bytes()[0] {
                b'$' => {
                    let tag = dollar_tag(text).map_or(0, str::len);
                    text[tag..text.len() - tag].to_owned()
                }
                b'\'' | b'"' => unquote(text, dialect == Dialect::Spark),
                prefix => unquote(&text[1..], prefix.eq_ignore_ascii_case(&b'e')),
            },
            _ => text.to_owned(),
        }
    }
}

fn unquote(text: &str, backslashes: bool) -> String {
    let quote = char::from(text.as_bytes()[0]);
    let mut value = String::with_capacity(text.len());
    let mut chars = text[1..text.len() - 1].chars();
    while let Some(c) = chars.next() {
        if c == quote {
            value.extend(chars.next());
        } else if c == '\\' && backslashes {
            value.extend(chars.next().map(|escaped| match escaped {
                'n' => '\n',
                't' => '\t',
                'r' => '\r',
                other => other,
            }));
        } else {
            value.push(c);
        }
    }
    value
}

/// Fails only on a string, quoted name or comment that is never closed.
pub fn tokenize(sql: &str, dialect: Dialect) -> Result<Vec<Token<'_>>> {
    let mut tokens: Vec<Token> = Vec::with_capacity(sql.len() / 3);
    let mut start = 0;
    while start < sql.len() {
        let after_name = tokens.last().is_some_and(|last| last.is_name() || last.is_any(&[")", "]", "}"]));
        let (kind, length) = scan(&sql[start..], dialect, after_name);
        let Some(length) = length else {
            let what = match kind {
                TokenKind::Comment => "comment",
                TokenKind::QuotedIdent => "quoted name",
                _ => "string",
            };
            return Err(Error::at(start, format!("this {what} is never closed")));
        };
        tokens.push(Token { kind, text: &sql[start..start + length], start });
        start += length;
    }
    Ok(tokens)
}

/// The tokens that are neither space nor comments.
pub fn significant(sql: &str, dialect: Dialect) -> Result<Vec<Token<'_>>> {
    let mut tokens = tokenize(sql, dialect)?;
    tokens.retain(|token| !token.is_trivia());
    Ok(tokens)
}

/// The kind and length of the token that `rest` starts with. No length means that it has no end.
fn scan(rest: &str, dialect: Dialect, after_name: bool) -> (TokenKind, Option<usize>) {
    let bytes = rest.as_bytes();
    let spark = dialect == Dialect::Spark;
    let like_postgres = matches!(dialect, Dialect::DuckDb | Dialect::Postgres);
    let until = |stop: fn(char) -> bool| Some(rest.find(stop).unwrap_or(rest.len()));
    let prefixed = |backslashes| quoted(&bytes[1..], backslashes).map(|length| length + 1);
    match bytes {
        [b'-', b'-', ..] => (TokenKind::Comment, until(|c| c == '\n' || c == '\r')),
        [b'/', b'*', ..] => (TokenKind::Comment, block_comment(bytes, dialect != Dialect::Trino)),
        [b'\'', ..] => (TokenKind::String, quoted(bytes, spark)),
        [b'"', ..] if spark => (TokenKind::String, quoted(bytes, true)),
        [b'"', ..] => (TokenKind::QuotedIdent, quoted(bytes, false)),
        [b'`', ..] if spark => (TokenKind::QuotedIdent, quoted(bytes, false)),
        [b'e' | b'E', b'\'', ..] if like_postgres => (TokenKind::String, prefixed(true)),
        [b'r' | b'R', b'\'' | b'"', ..] if spark => (TokenKind::String, prefixed(false)),
        [b'$', ..] if like_postgres && let Some(tag) = dollar_tag(rest) => {
            (TokenKind::String, rest[tag.len()..].find(tag).map(|body| body + 2 * tag.len()))
        }
        [b'0'..=b'9', ..] => (TokenKind::Number, Some(number(bytes))),
        [b'.', b'0'..=b'9', ..] if !after_name => (TokenKind::Number, Some(number(bytes))),
        _ if rest.starts_with(is_space) => (TokenKind::Space, until(|c| !is_space(c))),
        _ if rest.starts_with(is_word) => (TokenKind::Word, until(|c| !is_word(c) && c != '$')),
        _ => (
            TokenKind::Symbol,
            Some(OPERATORS.iter().find(|op| rest.starts_with(**op)).map_or(1, |op| op.len())),
        ),
    }
}

fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || !(c.is_ascii() || is_space(c))
}

fn quoted(bytes: &[u8], backslashes: bool) -> Option<usize> {
    let quote = bytes[0];
    let mut at = 1;
    loop {
        match *bytes.get(at)? {
            b'\\' if backslashes => at += 2,
            byte if byte == quote && bytes.get(at + 1) == Some(&quote) => at += 2,
            byte if byte == quote => return Some(at + 1),
            _ => at += 1,
        }
    }
}

fn block_comment(bytes: &[u8], nests: bool) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match bytes.get(at..at + 2)? {
            b"*/" => (at, depth) = (at + 2, depth - 1),
            b"/*" if nests => (at, depth) = (at + 2, depth + 1),
            _ => at += 1,
        }
    }
    Some(at)
}

/// The `$tag$` that opens a dollar-quoted string.
fn dollar_tag(rest: &str) -> Option<&str> {
    let end = 1 + rest[1..].find(|c| !is_word(c))?;
    let parameter = rest.as_bytes()[1].is_ascii_digit();
    (rest[end..].starts_with('$') && !parameter).then(|| &rest[..=end])
}

/// Takes in letters too, for exponents, hexadecimal digits and Spark's suffixes (`10L`).
fn number(bytes: &[u8]) -> usize {
    let mut at = 0;
    let mut may_have_point = true;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'0'..=b'9' | b'_' => {}
            b'.' if may_have_point => may_have_point = false,
            b'e' | b'E' if matches!(bytes[at + 1..], [b'+' | b'-', b'0'..=b'9', ..]) => at += 1,
            _ if byte.is_ascii_alphabetic() => may_have_point = false,
            _ => break,
        }
        at += 1;
    }
    at
}

/// The statements of a script, trimmed and without their semicolons. Those that hold only comments are left out.
pub fn split_statements(sql: &str, dialect: Dialect) -> Result<Vec<&str>> {
    let tokens = tokenize(sql, dialect)?;
    let mut depth = 0usize;
    let statements = tokens.split(|token| {
        match token.text {
            "(" => depth += 1,
            ")" => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && token.is(";")
    });
    Ok(statements
        .filter(|statement| !statement.iter().all(Token::is_trivia))
        .map(|statement| sql[statement[0].start..statement[statement.len() - 1].end()].trim())
        .collect())
}

/// Whether a comma before `next` ends its list, so that it means nothing.
pub(crate) fn ends_list(next: Option<&Token>) -> bool {
    const ENDS: [&str; 9] = [")", "]", "}", ";", "from", "where", "having", "union", "intersect"];
    next.is_none_or(|next| next.is_any(&ENDS))
}

/// The text without comments, layout, letter case or trailing commas: what fingerprints hash.
///
/// It is for comparing, not for running. It depends on tokens alone, and any change to its output
/// would rebuild every table. Text that cannot be tokenized is its own canonical form.
pub fn canonical(sql: &str, dialect: Dialect) -> String {
    let Ok(mut tokens) = tokenize(sql, dialect) else { return sql.to_owned() };
    tokens.retain(|token| !token.is_trivia() || (dialect == Dialect::Spark && token.text.starts_with("/*+")));
    while tokens.pop_if(|token| token.is(";")).is_some() {}
    let mut text = String::with_capacity(sql.len());
    for (at, token) in tokens.iter().enumerate() {
        if token.is(",") && ends_list(tokens.get(at + 1)) {
            continue;
        }
        if !text.is_empty() {
            text.push(' ');
        }
        let from = text.len();
        text.push_str(token.text);
        if token.kind == TokenKind::Word {
            text[from..].make_ascii_lowercase();
        }
    }
    text
}
