//! The SQL of each kind on each format. The end-to-end tests of `mesh` run it on the engines.

mod case;
mod rules;
mod sail;
mod scripts;
