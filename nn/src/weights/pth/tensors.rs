//! From the calls with which PyTorch would rebuild its tensors to the tensors.

use std::collections::HashMap;

use candle_core::{DType, Device, Error, Result, Shape, Tensor, bail};

use super::Allowance;
use super::container::{Container, Reference, element};
use super::pickle::{Id, Object, Pickle};

/// The most axes of a tensor, as in PyTorch's own kernels.
const MAX_RANK: usize = 64;
/// How many times a tensor may be wrapped, as a parameter or as a subclass.
const MAX_WRAPPERS: usize = 4;

/// Whether an object is a tensor of any kind, so that one which cannot be read is an error rather than left out.
pub(super) fn is_tensor(pickle: &Pickle, id: Id) -> bool {
    matches!(pickle.call(id), Some((("torch._utils" | "torch._tensor" | "torch.tensor", name), _)) if name.starts_with("_rebuild_"))
}

pub(super) struct Tensors<'a> {
    pickle: &'a Pickle<'a>,
    container: Container<'a>,
    /// Tensors can share a storage.
    storages: HashMap<(&'a str, DType), Tensor>,
    allowance: Allowance,
}

impl<'a> Tensors<'a> {
    pub(super) fn new(pickle: &'a Pickle<'a>, container: Container<'a>, allowance: Allowance) -> Self {
        Self { pickle, container, storages: HashMap::new(), allowance }
    }

    pub(super) fn load(&mut self, id: Id) -> Result<Tensor> {
        let pickle = self.pickle;
        let &[storage, offset, shape, strides, ref rest @ ..] = dense_arguments(pickle, id)? else {
            return Err(incomplete());
        };
        // After `requires_grad` and the hooks, a dict of flags marks a view that is negated or conjugated.
        if rest.get(2).is_some_and(|&flags| pickle.items(flags).next().is_some()) {
            bail!("it is a negated view; save `tensor.resolve_neg()`")
        }
        let counts = |id| {
            let counts = pickle.sequence(id).filter(|counts| counts.len() <= MAX_RANK)?;
            counts.iter().map(|&count| pickle.count(count)).collect::<Option<Vec<_>>>()
        };
        match (pickle.count(offset), counts(shape), counts(strides)) {
            (Some(offset), Some(shape), Some(strides)) if shape.len() == strides.len() => {
                let storage = self.storage(storage)?;
                self.view(&storage, offset, &shape, &strides)
            }
            _ => Err(incomplete()),
        }
    }

    fn storage(&mut self, id: Id) -> Result<Tensor> {
        let Object::Persistent(reference) = self.pickle[id] else { bail!("it names no storage") };
        let Some(Reference { class, key, start }) = Reference::parse(self.pickle, reference) else {
            bail!("it names no storage")
        };
        let Some((width, Some(dtype))) = element(class) else { bail!("candle has no type for a {class}") };
        if !self.storages.contains_key(&(key, dtype)) {
            let bytes = self.container.storage(key)?;
            self.allowance.spend(bytes.len())?;
            let len = bytes.len() / width;
            let storage = Tensor::from_raw_buffer(&bytes[..len * width], dtype, &[len], &Device::Cpu)?;
            self.storages.insert((key, dtype), storage);
        }
        let whole = &self.storages[&(key, dtype)];
        whole.narrow(0, start, whole.elem_count().saturating_sub(start))
    }

    fn view(&mut self, storage: &Tensor, offset: usize, shape: &[usize], strides: &[usize]) -> Result<Tensor> {
        let axes = || shape.iter().zip(strides);
        // Even an empty tensor's strides must not overflow.
        let len = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size.max(1)));
        let last = axes()
            .fold(offset, |last, (size, &stride)| last.saturating_add(size.saturating_sub(1).saturating_mul(stride)));
        match len {
            Some(_) if shape.contains(&0) => Tensor::zeros(shape, storage.dtype(), &Device::Cpu),
            Some(len) if last < storage.elem_count() && Shape::from(shape).is_contiguous(strides) => {
                storage.narrow(0, offset, len)?.reshape(shape)
            }
            Some(len) if last < storage.elem_count() => {
                self.allowance.spend(len.saturating_mul(storage.dtype().size_in_bytes()))?;
                let along = |starts: Vec<i64>, (&size, &stride): (&usize, &usize)| {
                    starts.iter().flat_map(|start| (0..size).map(move |at| start + (at * stride) as i64)).collect()
                };
                let places = axes().filter(|&(&size, _)| size > 1).fold(vec![offset as i64], along);
                storage.index_select(&Tensor::from_vec(places, len, &Device::Cpu)?, 0)?.reshape(shape)
            }
            _ => bail!("the shape {shape:?} does not fit its storage of {} elements", storage.elem_count()),
        }
    }
}

/// The storage, offset, shape, strides and further arguments of a dense tensor, however it is wrapped.
fn dense_arguments<'a>(pickle: &'a Pickle, id: Id) -> Result<&'a [Id]> {
    let mut call = pickle.call(id);
    for _ in 0..=MAX_WRAPPERS {
        call = match call.map(|((_, name), arguments)| (name, arguments)) {
            Some(("_rebuild_tensor" | "_rebuild_tensor_v2", arguments)) => return Ok(arguments),
            Some(("_rebuild_parameter" | "_rebuild_parameter_with_state", &[tensor, ..])) => pickle.call(tensor),
            Some(("_rebuild_from_type" | "_rebuild_from_type_v2", &[function, _class, arguments, ..])) => {
                pickle.global(function).zip(pickle.sequence(arguments))
            }
            Some((name, _)) => {
                bail!("it is not a dense tensor of a type that candle has: PyTorch reads it with {name}")
            }
            None => break,
        };
    }
    Err(incomplete())
}

fn incomplete() -> Error {
    Error::msg("its description is incomplete")
}
