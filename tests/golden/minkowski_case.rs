//! One case of MinkowskiEngine or of the transformers: its inputs as variables, and the comparison with its results.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Device, Result, Tensor, Var, bail};
use candle_minkowski::nn::Parameters;
use candle_minkowski::prelude::*;
use candle_minkowski::{CoordinateMapManager, MapConfig, Reduction, SparseTensor};
use candle_nn::VarBuilder;
use serde_json::Value;

use crate::common::{relative_error, total, values};

pub struct Case<'a> {
    description: &'a Value,
    stored: HashMap<String, Tensor>,
    /// The inputs on the device; those with a recorded gradient are variables.
    pub inputs: HashMap<String, Tensor>,
    /// The results so far, under their names in the file.
    results: HashMap<String, Tensor>,
    pub manager: CoordinateMapManager,
    pub device: &'a Device,
}

impl<'a> Case<'a> {
    pub fn open(description: &'a Value, folder: &Path, device: &'a Device) -> Result<Self> {
        let stored = candle_core::safetensors::load(folder.join(description["file"].as_str().unwrap()), &Device::Cpu)?;
        let input = |name: &str| {
            let tensor = stored[name].to_device(device)?;
            // Statistics move only where they are variables.
            let tracked = ["grad", "after"].iter().any(|result| stored.contains_key(&format!("{result}.{name}")));
            Ok((name.to_owned(), if tracked { Var::from_tensor(&tensor)?.into_inner() } else { tensor }))
        };
        let inputs = names(description, "inputs").map(input).collect::<Result<_>>()?;
        let manager = CoordinateMapManager::new(description["params"]["D"].as_u64().unwrap_or(3) as usize)?;
        Ok(Self { description, stored, inputs, results: HashMap::new(), manager, device })
    }

    pub fn op(&self) -> &'a str {
        self.description["op"].as_str().unwrap()
    }

    pub fn params(&self) -> &'a Value {
        &self.description["params"]
    }

    pub fn param(&self, name: &str) -> &'a Value {
        &self.params()[name]
    }

    pub fn text(&self, name: &str) -> &'a str {
        self.param(name).as_str().unwrap_or_default()
    }

    pub fn number(&self, name: &str) -> usize {
        self.param(name).as_u64().unwrap() as usize
    }

    /// A list of numbers, or ones if the case has none.
    pub fn axes(&self, name: &str) -> Vec<usize> {
        serde_json::from_value(self.param(name).clone()).unwrap_or_else(|_| vec![1; self.manager.dimension()])
    }

    pub fn input(&self, name: &str) -> &Tensor {
        &self.inputs[name]
    }

    pub fn stored(&self, name: &str) -> &Tensor {
        &self.stored[name]
    }

    /// The parameters, for a layer.
    pub fn builder(&self) -> VarBuilder<'static> {
        VarBuilder::from_tensors(self.inputs.clone(), DType::F32, self.device)
    }

    /// `name.feats` on `name.coords`, at the input's tensor stride.
    pub fn sparse(&self, name: &str) -> Result<SparseTensor> {
        self.sparse_with(name, &MapConfig::default().tensor_stride(self.axes("in_tensor_stride")), Reduction::First)
    }

    pub fn sparse_with(&self, name: &str, config: &MapConfig, duplicates: Reduction) -> Result<SparseTensor> {
        let features = self.input(&format!("{name}.feats")).clone();
        SparseTensor::insert(features, self.input(&format!("{name}.coords")), &self.manager, config, duplicates)
    }

    pub fn put(&mut self, name: &str, result: Tensor) {
        self.results.insert(name.into(), result);
    }

    /// Records a network's statistics as they are now, and its variables.
    pub fn put_parameters(&mut self, parameters: &Parameters) -> Result<()> {
        parameters.weights()?.iter().for_each(|(name, tensor)| self.put(&format!("after.{name}"), tensor.clone()));
        self.inputs
            .extend(parameters.named_trainable().into_iter().map(|(name, variable)| (name, variable.into_inner())));
        Ok(())
    }

    /// Records a tensor in sorted order, with its coordinates as they are or divided by the tensor stride.
    pub fn put_sparse(&mut self, x: &SparseTensor, divided: bool) -> Result<()> {
        let (mut rows, order) = sorted(&x.coordinates()?)?;
        for row in rows.iter_mut().filter(|_| divided) {
            row[1..].iter_mut().zip(x.tensor_stride()).for_each(|(value, &step)| *value /= step as i32);
        }
        let features = if order.is_empty() {
            x.features().clone()
        } else {
            x.features().index_select(&Tensor::new(order, self.device)?, 0)?
        };
        let list = |values: &[usize]| Tensor::from_iter(values.iter().map(|&value| value as i64), &Device::Cpu);
        self.put("out.coords", Tensor::from_vec(rows.concat(), (rows.len(), 1 + x.dimension()), &Device::Cpu)?);
        self.put("out.feats", features);
        self.put("out.tensor_stride", list(x.tensor_stride())?);
        self.put("out.spatial_shape", list(&x.key().spatial_shape().unwrap_or_default())?);
        Ok(())
    }

    /// Compares every output, and the gradients of the loss or of the output weighted by the upstream gradient.
    pub fn verify(&self, tolerance: f64) -> Result<()> {
        for name in names(self.description, "outputs") {
            let after = || self.inputs.get(name.strip_prefix("after.")?);
            self.compare(name, self.results.get(name).or_else(after), tolerance)?;
        }
        if names(self.description, "gradients").next().is_none() {
            return Ok(());
        }
        let objective = match self.description["upstream"].as_str().filter(|_| !self.results.contains_key("loss")) {
            Some(upstream) => {
                (&self.results[&upstream["grad.".len()..]] * self.stored[upstream].to_device(self.device)?)?
            }
            None => self.results["loss"].clone(),
        };
        let gradients = total(&objective)?.backward()?;
        names(self.description, "gradients")
            .try_for_each(|name| self.compare(name, gradients.get(self.input(&name["grad.".len()..])), tolerance))
    }

    fn compare(&self, name: &str, got: Option<&Tensor>, tolerance: f64) -> Result<()> {
        let (want, Some(got)) = (&self.stored[name], got) else { bail!("{name} was not computed") };
        if got.dims() != want.dims() {
            bail!("{name} has the shape {:?}, not {:?}", got.dims(), want.dims())
        }
        let mut sides = [values(got)?, values(want)?];
        // A gradient that is zero in exact arithmetic is measured against all the others.
        if names(self.description, "zero_gradients").any(|zero| zero == name) {
            for other in names(self.description, "gradients") {
                let others = values(&self.stored[other])?;
                sides.iter_mut().for_each(|side| side.extend(&others));
            }
        }
        let error = relative_error(&sides[0], &sides[1]);
        if error > if want.dtype().is_int() { 0.0 } else { tolerance } {
            bail!("{name} is off by {error:e}")
        }
        Ok(())
    }
}

fn names<'a>(description: &'a Value, list: &str) -> impl Iterator<Item = &'a str> {
    description[list].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Coordinates in ascending order, and the row that each came from.
pub fn sorted(coordinates: &Tensor) -> Result<(Vec<Vec<i32>>, Vec<u32>)> {
    let mut rows: Vec<_> = coordinates.to_device(&Device::Cpu)?.to_vec2::<i32>()?.into_iter().zip(0..).collect();
    rows.sort();
    Ok(rows.into_iter().unzip())
}
