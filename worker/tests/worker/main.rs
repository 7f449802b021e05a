//! Workers on real engines. `scripts/services start` starts them.

mod bench;
mod credentials;
mod fences;
mod server;
mod steps;
