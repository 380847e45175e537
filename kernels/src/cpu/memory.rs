//! Reading, changing and making CPU tensors.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::{Deref, Range};

use candle_core::{CpuStorage, Device, InplaceOp1, Layout, Result, Shape, Storage, Tensor, WithDType, bail};
use parking_lot::{MappedRwLockReadGuard, RwLockReadGuard};

use super::{spares, tasks};
use crate::types::view::Source;
use crate::{Operand, Out, View};

/// An operand's elements, borrowed.
pub(crate) enum Elements<'a, T> {
    Locked(MappedRwLockReadGuard<'a, [T]>),
    Free(&'a [T]),
}

impl<T> Deref for Elements<'_, T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        match self {
            Self::Locked(elements) => elements,
            Self::Free(elements) => elements,
        }
    }
}

fn span(layout: &Layout) -> Result<Range<usize>> {
    match layout.contiguous_offsets() {
        _ if layout.shape().elem_count() == 0 => Ok(0..0),
        Some((start, end)) => Ok(start..end),
        None => bail!("a kernel was given a tensor that is not contiguous"),
    }
}

/// The elements of a contiguous operand on the CPU.
pub(crate) fn read<T: WithDType>(operand: &impl Operand) -> Result<Elements<'_, T>> {
    match operand.source() {
        Source::Tensor(tensor) => read_span(tensor, span(tensor.layout())?),
        Source::Slice(slice) => slice.elements().map(Elements::Free),
    }
}

/// [`read`] for an optional operand.
pub(crate) fn read_some<T: WithDType>(operand: Option<&impl Operand>) -> Result<Option<Elements<'_, T>>> {
    operand.map(read).transpose()
}

/// Part of the storage behind a CPU tensor.
pub(crate) fn read_span<T: WithDType>(tensor: &Tensor, span: Range<usize>) -> Result<Elements<'_, T>> {
    let elements = RwLockReadGuard::try_map(tensor.storage_and_layout().0, |storage| match storage {
        Storage::Cpu(storage) => storage.as_slice::<T>().ok()?.get(span),
        _ => None,
    });
    elements.map(Elements::Locked).or_else(|_| bail!("a CPU kernel for {:?} was given {tensor:?}", T::DTYPE))
}

/// Lets `change` alter the elements of a contiguous CPU tensor.
pub(crate) fn modify<T: WithDType>(tensor: &Tensor, change: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
    struct Modify<F>(Cell<Option<F>>);

    impl<F: FnOnce(&mut CpuStorage, &Layout) -> Result<()>> InplaceOp1 for Modify<F> {
        fn name(&self) -> &'static str {
            "modify"
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
            self.0.take().map_or(Ok(()), |change| change(storage, layout))
        }
    }

    tensor.inplace_op1(&Modify(Cell::new(Some(|storage: &mut CpuStorage, layout: &Layout| {
        let elements: &mut dyn std::any::Any = match storage {
            CpuStorage::F32(elements) => elements,
            CpuStorage::F64(elements) => elements,
            CpuStorage::BF16(elements) => elements,
            CpuStorage::F16(elements) => elements,
            CpuStorage::I64(elements) => elements,
            _ => bail!("{:?} tensors cannot be changed in place", tensor.dtype()),
        };
        match elements.downcast_mut::<Vec<T>>() {
            Some(elements) => change(&mut elements[span(layout)?]),
            None => bail!("a CPU kernel for {:?} was given {:?}", T::DTYPE, tensor.dtype()),
        }
    }))))
}

/// An empty vector with room for `len` elements, or an error that says how much memory that takes.
pub(crate) fn reserve<T: 'static>(len: usize) -> Result<Vec<T>> {
    if let Some(spare) = spares::take(len) {
        return Ok(spare);
    }
    let mut elements = Vec::new();
    if elements.try_reserve_exact(len).is_err() {
        bail!("out of memory: this op needs {} MiB in one piece", len.saturating_mul(size_of::<T>()) >> 20)
    }
    prefer_huge_pages(elements.spare_capacity_mut());
    Ok(elements)
}

/// The default allocator takes large blocks fresh from the system, and faulting them in 4 KiB at a time would cost as
/// much as a narrow convolution.
fn prefer_huge_pages<T>(_block: &mut [MaybeUninit<T>]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let start = _block.as_mut_ptr().cast::<u8>();
        let skipped = start.align_offset(HUGE_PAGE);
        let len = size_of_val(_block).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if len > 0 {
            // SAFETY: the range lies within the block, and this advice changes no contents. A refusal is harmless.
            unsafe { libc::madvise(start.add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
        }
    }
}

/// `rows` rows of `width` elements, made in parallel: `fill` gets the range of `task_rows` rows and their zeros.
pub(crate) fn fill_in_tasks<T: Copy + Default + Send + 'static>(
    rows: usize,
    width: usize,
    task_rows: usize,
    fill: impl Fn(Range<usize>, &mut [T]) + Sync,
) -> Result<Vec<T>> {
    fill_erased(rows, width, task_rows, &fill)
}

/// Compiled once per element type rather than once per kernel.
fn fill_erased<T: Copy + Default + Send + 'static>(
    rows: usize,
    width: usize,
    task_rows: usize,
    fill: &(dyn Fn(Range<usize>, &mut [T]) + Sync),
) -> Result<Vec<T>> {
    let len = rows.saturating_mul(width);
    let mut elements = reserve::<T>(len)?;
    if len > 0 {
        tasks::for_each_item(elements.spare_capacity_mut()[..len].chunks_mut(task_rows * width), |index, chunk| {
            chunk.fill(MaybeUninit::new(T::default()));
            // SAFETY: the line above initialised the chunk.
            fill(tasks::part(index, task_rows, rows), unsafe { chunk.assume_init_mut() });
        });
    }
    // SAFETY: the chunks cover `..len`.
    unsafe { elements.set_len(len) };
    Ok(elements)
}

/// `rows` rows of `width` elements, made in parallel: `fill` gets each row's number and its zeros.
#[inline(always)]
pub(crate) fn fill_rows<T: Copy + Default + Send + 'static>(
    rows: usize,
    width: usize,
    fill: impl Fn(usize, &mut [T]) + Sync,
) -> Result<Vec<T>> {
    fill_in_tasks(rows, width, tasks::task_rows(width), |rows, chunk| {
        tasks::vectorized(
            #[inline(always)]
            || {
                for (row, out) in rows.zip(chunk.chunks_exact_mut(width)) {
                    fill(row, out);
                }
            },
        )
    })
}

/// Like [`fill_rows`] without the zeros, on the widest vectors: for the passes that a training step waits for.
///
/// # Safety
/// `write` must give every element of its row a value.
#[inline(always)]
pub(crate) unsafe fn write_rows<T: Copy + Send + 'static>(
    rows: usize,
    width: usize,
    write: impl Fn(usize, &mut [MaybeUninit<T>]) + Sync,
) -> Result<Vec<T>> {
    let (out, size) = (Scattered::new(rows.saturating_mul(width))?, tasks::task_rows(width));
    tasks::for_each(if width == 0 { 0 } else { rows.div_ceil(size) }, |task| {
        tasks::widest(
            #[inline(always)]
            || {
                for row in tasks::part(task, size, rows) {
                    // SAFETY: each row belongs to one task.
                    write(row, unsafe { out.part(row * width, width) });
                }
            },
        )
    });
    // SAFETY: the caller's promise.
    Ok(unsafe { out.finish() })
}

/// `len` elements, made in parallel: `fill` gets a range of positions and their zeros.
pub(crate) fn fill_elements<T: Copy + Default + Send + 'static>(
    len: usize,
    fill: impl Fn(Range<usize>, &mut [T]) + Sync,
) -> Result<Vec<T>> {
    fill_in_tasks(len, 1, tasks::TASK_ELEMENTS, fill)
}

/// Wraps `elements` without copying them.
pub(crate) fn tensor<T: WithDType>(elements: Vec<T>, shape: impl Into<Shape>) -> Result<Tensor> {
    Tensor::from_vec(elements, shape.into(), &Device::Cpu)
}

/// Row `index` of a row-major matrix, if it has one.
#[inline(always)]
pub(crate) fn row<T>(matrix: &[T], index: usize, width: usize) -> Option<&[T]> {
    matrix.get(index * width..(index + 1) * width)
}

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address, options(readonly, nostack, preserves_flags));
    }
}

/// Like [`prefetch`], but only as far as the L2 cache.
#[inline(always)]
pub(crate) fn prefetch_far<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as for `prefetch`.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as for `prefetch`.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) _address, options(readonly, nostack, preserves_flags));
    }
}

/// Starts loading `len` elements at `address`.
#[inline(always)]
pub(crate) fn prefetch_run<T>(address: *const T, len: usize) {
    for line in 0..(len * size_of::<T>()).div_ceil(64) {
        prefetch(address.wrapping_byte_add(64 * line));
    }
}

/// [`prefetch_far`] for every line that holds one of `len` elements at `address`.
#[inline(always)]
pub(crate) fn prefetch_span<T>(address: *const T, len: usize) {
    let (mut line, end) = (address.map_addr(|address| address & !63), address.wrapping_add(len));
    while line < end {
        prefetch_far(line);
        line = line.wrapping_byte_add(64);
    }
}

/// An output whose parts are written by several tasks, in no particular order.
pub(crate) struct Scattered<T> {
    elements: Vec<T>,
    start: *mut T,
    len: usize,
}

// SAFETY: shared access only hands out parts that the callers of `part` promise to be disjoint.
unsafe impl<T: Send> Sync for Scattered<T> {}

impl<T: Copy + 'static> Scattered<T> {
    pub(crate) fn new(len: usize) -> Result<Self> {
        Self::in_room(Vec::new(), len)
    }

    /// [`new`](Self::new) in the room of `elements`, if that is enough.
    pub(crate) fn in_room(mut elements: Vec<T>, len: usize) -> Result<Self> {
        elements.clear();
        if elements.capacity() < len {
            drop(elements);
            elements = reserve(len)?;
        }
        Ok(Self { start: elements.as_mut_ptr(), elements, len })
    }

    /// # Safety
    /// No other live part may overlap this one.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub(crate) unsafe fn part(&self, start: usize, len: usize) -> &mut [MaybeUninit<T>] {
        assert!(start + len <= self.len);
        // SAFETY: the range is allocated, and the caller holds it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start).cast(), len) }
    }

    /// Where the elements start, for prefetching.
    pub(crate) fn address(&self) -> *const T {
        self.start
    }

    /// # Safety
    /// Every element must have been written.
    pub(crate) unsafe fn finish(mut self) -> Vec<T> {
        // SAFETY: the caller's promise.
        unsafe { self.elements.set_len(self.len) };
        self.elements
    }
}

/// Lets `write` make a result of this shape in `out`.
///
/// # Safety
/// Unless it fails, `write` must give every element a value.
pub(crate) unsafe fn write_to<'a, T: WithDType>(
    out: Out<'a>,
    shape: &[usize],
    write: impl FnOnce(&Scattered<T>) -> Result<()>,
) -> Result<View<'a>> {
    let len = shape.iter().fold(1usize, |len, &axis| len.saturating_mul(axis));
    if let Some(elements) = out.elements::<T>(len)? {
        write(&Scattered { elements: Vec::new(), start: elements.as_mut_ptr(), len })?;
        return View::of(elements, shape);
    }
    let fresh = Scattered::new(len)?;
    write(&fresh)?;
    // SAFETY: the caller's promise.
    tensor(unsafe { fresh.finish() }, shape).map(View::from)
}
