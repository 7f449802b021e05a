//! Where a statement gets its spaces, line breaks and capitals.

use mesh_sql::{Token, TokenKind};

use super::WIDTH;
use super::nodes::Node;
use crate::definition::Role;
use crate::syntax;

/// Reserved words, whose case cannot show in a column's name.
const RESERVED: [&str; 41] = [
    "and",
    "as",
    "asc",
    "between",
    "by",
    "case",
    "cast",
    "cross",
    "desc",
    "distinct",
    "else",
    "end",
    "except",
    "false",
    "from",
    "full",
    "group",
    "having",
    "in",
    "inner",
    "intersect",
    "is",
    "join",
    "left",
    "like",
    "not",
    "null",
    "on",
    "or",
    "order",
    "outer",
    "right",
    "select",
    "then",
    "true",
    "union",
    "when",
    "where",
    "with",
    "using",
    "limit",
];

const JOINS: [&str; 11] =
    ["join", "left", "right", "full", "inner", "outer", "cross", "natural", "semi", "anti", "asof"];

const SPACED: [&str; 9] = ["=", "<>", "!=", "<=", ">=", ":=", "||", "+", "=>"];

/// `is_followed` says that a semicolon comes next, which a line comment must not swallow.
pub(super) fn print(nodes: &[Node], role: Role, is_followed: bool) -> String {
    let mut printer = Printer::default();
    match role {
        Role::Model | Role::Audit => printer.header(nodes),
        Role::Query => printer.query(nodes, 0),
        _ => {
            printer.keeps_case = true;
            printer.inline(nodes, 0);
        }
    }
    if printer.in_line_comment && is_followed {
        printer.text.push('\n');
    }
    printer.text
}

#[derive(Default)]
struct Printer<'a> {
    text: String,
    /// The indent of a line that has been asked for and not yet begun.
    pending: Option<usize>,
    line_indent: usize,
    in_line_comment: bool,
    previous: Option<Token<'a>>,
    /// The last token was an operator that gets a space on each side.
    after_operator: bool,
    /// The last token was a keyword, which a bracket does not follow at once.
    after_keyword: bool,
    /// Outside queries and within macro calls, a word may be a value whose case matters.
    keeps_case: bool,
}

impl<'a> Printer<'a> {
    fn line(&mut self, indent: usize) {
        self.pending = Some(indent);
    }

    /// `next` is the node that follows, and `indent` is that of a line forced by a comment.
    fn token(&mut self, node: &Node<'a>, next: Option<&Node>, indent: usize) {
        let token = node.token;
        let trails = node.is_comment() && !node.on_new_line && !self.in_line_comment;
        // DuckDB and Postgres join two strings only if a line break parts them.
        let continues = token.kind == TokenKind::String
            && self.previous.is_some_and(|previous| previous.kind == TokenKind::String);
        let forced = self.in_line_comment || ((node.is_comment() || continues) && node.on_new_line);
        let beside_symbol = |other: Option<&Token>| {
            other.is_some_and(|other| {
                other.kind == TokenKind::Symbol && syntax::nesting(other) == 0 && !other.is(",")
            })
        };
        // Spark writes types with angle brackets, as in ARRAY<INT>, so only a number shows a comparison.
        let compares =
            token.is_any(&["<", ">"]) && next.is_some_and(|next| next.token.kind == TokenKind::Number);
        let is_operator = (token.is_any(&SPACED) || compares)
            && (node.spaced || !beside_symbol(self.previous.as_ref()))
            && next
                .is_some_and(|next| next.spaced || next.token.is("@") || !beside_symbol(Some(&next.token)));
        // A space within `a_@{x}_b` would change what it expands to.
        let is_part = |part: &Token| {
            part.is_any(&["@", "{", "}"]) || matches!(part.kind, TokenKind::Word | TokenKind::Number)
        };
        let is_glued = |previous: Token| {
            (previous.is("@") && !node.is_comment())
                || (is_part(&previous) && is_part(&token) && (token.is("@") || previous.is("}")))
        };
        if self.text.is_empty() || (!node.spaced && self.previous.is_some_and(is_glued)) {
            self.pending = None;
        } else if let Some(indent) = self.pending.or(forced.then_some(indent)).filter(|_| !trails) {
            self.text.push('\n');
            self.text.push_str(&"  ".repeat(indent));
            (self.line_indent, self.pending) = (indent, None);
        } else if let Some(previous) = self.previous {
            let wants_space =
                (previous.is(")") && token.kind == TokenKind::Word) || (token.is("(") && self.after_keyword);
            let tight =
                !node.is_comment() && (token.is_any(&[",", ")", "]"]) || previous.is_any(&["(", "["]));
            if !tight
                && (node.spaced
                    || wants_space
                    || node.is_comment()
                    || previous.is(",")
                    || is_operator
                    || self.after_operator)
            {
                self.text.push(' ');
            }
        }
        let is_name = self.previous.is_some_and(|previous| {
            previous.is_any(&[".", "@", "{", "}"]) || (previous.is("as") && !token.is("select"))
        }) || next.is_some_and(|next| !next.spaced && next.token.is_any(&[".", "@", ":"]));
        let is_keyword = token.is_any(&RESERVED) && !is_name && !self.keeps_case;
        self.text.push_str(&if is_keyword {
            token.text.to_uppercase()
        } else {
            token.text.trim_end().to_owned()
        });
        self.after_keyword = is_keyword && !token.is_any(&["cast", "left", "right", "except"]);
        self.in_line_comment = token.text.starts_with("--");
        if node.is_comment() && node.on_new_line {
            self.line(self.line_indent);
        }
        (self.previous, self.after_operator) = (Some(token), is_operator);
    }

    /// Prints `nodes[at]` with all that it encloses.
    fn node(&mut self, nodes: &[Node<'a>], at: usize, indent: usize) {
        let node = &nodes[at];
        self.token(node, node.children.first().or(nodes.get(at + 1)), indent);
        let Some((close, inner)) = node.children.split_last() else { return };
        let outer_keeps_case = self.keeps_case;
        self.keeps_case |= at >= 2 && nodes[at - 2].token.is("@");
        let indent = self.line_indent;
        let is_wide = indent * 2 + node.width() > WIDTH;
        if node.is_query() {
            self.query(inner, indent + 1);
        } else if !is_wide {
            self.inline(inner, indent + 1);
        } else if node.token.is("case") {
            self.broken_before(inner, indent + 1, &["when", "else"]);
        } else {
            self.list(inner, indent + 1);
        }
        if is_wide || node.is_query() {
            self.line(indent);
        }
        self.token(close, nodes.get(at + 1), indent);
        self.keeps_case = outer_keeps_case;
    }

    fn inline(&mut self, nodes: &[Node<'a>], indent: usize) {
        self.broken_before(nodes, indent, &[]);
    }

    fn broken_before(&mut self, nodes: &[Node<'a>], indent: usize, words: &[&str]) {
        let mut in_between = false;
        for (at, node) in nodes.iter().enumerate() {
            let closes_between = node.token.is("and") && std::mem::take(&mut in_between);
            if is_word(nodes, at, words) && !closes_between {
                self.line(indent);
            }
            in_between |= node.token.is("between");
            self.node(nodes, at, indent);
        }
    }

    /// One item a line.
    fn list(&mut self, nodes: &[Node<'a>], indent: usize) {
        for item in nodes.split_inclusive(|node| node.token.is(",")) {
            self.line(indent);
            let is_wide = indent * 2
                + item.iter().filter(|node| !node.is_comment()).map(Node::width).sum::<usize>()
                > WIDTH;
            self.broken_before(item, indent, if is_wide { &["and", "or"] } else { &[] });
        }
    }

    fn header(&mut self, nodes: &[Node<'a>]) {
        self.keeps_case = true;
        for (at, node) in nodes.iter().enumerate() {
            if node.children.is_empty() { self.node(nodes, at, 0) } else { self.block(node, 0) }
        }
    }

    /// Properties, one a line. Those that are lists of their own get a block too.
    fn block(&mut self, node: &Node<'a>, indent: usize) {
        let Some((close, inner)) = node.children.split_last() else { return };
        self.after_operator = true;
        self.token(node, None, indent);
        for property in inner.split_inclusive(|node| node.token.is(",")) {
            self.line(indent + 1);
            let name = property.iter().find(|node| !node.is_comment());
            let has_block = indent == 0
                && name.is_some_and(|name| {
                    name.token.is_any(&["kind", "columns", "audits", "signals", "blueprints"])
                });
            let is_macro = property.iter().any(|node| node.token.is("@"));
            for (at, part) in property.iter().enumerate() {
                if has_block
                    && !is_macro
                    && part.token.is("(")
                    && !part.children.iter().any(|child| child.token.is("<"))
                {
                    self.block(part, indent + 1);
                } else {
                    self.after_operator |= at > 0
                        && part.token.is("(")
                        && name.is_some_and(|name| name.token == property[at - 1].token)
                        && indent == 0;
                    self.node(property, at, indent + 1);
                }
            }
        }
        self.line(indent);
        self.token(close, None, indent);
    }

    fn query(&mut self, nodes: &[Node<'a>], indent: usize) {
        let mut starts: Vec<usize> = (1..nodes.len()).filter(|&at| starts_clause(nodes, at)).collect();
        // A comment on the lines above a clause goes with it.
        for start in &mut starts {
            *start -=
                nodes[..*start].iter().rev().take_while(|node| node.is_comment() && node.on_new_line).count();
        }
        let bounds = [&[0], &starts[..], &[nodes.len()]].concat();
        for clause in
            bounds.array_windows().map(|&[from, to]| &nodes[from..to]).filter(|clause| !clause.is_empty())
        {
            self.line(indent);
            let comments = clause.iter().take_while(|node| node.is_comment()).count();
            let modifiers = ["select", "where", "having", "qualify", "group", "order", "by", "distinct"];
            let keywords = (comments..clause.len()).take_while(|&at| is_word(clause, at, &modifiers)).count();
            let (head, body) = clause.split_at(comments + keywords);
            self.inline(head, indent);
            match head.get(comments).map(|first| first.token) {
                Some(_) if matches!(body, [on, keys, _, ..] if on.token.is("on") && keys.token.is("(")) => {
                    self.inline(&body[..2], indent);
                    self.list(&body[2..], indent + 1);
                }
                Some(first) if first.is_any(&["where", "having", "qualify"]) => {
                    self.line(indent + 1);
                    self.broken_before(body, indent + 1, &["and", "or"]);
                }
                Some(_) => self.list(body, indent + 1),
                None => self.broken_before(body, indent + 1, &["on", "and", "or"]),
            }
        }
    }
}

/// Whether the node is one of the words, and not part of a name.
fn is_word(nodes: &[Node], at: usize, words: &[&str]) -> bool {
    let glued = nodes.get(at + 1).is_some_and(|next| !next.spaced && next.token.is_any(&[".", "@"]));
    let after_sign = at > 0
        && (nodes[at - 1].token.is_any(&[".", "@"]) || (nodes[at - 1].token.is("{") && !nodes[at].spaced));
    nodes[at].token.is_any(words) && !glued && !after_sign
}

fn starts_clause(nodes: &[Node], at: usize) -> bool {
    let (before, after) = (&nodes[at - 1].token, nodes.get(at + 1));
    let is_next = |word| after.is_some_and(|after| after.token.is(word));
    if nodes[at].token.is("@") {
        let is_clause = ["where", "group_by", "having", "order_by", "limit", "join"].into_iter().any(is_next);
        let is_glued = !nodes[at].spaced && (before.is_name() || before.is("@"));
        return is_clause
            && !is_glued
            && !before.is_any(&JOINS)
            && nodes.get(at + 2).is_some_and(|open| open.token.is("("));
    }
    let is = |words: &[&str]| is_word(nodes, at, words);
    is(&["select", "where", "having", "qualify", "limit", "union", "intersect"])
        || (is(&["from"]) && !before.is("distinct"))
        || (is(&["group", "order"]) && is_next("by"))
        || (is(&["except"]) && !before.is("*"))
        || (is(&JOINS)
            && !before.is_any(&JOINS)
            && !before.is("as")
            && (is(&["join"])
                || after.is_some_and(|after| after.token.is_any(&JOINS) || after.token.is("@"))))
}
