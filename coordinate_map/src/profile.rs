//! Where a model's time goes.

use std::fmt;
use std::time::Duration;

/// The time spent per layer and per map, in order of first use. Print it for a table, slowest first.
///
/// See [`CoordinateMapManager::start_profile`](crate::CoordinateMapManager::start_profile).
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

    pub(crate) fn record(&mut self, name: String, time: Duration) {
        match self.entries.iter_mut().find(|entry| entry.name == name) {
            Some(entry) => (entry.calls, entry.time) = (entry.calls + 1, entry.time + time),
            None => self.entries.push(ProfileEntry { name, calls: 1, time }),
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
