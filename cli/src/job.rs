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

/// Whether an MPI launcher says that it started several processes. PMIx gives no size, but Slurm does beside it.
fn is_one_of_several() -> bool {
    let first = |names: &[&str]| names.iter().find_map(|name| std::env::var(name).ok());
    let slurm_size = first(&["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]);
    match (first(&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"]), first(&["PMIX_RANK"])) {
        (Some(size), _) => size != "1",
        (None, Some(rank)) => rank != "0" || slurm_size.is_some_and(|size| size != "1"),
        (None, None) => false,
    }
}

/// Does `work` as one of the launcher's processes, or alone if there is no launcher. An error ends the whole job.
#[cfg(feature = "mpi")]
pub fn run<T>(work: impl FnOnce(&Job) -> Result<T>) -> Result<T> {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    if ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"].iter().all(|name| std::env::var_os(name).is_none()) {
        return work(&Job::default());
    }
    let several = is_one_of_several();
    let mpi = candle_minkowski_scene::mpi::Job::start()?;
    let job = Job { group: Some(mpi.group()), local_rank: mpi.local_rank() };
    let joined = || {
        let cut_off = several && job.size() == 1;
        anyhow::ensure!(!cut_off, "the MPI library does not see the other processes: it must suit the launcher");
        work(&job)
    };
    match catch_unwind(AssertUnwindSafe(joined)) {
        Ok(Ok(result)) => {
            mpi.finish();
            Ok(result)
        }
        Ok(Err(error)) => mpi.abort(crate::report(&error).into()),
        Err(_panic) => mpi.abort(101),
    }
}

/// Does `work` alone, and refuses to be one of several copies that would all write the same files.
#[cfg(not(feature = "mpi"))]
pub fn run<T>(work: impl FnOnce(&Job) -> Result<T>) -> Result<T> {
    let alone = !is_one_of_several();
    anyhow::ensure!(alone, "this build cannot run under mpirun or srun: rebuild it with `--features mpi`");
    work(&Job::default())
}
