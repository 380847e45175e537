//! Ops between several sparse tensors: concatenation, union and arithmetic.

use candle_core::{Result, bail};
use candle_minkowski_coordinate_map::derive;
use candle_minkowski_coordinate_map::row_map::Assignment;
use candle_minkowski_kernels::check;
use candle_minkowski_kernels::elementwise::Operator;

use super::rows;
use crate::{Features, Pooling, SparseTensor};

impl SparseTensor {
    /// The channels of tensors side by side. They must have the same rows in the same order, on one manager.
    pub fn cat(parts: &[&Self]) -> Result<Self> {
        let Some(first) = parts.first() else { bail!("cat: there are no tensors") };
        for other in parts {
            if first.has_rows_of(other)? {
                continue;
            }
            let whose = if first.manager().origin(other.key()).is_ok() { "" } else { " of different managers" };
            bail!(
                "cat: the tensors must be on one map, but have the keys {:?} and {:?}{whose}",
                first.key(),
                other.key()
            )
        }
        let features: Vec<_> = parts.iter().map(|part| part.features()).collect();
        first.derived("cat", first.key().clone(), || rows::concat_columns(&features))
    }

    /// The sum of tensors over the union of their coordinates: the rows of the first, then the new ones of each other.
    pub fn union(parts: &[&Self]) -> Result<Self> {
        let Some((first, others)) = parts.split_first() else { bail!("union: there are no tensors") };
        others.iter().try_for_each(|other| first.check_operand("union", other))?;
        let keys: Vec<_> = others.iter().map(|other| other.key()).collect();
        let (key, places) = derive::union(first.manager(), first.key(), &keys, first.device())?;
        let features: Vec<_> = parts.iter().map(|part| part.features()).collect();
        let merged = Assignment::new(places()?, first.manager().map(&key, first.device())?.set().rows());
        first.derived("union", key, || rows::reduce(&rows::concat_rows(&features)?, merged.members()?, Pooling::Sum))
    }

    fn arithmetic(&self, op: &str, operator: Operator, other: &Self) -> Result<Self> {
        self.check_operand(op, other)?;
        let (a, b) = (self.features(), other.features());
        if self.key() == other.key() {
            return self.derived(op, self.key().clone(), || rows::combine(a, operator, b, None));
        }
        let (key, _) = derive::union(self.manager(), self.key(), &[other.key()], self.device())?;
        let all = self.manager().map(&key, self.device())?;
        let partners = Assignment::new(other.map()?.set().find(all.set().coordinates())?, other.rows());
        self.derived(op, key, || rows::combine(a, operator, b, Some(&partners)))
    }

    pub(super) fn check_operand(&self, op: &str, other: &Self) -> Result<()> {
        check::device(op, "the other operand", other.features(), self.device())?;
        check::dtype(op, "the other operand", other.features(), self.features().dtype())?;
        if self.channels() != other.channels() {
            bail!("{op}: the operands have {} and {} channels", self.channels(), other.channels())
        }
        Ok(())
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident) => {
        /// On different maps of one manager and tensor stride, the result is on their [union](SparseTensor::union): a
        /// voxel that only the left side has stays as it is, and one that only the right side has meets a zero.
        impl<B: std::borrow::Borrow<SparseTensor>> std::ops::$trait<B> for &SparseTensor {
            type Output = Result<SparseTensor>;

            fn $method(self, other: B) -> Self::Output {
                self.arithmetic(stringify!($method), Operator::$trait, other.borrow())
            }
        }

        impl<B: std::borrow::Borrow<SparseTensor>> std::ops::$trait<B> for SparseTensor {
            type Output = Result<SparseTensor>;

            fn $method(self, other: B) -> Self::Output {
                std::ops::$trait::$method(&self, other)
            }
        }
    };
}

operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);
operator!(Div, div);
