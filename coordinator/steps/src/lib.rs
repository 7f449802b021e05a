//! The SQL steps that write a batch, for each kind and engine.
