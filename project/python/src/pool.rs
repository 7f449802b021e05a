//! Children that are between requests. A new one takes far longer to import pandas than to run a batch.

use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use crate::{Error, Host};

/// A child that waits this long is ended, so that a worker gets its memory back.
const MOST_IDLE: Duration = Duration::from_secs(10);

/// They exit when this process does, as their input closes.
fn idle() -> MutexGuard<'static, Vec<(Host, Instant)>> {
    static IDLE: Mutex<Vec<(Host, Instant)>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An idle child, or a new one.
pub fn take() -> Result<Host, Error> {
    let spare = idle().pop().map(|(host, _)| host);
    spare.filter(Host::is_alive).map_or_else(Host::start, Ok)
}

pub fn put_back(host: Host) {
    static SWEEPER: Once = Once::new();
    idle().push((host, Instant::now()));
    SWEEPER.call_once(|| {
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(MOST_IDLE);
                idle().retain(|(_, since)| since.elapsed() < MOST_IDLE);
            }
        });
    });
}
