//! Convolution layers for float positions that lie on a lattice.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_coordinate_map::points::{Metric, Points, SearchConfig, fixed_radius_search};
use candle_minkowski_kernels::points::values;
use candle_minkowski_sparse_tensor::points::{
    ConvOptions, CoordinateMapping, FilterSampling, Interpolation, Neighborhood, Placement, PlainRows, continuous_conv,
    continuous_conv_transpose,
};
use candle_nn::VarBuilder;

use super::learned::Learned;
use crate::Activation;

/// The search radius over the kernel's width: a half, and a margin for positions that are rounded.
const REACH: f64 = 0.51;

/// The options of a [`SparseConv`] or a [`SparseConvTranspose`], with Open3D's defaults.
#[derive(Clone, Copy, Debug)]
pub struct SparseConvConfig {
    use_bias: bool,
    activation: Activation,
    options: ConvOptions,
    offset: Option<[f64; 3]>,
}

impl Default for SparseConvConfig {
    fn default() -> Self {
        Self { use_bias: true, activation: Activation::Identity, options: ConvOptions::default(), offset: None }
    }
}

impl SparseConvConfig {
    /// Sets whether there is a `bias`; on by default.
    pub fn use_bias(self, use_bias: bool) -> Self {
        Self { use_bias, ..self }
    }

    /// Sets the activation, which is applied last; none by default.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Sets whether to divide by the number of neighbours; off by default.
    pub fn normalize(self, normalize: bool) -> Self {
        Self { options: self.options.normalize(normalize), ..self }
    }

    /// Sets the bytes of working memory to stay within.
    pub fn max_temp_memory(self, bytes: usize) -> Self {
        Self { options: self.options.max_temp_memory(bytes), ..self }
    }

    /// Shifts the kernel by this many voxels, in x, y, z order. By default 0 for an odd size and -0.5 for an even one.
    pub fn offset(self, offset: [f64; 3]) -> Self {
        Self { offset: Some(offset), ..self }
    }
}

/// Open3D's `SparseConv`: a cubic `kernel [n, n, n, in, out]` and a `bias [out]`, on positions a voxel size apart.
///
/// A stride is expressed by coarser outputs. For voxels that are integers already, [`Conv`](crate::Conv) is faster.
///
/// ```
/// # use candle_core::{DType, Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::Points;
/// # use candle_minkowski_nn::{Parameters, points::*};
/// let vb = Parameters::new(1).builder(DType::F32, &Device::Cpu);
/// let layer = SparseConv::new(1, 4, 3, &SparseConvConfig::default(), vb)?;
/// let points = Points::new(&Tensor::new(&[[0.25f32, 0.25, 0.25], [0.75, 0.25, 0.25]], &Device::Cpu)?)?;
/// let out = layer.forward(&Tensor::new(&[[1f32], [2.]], &Device::Cpu)?, &points, &points, 0.5)?;
/// assert_eq!(out.dims(), [2, 4]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SparseConv(Lattice);

/// Open3D's `SparseConvTranspose`, the adjoint of [`SparseConv`]. A stride is expressed by coarser inputs.
#[derive(Clone, Debug)]
pub struct SparseConvTranspose(Lattice);

macro_rules! lattice_layer {
    ($layer:ident, transposed: $transposed:literal) => {
        impl $layer {
            /// A layer whose kernel has `kernel_size` slots on each axis.
            pub fn new(
                in_channels: usize,
                out_channels: usize,
                kernel_size: usize,
                config: &SparseConvConfig,
                vb: VarBuilder,
            ) -> Result<Self> {
                let shape = [kernel_size, kernel_size, kernel_size, in_channels, out_channels];
                Lattice::new(stringify!($layer), $transposed, shape, config, &vb).map(Self)
            }

            /// The features of `outputs` from those of `inputs`. `voxel_size` is the spacing of the finer of the two.
            pub fn forward(
                &self,
                features: &Tensor,
                inputs: &Points,
                outputs: &Points,
                voxel_size: f64,
            ) -> Result<Tensor> {
                self.forward_with(
                    features,
                    inputs,
                    outputs,
                    voxel_size,
                    &self.neighborhood(inputs, outputs, voxel_size)?,
                )
            }

            /// The inputs that the kernel joins to each output, to share among layers or to give importances.
            pub fn neighborhood(&self, inputs: &Points, outputs: &Points, voxel_size: f64) -> Result<Neighborhood> {
                self.0.neighborhood(inputs, outputs, voxel_size)
            }

            /// [`forward`](Self::forward) over the given neighbours and importances instead of a search.
            pub fn forward_with(
                &self,
                features: &Tensor,
                inputs: &Points,
                outputs: &Points,
                voxel_size: f64,
                neighborhood: &Neighborhood,
            ) -> Result<Tensor> {
                self.0.forward(features, &self.0.placement(inputs, outputs, voxel_size)?, neighborhood)
            }
        }
    };
}

lattice_layer!(SparseConv, transposed: false);
lattice_layer!(SparseConvTranspose, transposed: true);

/// A continuous convolution that reads the nearest slot of a box of voxels.
#[derive(Clone, Debug)]
struct Lattice {
    name: &'static str,
    transposed: bool,
    learned: Learned,
    side: f64,
    offset: [f64; 3],
    options: ConvOptions,
}

impl Lattice {
    fn new(
        name: &'static str,
        transposed: bool,
        shape: [usize; 5],
        config: &SparseConvConfig,
        vb: &VarBuilder,
    ) -> Result<Self> {
        let offset = config.offset.unwrap_or([if shape[0].is_multiple_of(2) { -0.5 } else { 0.0 }; 3]);
        if !offset.iter().all(|shift| shift.is_finite()) {
            bail!("{name}: the offset must be finite, not {offset:?}")
        }
        let learned = Learned::new(name, shape, config.use_bias, config.activation, vb)?;
        Ok(Self { name, transposed, learned, side: shape[0] as f64, offset, options: config.options })
    }

    fn neighborhood(&self, inputs: &Points, outputs: &Points, voxel_size: f64) -> Result<Neighborhood> {
        values::length(self.name, "the voxel size", voxel_size, inputs.dtype())?;
        let step = if self.transposed { voxel_size } else { -voxel_size };
        let centres = outputs.translated(self.offset.map(|shift| shift * step))?;
        let search = SearchConfig::default().metric(Metric::Linf);
        Ok(Neighborhood::new(&fixed_radius_search(inputs, &centres, REACH * self.side * voxel_size, &search)?.list))
    }

    fn placement(&self, inputs: &Points, outputs: &Points, voxel_size: f64) -> Result<Placement> {
        values::length(self.name, "the voxel size", voxel_size, inputs.dtype())?;
        let sampling = FilterSampling::default()
            .coordinate_mapping(CoordinateMapping::Identity)
            .interpolation(Interpolation::NearestNeighbor)
            .offset(self.offset);
        Ok(Placement::new(inputs, outputs, self.side * voxel_size).sampling(sampling))
    }

    fn forward(&self, features: &Tensor, placement: &Placement, neighborhood: &Neighborhood) -> Result<Tensor> {
        let convolve = if self.transposed { continuous_conv_transpose } else { continuous_conv };
        self.learned.finish(PlainRows::new(&convolve(
            features,
            &self.learned.kernel,
            neighborhood,
            placement,
            &self.options,
        )?)?)
    }
}
