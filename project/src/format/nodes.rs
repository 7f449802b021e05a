//! A statement's tokens, nested by bracket and CASE, each with the space that stood before it.

use mesh_sql::{Token, TokenKind};

use super::WIDTH;
use crate::{Error, Result, syntax};

const MAX_DEPTH: usize = 128;

/// A token, and with an opening bracket or a CASE, all up to its end.
pub(super) struct Node<'a> {
    pub token: Token<'a>,
    pub spaced: bool,
    pub on_new_line: bool,
    /// The last one is the closing token.
    pub children: Vec<Node<'a>>,
}

impl Node<'_> {
    pub fn is_comment(&self) -> bool {
        self.token.kind == TokenKind::Comment
    }

    /// On one line. A comment never fits on one.
    pub fn width(&self) -> usize {
        if self.is_comment() {
            WIDTH
        } else {
            self.token.text.len() + 1 + self.children.iter().map(Node::width).sum::<usize>()
        }
    }

    pub fn is_query(&self) -> bool {
        self.token.is("(")
            && self
                .children
                .iter()
                .find(|child| !child.is_comment())
                .is_some_and(|first| first.token.is_any(&["select", "with"]))
    }
}

pub(super) fn read<'a>(tokens: &[Token<'a>]) -> Result<Vec<Node<'a>>> {
    Reader { rest: tokens, spaced: false, on_new_line: true }.nodes(0)
}

struct Reader<'t, 'a> {
    rest: &'t [Token<'a>],
    spaced: bool,
    on_new_line: bool,
}

impl<'a> Reader<'_, 'a> {
    /// Reads up to and including the token that closes the current bracket or CASE.
    fn nodes(&mut self, depth: usize) -> Result<Vec<Node<'a>>> {
        if depth > MAX_DEPTH {
            return Err(Error::new(format!("brackets are nested more than {MAX_DEPTH} deep")));
        }
        let mut nodes: Vec<Node> = Vec::new();
        while let Some(&token) = self.rest.split_off_first() {
            if token.kind == TokenKind::Space {
                (self.spaced, self.on_new_line) = (true, self.on_new_line || token.text.contains('\n'));
                continue;
            }
            let (spaced, on_new_line) =
                (std::mem::take(&mut self.spaced), std::mem::take(&mut self.on_new_line));
            let is_name = nodes.last().is_some_and(|last| last.token.is_any(&[".", "@", "as"]));
            let opens_case = token.is("case") && !is_name;
            let children = if syntax::nesting(&token) > 0 {
                self.nodes(depth + 1)?
            } else if opens_case {
                self.case(depth + 1)?
            } else {
                Vec::new()
            };
            nodes.push(Node { token, spaced, on_new_line, children });
            if syntax::nesting(&token) < 0 {
                break;
            }
        }
        Ok(nodes)
    }

    /// Up to its END. A CASE with none is only a word.
    fn case(&mut self, depth: usize) -> Result<Vec<Node<'a>>> {
        let (mut brackets, mut cases) = (0, 1);
        let mut inside = self.rest.iter().take_while(|token| {
            brackets += syntax::nesting(token);
            brackets >= 0
        });
        let end = inside.position(|token| {
            cases += isize::from(token.is("case")) - isize::from(token.is("end"));
            cases == 0
        });
        let Some(end) = end.filter(|&end| self.rest[..end].iter().map(syntax::nesting).sum::<isize>() == 0)
        else {
            return Ok(Vec::new());
        };
        let (inside, after) = self.rest.split_at(end + 1);
        self.rest = inside;
        let children = self.nodes(depth);
        self.rest = after;
        children
    }
}
