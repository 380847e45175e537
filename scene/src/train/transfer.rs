//! Fine-tuning: what a new network takes from a trained one.

use std::collections::BTreeMap;

use candle_core::{DType, Device, Tensor};
use candle_minkowski::nn::{Parameters, Weights};

use super::Trainer;
use super::parts::Parts;
use crate::config::{Class, Feature, Quantity};
use crate::error::{bail, ensure};
use crate::names::plain_name;
use crate::stock::HEADS;
use crate::{Config, Model, Result};

const ADVICE: &str = "list what is not to be taken over in training.fresh";

/// What a run took from the model that it fine-tunes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Transfer {
    /// The classes that keep what the model had learnt under their names.
    pub kept_classes: Vec<String>,
    /// The classes that start afresh.
    pub new_classes: Vec<String>,
    /// The tensors that start afresh as a whole.
    pub fresh: Vec<String>,
}

/// For each class, the model's class of that name, whatever its case and punctuation.
fn origins(config: &Config, model: &Model) -> Vec<Option<usize>> {
    let names = || model.config().classes.iter().map(|class| &class.name);
    let simple = |name: &str| plain_name(&name.replace(['(', '['], " "));
    let origin = |Class { name, .. }: &Class| {
        let alike = |old: &String| !simple(name).is_empty() && simple(old) == simple(name);
        names().position(|old| old == name).or_else(|| names().position(alike))
    };
    config.classes.iter().map(origin).collect()
}

impl Trainer<'_> {
    /// The classes in the order of the model that is fine-tuned, so that listing them in another draws the same crops.
    pub(super) fn class_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.config.classes.len()).collect();
        if let Some(origins) = self.start.map(|model| origins(&self.config, model)) {
            order.sort_by_key(|&class| origins[class].unwrap_or(usize::MAX));
        }
        order
    }

    /// Loads what `parameters` can take from the model.
    pub(super) fn transfer(&self, model: &Model, parameters: &Parameters) -> Result<Transfer> {
        let (config, own) = (&self.config, parameters.weights()?);
        let fresh = Parts::new(&config.training.fresh, config)?;
        fresh.check("training.fresh", Vec::from_iter(own.names()).into_iter())?;
        self.check_fit(model, &own, &fresh)?;

        let origins = origins(config, model);
        let mut class_axes = BTreeMap::new();
        if !origins.iter().copied().eq((0..model.config().classes.len()).map(Some)) {
            class_axes = self.growth(&own, |config| config.classes.push(Class::new("another", [0])))?;
            let can_follow = !class_axes.is_empty() || !config.training.fresh.is_empty();
            ensure!(can_follow, "the classes differ from the model's, but no layer follows `config.classes`: {ADVICE}");
        }
        // In a layer that holds the classes and all heads, the same rows would now mean other heads.
        let mut joint = BTreeMap::new();
        if config.heads != model.config().heads {
            joint = self.growth(&own, |config| config.heads.push(Quantity::values("another", 1)))?;
        }
        let mut taken = Weights::default();
        for (name, initial) in own.iter().filter(|(name, _)| !fresh.contain(name)) {
            ensure!(
                !joint.contains_key(name),
                "the heads differ from the model's, and share the tensor {name}: {ADVICE}"
            );
            let old = match model.weights().get(name) {
                Ok(old) => old.to_dtype(initial.dtype())?.to_device(initial.device())?,
                Err(_) if is_head(name) => continue,
                Err(_) => bail!("the model to fine-tune has no tensor {name}: {ADVICE}"),
            };
            let tensor = match class_axes.get(name) {
                Some(growth) => rearranged(&old, initial, growth, &origins, [model.config(), config])?,
                None => Some(old),
            };
            let Some(tensor) = tensor else { continue };
            let (found, wanted) = (tensor.dims(), initial.dims());
            ensure!(found == wanted, "the model to fine-tune has {name} as {found:?}, not {wanted:?}: {ADVICE}");
            taken.insert(name, tensor);
        }
        let fresh = parameters.load_part(&taken)?;
        let has_classifier = class_axes.is_empty() || class_axes.keys().any(|name| !fresh.contains(name));
        let named = |kept: bool| {
            let classes =
                config.classes.iter().zip(&origins).filter(|(_, from)| (has_classifier && from.is_some()) == kept);
            classes.map(|(class, _)| class.name.clone()).collect()
        };
        Ok(Transfer { kept_classes: named(true), new_classes: named(false), fresh })
    }

    /// Fails if the model's tensors would mean something else in the new network.
    fn check_fit(&self, model: &Model, own: &Weights, fresh: &Parts) -> Result<()> {
        let (config, old) = (&self.config, model.config());
        let is_fed_alike = old.features.iter().map(meaning).eq(config.features.iter().map(meaning));
        if self.is_stock() {
            model.check_stock()?;
        }
        if config.training.fresh.is_empty() {
            let mut compatible = config.clone();
            compatible.network = old.network.clone();
            if !is_fed_alike {
                compatible.features = old.features.clone();
            }
            if let Some(key) = compatible.first_difference(config)? {
                bail!("the model to fine-tune has another `{key}`: keep it, or {ADVICE}");
            }
            let extra = model.weights().names().find(|name| own.get(name).is_err() && !is_head(name));
            return extra.map_or(Ok(()), |name| bail!("the network has no place for the model's tensor {name}"));
        }
        if !is_fed_alike {
            let readers = self.growth(own, |config| config.features.push(Feature::Constant {}))?;
            if let Some(name) = readers.keys().find(|name| !fresh.contain(name)) {
                bail!("the model to fine-tune has other features, so training.fresh must hold {name}");
            }
        }
        Ok(())
    }

    /// The tensors whose shape follows a change of the config, with how much each axis grows.
    fn growth(&self, own: &Weights, change: impl FnOnce(&mut Config)) -> Result<BTreeMap<String, Vec<usize>>> {
        let (mut config, probe) = (self.config.clone(), Parameters::new(0));
        change(&mut config);
        (self.network)(&config, probe.builder(DType::F32, &Device::Cpu))?;
        let grown = |(name, larger): (&str, &Tensor)| {
            let dims = own.get(name).ok().filter(|tensor| tensor.dims() != larger.dims())?.dims();
            Some((name.to_owned(), dims.iter().zip(larger.dims()).map(|(own, other)| own.abs_diff(*other)).collect()))
        };
        Ok(probe.weights()?.iter().filter_map(grown).collect())
    }
}

/// What a feature is to a network, which cannot tell a field that ran from 0 to 1 from one that was brought there.
fn meaning(feature: &Feature) -> Feature {
    match *feature {
        Feature::Intensity { scale, offset } => Feature::Field { field: "intensity".into(), scale, offset },
        _ => feature.clone(),
    }
}

fn is_head(tensor: &str) -> bool {
    tensor.split('.').next() == Some(HEADS)
}

/// `old` with an entry per new class, or `None` unless one axis holds just the classes, or those and then the same heads.
fn rearranged(
    old: &Tensor,
    initial: &Tensor,
    growth: &[usize],
    origins: &[Option<usize>],
    [old_config, config]: [&Config; 2],
) -> Result<Option<Tensor>> {
    let Some(axis) = growth.iter().position(|&more| more == 1).filter(|_| growth.iter().sum::<usize>() == 1) else {
        return Ok(None);
    };
    let (old_len, len, old_classes) = (old.dim(axis)?, initial.dim(axis)?, old_config.classes.len());
    let is_output = len == origins.len() || (len == config.output_channels() && old_config.heads == config.heads);
    if !is_output || old_len + origins.len() != len + old_classes {
        return Ok(None);
    }
    let classes = origins.iter().enumerate().map(|(class, origin)| origin.unwrap_or(old_len + class));
    let entries = Tensor::from_iter(classes.chain(old_classes..old_len).map(|entry| entry as u32), old.device())?;
    Ok(Some(Tensor::cat(&[old, initial], axis)?.contiguous()?.index_select(&entries, axis)?))
}
