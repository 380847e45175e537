//! Kernel regions: the offsets that a convolution or pooling reads.

use candle_core::{Result, bail};
use candle_minkowski_kernels::MAX_DIMENSION;
use candle_minkowski_kernels::coordinates::Span;
use hashbrown::HashSet;

use crate::PerAxis;

/// The most offsets of a window.
const MAX_OFFSETS: usize = 65_535;

/// The region that a kernel covers, with its stride and dilation: MinkowskiEngine's `KernelGenerator`.
///
/// An odd size `k` covers `-(k - 1) / 2 ..= (k - 1) / 2` and an even one `0..k`. The first axis varies fastest.
///
/// ```
/// # use candle_minkowski_coordinate_map::Window;
/// let window = Window::cube([3, 2]).dilation([2, 1]);
/// assert_eq!(window.offsets(1)?, [[-2, 0], [0, 0], [2, 0], [-2, 1], [0, 1], [2, 1]]);
/// assert_eq!(Window::cross([3; 4]).volume()?, 9);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    region: Region,
    stride: PerAxis,
    dilation: PerAxis,
    padding: Option<PerAxis>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Region {
    Cube(Vec<usize>),
    Cross(Vec<usize>),
    Hybrid(Vec<AxisExtent>),
    Custom(Vec<Vec<i32>>),
}

/// The shape and size of one axis of [`Window::hybrid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AxisExtent {
    /// Combines with every position of the other cube axes.
    Cube(usize),
    /// An arm from the centre.
    Cross(usize),
}

impl Window {
    fn new(region: Region) -> Self {
        Self { region, stride: 1.into(), dilation: 1.into(), padding: None }
    }

    /// A box with one size per axis: `Window::cube([3; 3])` is the usual 3x3x3 kernel.
    pub fn cube(sizes: impl Into<Vec<usize>>) -> Self {
        Self::new(Region::Cube(sizes.into()))
    }

    /// The centre, then axis by axis `1..=r` followed by `-r..=-1`. Sizes must be odd.
    pub fn cross(sizes: impl Into<Vec<usize>>) -> Self {
        Self::new(Region::Cross(sizes.into()))
    }

    /// A box over some axes with arms along the others, such as a cube in space and a cross in time.
    ///
    /// Sizes must be odd. The order is MinkowskiEngine's: the centre; for each cube axis, every offset so far moved to
    /// each other position; then the arms, each ascending.
    pub fn hybrid(axes: impl Into<Vec<AxisExtent>>) -> Self {
        Self::new(Region::Hybrid(axes.into()))
    }

    /// Any distinct positions, in the order of the kernel's first axis. They scale like those of the other regions.
    pub fn custom(positions: impl IntoIterator<Item = impl Into<Vec<i32>>>) -> Self {
        Self::new(Region::Custom(positions.into_iter().map(Into::into).collect()))
    }

    /// The factor between the tensor strides of the two sides; 1 by default.
    pub fn stride(self, stride: impl Into<PerAxis>) -> Self {
        Self { stride: stride.into(), ..self }
    }

    /// The spacing of the positions; 1 by default.
    pub fn dilation(self, dilation: impl Into<PerAxis>) -> Self {
        Self { dilation: dilation.into(), ..self }
    }

    /// Places a cube as PyTorch and spconv do: its first position lies `padding` cells before the output.
    pub fn padding(self, padding: impl Into<PerAxis>) -> Self {
        Self { padding: Some(padding.into()), ..self }
    }

    /// The number of spatial axes.
    pub fn dimension(&self) -> usize {
        match &self.region {
            Region::Cube(sizes) | Region::Cross(sizes) => sizes.len(),
            Region::Hybrid(axes) => axes.len(),
            Region::Custom(positions) => positions.first().map_or(0, Vec::len),
        }
    }

    /// The size per axis, if the region is a cube.
    #[doc(hidden)]
    pub fn cube_sizes(&self) -> Option<&[usize]> {
        if let Region::Cube(sizes) = &self.region { Some(sizes) } else { None }
    }

    /// The stride per axis.
    pub fn strides(&self) -> Result<Vec<usize>> {
        self.stride.resolve("stride", self.dimension(), 1)
    }

    /// The number of offsets.
    pub fn volume(&self) -> Result<usize> {
        self.strides()?;
        Ok(self.flat_offsets(&vec![1; self.dimension()])?.len() / self.dimension())
    }

    /// The offsets, in the order of the kernel's first axis, where the finer side has this tensor stride.
    pub fn offsets(&self, tensor_stride: impl Into<PerAxis>) -> Result<Vec<Vec<i32>>> {
        self.check()?;
        let tensor_stride = tensor_stride.into().resolve("tensor stride", self.dimension(), 0)?;
        Ok(self.flat_offsets(&tensor_stride)?.chunks_exact(self.dimension()).map(<[_]>::to_vec).collect())
    }

    /// The [`offsets`](Self::offsets), row-major.
    pub(crate) fn flat_offsets(&self, tensor_stride: &[usize]) -> Result<Vec<i32>> {
        let (mut offsets, place) = (self.positions()?, self.placement(tensor_stride)?);
        for offset in offsets.chunks_exact_mut(self.dimension()) {
            for (axis, position) in offset.iter_mut().enumerate() {
                *position = place(axis, *position)?;
            }
        }
        Ok(offsets)
    }

    /// The offsets per axis, if the region is a cube.
    pub(crate) fn spans(&self, tensor_stride: &[usize]) -> Result<Option<Vec<Span>>> {
        let Some(sizes) = self.cube_sizes() else { return Ok(None) };
        let place = self.placement(tensor_stride)?;
        let span = |(axis, &size): (usize, &usize)| {
            let at = |nth: i32| place(axis, self.first_position(size) + nth).map(i64::from);
            Ok(Span { first: at(0)?, step: if size > 1 { at(1)? - at(0)? } else { 1 }, size: size as i64 })
        };
        sizes.iter().enumerate().map(span).collect::<Result<_>>().map(Some)
    }

    /// From an axis and a position on it to the offset.
    fn placement(&self, tensor_stride: &[usize]) -> Result<impl Fn(usize, i32) -> Result<i32>> {
        let dimension = self.dimension();
        let tensor_stride = PerAxis::from(tensor_stride).resolve("tensor stride", dimension, 0)?;
        let dilation = self.dilation.resolve("dilation", dimension, 1)?;
        let padding =
            self.padding.as_ref().map_or(Ok(vec![0; dimension]), |padding| padding.resolve("padding", dimension, 0))?;
        Ok(move |axis: usize, position: i32| {
            let cells = i64::from(position) * dilation[axis] as i64 - padding[axis] as i64;
            match cells.saturating_mul(tensor_stride[axis] as i64) {
                offset if offset.unsigned_abs() <= i32::MAX as u64 => Ok(offset as i32),
                _ => bail!(
                    "at dilation {dilation:?} and tensor stride {tensor_stride:?}, a kernel offset leaves the range of i32"
                ),
            }
        })
    }

    /// The lowest position along a cube's axis of this size.
    fn first_position(&self, size: usize) -> i32 {
        if size % 2 == 1 && self.padding.is_none() { -(size as i32 / 2) } else { 0 }
    }

    /// The window of a pooling: where the sizes equal the strides, it is the stride's cell.
    #[doc(hidden)]
    pub fn for_pooling(&self) -> Result<Self> {
        let strides = self.strides()?;
        let is_cell = self.padding.is_none() && self.cube_sizes() == Some(&strides);
        Ok(if is_cell { self.clone().dilation(1).padding(0) } else { self.clone() })
    }

    /// Without any padding that was set, so that odd sizes are centred.
    #[doc(hidden)]
    pub fn centred(self) -> Self {
        Self { padding: None, ..self }
    }

    /// With a padding of 0 unless one was set.
    #[doc(hidden)]
    pub fn padded_by_default(self) -> Self {
        if self.padding.is_some() { self } else { self.padding(0) }
    }

    /// Whether MinkowskiEngine and spconv store the kernel as a plain matrix: one offset, at stride 1.
    #[doc(hidden)]
    pub fn is_pointwise(&self) -> Result<bool> {
        Ok(self.volume()? == 1 && self.strides()?.iter().all(|&stride| stride == 1))
    }

    /// The shape of the output of a dense convolution with this window.
    #[doc(hidden)]
    pub fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        self.shape_after(input, |len, stride, overhang| (len - 1 - overhang).div_euclid(stride) + 1)
    }

    /// The shape of the output of its transpose.
    #[doc(hidden)]
    pub fn transposed_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        self.shape_after(input, |len, stride, overhang| (len - 1) * stride + overhang + 1)
    }

    /// `rule` gets an axis's length, its stride, and the sum of its first and last offset.
    fn shape_after(&self, input: &[usize], rule: fn(i64, i64, i64) -> i64) -> Result<Vec<usize>> {
        let (offsets, strides) = (self.flat_offsets(&vec![1; input.len()])?, self.strides()?);
        let axis_len = |axis: usize| {
            let along = || offsets.chunks_exact(input.len()).map(|offset| i64::from(offset[axis]));
            let (first, last) = (along().min().unwrap_or(0), along().max().unwrap_or(0));
            let len = rule(input[axis] as i64, strides[axis] as i64, first + last);
            if len < 1 {
                bail!("the window does not fit into the spatial shape {input:?} on axis {axis}")
            }
            Ok(len as usize)
        };
        (0..input.len()).map(axis_len).collect()
    }

    /// The positions before dilation and padding, row-major.
    fn positions(&self) -> Result<Vec<i32>> {
        self.check()?;
        let moved = |from: &Vec<i32>, axis: usize, to: i32| {
            let mut position = from.clone();
            position[axis] = to;
            position
        };
        let centre = vec![0; self.dimension()];
        let mut positions = vec![centre.clone()];
        let arm = |size: usize| (1..=size as i32 / 2, -(size as i32 / 2)..0);
        match &self.region {
            Region::Custom(given) => positions.clone_from(given),
            Region::Cube(sizes) => {
                let (mut flat, dimension) = (centre, sizes.len());
                for (axis, &size) in sizes.iter().enumerate() {
                    let layer = flat.len();
                    flat = flat.repeat(size);
                    for (position, layer) in (self.first_position(size)..).zip(flat.chunks_exact_mut(layer)) {
                        layer[axis..].iter_mut().step_by(dimension).for_each(|value| *value = position);
                    }
                }
                return Ok(flat);
            }
            Region::Cross(sizes) => {
                for (axis, (above, below)) in sizes.iter().map(|&size| arm(size)).enumerate() {
                    positions.extend(above.chain(below).map(|to| moved(&centre, axis, to)));
                }
            }
            Region::Hybrid(axes) => {
                let mut arms = Vec::new();
                for (axis, &extent) in axes.iter().enumerate() {
                    let (AxisExtent::Cube(size) | AxisExtent::Cross(size)) = extent;
                    let spread = |from| arm(size).1.chain(arm(size).0).map(move |to| moved(from, axis, to));
                    match extent {
                        AxisExtent::Cube(_) => positions.extend(positions.iter().flat_map(spread).collect::<Vec<_>>()),
                        AxisExtent::Cross(_) => {
                            arms.extend(arm(size).1.chain(arm(size).0).map(|to| moved(&centre, axis, to)))
                        }
                    }
                }
                positions.append(&mut arms);
            }
        }
        Ok(positions.concat())
    }

    fn check(&self) -> Result<()> {
        let (region, dimension) = (&self.region, self.dimension());
        if !(1..=MAX_DIMENSION).contains(&dimension) {
            bail!("a window needs 1 to {MAX_DIMENSION} axes, not {dimension}")
        }
        if self.padding.is_some() && self.cube_sizes().is_none() {
            bail!("only a cube window takes a padding")
        }
        let axes: Vec<_> = match region {
            Region::Cube(sizes) => sizes.iter().copied().map(AxisExtent::Cube).collect(),
            Region::Cross(sizes) => sizes.iter().copied().map(AxisExtent::Cross).collect(),
            Region::Hybrid(axes) => axes.clone(),
            Region::Custom(positions) => {
                let mut seen = HashSet::new();
                if let Some(wrong) =
                    positions.iter().find(|&position| position.len() != dimension || !seen.insert(position))
                {
                    bail!("the window's position {wrong:?} is repeated, or does not have {dimension} axes")
                }
                vec![AxisExtent::Cube(positions.len())]
            }
        };
        let needs_centre = matches!(region, Region::Cross(_) | Region::Hybrid(_));
        let (mut cube, mut arms) = (1usize, 0usize);
        for extent in axes {
            match extent {
                AxisExtent::Cube(0) | AxisExtent::Cross(0) => bail!("the window {region:?} has a size of 0"),
                AxisExtent::Cube(size) | AxisExtent::Cross(size) if needs_centre && size % 2 == 0 => {
                    bail!("the window {region:?} has no centre: its sizes must be odd")
                }
                AxisExtent::Cube(size) => cube = cube.saturating_mul(size),
                AxisExtent::Cross(size) => arms = arms.saturating_add(size - 1),
            }
        }
        if cube.saturating_add(arms) > MAX_OFFSETS {
            bail!("a window of {} offsets is more than the limit of {MAX_OFFSETS}", cube.saturating_add(arms))
        }
        Ok(())
    }
}
