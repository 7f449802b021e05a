//! The ledger of tables, jobs, leases and environments, and its database.
