//! PyTorch checkpoints: a zip of one pickle and the storages that it names.
//!
//! candle parses the pickle. Its tensor reader is not used, because it skips what it does not know, refuses strided
//! tensors and trusts the sizes in the file.

use std::io::{Cursor, Read};

use candle_core::pickle::{Object, Stack};
use candle_core::{DType, Device, Error, Result, Tensor, bail};
use zip::ZipArchive;

use super::{Weights, some_of};

type Entries = [(Object, Object)];

/// How deep a state dict is looked for.
const MAX_DEPTH: usize = 3;

pub(super) fn read(bytes: &[u8], key: Option<&str>) -> Result<Weights> {
    let mut archive = Archive::open(bytes)?;
    let mut stack = Stack::empty();
    stack.read_loop(&mut &archive.entry("data.pkl")?[..])?;
    let root = stack.finalize()?;
    let mut found = Vec::new();
    state_dicts(&root, String::new(), 0, &mut found);
    let keys = || some_of(found.iter().map(|(path, _)| if path.is_empty() { "the top level" } else { path }));
    let entries = match (key, &found[..]) {
        (_, []) => bail!("the checkpoint holds no state dict; save `model.state_dict()` rather than the model"),
        (None, [(_, only)]) => only,
        (None, _) => bail!("the checkpoint holds several state dicts ({}); name one", keys()),
        (Some(key), _) => match found.iter().find(|(path, _)| path == key) {
            Some((_, entries)) => entries,
            None => bail!("the checkpoint has no state dict under {key:?}, only under {}", keys()),
        },
    };
    let load = |(name, value): (&str, &Object)| match archive.tensor(value) {
        Ok(tensor) => Ok((name.to_owned(), tensor)),
        Err(error) => bail!("the tensor {name} cannot be read: {error}"),
    };
    named(entries).map(load).collect()
}

/// The entries that have a name, apart from the versions that PyTorch keeps beside the tensors.
fn named(entries: &Entries) -> impl Iterator<Item = (&str, &Object)> {
    entries.iter().filter_map(|(key, value)| match key {
        Object::Unicode(name) if name != "_metadata" => Some((name.as_str(), value)),
        _ => None,
    })
}

/// Collects the dicts that hold nothing but named tensors. An optimizer's state has numbers for names.
fn state_dicts<'a>(object: &'a Object, path: String, depth: usize, found: &mut Vec<(String, &'a Entries)>) {
    let Object::Dict(entries) = object else { return };
    if named(entries).next().is_some() && named(entries).all(|(_, value)| tensor_arguments(value).is_some()) {
        found.push((path, entries));
    } else if depth < MAX_DEPTH {
        for (name, value) in named(entries) {
            state_dicts(value, if path.is_empty() { name.into() } else { format!("{path}.{name}") }, depth + 1, found);
        }
    }
}

/// The arguments of `_rebuild_tensor_v2`, also where it is wrapped as a parameter.
fn tensor_arguments(object: &Object) -> Option<&[Object]> {
    let Object::Reduce { callable, args } = object else { return None };
    match (&**callable, &**args) {
        (Object::Class { class_name, .. }, Object::Tuple(args)) if class_name == "_rebuild_tensor_v2" => Some(args),
        (Object::Class { class_name, .. }, Object::Tuple(args)) if class_name == "_rebuild_parameter" => {
            tensor_arguments(args.first()?)
        }
        _ => None,
    }
}

fn count(object: &Object) -> Result<usize> {
    match *object {
        Object::Int(value) => Ok(usize::try_from(value)?),
        Object::Long(value) => Ok(usize::try_from(value)?),
        _ => bail!("a size is not a number"),
    }
}

struct Archive<'a> {
    zip: ZipArchive<Cursor<&'a [u8]>>,
    folder: String,
    /// The storage that was read last, which the next tensors often share.
    storage: Option<(String, Tensor)>,
}

impl<'a> Archive<'a> {
    fn open(bytes: &'a [u8]) -> Result<Self> {
        let zip = ZipArchive::new(Cursor::new(bytes))
            .map_err(|error| Error::msg(format!("the checkpoint is damaged or cut off ({error})")))?;
        let folder = zip.file_names().flatten().find_map(|name| name.strip_suffix("data.pkl").map(str::to_owned));
        let Some(folder) = folder else { bail!("this zip file is not a PyTorch checkpoint: it has no data.pkl") };
        Ok(Self { zip, folder, storage: None })
    }

    /// Reading to the end checks the entry's CRC, so damage stops here.
    fn entry(&mut self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = self
            .zip
            .by_name(&format!("{}{name}", self.folder))
            .map_err(Into::into)
            .and_then(|mut file| file.read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(|error| Error::msg(format!("the checkpoint's {name} is damaged ({error})")))
    }

    fn storage(&mut self, reference: &Object) -> Result<Tensor> {
        let Object::PersistentLoad(reference) = reference else { bail!("it names no storage") };
        let Object::Tuple(fields) = &**reference else { bail!("it names no storage") };
        let [_, Object::Class { class_name, .. }, Object::Unicode(key), ..] = &fields[..] else {
            bail!("it names no storage")
        };
        let dtype = match class_name.as_str() {
            "FloatStorage" => DType::F32,
            "DoubleStorage" => DType::F64,
            "HalfStorage" => DType::F16,
            "BFloat16Storage" => DType::BF16,
            "LongStorage" => DType::I64,
            "IntStorage" => DType::I32,
            "ShortStorage" => DType::I16,
            "ByteStorage" | "BoolStorage" => DType::U8,
            other => bail!("candle has no type for a {other}"),
        };
        if let Some((_, storage)) =
            self.storage.as_ref().filter(|(last, storage)| last == key && storage.dtype() == dtype)
        {
            return Ok(storage.clone());
        }
        let bytes = self.entry(&format!("data/{key}"))?;
        let len = bytes.len() / dtype.size_in_bytes();
        let storage = Tensor::from_raw_buffer(&bytes[..len * dtype.size_in_bytes()], dtype, &[len], &Device::Cpu)?;
        Ok(self.storage.insert((key.clone(), storage)).1.clone())
    }

    fn tensor(&mut self, object: &Object) -> Result<Tensor> {
        let Some([storage, offset, Object::Tuple(shape), Object::Tuple(strides), ..]) = tensor_arguments(object) else {
            bail!("its description is incomplete")
        };
        let (storage, offset) = (self.storage(storage)?, count(offset)?);
        let (shape, strides) = (
            shape.iter().map(count).collect::<Result<Vec<_>>>()?,
            strides.iter().map(count).collect::<Result<Vec<_>>>()?,
        );
        let axes = || shape.iter().zip(&strides);
        let len = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size));
        let last = axes()
            .fold(offset, |last, (size, &stride)| last.saturating_add(size.saturating_sub(1).saturating_mul(stride)));
        match len {
            Some(0) => Tensor::zeros(shape, storage.dtype(), &Device::Cpu),
            Some(len) if shape.len() == strides.len() && len.max(last.saturating_add(1)) <= storage.elem_count() => {
                if candle_core::Shape::from(&shape[..]).is_contiguous(&strides) {
                    return storage.narrow(0, offset, len)?.reshape(shape);
                }
                let along = |starts: Vec<i64>, (&size, &stride): (&usize, &usize)| {
                    starts.iter().flat_map(|start| (0..size).map(move |at| start + (at * stride) as i64)).collect()
                };
                storage
                    .index_select(&Tensor::new(axes().fold(vec![offset as i64], along), &Device::Cpu)?, 0)?
                    .reshape(shape)
            }
            _ => bail!("the shape {shape:?} does not fit its storage of {} elements", storage.elem_count()),
        }
    }
}
