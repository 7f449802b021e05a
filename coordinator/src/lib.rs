//! Plans, schedules, hands out and recovers batches.
