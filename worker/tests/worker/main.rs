//! Workers on real engines. `scripts/services start` starts them.

mod bench;
mod fences;
mod server;
mod steps;
