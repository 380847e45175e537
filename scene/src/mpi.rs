//! Training across the processes of an MPI job.

use std::sync::{Arc, Mutex, PoisonError};

use candle_minkowski::AllReduce;
use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
#[cfg(feature = "nccl")]
use {candle_core::Tensor, candle_minkowski::Nccl};

use crate::error::{bail, ensure};
use crate::{Group, Result};

/// This process's part in an MPI job.
///
/// Call [`finish`](Self::finish) when the work has succeeded. After an error, report it and call
/// [`abort`](Self::abort): the other ranks would wait for this one for ever, and not every launcher ends them.
pub struct Job {
    universe: std::mem::ManuallyDrop<Universe>,
    world: Arc<World>,
    local_rank: usize,
}

impl Job {
    /// Starts MPI, which can be done once in a process.
    pub fn start() -> Result<Self> {
        let Some((universe, threading)) = mpi::initialize_with_threading(Threading::Serialized) else {
            bail!("MPI has already been started in this process")
        };
        let universe = std::mem::ManuallyDrop::new(universe);
        ensure!(threading >= Threading::Serialized, "this MPI library cannot be used in a process with threads");
        let world = universe.world();
        let local_rank = world.split_shared(world.rank()).rank() as usize;
        let world = World {
            rank: world.rank() as usize,
            size: world.size() as usize,
            running: Mutex::new(true),
            #[cfg(feature = "nccl")]
            nccl: Mutex::default(),
        };
        Ok(Self { universe, world: Arc::new(world), local_rank })
    }

    /// All the processes, for [`Trainer::group`](crate::Trainer::group).
    pub fn group(&self) -> Arc<dyn Group> {
        self.world.clone()
    }

    /// This process's number among those on its machine, by which it can choose a GPU.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// Ends every process of the job, with that exit status.
    pub fn abort(self, status: i32) -> ! {
        SimpleCommunicator::world().abort(status)
    }

    /// Waits for the other processes and shuts MPI down.
    pub fn finish(self) {
        *self.world.running.lock().unwrap_or_else(PoisonError::into_inner) = false;
        drop(std::mem::ManuallyDrop::into_inner(self.universe));
    }
}

struct World {
    rank: usize,
    size: usize,
    /// Also keeps two threads from calling MPI at once.
    running: Mutex<bool>,
    /// Joined at the first sum on a GPU, which every rank comes to together.
    #[cfg(feature = "nccl")]
    nccl: Mutex<Option<Nccl>>,
}

impl AllReduce for World {
    fn sum(&self, values: &mut [f64]) -> candle_core::Result<()> {
        let running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        if !*running {
            candle_core::bail!("the MPI job has finished");
        }
        // In pieces, since MPI counts in 32 bits and needs a second buffer.
        for piece in values.chunks_mut(1 << 22) {
            let own = piece.to_vec();
            SimpleCommunicator::world().all_reduce_into(own.as_slice(), piece, SystemOperation::sum());
        }
        Ok(())
    }

    #[cfg(feature = "nccl")]
    fn sum_tensor(&self, values: &Tensor) -> candle_core::Result<Tensor> {
        if !values.device().is_cuda() {
            return ThroughHost(self).sum_tensor(values);
        }
        let mut nccl = self.nccl.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(nccl) = &*nccl {
            return nccl.sum(values);
        }
        // A sum in which only rank 0 has anything is a broadcast.
        let mut id = if self.rank == 0 { Nccl::new_id()? } else { [0; _] }.map(f64::from);
        self.sum(&mut id)?;
        nccl.insert(Nccl::join(id.map(|byte| byte as u8), self.rank, self.size, values.device())?).sum(values)
    }
}

/// A world with the trait's own sum of tensors.
#[cfg(feature = "nccl")]
struct ThroughHost<'a>(&'a World);

#[cfg(feature = "nccl")]
impl AllReduce for ThroughHost<'_> {
    fn sum(&self, values: &mut [f64]) -> candle_core::Result<()> {
        self.0.sum(values)
    }
}

impl Group for World {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }
}
