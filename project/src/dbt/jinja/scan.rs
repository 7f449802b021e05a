//! Jinja source as tags: dbt's own blocks are cut out here, and the rest is respelled for `minijinja`.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::files::line_at;
use crate::{Error, Result};

/// A `{% ... %}` or a `{{ ... }}`.
struct Tag {
    is_statement: bool,
    span: Range<usize>,
    /// Without delimiters, whitespace control or padding.
    inside: Range<usize>,
}

/// Comments and raw blocks are passed over. A tag with no end stops the scan, and is left for the
/// compiler to report.
fn tags(text: &str) -> Vec<Tag> {
    static END_RAW: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{%[-+]?\s*endraw\s*[-+]?%\}").expect("valid"));
    let (mut tags, mut at) = (Vec::new(), 0);
    while let Some(start) = text[at..].find('{').map(|found| at + found) {
        at = start + 1;
        let closer = match text.as_bytes().get(at) {
            Some(b'#') => {
                at = text[at..].find("#}").map_or(text.len(), |end| at + end + 2);
                continue;
            }
            Some(b'%') => "%}",
            Some(b'{') => "}}",
            _ => continue,
        };
        let Some(end) = outside_brackets(&text[start + 2..], closer).map(|end| start + 2 + end) else {
            break;
        };
        let padded = &text[start + 2..end];
        let tail = padded.strip_prefix(['-', '+']).unwrap_or(padded).trim_start();
        let inside = tail.strip_suffix(['-', '+']).unwrap_or(tail).trim_end();
        let from = end - tail.len();
        at = end + 2;
        if closer == "%}" && inside == "raw" {
            at = END_RAW.find_at(text, at).map_or(text.len(), |found| found.end());
        } else {
            tags.push(Tag {
                is_statement: closer == "%}",
                span: start..at,
                inside: from..from + inside.len(),
            });
        }
    }
    tags
}

/// Where `needle` first stands outside all strings and brackets.
fn outside_brackets(code: &str, needle: &str) -> Option<usize> {
    let (mut depth, mut quote, mut escaped) = (0usize, None, false);
    code.bytes().enumerate().position(|(at, byte)| {
        match (quote, byte) {
            (Some(_), _) if escaped => escaped = false,
            (Some(_), b'\\') => escaped = true,
            (Some(open), _) => quote = (byte != open).then_some(open),
            _ if depth == 0 && code.as_bytes()[at..].starts_with(needle.as_bytes()) => return true,
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b'(' | b'[' | b'{') => depth += 1,
            (None, b')' | b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        false
    })
}

fn first_word(code: &str) -> (&str, &str) {
    code.split_at(code.find(|c| !is_word(c)).unwrap_or(code.len()))
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// A named block, such as `{% macro name(a, b=1) %} ... {% endmacro %}`.
pub struct Block<'a> {
    pub keyword: &'a str,
    pub name: &'a str,
    /// Each with the code of its default.
    pub parameters: Vec<(&'a str, Option<&'a str>)>,
    pub body: &'a str,
    /// Where the body starts.
    pub line: u32,
}

/// The outermost blocks that one of `keywords` opens.
pub fn blocks<'a>(text: &'a str, keywords: &[&str]) -> Result<Vec<Block<'a>>> {
    let mut blocks = Vec::new();
    let tags = tags(text);
    let mut statements =
        tags.iter().filter(|tag| tag.is_statement).map(|tag| (tag, first_word(&text[tag.inside.clone()])));
    while let Some((open, (keyword, header))) = statements.next() {
        if !keywords.contains(&keyword) {
            continue;
        }
        let mut depth = 1;
        let close = statements.find(|(_, (word, _))| {
            depth += i32::from(*word == keyword) - i32::from(word.strip_prefix("end") == Some(keyword));
            depth == 0
        });
        let Some((close, _)) = close else {
            let error = Error::new(format!("this `{keyword}` block has no `end{keyword}`"));
            return Err(error.at_line(line_at(text, open.span.start)));
        };
        let mut body = &text[open.span.end..close.span.start];
        if text[..open.span.end].ends_with("-%}") {
            body = body.trim_start();
        }
        let line = line_at(text, close.span.start - body.len());
        if text[close.span.start..].starts_with("{%-") {
            body = body.trim_end();
        }
        let (name, signature) = first_word(header.trim_start());
        blocks.push(Block { keyword, name, parameters: parameters(signature), body, line });
    }
    Ok(blocks)
}

fn parameters(signature: &str) -> Vec<(&str, Option<&str>)> {
    let inside = signature.trim_start().strip_prefix('(').unwrap_or_default();
    let mut rest = &inside[..inside.rfind(')').unwrap_or(0)];
    let mut parameters = Vec::new();
    while !rest.trim().is_empty() {
        let (parameter, after) = rest.split_at(outside_brackets(rest, ",").unwrap_or(rest.len()));
        parameters.push(match parameter.split_once('=') {
            Some((name, default)) => (name.trim(), Some(default.trim())),
            None => (parameter.trim(), None),
        });
        rest = after.get(1..).unwrap_or_default();
    }
    parameters
}

/// Respells what Python's Jinja takes and `minijinja` does not. Lines keep their numbers.
pub fn prepare(text: &str) -> String {
    static TIMEDELTA: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([-+]) *(?:modules\.)?datetime\.timedelta\(").expect("valid"));
    let (mut prepared, mut done) = (String::with_capacity(text.len() + 64), 0);
    for tag in tags(text) {
        let code = &text[tag.inside.clone()];
        // Objects cannot have operators, but a filter binds to the same operand.
        let code = if code.contains("timedelta") {
            TIMEDELTA.replace_all(code, "| _shift('${1}', ")
        } else {
            code.into()
        };
        prepared.push_str(&text[done..tag.inside.start]);
        match first_word(&code) {
            _ if !tag.is_statement => prepared.push_str(&code),
            ("do", expression) => prepared.push_str(&format!("set _ = ({expression})")),
            ("set", rest) if let Some(at) = outside_brackets(rest, "=") => {
                prepared.push_str(&format!("set{}= ({}) | _mutable", &rest[..at], &rest[at + 1..]));
            }
            _ => prepared.push_str(code.trim_end_matches(':')),
        }
        done = tag.inside.end;
    }
    prepared + &text[done..]
}

/// The code of a text that is one `{{ ... }}` and nothing else.
pub fn sole_expression(text: &str) -> Option<&str> {
    let text = text.trim();
    let tag = tags(text).into_iter().next()?;
    (!tag.is_statement && tag.span == (0..text.len())).then(|| &text[tag.inside])
}

pub fn has_jinja(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|opener| text.contains(opener))
}

/// The first use of `graph`, or of a method that `adapter` lacks, with its line.
pub fn unsupported(text: &str) -> Option<(&str, u32)> {
    const METHODS: [&str; 6] =
        ["type", "quote", "dispatch", "get_columns_in_relation", "get_relation", "load_relation"];
    // Strings and attributes are matched only to be passed over.
    static USE: LazyLock<Regex> = LazyLock::new(|| {
        let passed = r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\.\w+"#;
        let used = r"(adapter\.(\w+))\s*\(|(graph)\.(?:nodes|sources|exposures|metrics|groups)";
        Regex::new(&format!(r"{passed}|(?-u:\b)(?:{used})")).expect("valid")
    });
    tags(text).into_iter().find_map(|tag| {
        let name = USE
            .captures_iter(&text[tag.inside.clone()])
            .filter(|found| found.get(2).is_none_or(|method| !METHODS.contains(&method.as_str())))
            .find_map(|found| found.get(1).or(found.get(3)))?;
        Some((name.as_str(), line_at(text, tag.inside.start + name.start())))
    })
}

/// All that some Jinja could name, found without running it.
#[derive(Clone, Debug, Default)]
pub struct Mentions {
    /// Every word of its code, those in strings too, since macros are dispatched by name.
    pub words: BTreeSet<String>,
    pub vars: BTreeSet<String>,
    pub env_vars: BTreeSet<String>,
    /// It computes the name of a variable.
    pub any_var: bool,
}

pub fn mentions(text: &str) -> Mentions {
    static LOOKUP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u:\b)(env_var|var|has_var)\s*\(\s*(?:["']([^"']*)["']\s*[,)])?"#).expect("valid")
    });
    let mut mentions = Mentions::default();
    for code in tags(text).into_iter().map(|tag| &text[tag.inside]) {
        mentions.words.extend(code.split(|c| !is_word(c)).filter(|word| !word.is_empty()).map(str::to_owned));
        for lookup in code.contains("var").then(|| LOOKUP.captures_iter(code)).into_iter().flatten() {
            let name = lookup.get(2).map(|name| name.as_str().to_owned());
            if &lookup[1] == "env_var" {
                mentions.env_vars.extend(name);
            } else {
                mentions.any_var |= name.is_none();
                mentions.vars.extend(name);
            }
        }
    }
    mentions
}
