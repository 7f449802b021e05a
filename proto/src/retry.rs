//! Jittered exponential backoff. This is the only module that names the `backoff` crate.

use std::time::Duration;

use backoff::backoff::Backoff;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

const FIRST: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(30);

fn schedule(spread: f64, limit: Option<Duration>) -> ExponentialBackoff {
    ExponentialBackoffBuilder::new()
        .with_initial_interval(FIRST)
        .with_multiplier(2.0)
        .with_max_interval(LONGEST)
        .with_randomization_factor(spread)
        .with_max_elapsed_time(limit)
        .build()
}

/// The wait after `attempt` failures: half to one and a half times the nominal one, as `jitter` goes
/// from 0 to 1. The same arguments always give the same wait.
pub fn delay(attempt: u32, jitter: f64) -> Duration {
    let mut schedule = schedule(0.0, None);
    let waits = std::iter::from_fn(|| schedule.next_backoff());
    let nominal = waits.take(attempt.clamp(1, 16) as usize).last().unwrap_or(LONGEST);
    Duration::from_millis((nominal.as_millis() as f64 * (0.5 + jitter.clamp(0.0, 1.0))) as u64)
}

/// Calls `action` until it works, fails with an error that is not passing, or `limit` has gone by.
pub async fn while_passing<T, E, F: Future<Output = Result<T, E>>>(
    limit: Duration,
    is_passing: impl Fn(&E) -> bool,
    mut action: impl FnMut() -> F,
) -> Result<T, E> {
    let mut schedule = schedule(0.5, Some(limit));
    loop {
        let wait = match action().await {
            Err(error) if is_passing(&error) => schedule.next_backoff().ok_or(error)?,
            result => return result,
        };
        tokio::time::sleep(wait).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_a_limit_and_spread_with_jitter() {
        let millis = |attempt, jitter| delay(attempt, jitter).as_millis();
        assert_eq!([1, 2, 3, 99].map(|attempt| millis(attempt, 0.5)), [200, 400, 800, 30_000]);
        assert_eq!([0.0, 1.0].map(|jitter| millis(2, jitter)), [200, 600]);
    }
}
