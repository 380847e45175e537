//! Operands that kernels borrow, whoever owns their memory.

use std::fmt;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Shape, Tensor, WithDType, bail};

use crate::storage::Temporary;

/// An array that kernels read: a candle tensor, outside its graph, or a slice of anyone's. A clone shares the memory.
#[derive(Clone)]
pub struct View<'a>(Memory<'a>);

#[derive(Clone)]
enum Memory<'a> {
    Tensor(Tensor, Option<Arc<Temporary>>),
    Slice(Slice<'a>),
}

/// Row-major elements on the host. The bytes are those of a slice of `dtype`.
#[derive(Clone)]
pub struct Slice<'a> {
    bytes: &'a [u8],
    dtype: DType,
    shape: Shape,
}

/// What an entry point takes: a [`View`], or a tensor in place of one.
pub trait Operand {
    /// Where the elements are.
    fn source(&self) -> Source<'_>;
}

/// The memory of an [`Operand`].
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// candle's, on any device and in any layout.
    Tensor(&'a Tensor),
    /// Someone else's.
    Slice(&'a Slice<'a>),
}

impl Operand for Tensor {
    fn source(&self) -> Source<'_> {
        Source::Tensor(self)
    }
}

impl Operand for View<'_> {
    fn source(&self) -> Source<'_> {
        match &self.0 {
            Memory::Tensor(tensor, _) => Source::Tensor(tensor),
            Memory::Slice(slice) => Source::Slice(slice),
        }
    }
}

impl<A: Operand> Operand for &A {
    fn source(&self) -> Source<'_> {
        A::source(self)
    }
}

impl<'a> Source<'a> {
    pub(crate) fn view(self) -> View<'a> {
        match self {
            Self::Tensor(tensor) => tensor.into(),
            Self::Slice(slice) => View(Memory::Slice(slice.clone())),
        }
    }

    pub(crate) fn shape(self) -> &'a Shape {
        match self {
            Self::Tensor(tensor) => tensor.shape(),
            Self::Slice(slice) => &slice.shape,
        }
    }

    pub(crate) fn dims(self) -> &'a [usize] {
        self.shape().dims()
    }

    pub(crate) fn dtype(self) -> DType {
        match self {
            Self::Tensor(tensor) => tensor.dtype(),
            Self::Slice(slice) => slice.dtype,
        }
    }

    pub(crate) fn device(self) -> &'a Device {
        match self {
            Self::Tensor(tensor) => tensor.device(),
            Self::Slice(_) => &Device::Cpu,
        }
    }
}

impl<'a> Slice<'a> {
    pub(crate) fn elements<T: WithDType>(&self) -> Result<&'a [T]> {
        if T::DTYPE != self.dtype {
            bail!("a CPU kernel for {:?} was given {:?}", T::DTYPE, self.dtype)
        }
        // SAFETY: the bytes came from a slice of this type.
        Ok(unsafe { std::slice::from_raw_parts(self.bytes.as_ptr().cast(), self.shape.elem_count()) })
    }
}

impl From<&Tensor> for View<'_> {
    fn from(tensor: &Tensor) -> Self {
        Self(Memory::Tensor(tensor.detach(), None))
    }
}

impl From<Tensor> for View<'_> {
    fn from(tensor: Tensor) -> Self {
        (&tensor).into()
    }
}

impl<'a> View<'a> {
    /// Row-major `elements` of this shape.
    pub fn of<T: WithDType>(elements: &'a [T], shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        if shape.dims().iter().try_fold(1usize, |count, &len| count.checked_mul(len)) != Some(elements.len()) {
            bail!("{} elements do not have the shape {shape:?}", elements.len())
        }
        // SAFETY: candle's element types are plain numbers, without padding.
        let bytes = unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) };
        Ok(Self(Memory::Slice(Slice { bytes, dtype: T::DTYPE, shape })))
    }

    /// A tensor that a kernel has just returned, to which there is no other handle. Unless [`to_tensor`](Self::to_tensor)
    /// makes one, its memory goes to the [`Recycling`](crate::Recycling) with the last view.
    pub fn temporary(tensor: Tensor) -> Self {
        let owner = Temporary::new(&tensor);
        Self(Memory::Tensor(tensor, owner))
    }

    /// The same elements, in row-major order, in another shape.
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Self> {
        match (&self.0, shape.into()) {
            (Memory::Tensor(tensor, owner), shape) => Ok(Self(Memory::Tensor(tensor.reshape(shape)?, owner.clone()))),
            (Memory::Slice(slice), shape) if shape.elem_count() == self.elem_count() => {
                Ok(Self(Memory::Slice(Slice { shape, ..*slice })))
            }
            (_, shape) => bail!("{self:?} cannot take the shape {shape:?}"),
        }
    }

    /// The tensor that is viewed, or a copy of the slice.
    pub fn to_tensor(&self) -> Result<Tensor> {
        match &self.0 {
            Memory::Tensor(tensor, owner) => {
                owner.iter().for_each(|owner| owner.keep());
                Ok(tensor.clone())
            }
            Memory::Slice(slice) => Tensor::from_raw_buffer(slice.bytes, slice.dtype, self.dims(), &Device::Cpu),
        }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.source().dtype()
    }

    /// The device that holds the elements.
    pub fn device(&self) -> &Device {
        self.source().device()
    }

    /// The length of each axis.
    pub fn dims(&self) -> &[usize] {
        self.source().dims()
    }

    /// The length of one axis.
    pub fn dim(&self, axis: usize) -> Result<usize> {
        self.shape().dim(axis)
    }

    /// The number of elements.
    pub fn elem_count(&self) -> usize {
        self.shape().elem_count()
    }

    pub(crate) fn shape(&self) -> &Shape {
        self.source().shape()
    }

    pub(crate) fn dims2(&self) -> Result<(usize, usize)> {
        self.shape().dims2()
    }

    pub(crate) fn dims3(&self) -> Result<(usize, usize, usize)> {
        self.shape().dims3()
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({:?}, {})", self.dims(), self.dtype().as_str())
    }
}

/// Where a kernel writes its result, of which it then returns a [`View`].
pub struct Out<'a>(Option<(&'a mut [u8], DType)>);

impl<'a> Out<'a> {
    /// A new tensor.
    pub fn fresh() -> Self {
        Self(None)
    }

    /// The caller's memory, which must have the type and the number of the result's elements.
    pub fn of<T: WithDType>(elements: &'a mut [T]) -> Self {
        // SAFETY: candle's element types are plain numbers, and the bytes are only ever used as `T` again.
        let bytes = unsafe { std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements)) };
        Self(Some((bytes, T::DTYPE)))
    }

    /// The caller's memory, if it gave any.
    pub(crate) fn elements<T: WithDType>(self, len: usize) -> Result<Option<&'a mut [T]>> {
        let Some((bytes, dtype)) = self.0 else { return Ok(None) };
        let given = bytes.len() / dtype.size_in_bytes();
        if (dtype, given) != (T::DTYPE, len) {
            bail!("the result is {len} of {}, but its buffer {given} of {}", T::DTYPE.as_str(), dtype.as_str())
        }
        // SAFETY: the bytes came from a slice of this type and length.
        Ok(Some(unsafe { std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), len) }))
    }

    /// The result of a GPU, which cannot write to the host's memory.
    #[cfg(feature = "cuda")]
    pub(crate) fn on_gpu(self, result: impl FnOnce() -> Result<Tensor>) -> Result<View<'a>> {
        if self.0.is_some() {
            bail!("the operands are on a GPU, but the buffer for the result is not")
        }
        result().map(View::from)
    }
}
