//! The two layouts of a checkpoint: a zip file since PyTorch 1.6, and before that pickles and storages in a row.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{Cursor, Read};

use candle_core::{DType, Error, Result, bail};
use zip::ZipArchive;

use super::pickle::{Id, Pickle};

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// The integer that the first pickle of the older layout holds, with its opcode and length.
const ROW_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// PyTorch's keys are numbers.
const MAX_KEY_LEN: usize = 64;

/// Whether a file starts like a checkpoint.
pub(in crate::weights) fn is_checkpoint(bytes: &[u8]) -> bool {
    match bytes {
        // From protocol 4 on, a frame's length comes first.
        [0x80, _, 0x95, _, _, _, _, _, _, _, _, rest @ ..] | [0x80, _, rest @ ..] => rest.starts_with(ROW_MAGIC),
        _ => bytes.starts_with(ZIP_MAGIC),
    }
}

/// Where the storages are.
pub(super) enum Container<'a> {
    Zip(Archive<'a>),
    Row(HashMap<String, &'a [u8]>),
}

impl<'a> Container<'a> {
    /// The saved object and its storages. The pickle of a zip file is unpacked into `buffer`.
    pub(super) fn open(mut bytes: &'a [u8], buffer: &'a mut Vec<u8>) -> Result<(Pickle<'a>, Self)> {
        if bytes.starts_with(ZIP_MAGIC) {
            let mut archive = Archive::open(bytes)?;
            *buffer = archive.entry("data.pkl")?;
            return Ok((Pickle::read(&mut &buffer[..])?, Self::Zip(archive)));
        }
        // The magic number, the version, and facts about the machine that the layout does not depend on.
        (0..3).try_for_each(|_| Pickle::read(&mut bytes).map(drop))?;
        let (pickle, keys) = (Pickle::read(&mut bytes)?, Pickle::read(&mut bytes)?);
        let storages = split_storages(&pickle, &keys, bytes)?;
        Ok((pickle, Self::Row(storages)))
    }

    pub(super) fn storage(&mut self, key: &str) -> Result<Cow<'a, [u8]>> {
        match self {
            Self::Zip(archive) => archive.entry(&format!("data/{key}")).map(Cow::Owned),
            Self::Row(storages) => match storages.get(key) {
                Some(bytes) => Ok(Cow::Borrowed(bytes)),
                None => bail!("the checkpoint lacks its storage {key}"),
            },
        }
    }
}

/// Each storage is a count of elements and then those, so only its class tells where the next one starts.
fn split_storages<'a>(pickle: &Pickle, keys: &Pickle, mut bytes: &'a [u8]) -> Result<HashMap<String, &'a [u8]>> {
    let references = pickle.references().filter_map(|id| Reference::parse(pickle, id));
    let classes: HashMap<_, _> = references.map(|reference| (reference.key, reference.class)).collect();
    let damaged = || Error::msg("the checkpoint's storages are damaged or cut off");
    let mut storages = HashMap::new();
    for &key in keys.sequence(keys.root).ok_or_else(damaged)? {
        let (&key, class) = keys.text(key).and_then(|key| classes.get_key_value(key)).ok_or_else(damaged)?;
        let Some((width, _)) = element(class) else {
            bail!("the checkpoint has a storage of the unknown class {class}")
        };
        let (count, rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
        let len = usize::try_from(u64::from_le_bytes(*count)).ok().and_then(|count| count.checked_mul(width));
        let (storage, rest) = len.and_then(|len| rest.split_at_checked(len)).ok_or_else(damaged)?;
        storages.insert(key.to_owned(), storage);
        bytes = rest;
    }
    Ok(storages)
}

/// How a pickle names a storage.
pub(super) struct Reference<'a> {
    pub(super) class: &'a str,
    pub(super) key: &'a str,
    /// The element at which it starts. Before PyTorch 0.4.1 a storage could be a view of another.
    pub(super) start: usize,
}

impl<'a> Reference<'a> {
    pub(super) fn parse(pickle: &'a Pickle, id: Id) -> Option<Self> {
        let &[_kind, class, key, _device, _len, ref view @ ..] = pickle.sequence(id)? else { return None };
        let start = match view.first().and_then(|&view| pickle.sequence(view)) {
            Some(view) => pickle.count(*view.get(1)?)?,
            None => 0,
        };
        let key = pickle.text(key).filter(|key| key.len() <= MAX_KEY_LEN)?;
        Some(Self { class: pickle.global(class)?.1, key, start })
    }
}

/// The bytes of an element of a class of storage, and its type if candle has one.
pub(super) fn element(class: &str) -> Option<(usize, Option<DType>)> {
    let typed = |dtype: DType| (dtype.size_in_bytes(), Some(dtype));
    Some(match class.strip_suffix("Storage")? {
        "Float" => typed(DType::F32),
        "Double" => typed(DType::F64),
        "Half" => typed(DType::F16),
        "BFloat16" => typed(DType::BF16),
        "Long" => typed(DType::I64),
        "Int" => typed(DType::I32),
        "Short" => typed(DType::I16),
        "Byte" | "Bool" => typed(DType::U8),
        "Char" | "Untyped" | "QInt8" | "QUInt8" | "QUInt4x2" | "QUInt2x4" => (1, None),
        "QInt32" => (4, None),
        "ComplexFloat" => (8, None),
        "ComplexDouble" => (16, None),
        _ => return None,
    })
}

pub(super) struct Archive<'a> {
    zip: ZipArchive<Cursor<&'a [u8]>>,
    folder: String,
    /// PyTorch does not compress, so no entry is longer than this, the whole file.
    len: u64,
}

impl<'a> Archive<'a> {
    fn open(bytes: &'a [u8]) -> Result<Self> {
        let zip = ZipArchive::new(Cursor::new(bytes))
            .map_err(|error| Error::msg(format!("the checkpoint is damaged or cut off ({error})")))?;
        let folder = zip.file_names().flatten().find_map(|name| name.strip_suffix("data.pkl").map(str::to_owned));
        let Some(folder) = folder else { bail!("this zip file is not a PyTorch checkpoint: it has no data.pkl") };
        let mut archive = Self { zip, folder, len: bytes.len() as u64 };
        if archive.entry("byteorder").is_ok_and(|order| order == b"big") {
            bail!("the checkpoint is big-endian; load it in PyTorch on this machine and save it again")
        }
        Ok(archive)
    }

    /// Reading to the end checks the entry's CRC, so damage stops here.
    fn entry(&mut self, name: &str) -> Result<Vec<u8>> {
        let (mut bytes, len) = (Vec::new(), self.len);
        let file = self.zip.by_name(&format!("{}{name}", self.folder));
        match file.map_err(Into::into).and_then(|file| file.take(len).read_to_end(&mut bytes)) {
            Ok(read) if (read as u64) < len => Ok(bytes),
            Ok(_) => bail!("the checkpoint's {name} unpacks to more than the whole file"),
            Err(error) => bail!("the checkpoint's {name} is damaged ({error})"),
        }
    }
}
