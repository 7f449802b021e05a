//! The members of a FROM clause, and how they are joined.

use super::is_query;
use crate::Dialect;
use crate::tree::{Node, Nodes, follows, is_at, list, path, path_len};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Join {
    /// Also the first source, a comma and CROSS JOIN.
    Inner,
    Left,
    Right,
    Full,
    /// SEMI or ANTI: it filters, and adds no columns.
    Filter,
    /// ASOF or POSITIONAL: which rows pair up depends on the other rows.
    Ordered,
}

pub(crate) enum Input<'a> {
    /// A dotted name: a table or a CTE.
    Named(Nodes<'a>),
    Query(Nodes<'a>),
    /// A table function, a file, or anything else.
    Other(Nodes<'a>),
}

/// A member of a FROM clause.
pub(crate) struct Source<'a> {
    pub input: Input<'a>,
    pub alias: Option<&'a Node<'a>>,
    pub columns: Vec<&'a Node<'a>>,
    /// What stands between the input and its ON: the alias, TABLESAMPLE, PIVOT and the like.
    pub suffix: Nodes<'a>,
    pub join: Join,
    pub natural: bool,
    pub on: Nodes<'a>,
    pub using: Option<&'a Node<'a>>,
    /// It is one of several sources that are joined inside brackets of their own.
    pub bracketed: bool,
}

impl<'a> Source<'a> {
    /// The name that qualifies its columns.
    pub fn qualifier(&self) -> Option<&'a Node<'a>> {
        self.alias.or(match self.input {
            Input::Named(name) => name.last(),
            Input::Other(call) => call.first().filter(|name| name.is_name()),
            Input::Query(_) => None,
        })
    }

    pub fn path(&self, dialect: Dialect) -> Vec<String> {
        if let Input::Named(name) = self.input { path(name, dialect) } else { Vec::new() }
    }

    /// Whether its columns are not those of its input.
    pub fn is_reshaped(&self) -> bool {
        self.suffix.iter().any(|node| node.is_any(&["pivot", "unpivot", "match_recognize"]))
    }
}

const JOIN_WORDS: [&str; 11] =
    ["natural", "asof", "positional", "inner", "left", "right", "full", "outer", "cross", "semi", "anti"];

/// The sources in the body of a FROM clause, with bracketed joins flattened.
pub(crate) fn sources<'a>(nodes: Nodes<'a>) -> Vec<Source<'a>> {
    let mut sources = Vec::new();
    let (mut start, mut at, mut words) = (0, 0, &nodes[..0]);
    while at < nodes.len() {
        let run = nodes[at..].iter().take(4).take_while(|node| node.is_any(&JOIN_WORDS)).count();
        let in_view = is_at(nodes, start, &["view"]) && !is_at(nodes, at + 2, &[".", "("]);
        let separator = match &nodes[at] {
            _ if follows(nodes, at, &["."]) => 0,
            _ if is_at(nodes, at + run, &["join"]) => run + 1,
            node if node.is("lateral") && is_at(nodes, at + 1, &["view"]) => 1,
            node => usize::from(node.is(",") && !in_view),
        };
        if separator > 0 {
            push_source(&nodes[start..at], words, &mut sources);
            (words, start) = (&nodes[at..at + separator], at + separator);
        }
        at += separator.max(1);
    }
    push_source(&nodes[start..], words, &mut sources);
    sources
}

fn push_source<'a>(nodes: Nodes<'a>, words: Nodes<'a>, into: &mut Vec<Source<'a>>) {
    let said = |any: &[&str]| words.iter().any(|word| word.is_any(any));
    let join = [
        (&["asof", "positional"][..], Join::Ordered),
        (&["semi", "anti"], Join::Filter),
        (&["left"], Join::Left),
        (&["right"], Join::Right),
        (&["full"], Join::Full),
    ];
    let join = join.into_iter().find(|(any, _)| said(any)).map_or(Join::Inner, |(_, join)| join);
    let view = said(&["lateral"]);
    let prefix: &[&str] = if view { &["view", "outer"] } else { &["lateral", "only"] };
    let skipped =
        (0..nodes.len()).take_while(|&at| nodes[at].is_any(prefix) && !is_at(nodes, at + 1, &["."]));
    let nodes = &nodes[skipped.count()..];
    let Some(first) = nodes.first() else { return };

    let name = path_len(nodes);
    let length = name.max(1) + usize::from(name > 0 && is_at(nodes, name, &["("]));
    let condition =
        (length..nodes.len()).find(|&at| nodes[at].is_any(&["on", "using"])).unwrap_or(nodes.len());
    let suffix = &nodes[length..condition];
    let (on, using) = match &nodes[condition..] {
        [word, columns, ..] if word.is("using") => (&nodes[..0], Some(columns)),
        [_, on @ ..] => (on, None),
        [] => (&nodes[..0], None),
    };
    let input = if first.is("(") && is_query(&first.children) {
        Input::Query(&first.children)
    } else if name == length && !first.is("values") {
        Input::Named(&nodes[..length])
    } else {
        Input::Other(&nodes[..length])
    };
    let (alias, columns) = alias(suffix, view);
    let natural = said(&["natural"]);
    let source = Source { input, alias, columns, suffix, join, natural, on, using, bracketed: false };
    if first.is("(") && matches!(source.input, Input::Other(_)) {
        let mut inner = sources(&first.children);
        let several = inner.len() > 1;
        inner.iter_mut().for_each(|source| source.bracketed |= several);
        if let Some(head) = inner.first_mut() {
            (head.join, head.natural, head.on, head.using) = (join, natural, on, using);
            if source.alias.is_some() && !several {
                (head.alias, head.columns, head.suffix) = (source.alias, source.columns, suffix);
            }
        }
        into.append(&mut inner);
    } else {
        into.push(source);
    }
}

/// The alias and column names among what follows a source.
fn alias<'a>(suffix: Nodes<'a>, lateral_view: bool) -> (Option<&'a Node<'a>>, Vec<&'a Node<'a>>) {
    const NOT_ALIASES: &str = "as of tablesample bernoulli system reservoir repeatable percent rows pivot unpivot \
        include exclude nulls match_recognize for at version timestamp date system_time with ordinality";
    let is_alias = |at: usize| {
        let node = &suffix[at];
        let named = suffix.len() == 1 || (follows(suffix, at, &["as"]) && !node.is("of"));
        node.is_name() && (named || !NOT_ALIASES.split(' ').any(|word| node.is(word)))
    };
    let Some(at) = (0..suffix.len()).find(|&at| is_alias(at)) else { return (None, Vec::new()) };
    let columns = match &suffix[at + 1..] {
        _ if lateral_view => {
            suffix.iter().skip_while(|node| !node.is("as")).skip(1).filter(|node| node.is_name()).collect()
        }
        [group, ..] if group.is("(") => list(&group.children).map(|column| &column[0]).collect(),
        _ => Vec::new(),
    };
    (Some(&suffix[at]), columns)
}
