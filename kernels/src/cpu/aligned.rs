//! Buffers for the operands of a microkernel.

use std::mem::MaybeUninit;

use candle_core::Result;

use super::memory::reserve;
use super::tasks;

/// A buffer that starts on a cache line, so that no vector load straddles two.
pub(crate) struct Aligned<T> {
    elements: Vec<T>,
    start: usize,
    len: usize,
}

impl<T: Copy + Default + Send + 'static> Aligned<T> {
    pub(crate) fn zeros(len: usize) -> Self {
        Self::zeros_in(Vec::new(), len)
    }

    /// [`zeros`](Self::zeros) in the room of `elements`, if that is enough.
    pub(crate) fn zeros_in(mut elements: Vec<T>, len: usize) -> Self {
        elements.clear();
        elements.resize(len + 64, T::default());
        Self { start: elements.as_ptr().align_offset(64).min(64), elements, len }
    }

    /// `parts` parts of `size` elements, made in parallel: `fill` gets each part's number and its zeros.
    pub(crate) fn filled(parts: usize, size: usize, fill: impl Fn(usize, &mut [T]) + Sync) -> Result<Self> {
        Self::filled_in(Vec::new(), parts, size, fill)
    }

    /// [`filled`](Self::filled) in the room of `elements`, if that is enough.
    pub(crate) fn filled_in(
        mut elements: Vec<T>,
        parts: usize,
        size: usize,
        fill: impl Fn(usize, &mut [T]) + Sync,
    ) -> Result<Self> {
        let len = parts * size;
        if elements.capacity() < len + 64 {
            drop(elements);
            elements = reserve(len + 64)?;
        }
        elements.clear();
        let start = elements.as_ptr().align_offset(64).min(64);
        elements.resize(start, T::default());
        let per_task = tasks::task_rows(size);
        let chunks = elements.spare_capacity_mut()[..len].chunks_mut((per_task * size).max(1));
        tasks::for_each_item(chunks, |task, chunk| {
            chunk.fill(MaybeUninit::new(T::default()));
            // SAFETY: the line above initialised the chunk.
            let chunk = unsafe { chunk.assume_init_mut() };
            chunk.chunks_exact_mut(size).enumerate().for_each(|(index, part)| fill(task * per_task + index, part));
        });
        // SAFETY: `resize` covers `..start` and the chunks the rest.
        unsafe { elements.set_len(start + len) };
        Ok(Self { elements, start, len })
    }

    /// The memory, to be used again.
    pub(crate) fn into_room(self) -> Vec<T> {
        self.elements
    }
}

impl<T> std::ops::Deref for Aligned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.elements[self.start..][..self.len]
    }
}

impl<T> std::ops::DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.elements[self.start..][..self.len]
    }
}
