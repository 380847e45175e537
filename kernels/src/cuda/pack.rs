//! Weights as the convolutions read them.

use candle_core::{DType, Result, Tensor, bail};

use super::launch::{Buffer, Grid, THREADS};
use super::memory::output;
use super::ptx;
use crate::types::conv::Matrices;

/// The tensors of one launch, as in `pack.cu`.
const JOBS: usize = 8;

/// `[offsets, in, out]` weights in the features' type. Both channel counts and the address are multiples of 16 bytes.
/// The order of the offsets is that of the source, whatever its orientation.
pub(crate) struct Packed {
    pub(super) values: Tensor,
    /// The output channels, without padding.
    pub(super) columns: usize,
}

struct Job {
    source: Tensor,
    is_transposed: bool,
    dims: [usize; 3],
    out: Tensor,
}

pub(crate) fn pack(weights: &Matrices, dtype: DType) -> Result<Packed> {
    Ok(pack_all(std::slice::from_ref(weights), dtype)?.remove(0))
}

/// Several tensors of one device, in few launches.
pub(crate) fn pack_all(all: &[Matrices], dtype: DType) -> Result<Vec<Packed>> {
    let (chunk, mut jobs, mut packed) = (16 / dtype.size_in_bytes(), Vec::new(), Vec::new());
    for weights in all {
        let (source, is_transposed) = (weights.values.to_tensor()?, weights.orientation.transposed);
        let (offsets, channels, columns) = weights.dims()?;
        if channels.max(columns) > i32::MAX as usize {
            bail!("conv: {channels} to {columns} channels are more than a GPU kernel takes")
        }
        if source.dtype() == dtype
            && !is_transposed
            && (channels | columns | source.layout().start_offset()) % chunk == 0
        {
            packed.push(Packed { values: source, columns });
            continue;
        }
        let shape = (offsets, channels.next_multiple_of(chunk), columns.next_multiple_of(chunk));
        let out = output(shape, dtype, source.device())?;
        packed.push(Packed { values: out.clone(), columns });
        jobs.push(Job { source, is_transposed, dims: [offsets, channels, columns], out });
    }
    jobs.chunks(JOBS).try_for_each(launch)?;
    Ok(packed)
}

fn launch(jobs: &[Job]) -> Result<()> {
    let each = |number: &dyn Fn(&Job) -> usize| jobs.iter().map(number).collect::<Vec<_>>();
    let squares = each(&|Job { dims, .. }| dims[0] * dims[1].div_ceil(32) * dims[2].div_ceil(32));
    let grid = Grid { blocks: [squares.into_iter().max().unwrap_or(0), jobs.len(), 1], threads: [32, THREADS / 32, 1] };
    let (sources, outputs): (Vec<_>, Vec<_>) =
        jobs.iter().map(|job| (&job.source as &dyn Buffer, &job.out as &dyn Buffer)).unzip();
    let (is_wide, is_transposed) =
        (each(&|job| (job.source.dtype() != job.out.dtype()).into()), each(&|job| job.is_transposed.into()));
    let [offsets, channels, columns] = [0, 1, 2].map(|axis| each(&|job| job.dims[axis]));
    // SAFETY: the sizes are those of the tensors, and each source is in the output's type or in its wide type.
    unsafe {
        ptx::pack::pack(
            grid.on(&jobs[0].out),
            &sources,
            &is_wide,
            &is_transposed,
            &offsets,
            &channels,
            &columns,
            &outputs,
        )
    }
}
