//! The child process that runs a project's Python.
