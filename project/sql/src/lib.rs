//! SQL as text: tokens, names, the outline of a query, and translation between dialects.
//!
//! The user's own text is what runs, so everything here edits by span and nothing is printed back
//! from a tree, except when one dialect is transpiled to another. Start with `token`.

mod dialect;
mod error;
mod name;
mod token;

pub use dialect::Dialect;
pub use error::{Error, Result};
pub use name::{Column, Relation, TableName};
pub use token::{Token, TokenKind, canonical, split_statements, tokenize};
