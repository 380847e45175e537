//! Rows to and from a dense grid.

use candle_core::{Result, Tensor};

use super::memory::{fill_elements, fill_rows, read, tensor};
use super::tasks;
use crate::View;

const TASK_CHANNELS: usize = 16;

pub(crate) fn scatter(x: &View, cells: &Tensor, batch: usize, sites: usize) -> Result<Tensor> {
    let (channels, cells) = (x.dim(1)?, &*read::<u32>(cells)?);
    with_float!(x.dtype(), T => {
        let source = &*read::<T>(x)?;
        let mut grid = fill_elements::<T>((batch * sites).saturating_mul(channels), |_, _| ())?;
        if !grid.is_empty() {
            // A task owns a few channels of every batch item, which share a cache line of each row.
            let mut parts: Vec<Vec<&mut [T]>> = (0..channels.div_ceil(TASK_CHANNELS)).map(|_| Vec::new()).collect();
            for item in grid.chunks_mut(channels * sites) {
                parts.iter_mut().zip(item.chunks_mut(TASK_CHANNELS * sites)).for_each(|(part, own)| part.push(own));
            }
            tasks::for_each_item(parts.into_iter(), |part, mut items| {
                let own = tasks::part(part, TASK_CHANNELS, channels);
                for (&cell, values) in cells.iter().zip(source.chunks_exact(channels)) {
                    // Dividing in 32 bits is several times as fast on older CPUs.
                    let item = u32::try_from(sites).map_or(0, |sites| cell / sites) as usize;
                    let site = cell as usize - item * sites;
                    if let Some(planes) = items.get_mut(item) {
                        values[own.clone()].iter().enumerate().for_each(|(at, &value)| planes[at * sites + site] = value);
                    }
                }
            });
        }
        tensor(grid, (batch, channels, sites))
    })
}

pub(crate) fn gather(grid: &View, cells: &Tensor) -> Result<Tensor> {
    let ((batch, channels, sites), cells) = (grid.dims3()?, &*read::<u32>(cells)?);
    with_float!(grid.dtype(), T => {
        let source = &*read::<T>(grid)?;
        let rows = fill_rows(cells.len(), channels, |at, out| {
            let cell = cells[at] as usize;
            if cell < batch * sites {
                let start = cell / sites * channels * sites + cell % sites;
                out.iter_mut().enumerate().for_each(|(channel, out)| *out = source[start + channel * sites]);
            }
        })?;
        tensor(rows, (cells.len(), channels))
    })
}

pub(crate) fn occupied(grid: &View) -> Result<Tensor> {
    let (batch, channels, sites) = grid.dims3()?;
    with_float!(grid.dtype(), T => {
        let source = &*read::<T>(grid)?;
        let flags = fill_elements::<u8>(batch * sites, |cells, mut out| {
            let mut cell = cells.start;
            while !out.is_empty() {
                let (item, site) = (cell / sites, cell % sites);
                let (run, rest) = out.split_at_mut(out.len().min(sites - site));
                for plane in item * channels..(item + 1) * channels {
                    let values = &source[plane * sites + site..];
                    run.iter_mut().zip(values).for_each(|(flag, &value)| *flag |= u8::from(value != T::default()));
                }
                cell += run.len();
                out = rest;
            }
        })?;
        tensor(flags, batch * sites)
    })
}
