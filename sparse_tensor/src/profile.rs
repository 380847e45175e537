//! Where a model's time goes.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use candle_core::{Device, Result};
use parking_lot::Mutex;

/// Collects the times of the passes whose [`Mode`](crate::Mode) has it. A clone shares them.
///
/// A GPU is waited for around each entry, and the times only add up if one thread drives the model.
#[derive(Clone, Debug, Default)]
pub struct Profiler(Arc<Mutex<Profile>>);

impl Profiler {
    /// Runs `work`, which computes on `device`, and enters it under `name`.
    pub fn timed<R>(&self, name: &str, device: &Device, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let before = self.0.lock().total();
        device.synchronize()?;
        let (start, result) = (Instant::now(), work()?);
        device.synchronize()?;
        let (elapsed, mut profile) = (start.elapsed(), self.0.lock());
        let inside = profile.total().saturating_sub(before);
        profile.record(name, elapsed.saturating_sub(inside));
        Ok(result)
    }

    /// What has been recorded since the last call.
    pub fn take(&self) -> Profile {
        std::mem::take(&mut self.0.lock())
    }
}

/// The time spent per layer and per map, in order of first use. Print it for a table, slowest first.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    entries: Vec<ProfileEntry>,
}

/// One line of a [`Profile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfileEntry {
    /// A layer's parameter path, an op, or a map.
    pub name: String,
    /// How often it ran.
    pub calls: usize,
    /// The time of all calls, without the entries that ran inside them.
    pub time: Duration,
}

impl Profile {
    /// The entries, in order of first use.
    pub fn entries(&self) -> &[ProfileEntry] {
        &self.entries
    }

    /// The time of all entries.
    pub fn total(&self) -> Duration {
        self.entries.iter().map(|entry| entry.time).sum()
    }

    fn record(&mut self, name: &str, time: Duration) {
        match self.entries.iter_mut().find(|entry| entry.name == name) {
            Some(entry) => (entry.calls, entry.time) = (entry.calls + 1, entry.time + time),
            None => self.entries.push(ProfileEntry { name: name.into(), calls: 1, time }),
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut entries, total) = (self.entries.iter().collect::<Vec<_>>(), self.total().as_secs_f64());
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.time));
        writeln!(f, "{:>10} {:>6} {:>6}", "ms", "share", "calls")?;
        for ProfileEntry { name, calls, time } in entries {
            let seconds = time.as_secs_f64();
            writeln!(f, "{:10.2} {:5.1}% {calls:6}  {name}", 1e3 * seconds, 100.0 * seconds / total.max(1e-9))?;
        }
        write!(f, "{:10.2} {:14} total", 1e3 * total, "")
    }
}
