//! The variables of a model, drawn from a seed.

use std::collections::BTreeMap;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Shape, Tensor, Var, bail};
use candle_minkowski_kernels::rows;
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use parking_lot::Mutex;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::Weights;
use crate::layers::with_fans;
use crate::names::{Name, is_statistic};
use crate::role::Role;

/// The named variables of a model: candle's `VarMap`, with repeatable initial values and a fixed order.
///
/// Each tensor is drawn from the seed and its own name, so it is the same on every device and whatever else the model
/// holds. A clone shares the variables.
///
/// ```
/// # use candle_core::{DType, Device};
/// # use candle_minkowski_nn::{Linear, Parameters};
/// let parameters = Parameters::new(7);
/// let layer = Linear::new(3, 8, true, parameters.builder(DType::F32, &Device::Cpu).pp("head"))?;
/// assert_eq!(parameters.weights()?.names().collect::<Vec<_>>(), ["head.linear.bias", "head.linear.weight"]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Parameters {
    seed: u64,
    variables: Arc<Mutex<BTreeMap<String, Var>>>,
    names: Arc<Mutex<Vec<Arc<Name>>>>,
}

impl Parameters {
    /// No variables yet.
    pub fn new(seed: u64) -> Self {
        Self { seed, variables: Arc::default(), names: Arc::default() }
    }

    /// A builder for a model to train: it makes each variable on first use. Layers under one name share theirs.
    pub fn builder(&self, dtype: DType, device: &Device) -> VarBuilder<'static> {
        VarBuilder::from_backend(Box::new(Source { parameters: self.clone(), tracked: true }), dtype, device.clone())
    }

    /// A builder for a model that follows these variables but cannot change them, such as a frozen backbone.
    ///
    /// Its weights get no gradient, and its batch norms leave their running statistics alone even with `train` on.
    pub fn frozen_builder(&self, dtype: DType, device: &Device) -> VarBuilder<'static> {
        VarBuilder::from_backend(Box::new(Source { parameters: self.clone(), tracked: false }), dtype, device.clone())
    }

    /// What an optimizer should step, in order of name: all but the running statistics.
    pub fn trainable(&self) -> Vec<Var> {
        self.named_trainable().into_values().collect()
    }

    /// The same with their names.
    pub fn named_trainable(&self) -> BTreeMap<String, Var> {
        let mut variables = self.variables.lock().clone();
        variables.retain(|name, _| !is_statistic(name));
        variables
    }

    /// A copy of every tensor as it is now.
    pub fn weights(&self) -> Result<Weights> {
        self.variables.lock().clone().into_iter().map(|(name, variable)| Ok((name, rows::copy(&variable)?))).collect()
    }

    /// Overwrites every variable. A missing, extra or misshapen tensor is an error that names it, and changes nothing.
    pub fn load(&self, weights: &Weights) -> Result<()> {
        let variables = self.variables.lock().clone();
        weights.check_against(variables.iter().map(|(name, variable)| (name.as_str(), variable.shape())))?;
        let convert = |(name, variable): (&String, &Var)| weights.copy_of(name, variable.dtype(), variable.device());
        let values = variables.iter().map(convert).collect::<Result<Vec<_>>>()?;
        variables.values().zip(values).try_for_each(|(variable, value)| variable.set(&value))
    }

    fn draw(&self, shape: &Shape, name: &str, init: Init) -> Result<Tensor> {
        let mut rng = ChaCha8Rng::seed_from_u64(derive_seed(self.seed, name.as_bytes()));
        let (centre, spread, normal) = match init {
            Init::Const(value) => return Tensor::full(value, shape, &Device::Cpu),
            Init::Uniform { lo, up } => ((lo + up) / 2.0, (up - lo) / 2.0, false),
            Init::Randn { mean, stdev } => (mean, stdev, true),
            Init::Kaiming { fan, .. } => {
                return self.draw(shape, name, with_fans(init, fan.for_shape(shape), fan.for_shape(shape)));
            }
        };
        let mut unit = || if normal { rng.sample(StandardNormal) } else { rng.random_range(-1.0..1.0) };
        Tensor::from_vec((0..shape.elem_count()).map(|_| centre + spread * unit()).collect(), shape, &Device::Cpu)
    }
}

/// A seed for one use of another: FNV-1a, which unlike the standard hasher is the same in every build.
pub(crate) fn derive_seed(seed: u64, label: &[u8]) -> u64 {
    let bytes = seed.to_le_bytes().into_iter().chain(label.iter().copied());
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}

struct Source {
    parameters: Parameters,
    tracked: bool,
}

impl SimpleBackend for Source {
    fn get(&self, shape: Shape, name: &str, init: Init, dtype: DType, device: &Device) -> Result<Tensor> {
        if !self.contains_tensor(name) {
            let bytes = shape.dims().iter().try_fold(size_of::<f64>(), |bytes, &len| bytes.checked_mul(len));
            if bytes.is_none_or(|bytes| Vec::<u8>::new().try_reserve_exact(bytes).is_err()) {
                bail!("{name}: a tensor of shape {shape:?} does not fit in memory")
            }
            let value = self.parameters.draw(&shape, name, init)?.to_dtype(dtype)?.contiguous()?.to_device(device)?;
            let new = Var::from_tensor(&value)?;
            let variable = self.parameters.variables.lock().entry(name.into()).or_insert(new).clone();
            self.parameters.names.lock().push(Name::give(&variable, name));
        }
        let tensor = self.get_unchecked(name, dtype, device)?;
        if tensor.shape() != &shape {
            bail!("{name} already exists with the shape {:?}, not {shape:?}", tensor.shape())
        }
        Ok(tensor)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        if let Some(answer) = Role::Twin.answer(name).filter(|_| !self.tracked) {
            return answer;
        }
        let Some(variable) = self.parameters.variables.lock().get(name).cloned() else {
            bail!("there is no variable {name}")
        };
        if variable.dtype() != dtype || !variable.device().same_device(device) {
            bail!(
                "{name} already exists as {:?} on {:?}; `weights()` can build a model of another type or device",
                variable.dtype(),
                variable.device().location()
            )
        }
        // candle's batch norm would copy a statistic that is not a variable, and so stop following it.
        Ok(if self.tracked || is_statistic(name) { variable.into_inner() } else { variable.as_detached_tensor() })
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.parameters.variables.lock().contains_key(name)
    }
}
