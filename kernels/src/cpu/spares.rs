//! Large blocks that one kernel has done with, for the next.
//!
//! The default allocator hands them back to the system, which clears each page before it comes again. No block is kept
//! past the end of a pass, or while another of its order is allocated, so the peak of memory stays as it was.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;

use candle_core::CpuStorage;

/// The allocator reuses smaller blocks by itself.
const LARGE: usize = 8 << 20;

thread_local! {
    /// Vectors, while a pass is running.
    static SPARES: RefCell<Option<Vec<Box<dyn Any>>>> = const { RefCell::new(None) };
}

/// While this lives, the memory of this thread's [temporary](crate::View::temporary) views is used again.
#[must_use]
pub struct Recycling {
    is_outermost: bool,
    on_this_thread: PhantomData<*const ()>,
}

impl Recycling {
    /// It may be nested.
    pub fn start() -> Self {
        let is_outermost = SPARES.with_borrow_mut(|spares| spares.is_none() && spares.replace(Vec::new()).is_none());
        Self { is_outermost, on_this_thread: PhantomData }
    }
}

impl Drop for Recycling {
    fn drop(&mut self) {
        if self.is_outermost {
            SPARES.set(None);
        }
    }
}

pub(crate) fn give(storage: CpuStorage) {
    fn keep<T: 'static>(mut block: Vec<T>) {
        block.clear();
        if block.capacity() * size_of::<T>() >= LARGE {
            SPARES.with_borrow_mut(|spares| spares.as_mut().map(|spares| spares.push(Box::new(block))));
        }
    }
    match storage {
        CpuStorage::F32(block) => keep(block),
        CpuStorage::BF16(block) => keep(block),
        _ => {}
    }
}

/// An empty vector with room for just `len` elements. If a large one is not there, the others make way for it.
pub(super) fn take<T: 'static>(len: usize) -> Option<Vec<T>> {
    if len.saturating_mul(size_of::<T>()) < LARGE {
        return None;
    }
    SPARES.with_borrow_mut(|spares| {
        let spares = spares.as_mut()?;
        let fits = |spare: &dyn Any| spare.downcast_ref::<Vec<T>>().is_some_and(|block| block.capacity() == len);
        let Some(at) = spares.iter().rposition(|spare| fits(&**spare)) else {
            spares.clear();
            return None;
        };
        spares.swap_remove(at).downcast().ok().map(|block| *block)
    })
}

#[cfg(test)]
mod tests {
    use candle_core::{DType, Device, Result, Tensor};

    use super::*;
    use crate::View;

    #[test]
    fn only_what_nobody_holds_comes_again_and_only_within_its_pass() -> Result<()> {
        let temporary = || Tensor::ones(LARGE / 4, DType::F32, &Device::Cpu).map(View::temporary);
        let (is_spare, pass) = (|| take::<f32>(LARGE / 4).is_some(), Recycling::start());

        let reshaped = temporary()?.reshape((2, LARGE / 8))?.packed()?;
        assert!(!is_spare());
        drop((reshaped, Recycling::start()));
        assert!(is_spare() && !is_spare());

        let kept = temporary()?.to_tensor()?;
        assert!(!is_spare() && kept.max(0)?.to_scalar::<f32>()? == 1.0);

        drop(temporary()?);
        assert!(take::<f32>(LARGE).is_none() && !is_spare());

        drop((temporary()?, pass));
        let _next = Recycling::start();
        assert!(!is_spare());
        Ok(())
    }
}
