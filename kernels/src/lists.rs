//! Ragged lists of rows, and sums and maxima over them.

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::check;
use crate::rows::{self, cast, packed};

/// For each of some target rows, a list of source rows, optionally weighted: a sparse matrix in CSR form.
///
/// An entry that names no source row, such as [`MISSING`](crate::MISSING), is a hole and is skipped. So are the
/// entries after the last list.
#[derive(Clone, Debug)]
pub struct RowLists {
    pub(crate) splits: Tensor,
    pub(crate) index: Tensor,
    pub(crate) weights: Option<Tensor>,
    pub(crate) sources: usize,
}

/// What [`RowLists::sum`] does to its terms and its results. A divisor of zero divides by one.
#[derive(Clone, Copy, Default)]
pub struct SumOptions<'a> {
    /// Divides each source row: `f64`, one per source.
    pub source_divisors: Option<&'a Tensor>,
    /// Divides each sum: `f64`, one per list.
    pub list_divisors: Option<&'a Tensor>,
    /// `u32 [sources, channels]`: an element counts only in the list that this names.
    pub only_for: Option<&'a Tensor>,
}

impl RowLists {
    /// List `i` is `index[splits[i]..splits[i + 1]]`. Both are `u32`, and `splits` must not decrease.
    pub fn new(splits: &Tensor, index: &Tensor, sources: usize) -> Result<Self> {
        if check::index("lists", splits, splits.device())? == 0 {
            bail!("lists: the row splits are empty")
        }
        check::count("lists", "entries", &[check::index("lists", index, splits.device())?])?;
        check::count("lists", "rows", &[sources])?;
        Ok(Self { splits: packed(splits)?, index: packed(index)?, weights: None, sources })
    }

    /// One list per row of a `u32` matrix.
    pub fn from_table(table: &Tensor, sources: usize) -> Result<Self> {
        let (lists, width) = check::matrix("lists", "the table", table)?;
        Self::new(&rows::sequence(lists + 1, width, table.device())?, &packed(table)?.flatten_all()?, sources)
    }

    /// List `g` holds the positions, ascending, at which `keys` is `g`.
    pub fn group(keys: &Tensor, groups: usize) -> Result<Self> {
        let sources = check::count("group", "keys", &[check::index("group", keys, keys.device())?])?;
        check::count("group", "groups", &[groups])?;
        let (splits, index) = on_device!(keys.device(), lists::group(&packed(keys)?, groups))?;
        Ok(Self { splits, index, weights: None, sources })
    }

    /// Gives each entry a weight.
    pub fn with_weights(self, weights: &Tensor) -> Result<Self> {
        check::shape("lists", "the weights", weights, self.index.dims())?;
        check::device("lists", "the weights", weights, self.device())?;
        Ok(Self { weights: Some(cast(weights, DType::F64)?), ..self })
    }

    /// The number of lists.
    pub fn lists(&self) -> usize {
        self.splits.elem_count() - 1
    }

    /// The number of source rows.
    pub fn sources(&self) -> usize {
        self.sources
    }

    /// Where each list starts, and where the last one ends.
    pub fn splits(&self) -> &Tensor {
        &self.splits
    }

    /// The source row of each entry.
    pub fn index(&self) -> &Tensor {
        &self.index
    }

    /// The device that holds the lists.
    pub fn device(&self) -> &Device {
        self.splits.device()
    }

    /// The list that holds each entry.
    pub fn owners(&self) -> Result<Tensor> {
        on_device!(self.device(), lists::owners(self))
    }

    /// For each source row, the lists that name it, ascending. Weights travel with their entries.
    pub fn transposed(&self) -> Result<Self> {
        let entries = Self::group(&self.index, self.sources)?;
        Ok(Self {
            index: rows::gather(&self.owners()?, &entries.index)?,
            weights: self.weights.as_ref().map(|weights| rows::gather(weights, &entries.index)).transpose()?,
            splits: entries.splits,
            sources: self.lists(),
        })
    }

    /// Each list's total weight, or its length without weights, as `f64`.
    pub fn totals(&self) -> Result<Tensor> {
        let ones = Tensor::ones(1, DType::F64, self.device())?.broadcast_as((self.sources, 1))?;
        self.sum(&ones, SumOptions::default())?.reshape(self.lists())
    }

    /// The weighted sum of each list's rows of `x`.
    pub fn sum(&self, x: &Tensor, options: SumOptions) -> Result<Tensor> {
        let channels = self.check_source(x)?;
        let expect = |name, tensor: Option<&Tensor>, dtype, shape: &[usize]| {
            let checked = |tensor| {
                check::dtype("list sum", name, tensor, dtype)?;
                check::shape("list sum", name, tensor, shape)?;
                check::device("list sum", name, tensor, self.device())?;
                packed(tensor)
            };
            tensor.map(checked).transpose()
        };
        let source_divisors = expect("the source divisors", options.source_divisors, DType::F64, &[self.sources])?;
        let list_divisors = expect("the list divisors", options.list_divisors, DType::F64, &[self.lists()])?;
        let only_for = expect("the winners", options.only_for, DType::U32, &[self.sources, channels])?;
        let options = SumOptions {
            source_divisors: source_divisors.as_ref(),
            list_divisors: list_divisors.as_ref(),
            only_for: only_for.as_ref(),
        };
        on_device!(self.device(), lists::sum(self, &packed(x)?, options))
    }

    /// Per list and channel, the maximum of `x` and the first source row that holds it.
    ///
    /// NaN beats every number. An empty list gives 0 and [`MISSING`](crate::MISSING).
    pub fn max(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        self.check_source(x)?;
        on_device!(self.device(), lists::max(self, &packed(x)?))
    }

    fn check_source(&self, x: &Tensor) -> Result<usize> {
        let (_, channels) = check::matrix("list reduction", "the features", x)?;
        check::shape("list reduction", "the features", x, &[self.sources, channels])?;
        check::device("list reduction", "the features", x, self.device())?;
        Ok(channels)
    }
}

/// `out[i] = sum over k of x[table[i, k]] * filter[k]`, channel by channel. `filter` is in the wide type.
pub fn channelwise(table: &Tensor, x: &Tensor, filter: &Tensor) -> Result<Tensor> {
    let (_, offsets, channels) = check_channelwise(table, x)?;
    check::shape("channelwise_conv", "the kernel", filter, &[offsets, channels])?;
    check::device("channelwise_conv", "the kernel", filter, x.device())?;
    let filter = cast(filter, check::wide(x.dtype()))?;
    on_device!(x.device(), lists::channelwise(&packed(table)?, &packed(x)?, &filter))
}

/// The gradient of [`channelwise`] for its filter, as `f64`.
pub fn channelwise_gradient(table: &Tensor, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    let (rows, _, channels) = check_channelwise(table, x)?;
    check::shape("channelwise_conv", "the gradient", gradient, &[rows, channels])?;
    check::dtype("channelwise_conv", "the gradient", gradient, x.dtype())?;
    check::device("channelwise_conv", "the gradient", gradient, x.device())?;
    on_device!(x.device(), lists::channelwise_gradient(&packed(table)?, &packed(x)?, &packed(gradient)?))
}

fn check_channelwise(table: &Tensor, x: &Tensor) -> Result<(usize, usize, usize)> {
    let (rows, offsets) = check::matrix("channelwise_conv", "the table", table)?;
    check::dtype("channelwise_conv", "the table", table, DType::U32)?;
    check::device("channelwise_conv", "the table", table, x.device())?;
    Ok((rows, offsets, check::matrix("channelwise_conv", "the features", x)?.1))
}
