//! PyTorch checkpoints: one pickle, and the storages that it names.
//!
//! candle's reader is not used, because it refuses most objects and strided tensors, and trusts the sizes in the file.

mod container;
mod pickle;
mod state_dict;
mod tensors;

use candle_core::{Result, bail};

use self::container::Container;
pub(super) use self::container::is_checkpoint;
use self::tensors::Tensors;
use super::Weights;

pub(super) fn read(bytes: &[u8], key: Option<&str>) -> Result<Weights> {
    let mut unzipped = Vec::new();
    let (pickle, container) = Container::open(bytes, &mut unzipped)?;
    let state_dict = state_dict::find(&pickle, key)?;
    let mut tensors = Tensors::new(&pickle, container, Allowance::for_bytes(bytes.len()));
    let load = |(name, value): (&str, _)| match tensors.load(value) {
        Ok(tensor) => Ok((name.to_owned(), tensor)),
        Err(error) => bail!("the tensor {name} cannot be read: {error}"),
    };
    state_dict::tensors(&pickle, state_dict).map(load).collect()
}

/// Bounds work by the size of its input. A pickle can name one object many times, so a small one can ask for a lot.
struct Allowance(usize);

impl Allowance {
    fn for_bytes(len: usize) -> Self {
        Self(len.saturating_mul(16).saturating_add(16 << 20))
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        let Some(left) = self.0.checked_sub(bytes) else {
            bail!("the checkpoint unfolds to far more than its own size")
        };
        self.0 = left;
        Ok(())
    }
}
