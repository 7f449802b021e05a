//! The protocol between coordinators and workers.
