//! The variables of a model, drawn from a seed.

use std::collections::BTreeMap;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Shape, Tensor, Var, bail};
use candle_minkowski_kernels::check::wide;
use candle_minkowski_kernels::{norm, rows};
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
#[derive(Clone)]
pub struct Parameters {
    seed: u64,
    variables: Arc<Mutex<BTreeMap<String, Var>>>,
    names: Arc<Mutex<Vec<Arc<Name>>>>,
    is_frozen: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

impl std::fmt::Debug for Parameters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Parameters(seed {}, {} tensors)", self.seed, self.variables.lock().len())
    }
}

impl Parameters {
    /// No variables yet.
    pub fn new(seed: u64) -> Self {
        Self::partly_frozen(seed, |_| false)
    }

    /// Like [`new`](Self::new), for a model in which the tensors whose names pass are not trained.
    ///
    /// They get no gradient and are not [`trainable`](Self::trainable). A [`BatchNorm`](crate::BatchNorm) whose
    /// `running_mean` passes runs as in inference; candle's own has to be told so. Loading still sets them.
    pub fn partly_frozen(seed: u64, is_frozen: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { seed, variables: Arc::default(), names: Arc::default(), is_frozen: Arc::new(is_frozen) }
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

    /// What an optimizer should step, in order of name: all but the running statistics and what is frozen.
    pub fn trainable(&self) -> Vec<Var> {
        self.named_trainable().into_values().collect()
    }

    /// The same with their names.
    pub fn named_trainable(&self) -> BTreeMap<String, Var> {
        let mut variables = self.variables.lock().clone();
        variables.retain(|name, _| !is_statistic(name) && !(self.is_frozen)(name));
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

    /// Overwrites the variables that `weights` has, and returns the names of the others.
    ///
    /// An extra or misshapen tensor is still an error; [`Weights::retain`] drops them.
    pub fn load_part(&self, weights: &Weights) -> Result<Vec<String>> {
        let mut variables = self.variables.lock().clone();
        let others = variables.extract_if(.., |name, _| weights.get(name).is_err()).map(|(name, _)| name).collect();
        Self { variables: Arc::new(Mutex::new(variables)), ..self.clone() }.load(weights).map(|()| others)
    }

    /// Moves an exponential average of the weights: each tensor keeps the share `decay`, and takes the rest from its
    /// variable. Start it from [`weights`](Self::weights). Counters and what is frozen are copied.
    pub fn average_into(&self, average: &mut Weights, decay: f64) -> Result<()> {
        if !(0.0..=1.0).contains(&decay) {
            bail!("the decay of an average must be from 0 to 1, not {decay}")
        }
        let variables = self.variables.lock().clone();
        average.check_against(variables.iter().map(|(name, variable)| (name.as_str(), variable.shape())))?;
        for (name, variable) in variables {
            if !variable.dtype().is_float() || (self.is_frozen)(&name) {
                average.insert(name, rows::copy(&variable)?);
                continue;
            }
            let mean = average.copy_of(&name, wide(variable.dtype()), variable.device())?;
            norm::blend(&mean.flatten_all()?, decay, &variable.as_detached_tensor().flatten_all()?, 1.0 - decay)?;
            average.insert(name, mean);
        }
        Ok(())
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
        let is_frozen = &self.parameters.is_frozen;
        let is_frozen_norm = Role::Frozen.asker(name).is_some_and(|norm| is_frozen(&format!("{norm}running_mean")));
        if let Some(answer) = Role::Frozen.answer(name).filter(|_| is_frozen_norm) {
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
        let is_live = is_statistic(name) || (self.tracked && !is_frozen(name));
        Ok(if is_live { variable.into_inner() } else { variable.as_detached_tensor() })
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.parameters.variables.lock().contains_key(name)
    }
}
