//! A gRPC server that runs steps on an engine.
