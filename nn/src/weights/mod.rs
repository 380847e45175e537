//! Named tensors, to and from files.

mod pth;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use candle_core::{DType, Device, Error, Result, Shape, Tensor, bail};
use candle_minkowski_kernels::rows;
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use parking_lot::Mutex;

use crate::names::some_of;
use crate::role::Role;

/// A state dict: tensors by name, from a file or from [`Parameters::weights`](crate::Parameters::weights).
///
/// ```
/// # use candle_core::{DType, Device};
/// # use candle_minkowski_nn::{Linear, Parameters, Weights};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("head.safetensors");
/// let parameters = Parameters::new(0);
/// Linear::new(3, 8, true, parameters.builder(DType::F32, &Device::Cpu))?;
/// parameters.weights()?.write(&path)?;
///
/// let weights = Weights::read(&path)?;
/// let layer = weights.build(DType::F32, &Device::Cpu, |vb| Linear::new(3, 8, true, vb))?;
/// let wrong = weights.build(DType::F32, &Device::Cpu, |vb| Linear::new(3, 8, false, vb));
/// assert!(wrong.unwrap_err().to_string().contains("linear.bias"));
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Weights(BTreeMap<String, Tensor>);

impl Weights {
    /// Reads a safetensors file, or a `.pth` in PyTorch's format from before or since 1.6. Runs no code.
    ///
    /// The state dict may sit under a key, if it is the only one there, and other objects are passed over. A `module.`
    /// before every name is dropped.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_file(path.as_ref(), None)
    }

    /// Like [`read`](Self::read), for the state dict under `key`; dots lead into nested ones.
    pub fn read_key(path: impl AsRef<Path>, key: &str) -> Result<Self> {
        Self::read_file(path.as_ref(), Some(key))
    }

    fn read_file(path: &Path, key: Option<&str>) -> Result<Self> {
        let read = || {
            let bytes = std::fs::read(path)?;
            let weights = match key {
                _ if pth::is_checkpoint(&bytes) => pth::read(&bytes, key)?,
                None => Self::from_safetensors(&bytes)?,
                Some(key) => Self::from_safetensors(&bytes)?.under(key)?,
            };
            let wrapped = !weights.0.is_empty() && weights.names().all(|name| name.starts_with("module."));
            if wrapped { weights.under("module") } else { Ok(weights) }
        };
        read().map_err(|error| Error::msg(format!("{}: {error}", path.display())))
    }

    fn from_safetensors(bytes: &[u8]) -> Result<Self> {
        match candle_core::safetensors::load_buffer(bytes, &Device::Cpu) {
            Ok(tensors) => Ok(tensors.into_iter().collect()),
            Err(error) => bail!("this is neither a PyTorch checkpoint nor a whole safetensors file ({error})"),
        }
    }

    /// Writes a safetensors file, all or nothing. `safetensors.torch.load_file` reads it as a state dict.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let write = || {
            let on_host = |(name, tensor)| Ok((name, rows::transfer(tensor, &Device::Cpu)?));
            let tensors = self.0.iter().map(on_host).collect::<Result<Vec<_>>>()?;
            crate::atomic::write(path, |file| Ok(file.write_all(&safetensors::serialize(tensors, None)?)?))
        };
        write().map_err(|error: Error| Error::msg(format!("{}: {error}", path.display())))
    }

    /// Builds a model for inference from exactly these tensors, converted to `dtype` and moved to `device`.
    ///
    /// Its weights are constants: copies that nothing changes, and that are packed only once.
    /// A missing, extra or misshapen tensor is an error that names it. To train on, use
    /// [`Parameters::load`](crate::Parameters::load).
    pub fn build<M>(&self, dtype: DType, device: &Device, model: impl FnOnce(VarBuilder) -> Result<M>) -> Result<M> {
        let used = Mutex::default();
        let model =
            model(VarBuilder::from_backend(Box::new(Strict { weights: self, used: &used }), dtype, device.clone()))?;
        self.check_none_beyond(&used.into_inner().iter().map(String::as_str).collect())?;
        Ok(model)
    }

    /// The tensors whose names start with `prefix` and a dot, without that.
    pub fn under(&self, prefix: &str) -> Result<Self> {
        let shortened = |(name, tensor): (&str, &Tensor)| {
            Some((name.strip_prefix(prefix)?.strip_prefix('.')?.to_owned(), tensor.clone()))
        };
        let found: Self = self.iter().filter_map(shortened).collect();
        if found.0.is_empty() {
            bail!("no tensor is under {prefix:?}; there are {}", some_of(self.names()))
        }
        Ok(found)
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        self.0.get(name).ok_or_else(|| Error::msg(format!("the weights lack the tensor {name}")))
    }

    /// Adds or replaces a tensor.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.0.insert(name.into(), tensor);
    }

    /// Keeps the tensors whose names pass, such as all but a part that the model does not have.
    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|name, _| keep(name));
    }

    /// The names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The names and tensors, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.names().zip(self.0.values())
    }

    /// Requires exactly these names and shapes.
    pub(crate) fn check_against<'a>(&self, wanted: impl Iterator<Item = (&'a str, &'a Shape)>) -> Result<()> {
        let names = wanted.map(|(name, shape)| self.check_shape(name, shape).map(|()| name));
        self.check_none_beyond(&names.collect::<Result<_>>()?)
    }

    /// A tensor that nothing else shares.
    pub(crate) fn copy_of(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        let stored = self.get(name)?;
        let converted = rows::transfer(&rows::cast(stored, dtype)?, device)?;
        if stored.dtype() == dtype && stored.device().same_device(device) {
            rows::copy(&converted)
        } else {
            Ok(converted)
        }
    }

    fn check_shape(&self, name: &str, shape: &Shape) -> Result<()> {
        let stored = self.get(name)?.shape();
        if stored != shape {
            bail!("the tensor {name} has the shape {stored:?}, but the model needs {shape:?}")
        }
        Ok(())
    }

    fn check_none_beyond(&self, used: &BTreeSet<&str>) -> Result<()> {
        let mut extra = self.names().filter(|name| !used.contains(name)).peekable();
        if extra.peek().is_some() {
            bail!("the weights have tensors that the model does not use: {}", some_of(extra))
        }
        Ok(())
    }
}

impl FromIterator<(String, Tensor)> for Weights {
    fn from_iter<I: IntoIterator<Item = (String, Tensor)>>(tensors: I) -> Self {
        Self(tensors.into_iter().collect())
    }
}

struct Strict<'a> {
    weights: &'a Weights,
    used: &'a Mutex<BTreeSet<String>>,
}

impl SimpleBackend for Strict<'_> {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, device: &Device) -> Result<Tensor> {
        self.weights.check_shape(name, &shape)?;
        self.get_unchecked(name, dtype, device)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        Role::Constant.answer(name).unwrap_or_else(|| {
            self.used.lock().insert(name.into());
            self.weights.copy_of(name, dtype, device)
        })
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.weights.0.contains_key(name)
    }
}
