//! This process's place among those that `mpirun` started, if it did.

use std::sync::Arc;

use anyhow::Result;
use candle_minkowski_scene::Group;

/// A single process is rank 0 of 1.
#[derive(Default)]
pub struct Job {
    pub group: Option<Arc<dyn Group>>,
    /// The number of this process among those on its machine.
    pub local_rank: usize,
}

impl Job {
    pub fn rank(&self) -> usize {
        self.group.as_ref().map_or(0, |group| group.rank())
    }

    pub fn size(&self) -> usize {
        self.group.as_ref().map_or(1, |group| group.size())
    }

    /// Adds a count up over all the processes.
    pub fn total(&self, count: usize) -> Result<usize> {
        let mut sum = [count as f64];
        self.group.iter().try_for_each(|group| group.sum(&mut sum))?;
        Ok(sum[0] as usize)
    }
}

/// Does `work` as one of the launcher's processes, or alone if there is no launcher. An error ends the whole job.
#[cfg(feature = "mpi")]
pub fn run<T>(work: impl FnOnce(&Job) -> Result<T>) -> Result<T> {
    if ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"].iter().all(|name| std::env::var_os(name).is_none()) {
        return work(&Job::default());
    }
    let mpi = candle_minkowski_scene::mpi::Job::start()?;
    let result = work(&Job { group: Some(mpi.group()), local_rank: mpi.local_rank() })?;
    mpi.finish();
    Ok(result)
}

/// Does `work` alone, and refuses to be one of several copies that would all write the same files.
#[cfg(not(feature = "mpi"))]
pub fn run<T>(work: impl FnOnce(&Job) -> Result<T>) -> Result<T> {
    let several = |name: &&str| std::env::var(name).is_ok_and(|size| size != "1");
    let launched = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"].iter().any(several);
    anyhow::ensure!(!launched, "this build cannot run under mpirun: rebuild it with `--features mpi`");
    work(&Job::default())
}
