//! The continuous convolution layer.

use candle_core::{Module, Result, Tensor, bail};
use candle_minkowski_coordinate_map::points::{
    Distances, Metric, Points, SearchConfig, fixed_radius_search, radius_search,
};
use candle_minkowski_kernels::points::values;
use candle_minkowski_kernels::{check, rows};
use candle_minkowski_sparse_tensor::points::{
    ConvOptions, Extents, FilterSampling, Neighborhood, Placement, PlainRows, continuous_conv,
};
use candle_nn::VarBuilder;

use super::WindowFunction;
use super::learned::Learned;
use crate::{Activation, Linear};

const LAYER: &str = "ContinuousConv";

/// The options of a [`ContinuousConv`], with Open3D's defaults.
#[derive(Clone, Debug)]
pub struct ContinuousConvConfig {
    use_bias: bool,
    activation: Activation,
    sampling: FilterSampling,
    options: ConvOptions,
    radius_search_metric: Metric,
    radius_search_ignore_query_points: bool,
    window_function: Option<WindowFunction>,
    use_dense_layer_for_center: bool,
}

impl Default for ContinuousConvConfig {
    fn default() -> Self {
        Self {
            use_bias: true,
            activation: Activation::Identity,
            sampling: FilterSampling::default().align_corners(true),
            options: ConvOptions::default().normalize(true),
            radius_search_metric: Metric::L2,
            radius_search_ignore_query_points: false,
            window_function: None,
            use_dense_layer_for_center: false,
        }
    }
}

impl ContinuousConvConfig {
    /// Sets whether there is a `bias`; on by default.
    pub fn use_bias(self, use_bias: bool) -> Self {
        Self { use_bias, ..self }
    }

    /// Sets the activation, which is applied last; none by default.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Sets how the kernel is read; by default radial and linear, with `align_corners`.
    pub fn sampling(self, sampling: FilterSampling) -> Self {
        Self { sampling, ..self }
    }

    /// Sets whether to divide by the total importance of each output's neighbours; on by default.
    pub fn normalize(self, normalize: bool) -> Self {
        Self { options: self.options.normalize(normalize), ..self }
    }

    /// Sets the bytes of working memory to stay within.
    pub fn max_temp_memory(self, bytes: usize) -> Self {
        Self { options: self.options.max_temp_memory(bytes), ..self }
    }

    /// Sets the shape of the neighbourhood; a ball by default.
    pub fn radius_search_metric(self, radius_search_metric: Metric) -> Self {
        Self { radius_search_metric, ..self }
    }

    /// Sets whether to leave out the inputs that lie on the output.
    pub fn radius_search_ignore_query_points(self, radius_search_ignore_query_points: bool) -> Self {
        Self { radius_search_ignore_query_points, ..self }
    }

    /// Weighs each neighbour by its distance.
    pub fn window_function(self, window: WindowFunction) -> Self {
        Self { window_function: Some(window), ..self }
    }

    /// Sets whether to add each input's own features through `dense.weight [out, in]`. It needs an output per input.
    pub fn use_dense_layer_for_center(self, use_dense_layer_for_center: bool) -> Self {
        Self { use_dense_layer_for_center, ..self }
    }
}

/// A radius search followed by a [`continuous_conv`], with `kernel [z, y, x, in, out]` and `bias [out]`.
///
/// ```
/// # use candle_core::{DType, Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::Points;
/// # use candle_minkowski_nn::{Parameters, points::*};
/// let vb = Parameters::new(1).builder(DType::F32, &Device::Cpu);
/// let config = ContinuousConvConfig::default().window_function(WindowFunction::Poly6);
/// let layer = ContinuousConv::new(2, 8, [4, 4, 4], &config, vb)?;
///
/// let points = Points::new(&Tensor::rand(0f32, 1., (100, 3), &Device::Cpu)?)?;
/// let features = Tensor::ones((100, 2), DType::F32, &Device::Cpu)?;
/// assert_eq!(layer.forward(&features, &points, &points, 0.5)?.dims(), [100, 8]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ContinuousConv {
    learned: Learned,
    dense: Option<Linear>,
    config: ContinuousConvConfig,
}

impl ContinuousConv {
    /// `kernel_size` is in z, y, x order, like the kernel's shape.
    pub fn new(
        in_channels: usize,
        out_channels: usize,
        kernel_size: [usize; 3],
        config: &ContinuousConvConfig,
        vb: VarBuilder,
    ) -> Result<Self> {
        let [z, y, x] = kernel_size;
        let learned =
            Learned::new(LAYER, [z, y, x, in_channels, out_channels], config.use_bias, config.activation, &vb)?;
        let dense =
            config.use_dense_layer_for_center.then(|| Linear::torch(in_channels, out_channels, false, vb.pp("dense")));
        Ok(Self { learned, dense: dense.transpose()?, config: config.clone() })
    }

    /// The features of `outputs` from those of `inputs`. `extents` is the filter's diameter: a number, or one per output.
    pub fn forward(
        &self,
        features: &Tensor,
        inputs: &Points,
        outputs: &Points,
        extents: impl Into<Extents>,
    ) -> Result<Tensor> {
        let extents = extents.into();
        self.forward_with(features, inputs, outputs, extents.clone(), &self.neighborhood(inputs, outputs, extents)?)
    }

    /// The inputs within half the extent of each output, weighed by the window function.
    ///
    /// Layers on the same points can share this, and with it the inverted list of their backward passes.
    pub fn neighborhood(&self, inputs: &Points, outputs: &Points, extents: impl Into<Extents>) -> Result<Neighborhood> {
        let window = self.config.window_function.as_ref();
        let search = SearchConfig::default()
            .metric(self.config.radius_search_metric)
            .ignore_query_point(self.config.radius_search_ignore_query_points)
            .distances(if window.is_some() { Distances::Normalized } else { Distances::None });
        let found = match extents.into() {
            Extents::Uniform(extent) => {
                values::length(LAYER, "the extent", extent, inputs.dtype())?;
                fixed_radius_search(inputs, outputs, extent / 2.0, &search)?
            }
            Extents::Tensor(extents) => radius_search(inputs, outputs, &radii(&extents, outputs)?, &search)?,
            other => bail!("{LAYER}: there is no search for the extents {other:?}"),
        };
        let neighborhood = Neighborhood::new(&found.list);
        match window.zip(found.distances) {
            Some((window, distances)) => Ok(neighborhood.neighbor_importance(&window.forward(&distances)?)),
            None => Ok(neighborhood),
        }
    }

    /// [`forward`](Self::forward) over the given neighbours and importances instead of a search.
    pub fn forward_with(
        &self,
        features: &Tensor,
        inputs: &Points,
        outputs: &Points,
        extents: impl Into<Extents>,
        neighborhood: &Neighborhood,
    ) -> Result<Tensor> {
        if self.dense.is_some() && inputs.len() != outputs.len() {
            bail!(
                "{LAYER}: a dense layer for the centre needs an output per input, not {} for {}",
                outputs.len(),
                inputs.len()
            )
        }
        let placement = Placement::new(inputs, outputs, extents).sampling(self.config.sampling);
        let sums = continuous_conv(features, &self.learned.kernel, neighborhood, &placement, &self.config.options)?;
        let sums = PlainRows::new(&sums)?;
        self.learned.finish(match &self.dense {
            Some(dense) => sums.plus(&dense.forward(&PlainRows::new(features)?)?)?,
            None => sums,
        })
    }
}

/// Half of one extent per output, in the type of the positions.
fn radii(extents: &Tensor, outputs: &Points) -> Result<Tensor> {
    check::shape(LAYER, "the extents", extents, &[outputs.len()])?;
    check::float(LAYER, "the extents", extents)?;
    let extents = rows::cast(extents, outputs.dtype())?;
    values::positive(LAYER, "the extents", &extents)?;
    if outputs.is_empty() { Ok(extents) } else { extents * 0.5 }
}
