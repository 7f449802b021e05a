//! Typed settings of engine and state connections.
