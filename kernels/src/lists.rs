//! Ragged lists of rows, and sums and maxima over them.

use candle_core::{DType, Result, Tensor, bail};

use crate::rows::{self, cast, packed, packed_view};
pub use crate::types::lists::{RowLists, SumOptions};
use crate::{Operand, check};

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
    pub fn sum(&self, x: &impl Operand, options: SumOptions) -> Result<Tensor> {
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
        on_device!(self.device(), lists::sum(self, &packed_view(x)?, options))
    }

    /// Per list and channel, the maximum of `x` and the first source row that holds it.
    ///
    /// NaN beats every number. An empty list gives 0 and [`MISSING`](crate::MISSING).
    pub fn max(&self, x: &impl Operand) -> Result<(Tensor, Tensor)> {
        self.check_source(x)?;
        on_device!(self.device(), lists::max(self, &packed_view(x)?))
    }

    fn check_source(&self, x: &impl Operand) -> Result<usize> {
        let (_, channels) = check::matrix("list reduction", "the features", x)?;
        check::shape("list reduction", "the features", x, &[self.sources, channels])?;
        check::device("list reduction", "the features", x, self.device())?;
        Ok(channels)
    }
}
