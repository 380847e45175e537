//! Finds work on two streams that touches one allocation, with a write among it, and that nothing orders.
//!
//! Each stream has a vector clock: for every stream, the last of its operations known to have finished.

use crate::Result;
use std::collections::HashMap;

/// An index into every [`Clock`].
pub type Stream = usize;

/// It waits for every blocking stream, and they for it.
pub const LEGACY: Stream = 0;

#[derive(Clone, Default)]
pub struct Clock(Vec<u64>);

impl Clock {
    fn merge(&mut self, other: &Clock) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(mine, theirs)| *mine = (*mine).max(*theirs));
    }

    fn covers(&self, (stream, tick): Operation) -> bool {
        self.0.get(stream).is_some_and(|&known| known >= tick)
    }
}

type Operation = (Stream, u64);

#[derive(Default)]
struct Uses {
    write: Option<Operation>,
    /// Since that write, the latest of each stream.
    reads: Vec<Operation>,
}

pub struct Streams {
    clocks: Vec<Clock>,
    /// What all blocking streams know.
    blocking: Clock,
    is_blocking: Vec<bool>,
    /// What the host has waited for.
    host: Clock,
    allocations: HashMap<usize, Uses>,
}

impl Default for Streams {
    fn default() -> Self {
        let (blocking, host, allocations) = Default::default();
        Self { clocks: vec![Clock(vec![0])], blocking, is_blocking: vec![true], host, allocations }
    }
}

impl Streams {
    pub fn create(&mut self, is_blocking: bool) -> Stream {
        self.clocks.push(Clock(vec![0; self.clocks.len() + 1]));
        self.is_blocking.push(is_blocking);
        self.clocks.len() - 1
    }

    /// Queues an operation that ends after `earlier`, and returns what has finished when it has.
    pub fn queue(&mut self, stream: Stream, earlier: Option<&Clock>) -> &Clock {
        let mut clock = std::mem::take(&mut self.clocks[stream]);
        earlier.into_iter().chain([&self.host]).for_each(|other| clock.merge(other));
        clock.0[stream] += 1;
        if self.is_blocking[stream] {
            clock.merge(if stream == LEGACY { &self.blocking } else { &self.clocks[LEGACY] });
            self.blocking.merge(&clock);
        }
        self.clocks[stream] = clock;
        &self.clocks[stream]
    }

    pub fn wait_for(&mut self, clock: &Clock) {
        self.host.merge(clock);
    }

    pub fn wait_for_stream(&mut self, stream: Stream) {
        let clock = self.queue(stream, None).clone();
        self.wait_for(&clock);
    }

    pub fn wait_for_all(&mut self) {
        self.clocks.iter().for_each(|clock| self.host.merge(clock));
    }

    /// Records that the stream's latest operation uses an allocation.
    pub fn access(&mut self, stream: Stream, allocation: usize, is_write: bool) -> Result {
        let (clock, uses) = (&self.clocks[stream], self.allocations.entry(allocation).or_default());
        let rivals = uses.write.iter().chain(uses.reads.iter().filter(|_| is_write));
        if let Some((other, _)) = rivals.copied().find(|&rival| !clock.covers(rival)) {
            let verb = if is_write { "writes or frees" } else { "reads" };
            fail!(LaunchFailed, "cross-stream race: stream {stream} {verb} what stream {other} may still be using");
        }
        let this = (stream, clock.0[stream]);
        if is_write {
            *uses = Uses { write: Some(this), reads: Vec::new() };
        } else {
            uses.reads.retain(|read| read.0 != stream);
            uses.reads.push(this);
        }
        Ok(())
    }

    pub fn forget(&mut self, allocation: usize) {
        self.allocations.remove(&allocation);
    }
}
