//! The variables of an optimizer, each with its state.

use std::sync::Arc;

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Result, Tensor, Var, bail};
use candle_minkowski_kernels::check::wide;
use candle_minkowski_kernels::optim::Update;
use candle_minkowski_kernels::rows;

use super::all_usable;
use crate::Weights;
use crate::names::{Name, is_statistic, some_of};

/// The name of a half-precision variable's `f32` value in the state.
const MASTER: &str = "master";

/// What sets some of an optimizer's variables apart from the rest.
#[derive(Clone, Copy, Debug)]
pub struct GroupConfig {
    pub(super) rate_factor: f64,
    pub(super) weight_decay: Option<f64>,
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self { rate_factor: 1.0, weight_decay: None }
    }
}

impl GroupConfig {
    /// Their learning rate over the optimizer's, so that it follows a schedule too.
    pub fn rate_factor(self, rate_factor: f64) -> Self {
        Self { rate_factor, ..self }
    }

    /// Their weight decay, instead of the optimizer's.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: Some(weight_decay), ..self }
    }
}

#[derive(Debug)]
pub(super) struct Slots {
    /// The names of the tensors of each slot's state.
    kinds: &'static [&'static str],
    slots: Vec<Slot>,
}

#[derive(Debug)]
struct Slot {
    variable: Var,
    name: Option<Arc<Name>>,
    group: GroupConfig,
    state: Vec<Tensor>,
    /// A half-precision variable's value in `f32`, in which steps add up that are each too small to move it.
    master: Option<Tensor>,
    /// The steps in which the variable had a gradient.
    steps: i64,
}

impl Slot {
    /// Counts a step, and describes it. Its tensors are `f32` or `f64`.
    fn begin<S>(&mut self, gradient: &Tensor, numbers: impl Fn(i64, GroupConfig) -> S) -> Result<Update<S>> {
        self.steps += 1;
        let (variable, state, step) = (self.variable.as_tensor(), self.state.clone(), numbers(self.steps, self.group));
        let Some(master) = &mut self.master else {
            return Ok(Update { parameter: variable.clone(), gradient: gradient.clone(), state, step });
        };
        // Where the variable has been set since the last step, it no longer rounds from the master, and it counts.
        let unchanged = rows::cast(master, variable.dtype())?.eq(&variable.detach())?;
        *master = unchanged.where_cond(master, &rows::cast(variable, DType::F32)?)?;
        Ok(Update { parameter: master.clone(), gradient: rows::cast(gradient, DType::F32)?, state, step })
    }

    fn end(&self) -> Result<()> {
        self.master.iter().try_for_each(|master| self.variable.set(&rows::cast(master, self.variable.dtype())?))
    }

    fn is_learned(&self) -> bool {
        !self.name.as_ref().is_some_and(|name| is_statistic(&name.text))
    }
}

impl Slots {
    /// Only the float variables get a slot.
    pub(super) fn new(variables: Vec<Var>, kinds: &'static [&'static str]) -> Result<Self> {
        let slot = |variable: Var| {
            let zeros = || Tensor::zeros(variable.shape(), wide(variable.dtype()), variable.device());
            let state = kinds.iter().map(|_| zeros()).collect::<Result<_>>()?;
            let is_half = wide(variable.dtype()) != variable.dtype() && variable.elem_count() > 0;
            let (name, master) = (Name::of(&variable), is_half.then(zeros).transpose()?);
            Ok(Slot { name, group: GroupConfig::default(), state, master, variable, steps: 0 })
        };
        let slots = variables.into_iter().filter(|variable| variable.dtype().is_float()).map(slot);
        Ok(Self { kinds, slots: slots.collect::<Result<_>>()? })
    }

    pub(super) fn set_group(&mut self, variables: &[Var], group: GroupConfig) -> Result<()> {
        if !all_usable(&[group.rate_factor, group.weight_decay.unwrap_or(0.0)]) {
            bail!("a group's rate factor and weight decay must be finite and not negative: {group:?}")
        }
        let place = |variable: &Var| match self.slots.iter().position(|slot| slot.variable.id() == variable.id()) {
            Some(place) => Ok(place),
            None => bail!("a group has a variable of shape {:?} that is not the optimizer's", variable.dims()),
        };
        let places = variables.iter().map(place).collect::<Result<Vec<_>>>()?;
        places.into_iter().for_each(|place| self.slots[place].group = group);
        Ok(())
    }

    /// Has `apply` update each variable that has a gradient, or fails before it changes any. `numbers` is given the
    /// variable's step, counted from 1, and its group.
    pub(super) fn step<S>(
        &mut self,
        gradients: &GradStore,
        allow_unused: bool,
        numbers: impl Fn(i64, GroupConfig) -> S,
        apply: fn(Vec<Update<S>>) -> Result<()>,
    ) -> Result<()> {
        self.check(gradients, allow_unused)?;
        let begun = self.slots.iter_mut().filter_map(|slot| Some(slot.begin(gradients.get(&slot.variable)?, &numbers)));
        apply(begun.collect::<Result<_>>()?)?;
        self.slots.iter().filter(|slot| gradients.get(&slot.variable).is_some()).try_for_each(Slot::end)
    }

    fn check(&self, gradients: &GradStore, allow_unused: bool) -> Result<()> {
        let lacks = |slot: &Slot| gradients.get(&slot.variable).is_none();
        let name = |(at, slot): (usize, &Slot)| match &slot.name {
            Some(name) => name.text.clone(),
            None => format!("variable {at} of shape {:?}", slot.variable.dims()),
        };
        let unused = self.slots.iter().enumerate().filter(|(_, slot)| lacks(slot) && slot.is_learned());
        let unused: Vec<_> = unused.map(name).collect();
        let names = || some_of(unused.iter().map(String::as_str));
        if self.slots.iter().all(lacks) {
            bail!(
                "none of the optimizer's {} variables ({}) has a gradient: build the model from `Parameters::builder`, \
                 and before the optimizer",
                self.slots.len(),
                names()
            )
        }
        if !unused.is_empty() && !allow_unused {
            bail!(
                "no gradient reached {}. An op after that may drop it, as candle's fused layer norm, RMS norm and \
                 `softmax_last_dim` do; `candle_nn::ops` has slower forms that do not. If the loss is not meant to use \
                 it, set `allow_unused` in the optimizer's config, or `allow_unused_variables` on the trainer",
                names()
            )
        }
        Ok(())
    }

    fn tensors(&self) -> impl Iterator<Item = (String, &Tensor)> {
        self.slots.iter().enumerate().flat_map(|(at, slot)| {
            let named = self.kinds.iter().zip(&slot.state).chain(slot.master.iter().map(|master| (&MASTER, master)));
            named.map(move |(kind, tensor)| (format!("{at}.{kind}"), tensor))
        })
    }

    pub(super) fn state(&self) -> Result<Weights> {
        let mut state =
            self.tensors().map(|(name, tensor)| Ok((name, rows::copy(tensor)?))).collect::<Result<Weights>>()?;
        state.insert("steps", Tensor::from_iter(self.slots.iter().map(|slot| slot.steps), &Device::Cpu)?);
        Ok(state)
    }

    /// A state without a variable's master value continues from the variable itself.
    pub(super) fn load(&mut self, state: &Weights) -> Result<()> {
        let mut state = state.clone();
        let (own, steps_shape) = (self.tensors().collect::<Vec<_>>(), self.slots.len().into());
        for (name, master) in own.iter().filter(|(name, _)| name.ends_with(MASTER)) {
            if state.get(name).is_err() {
                state.insert(name, master.zeros_like()?);
            }
        }
        state.check_against(
            own.iter().map(|(name, tensor)| (name.as_str(), tensor.shape())).chain([("steps", &steps_shape)]),
        )?;
        let steps = state.copy_of("steps", DType::I64, &Device::Cpu)?.to_vec1::<i64>()?;
        if let Some(wrong) = steps.iter().find(|steps| !(0..i64::MAX / 2).contains(steps)) {
            bail!("the optimizer's state claims {wrong} steps")
        }
        let loaded = own.iter().map(|(name, tensor)| state.copy_of(name, tensor.dtype(), tensor.device()));
        let mut loaded = loaded.collect::<Result<Vec<_>>>()?.into_iter();
        for (slot, steps) in self.slots.iter_mut().zip(steps) {
            slot.state.iter_mut().chain(&mut slot.master).zip(loaded.by_ref()).for_each(|(own, new)| *own = new);
            slot.steps = steps;
        }
        Ok(())
    }
}
