//! Tokens nested by their brackets, and edits to the text by span.

use std::ops::{Deref, Range};

use crate::{Dialect, Error, Result, Token, TokenKind, tokenize};

/// Everything that reads a tree recurses, so this bounds the stack.
const MAX_DEPTH: usize = 128;

/// A token that is not trivia. An opening bracket holds all up to its closing one.
#[derive(Debug)]
pub(crate) struct Node<'a> {
    token: Token<'a>,
    pub children: Vec<Node<'a>>,
    end: usize,
}

pub(crate) type Nodes<'a> = &'a [Node<'a>];

impl<'a> Deref for Node<'a> {
    type Target = Token<'a>;

    fn deref(&self) -> &Token<'a> {
        &self.token
    }
}

impl Node<'_> {
    pub fn end(&self) -> usize {
        self.end
    }

    pub fn span(&self) -> Range<usize> {
        self.start..self.end
    }

    pub fn is_group(&self) -> bool {
        self.end != self.token.end()
    }

    pub fn is_literal(&self) -> bool {
        matches!(self.kind, TokenKind::String | TokenKind::Number)
    }
}

pub(crate) fn parse(sql: &str, dialect: Dialect) -> Result<Vec<Node<'_>>> {
    let mut level = Vec::new();
    let mut open: Vec<(Token, Vec<Node>)> = Vec::new();
    for token in tokenize(sql, dialect)? {
        match token.text {
            _ if token.is_trivia() => {}
            "(" | "[" | "{" if open.len() == MAX_DEPTH => {
                return Err(Error::at(token.start, format!("brackets nest more than {MAX_DEPTH} deep")));
            }
            "(" | "[" | "{" => open.push((token, std::mem::take(&mut level))),
            ")" | "]" | "}" => {
                let (opener, outer) = open
                    .pop()
                    .filter(|(opener, _)| {
                        matches!((opener.text, token.text), ("(", ")") | ("[", "]") | ("{", "}"))
                    })
                    .ok_or_else(|| Error::at(token.start, format!("this `{}` closes nothing", token.text)))?;
                let children = std::mem::replace(&mut level, outer);
                level.push(Node { token: opener, children, end: token.end() });
            }
            _ => level.push(Node { token, children: Vec::new(), end: token.end() }),
        }
    }
    match open.pop() {
        Some((opener, _)) => Err(Error::at(opener.start, format!("this `{}` is never closed", opener.text))),
        None => {
            while level.pop_if(|node| node.is(";")).is_some() {}
            Ok(level)
        }
    }
}

pub(crate) fn span(nodes: Nodes) -> Range<usize> {
    nodes.first().map_or(0, |node| node.start)..nodes.last().map_or(0, Node::end)
}

/// Whether the node at `at` is one of `words`.
pub(crate) fn is_at(nodes: Nodes, at: usize, words: &[&str]) -> bool {
    nodes.get(at).is_some_and(|node| node.is_any(words))
}

/// Whether the node before `at` is one of `words`.
pub(crate) fn follows(nodes: Nodes, at: usize, words: &[&str]) -> bool {
    at > 0 && is_at(nodes, at - 1, words)
}

/// The members of a comma-separated list.
pub(crate) fn list<'a>(nodes: Nodes<'a>) -> impl Iterator<Item = Nodes<'a>> {
    nodes.split(|node| node.is(",")).filter(|member| !member.is_empty())
}

/// The names in a bracketed list.
pub(crate) fn names(group: &Node, dialect: Dialect) -> Vec<String> {
    list(&group.children).filter_map(|member| member[0].name(dialect)).collect()
}

/// How many nodes the dotted name at the start takes.
pub(crate) fn path_len(nodes: Nodes) -> usize {
    let mut length = usize::from(nodes.first().is_some_and(|node| node.is_name()));
    while length > 0
        && is_at(nodes, length, &["."])
        && nodes.get(length + 1).is_some_and(|node| node.is_name())
    {
        length += 2;
    }
    length
}

/// The normalized parts of a dotted name.
pub(crate) fn path(nodes: Nodes, dialect: Dialect) -> Vec<String> {
    nodes.iter().filter_map(|node| node.name(dialect)).collect()
}

/// Calls `visit` on `nodes` and on the contents of every bracket in them, outermost first.
pub(crate) fn each_level<'a>(nodes: Nodes<'a>, visit: &mut impl FnMut(Nodes<'a>)) {
    visit(nodes);
    for node in nodes.iter().filter(|node| node.is_group()) {
        each_level(&node.children, visit);
    }
}

pub(crate) fn any(nodes: Nodes, test: &impl Fn(&Node) -> bool) -> bool {
    nodes.iter().any(|node| test(node) || any(&node.children, test))
}

/// Equal but for layout, comments and the case of words.
pub(crate) fn same(a: Nodes, b: Nodes) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_token(a, b) && same(&a.children, &b.children))
}

pub(crate) fn same_token(a: &Node, b: &Node) -> bool {
    if a.kind == TokenKind::Word { a.is(b.text) } else { a.text == b.text }
}

/// Replacements in one text. One that starts inside an earlier one is dropped.
#[derive(Default)]
pub(crate) struct Edits(Vec<(Range<usize>, u8, String)>);

impl Edits {
    pub fn replace(&mut self, span: Range<usize>, text: impl Into<String>) {
        self.0.push((span, 2, text.into()));
    }

    pub fn insert(&mut self, at: usize, text: impl Into<String>) {
        self.0.push((at..at, 0, text.into()));
    }

    /// Inserts after whatever else is inserted at `at`.
    pub fn append(&mut self, at: usize, text: impl Into<String>) {
        self.0.push((at..at, 1, text.into()));
    }

    /// The part of `sql` in `within`, edited.
    pub fn apply_within(mut self, sql: &str, within: Range<usize>) -> String {
        self.0.sort_by_key(|(span, rank, _)| (span.start, *rank));
        let mut edited = String::with_capacity(within.len() + 64);
        let mut done = within.start;
        for (span, _, text) in &self.0 {
            if span.start >= done {
                edited.push_str(&sql[done..span.start]);
                edited.push_str(text);
                done = span.end;
            }
        }
        edited.push_str(&sql[done..within.end]);
        edited
    }

    pub fn apply(self, sql: &str) -> String {
        self.apply_within(sql, 0..sql.len())
    }
}
