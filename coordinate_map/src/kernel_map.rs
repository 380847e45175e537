//! Which input row feeds which output row through which offset.

use std::sync::Arc;

use candle_core::{Device, Result, Tensor, bail};
use candle_minkowski_kernels::conv::ConvPlan;
use candle_minkowski_kernels::{MISSING, rows};

use crate::family::Family;
use crate::pairs::{Connection, Direction, Pairs};
use crate::row_map::RowMap;
use crate::{CoordinateMapKey, CoordinateMapManager, Window};

/// The pairs of rows that a window connects between two maps. A clone shares them.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::{CoordinateMapManager, MapConfig, Window};
/// let manager = CoordinateMapManager::new(1)?;
/// let key = manager.insert(&Tensor::new(&[[0, 4], [0, 5]], &Device::Cpu)?, &MapConfig::default())?.key;
/// let map = manager.kernel_map(&key, &key, &Window::cube([3]))?;
/// assert_eq!(map.table()?.to_vec2::<u32>()?, [[u32::MAX, 0, 1], [0, 1, u32::MAX]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone)]
pub struct KernelMap {
    manager: CoordinateMapManager,
    pairs: Arc<Pairs>,
    /// Which of the two ends this map writes to.
    output: usize,
}

impl CoordinateMapManager {
    /// Builds, or finds in the cache, the pairs in which `output` reads `input` through `window`.
    pub fn kernel_map(
        &self,
        input: &CoordinateMapKey,
        output: &CoordinateMapKey,
        window: &Window,
    ) -> Result<KernelMap> {
        let map = KernelMap::between(self, input, output, window, input.home())?;
        map.plan()?;
        Ok(map)
    }
}

impl KernelMap {
    /// `output` reads `input` at offsets that scale with the input's tensor stride.
    pub(crate) fn between(
        manager: &CoordinateMapManager,
        input: &CoordinateMapKey,
        output: &CoordinateMapKey,
        window: &Window,
        device: &Device,
    ) -> Result<Self> {
        let ends = [manager.map(input, device)?, manager.map(output, device)?];
        let (offsets, spans) = (window.flat_offsets(input.tensor_stride())?, window.spans(input.tensor_stride())?);
        let each = || offsets.chunks_exact(window.dimension());
        let symmetric = input == output && each().rev().flatten().map(|value| -value).eq(offsets.iter().copied());
        if input.is_origin() != output.is_origin() {
            bail!("kernel_map: a window cannot connect {input:?} to {output:?}; use global pooling or a broadcast")
        }
        let (volume, addresses) = (each().len(), ends.each_ref().map(|map| Arc::as_ptr(map).addr()));
        let connection = Connection { ends: addresses, offsets: offsets.clone() };
        let pairs = Family::pairs([&input.family, &output.family], connection, || {
            let (rows, device) = (ends.each_ref().map(|map| map.set().rows()), device.clone());
            let ends = (!symmetric || volume > 1).then_some(ends);
            Pairs { ends, rows, device, offsets, spans, volume, symmetric, towards: Default::default() }
        });
        Ok(Self { manager: manager.clone(), pairs, output: 1 })
    }

    /// Each of `rows` rows reads itself.
    #[doc(hidden)]
    pub fn identity(manager: &CoordinateMapManager, rows: usize, device: &Device) -> Self {
        Self { manager: manager.clone(), pairs: manager.identity_pairs(rows, device), output: 1 }
    }

    /// The same pairs with input and output exchanged: the map of the transposed op.
    pub fn reversed(&self) -> Self {
        Self { output: 1 - self.output, ..self.clone() }
    }

    /// `u32 [outputs, offsets]`: the input row that each output row reads through each offset, or `u32::MAX`.
    pub fn table(&self) -> Result<&Tensor> {
        self.direction().table.get(|| self.exact_plan()?.table())
    }

    /// The number of entries of the [`table`](Self::table) that name a row.
    pub fn pair_count(&self) -> Result<usize> {
        Ok(rows::positions_of(&self.table()?.flatten_all()?, |inputs| inputs.ne(MISSING))?.elem_count())
    }

    /// The plan for a convolution, and whether it takes the kernel's offsets from last to first.
    #[doc(hidden)]
    pub fn plan(&self) -> Result<(&ConvPlan, bool)> {
        let mirrored = self.pairs.symmetric && self.output == 0;
        Ok((self.plan_towards(if mirrored { 1 } else { self.output })?, mirrored && self.pairs.volume > 1))
    }

    /// The plan with its offsets in the kernel's order.
    #[doc(hidden)]
    pub fn exact_plan(&self) -> Result<&ConvPlan> {
        self.plan_towards(self.output)
    }

    /// The inputs of each output, for pooling.
    #[doc(hidden)]
    pub fn lists(&self) -> Result<&Arc<RowMap>> {
        let build = || self.pairs.lists_by_cover(self.output)?.map_or_else(|| self.exact_plan()?.lists(), Ok);
        self.direction().lists.get(|| build().map(RowMap::new))
    }

    fn direction(&self) -> &Direction {
        &self.pairs.towards[self.output]
    }

    fn plan_towards(&self, end: usize) -> Result<&ConvPlan> {
        let Pairs { ends, rows, device, offsets, volume, towards, .. } = &*self.pairs;
        towards[end].plan.get(|| {
            let Some(ends) = ends else { return ConvPlan::identity(rows[end], device) };
            let (from, to) = (&ends[1 - end], &ends[end]);
            let offsets: Vec<_> = offsets.iter().map(|&offset| if end == 1 { offset } else { -offset }).collect();
            let name = || format!("map: {volume} offsets from {:?} to {:?}", from.tensor_stride(), to.tensor_stride());
            self.manager.timed(name, device, || ConvPlan::between(from.set(), to.set(), &offsets))
        })
    }
}

impl std::fmt::Debug for KernelMap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Pairs { rows, volume, .. } = &*self.pairs;
        write!(f, "KernelMap({} to {} rows, {volume} offsets)", rows[1 - self.output], rows[self.output])
    }
}
