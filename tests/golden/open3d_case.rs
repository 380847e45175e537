//! One of Open3D's cases: its tensors and attributes, and the comparison of results with it.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Device, Result, Tensor, Var, bail};
use candle_minkowski::points::{NeighborList, Points};
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;

use crate::common::values;

pub struct Case<'a> {
    description: &'a Value,
    pub device: &'a Device,
    /// On the device. The inputs that have a gradient are variables.
    stored: HashMap<String, Tensor>,
    /// candle has no `i8`, so such a tensor is stored as `i16`, and is here as well.
    pub signed_bytes: HashMap<String, Vec<i8>>,
    results: HashMap<String, Tensor>,
}

impl<'a> Case<'a> {
    pub fn open(description: &'a Value, folder: &Path, device: &'a Device) -> Result<Self> {
        let bytes = std::fs::read(folder.join(description["file"].as_str().unwrap()))?;
        let (mut stored, mut signed_bytes) = (HashMap::new(), HashMap::new());
        for (name, view) in SafeTensors::deserialize(&bytes)?.tensors() {
            let tensor = if view.dtype() == Dtype::I8 {
                signed_bytes.insert(name.clone(), view.data().iter().map(|&byte| byte as i8).collect::<Vec<_>>());
                widened(&signed_bytes[&name], view.shape())?
            } else {
                Tensor::from_raw_buffer(view.data(), view.dtype().try_into()?, view.shape(), &Device::Cpu)?
            };
            let (tensor, gradient) = (tensor.to_device(device)?, name.replacen("in.", "grad.", 1));
            let tracked = name != gradient && names(description, "grads").any(|name| name == gradient);
            stored.insert(name, if tracked { Var::from_tensor(&tensor)?.into_inner() } else { tensor });
        }
        Ok(Self { description, device, stored, signed_bytes, results: HashMap::new() })
    }

    pub fn attribute(&self, name: &str) -> &'a Value {
        &self.description["attrs"][name]
    }

    pub fn flag(&self, name: &str) -> bool {
        self.attribute(name) == true
    }

    pub fn number(&self, name: &str) -> f64 {
        self.attribute(name).as_f64().unwrap_or_else(|| panic!("no number {name}"))
    }

    /// What the text of an attribute stands for.
    pub fn choice<T: Clone>(&self, name: &str, choices: &[(&str, T)]) -> Option<T> {
        let text = self.attribute(name).as_str()?;
        Some(
            choices.iter().find(|choice| choice.0 == text).unwrap_or_else(|| panic!("unknown {name} {text}")).1.clone(),
        )
    }

    pub fn optional(&self, name: &str) -> Option<&Tensor> {
        self.stored.get(&format!("in.{name}"))
    }

    pub fn input(&self, name: &str) -> &Tensor {
        self.optional(name).unwrap_or_else(|| panic!("no input {name}"))
    }

    pub fn splits(&self, name: &str) -> Result<Vec<usize>> {
        Ok(values(self.input(name))?.into_iter().map(|split| split as usize).collect())
    }

    /// The positions `name`, in the items of `<name>_row_splits` if the case has those.
    pub fn points(&self, name: &str) -> Result<Points> {
        match format!("{name}_row_splits") {
            splits if self.optional(&splits).is_some() => Points::batched(self.input(name), &self.splits(&splits)?),
            _ => Points::new(self.input(name)),
        }
    }

    /// The list of `<prefix>_index` and `<prefix>_row_splits`.
    pub fn list(&self, prefix: &str, points: usize) -> Result<NeighborList> {
        NeighborList::new(self.input(&format!("{prefix}_index")), self.input(&format!("{prefix}_row_splits")), points)
    }

    pub fn put(&mut self, name: &str, result: Tensor) {
        self.results.insert(format!("out.{name}"), result);
    }

    pub fn put_list(&mut self, [index, splits]: [&str; 2], list: &NeighborList, index_dtype: DType) -> Result<()> {
        let tensors = list.to_tensors(index_dtype)?;
        self.put(index, tensors.0);
        self.put(splits, tensors.1);
        Ok(())
    }

    /// Compares every output and every gradient.
    pub fn verify(&self) -> Result<()> {
        names(self.description, "outputs")
            .try_for_each(|name| compare(name, self.results.get(name), &self.stored[name]))?;
        let Some(upstream) = names(self.description, "grad_outputs").next() else { return Ok(()) };
        let weighted = (&self.results[&upstream["g".len()..]] * &self.stored[upstream])?.flatten_all()?;
        // candle cannot start a backward pass from an empty tensor on a GPU.
        let gradients = weighted.pad_with_zeros(0, 0, 1)?.backward()?;
        let gradient = |name: &str| gradients.get(self.input(&name["grad.".len()..]));
        names(self.description, "grads").try_for_each(|name| compare(name, gradient(name), &self.stored[name]))
    }
}

pub fn widened(bytes: &[i8], shape: &[usize]) -> Result<Tensor> {
    Tensor::from_vec(bytes.iter().map(|&byte| i16::from(byte)).collect(), shape, &Device::Cpu)
}

pub fn compare(name: &str, got: Option<&Tensor>, want: &Tensor) -> Result<()> {
    let Some(got) = got else { bail!("{name} was not computed") };
    if (got.dtype(), got.dims()) != (want.dtype(), want.dims()) {
        bail!("{name} is {:?} {:?}, not {:?} {:?}", got.dtype(), got.dims(), want.dtype(), want.dims())
    }
    if want.dtype().is_int() {
        let exact =
            |tensor: &Tensor| tensor.to_device(&Device::Cpu)?.to_dtype(DType::I64)?.flatten_all()?.to_vec1::<i64>();
        return if exact(got)? == exact(want)? { Ok(()) } else { bail!("{name} differs") };
    }
    let precision = if want.dtype() == DType::F64 { 1e-12 } else { 1e-5 };
    let (got, want) = (values(got)?, values(want)?);
    let tolerance = precision * want.iter().fold(1.0, |largest, value| value.abs().max(largest));
    match got.iter().zip(&want).position(|(got, want)| got.is_nan() || (got - want).abs() > tolerance) {
        Some(at) => bail!("{name}[{at}] is {}, not {}", got[at], want[at]),
        None => Ok(()),
    }
}

fn names<'a>(description: &'a Value, list: &str) -> impl Iterator<Item = &'a str> {
    description[list].as_array().into_iter().flatten().filter_map(Value::as_str)
}
