//! Ranges, interval units, crons and dates.
