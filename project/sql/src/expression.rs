//! What can be told about an expression without knowing its functions: casts, conjuncts and references.

use crate::filters::TimePart;
use crate::outline::is_query;
use crate::tree::{Node, Nodes, follows, is_at, list, path_len};
use crate::{Dialect, TokenKind};

/// Words after which an operand comes.
const BEFORE_OPERAND: [&str; 33] = [
    "all", "and", "any", "between", "both", "by", "case", "distinct", "div", "else", "escape", "exists",
    "for", "from", "glob", "having", "ilike", "in", "interval", "is", "leading", "like", "not", "on", "or",
    "placing", "regexp", "rlike", "select", "then", "trailing", "when", "where",
];

/// Words that are a value, or end one.
const VALUES: [&str; 14] = [
    "asc",
    "current_date",
    "current_time",
    "current_timestamp",
    "current_user",
    "desc",
    "end",
    "false",
    "isnull",
    "localtime",
    "localtimestamp",
    "notnull",
    "null",
    "true",
];

/// Whether a word is syntax wherever it stands, so that it is never a column, function or alias.
pub(crate) fn is_keyword(node: &Node) -> bool {
    node.kind == TokenKind::Word && (node.is("as") || node.is_any(&BEFORE_OPERAND) || node.is_any(&VALUES))
}

/// How many nodes the type at the start takes.
pub(crate) fn type_len(nodes: Nodes) -> usize {
    let mut at = path_len(nodes);
    if at == 0 {
        return 0;
    }
    at += usize::from(is_at(nodes, at, &["precision", "varying"]));
    if nodes[0].is_any(&["array", "map", "struct"]) && is_at(nodes, at, &["<"]) {
        let mut depth = 0;
        let closes = |node: &Node| {
            depth += i32::from(node.is("<")) - i32::from(node.is(">"));
            depth == 0
        };
        at += nodes[at..].iter().position(closes).map_or(0, |last| last + 1);
    }
    at += usize::from(is_at(nodes, at, &["("]));
    if is_at(nodes, at, &["with", "without"]) && is_at(nodes, at + 2, &["zone"]) {
        at += 3;
    }
    at + nodes[at..].iter().take_while(|node| node.is("[") && node.children.is_empty()).count()
}

fn is_operand_name(node: &Node) -> bool {
    node.is_name() && !is_keyword(node) && !node.is_any(&["qualify", "limit", "offset", "values"])
}

/// Whether an operand with no sign may start here.
pub(crate) fn starts_operand(nodes: Nodes, at: usize) -> bool {
    let node = &nodes[at];
    node.is_group()
        || node.is_literal()
        || is_operand_name(node)
        || node.is_any(&["case", "interval"])
        || (node.is_any(&VALUES) && !node.is("end"))
}

/// The index after the call that starts at `start`, with its FILTER and OVER.
pub(crate) fn call_end(nodes: Nodes, start: usize) -> usize {
    let mut at = start + 2;
    loop {
        at += match nodes.get(at..) {
            Some([word, _, ..]) if word.is("over") => 2,
            Some([word, group, ..]) if word.is("filter") && group.is("(") => 2,
            Some([word, nulls, ..]) if word.is_any(&["ignore", "respect"]) && nulls.is("nulls") => 2,
            Some([word, group, _, ..]) if word.is("within") && group.is("group") => 3,
            _ => return at,
        };
    }
}

/// The index after the operand that starts at `start`: all that binds more tightly than `*`.
pub(crate) fn operand_end(nodes: Nodes, start: usize, dialect: Dialect) -> usize {
    let mut at = start;
    loop {
        at += nodes[at..].iter().take_while(|node| node.is_any(&["-", "+"])).count();
        at += primary_len(&nodes[at..]);
        loop {
            at += match &nodes[at..] {
                [group, ..] if group.is("(") && is_operand_name(&nodes[at - 1]) => {
                    call_end(nodes, at - 1) - at
                }
                [group, ..] if group.is("[") => 1,
                [dot, _, ..] if dot.is(".") => 2,
                [colons, rest @ ..] if colons.is("::") => 1 + type_len(rest),
                _ => break,
            };
        }
        if dialect != Dialect::Postgres || !is_at(nodes, at, &["^"]) {
            return at;
        }
        at += 1;
    }
}

fn primary_len(nodes: Nodes) -> usize {
    match nodes {
        [] => 0,
        [first, ..] if first.is("case") => {
            let mut depth = 0;
            let closes = |node: &Node| {
                depth += i32::from(node.is("case")) - i32::from(node.is("end"));
                depth == 0
            };
            nodes.iter().position(closes).map_or(1, |last| last + 1)
        }
        [first, _, rest @ ..] if first.is("interval") => {
            2 + usize::from(rest.first().is_some_and(|unit| TimePart::parse(unit.text).is_some()))
        }
        [first, text, ..]
            if first.is_any(&["date", "time", "timestamp"]) && text.kind == TokenKind::String =>
        {
            2
        }
        _ => 1,
    }
}

/// Where the operand that ends just before `end` starts.
pub(crate) fn operand_start(nodes: Nodes, end: usize) -> usize {
    let mut at = end.saturating_sub(1);
    while at > 0 {
        let (node, before) = (&nodes[at], &nodes[at - 1]);
        let after_name = is_operand_name(before);
        let step = if before.is(".") || (before.is_any(&["over", "filter"]) && follows(nodes, at - 1, &["("]))
        {
            2
        } else if node.is("(") && before.is("group") && follows(nodes, at - 1, &["within"]) {
            3
        } else if node.is("end") {
            let mut depth = 0;
            let opens = |node: &Node| {
                depth += i32::from(node.is("end")) - i32::from(node.is("case"));
                depth == 0
            };
            return nodes[..=at].iter().rposition(opens).unwrap_or(at);
        } else {
            let typed =
                node.kind == TokenKind::String && before.is_any(&["date", "time", "timestamp", "interval"]);
            usize::from(typed || (node.is_group() && after_name) || (node.is("[") && before.is_group()))
        };
        if step == 0 {
            break;
        }
        at = at.saturating_sub(step);
    }
    at
}

/// The operand and the type, if the whole expression is one cast.
pub(crate) fn cast<'a>(nodes: Nodes<'a>) -> Option<(Nodes<'a>, Nodes<'a>)> {
    if let [name, arguments] = nodes
        && name.is_any(&["cast", "try_cast"])
    {
        let at = arguments.children.iter().rposition(|node| node.is("as"))?;
        return Some((&arguments.children[..at], &arguments.children[at + 1..]));
    }
    let first = nodes.iter().position(|node| node.is("::"))?;
    let (mut last, mut end) = (first, first);
    while is_at(nodes, end, &["::"]) {
        (last, end) = (end, end + 1 + type_len(&nodes[end + 1..]));
    }
    (end == nodes.len() && operand_start(nodes, first) == 0).then(|| (&nodes[..last], &nodes[last + 1..]))
}

/// The expression without the brackets around it.
pub(crate) fn unwrap<'a>(mut nodes: Nodes<'a>) -> Nodes<'a> {
    while let [group] = nodes
        && group.is("(")
        && !is_query(&group.children)
    {
        nodes = &group.children;
    }
    nodes
}

/// The expression under its casts and brackets, and the type of the outermost cast.
pub(crate) fn strip_casts<'a>(nodes: Nodes<'a>) -> (Nodes<'a>, Option<Nodes<'a>>) {
    let (mut nodes, mut outermost) = (unwrap(nodes), None);
    while let Some((operand, data_type)) = cast(nodes) {
        (nodes, outermost) = (unwrap(operand), outermost.or(Some(data_type)));
    }
    (nodes, outermost)
}

/// The conditions that must all hold for this one to.
pub(crate) fn conjuncts<'a>(nodes: Nodes<'a>) -> Vec<Nodes<'a>> {
    let nodes = unwrap(nodes);
    let (mut cases, mut in_between, mut start) = (0, false, 0);
    let mut found = Vec::new();
    for (at, node) in nodes.iter().enumerate().filter(|(at, _)| !follows(nodes, *at, &["."])) {
        cases += i32::from(node.is("case")) - i32::from(node.is("end") && cases > 0);
        if cases > 0 {
            continue;
        } else if node.is_any(&["or", "xor"]) {
            return vec![nodes];
        } else if node.is("between") {
            in_between = true;
        } else if node.is("and") && !std::mem::take(&mut in_between) {
            found.push(&nodes[start..at]);
            start = at + 1;
        }
    }
    if found.is_empty() {
        return vec![nodes];
    }
    found.into_iter().chain([&nodes[start..]]).flat_map(conjuncts).collect()
}

/// Something outside an expression that it reads.
pub(crate) enum Reference<'a> {
    /// A dotted name.
    Column(Nodes<'a>),
    /// `t.*` as an argument.
    Row(&'a Node<'a>),
    Query(Nodes<'a>),
    Window(&'a Node<'a>),
}

pub(crate) fn references<'a>(nodes: Nodes<'a>, dialect: Dialect) -> Vec<Reference<'a>> {
    let mut scan = Scan { dialect, parameters: Vec::new(), found: Vec::new() };
    scan.expression(nodes);
    scan.found
}

/// Tells names from syntax by position: a word where an operator belongs is never a column.
struct Scan<'a> {
    dialect: Dialect,
    /// The parameters of the lambdas that the scan is inside.
    parameters: Vec<&'a str>,
    found: Vec<Reference<'a>>,
}

impl<'a> Scan<'a> {
    fn expression(&mut self, nodes: Nodes<'a>) {
        let (mut at, mut wants_operand) = (0, true);
        while let Some(node) = nodes.get(at) {
            let rest = &nodes[at + 1..];
            let mut length = 1;
            wants_operand = if node.is_group() {
                self.group(node, at.checked_sub(1).map(|before| &nodes[before]));
                false
            } else if node.is_any(&["::", "as", "collate", "."]) {
                length += if node.is(".") { path_len(rest) } else { type_len(rest) };
                false
            } else if !node.is_name() {
                !node.is_literal()
            } else if is_keyword(node) && !is_at(rest, 0, &["."]) {
                node.is_any(&BEFORE_OPERAND)
            } else if !wants_operand {
                if node.is("over") && path_len(rest) > 0 {
                    self.found.push(Reference::Window(&rest[0]));
                }
                node.is("zone") || (node.is("to") && follows(nodes, at, &["similar"]))
            } else {
                length = path_len(&nodes[at..]);
                self.operand(&nodes[at..at + length], &nodes[at + length..]);
                false
            };
            at += length;
        }
    }

    fn operand(&mut self, name: Nodes<'a>, rest: Nodes<'a>) {
        let (first, last) = (&name[0], &name[name.len() - 1]);
        let is_syntax = rest.first().is_some_and(|next| {
            next.is_any(&["(", "=>", ":=", "by"])
                || next.kind == TokenKind::String
                || (next.is("[") && first.is("array"))
                || (first.is_any(&["unbounded", "current"])
                    && next.is_any(&["preceding", "following", "row"]))
                || (first.is_any(&["rows", "range", "groups"])
                    && (next.is_literal() || next.is_any(&["between", "unbounded", "current", "interval"])))
                || (first.is_any(&["timestamp", "time"]) && next.is_any(&["with", "without"]))
                || (first.is("grouping") && next.is("sets"))
        });
        if is_at(rest, 0, &["."]) && is_at(rest, 1, &["*"]) {
            self.found.push(Reference::Row(last));
        } else if !is_syntax && !self.parameters.iter().any(|parameter| first.is(parameter)) {
            self.found.push(Reference::Column(name));
        }
    }

    fn group(&mut self, group: &'a Node<'a>, before: Option<&Node>) {
        const TAKE_A_UNIT: [&str; 8] = [
            "date_add",
            "dateadd",
            "date_diff",
            "datediff",
            "date_part",
            "date_trunc",
            "timestampadd",
            "timestampdiff",
        ];
        let called = |names: &[&str]| before.is_some_and(|name| name.is_any(names));
        let inside: Nodes = &group.children;
        if group.is("(") && is_query(inside) && !called(&["trim"]) {
            return self.found.push(Reference::Query(inside));
        }
        let outer = self.parameters.len();
        if let Some(at) = inside.iter().position(|node| node.is("for")).filter(|_| group.is("[")) {
            self.parameters.extend(inside.get(at + 1).map(|node| node.text));
        }
        let arguments: Vec<_> = list(inside).collect();
        for (index, argument) in arguments.iter().enumerate() {
            let body = match argument {
                [_, rest @ ..] if index == 0 && called(&["extract"]) => rest,
                [unit] if index == 0 && arguments.len() == 3 && called(&TAKE_A_UNIT) => {
                    if TimePart::parse(unit.text).is_some() { &argument[1..] } else { argument }
                }
                [_, colon, value @ ..] if group.is("{") && colon.is(":") => value,
                [window, rest @ ..] if called(&["over"]) && is_window_name(window) && index == 0 => {
                    self.found.push(Reference::Window(window));
                    rest
                }
                [word, parameter, colon, body @ ..] if word.is("lambda") && colon.is(":") => {
                    self.parameters.push(parameter.text);
                    body
                }
                [parameters, arrow, body @ ..] if arrow.is("->") && self.is_lambda(body) => {
                    let names = parameters.children.iter().chain([parameters]).filter(|node| node.is_name());
                    self.parameters.extend(names.map(|node| node.text));
                    body
                }
                _ => argument,
            };
            self.expression(body);
        }
        self.parameters.truncate(outer);
    }

    /// `->` also reads JSON on Postgres and DuckDB, with a literal key.
    fn is_lambda(&self, body: Nodes) -> bool {
        match self.dialect {
            Dialect::Postgres => false,
            Dialect::DuckDb => !body.first().is_some_and(Node::is_literal),
            Dialect::Trino | Dialect::Spark => true,
        }
    }
}

fn is_window_name(node: &Node) -> bool {
    node.is_name() && !node.is_any(&["partition", "order", "rows", "range", "groups", "distribute", "sort"])
}
