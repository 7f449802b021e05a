//! SQL as text: tokens, names, the outline of a query, and translation between dialects.
//!
//! The user's own text is what runs, so everything here edits by span and nothing is printed back
//! from a tree, except when one dialect is transpiled to another.
//!
//! Start with `token`, `tree` and `outline`, which the rest build on. `tables` and `translate` run
//! for every batch; `analysis`, `additions` and `filters` run when a plan is made.

mod additions;
mod analysis;
mod dialect;
mod error;
mod expression;
mod filters;
mod name;
mod outline;
mod tables;
mod token;
mod translate;
mod tree;

pub use additions::only_adds_columns;
pub use analysis::{Analysis, Catalog, Inputs, Origin, Output, analyze, analyze_with};
pub use dialect::Dialect;
pub use error::{Error, Result};
pub use filters::{Bound, Comparison, Shift, TimePart, column_bounds};
pub use name::{Column, Relation, TableName};
pub use tables::{TableRef, replace_tables, table_references};
pub use token::{Token, TokenKind, canonical, significant, split_statements, tokenize};
pub use translate::{translate, translate_type, translate_with};
