//! Attention within patches, which never stores a matrix of scores, and rotary positions.

use candle_core::{Result, Tensor, bail};

use crate::View;
use crate::check::{self, wide};
use crate::curves::{Cells, Patches};
use crate::types::curves::Heads;
pub use crate::types::curves::{Attended, Rotation};

const OP: &str = "attention";

fn checked<'a>(patches: &'a Patches, qkv: &View<'a>, count: usize, table: Option<&View<'a>>) -> Result<Heads<'a>> {
    let ((_, channels), order) = (check::matrix(OP, "the features", qkv)?, &patches.along.order);
    check::shape(OP, "the features", qkv, &[order.elem_count(), channels])?;
    check::float(OP, "the features", qkv)?;
    check::device(OP, "the features", qkv, order.device())?;
    if !(1..=channels).contains(&count) || !channels.is_multiple_of(3 * count) {
        bail!("{OP}: {channels} channels are not the queries, keys and values of {count} heads")
    }
    let mut reach = 0;
    if let Some(table) = table {
        reach = check::matrix(OP, "the table", table)?.0 / 6;
        check::shape(OP, "the table, with an odd number of rows per axis,", table, &[6 * reach + 3, count])?;
        check::float(OP, "the table", table)?;
        check::device(OP, "the table", table, order.device())?;
    }
    let table = table.map(|table| table.cast(wide(qkv.dtype()))).transpose()?;
    Ok(Heads { patches, qkv: qkv.packed()?, count, width: channels / (3 * count), table, reach })
}

/// `softmax(q k^T / sqrt(width) + bias) v` for each patch and head of rows that are laid out `[3, heads, width]`.
///
/// The bias sums a row of the `table` for each axis, by the query's cell minus the key's, clamped to the table.
pub fn attend(patches: &Patches, qkv: &View, heads: usize, table: Option<&View>) -> Result<Attended> {
    on_device!(qkv.device(), attention::forward(&checked(patches, qkv, heads, table)?))
}

/// The gradients of `qkv` and of the `table`, from that of the output.
pub fn gradients(
    patches: &Patches,
    qkv: &View,
    heads: usize,
    table: Option<&View>,
    attended: &Attended,
    gradient: &View,
) -> Result<(Tensor, Option<Tensor>)> {
    let (heads, gradient) = (checked(patches, qkv, heads, table)?, gradient.packed()?);
    let (rows, Attended { output, divisors }) = (qkv.dim(0)?, attended);
    check::shape(OP, "the gradient", &gradient, &[rows, heads.count * heads.width])?;
    check::alike(OP, "the output", output, &gradient)?;
    check::shape(OP, "the divisors", divisors, &[heads.count, rows])?;
    [output, divisors].into_iter().try_for_each(|saved| check::contiguous(OP, "what was saved", saved))?;
    on_device!(qkv.device(), attention::backward(&heads, attended, &gradient))
}

impl Rotation {
    /// Turns the heads of `x`, or turns them `back`, which is also the gradient.
    pub fn apply(self, x: &View, cells: &Cells, back: bool) -> Result<Tensor> {
        let ((_, channels), Self { heads, turned, base }) = (check::matrix("rope", "the features", x)?, self);
        check::shape("rope", "the features", x, &[cells.coordinates.dim(0)?, channels])?;
        check::device("rope", "the features", x, cells.coordinates.device())?;
        if !(1..=channels).contains(&heads) || turned > heads || !channels.is_multiple_of(6 * heads) {
            bail!("rope: {channels} channels are not {heads} heads of a multiple of 6")
        }
        if !(base > 0.0 && base.is_finite()) {
            bail!("rope: the base must be positive, not {base}")
        }
        let (pairs, sign) = (channels / (6 * heads), if back { -1.0 } else { 1.0 });
        let rates: Vec<_> = (0..pairs).map(|pair| sign / base.powf(pair as f64 / pairs as f64)).collect();
        on_device!(x.device(), curves::rotate(&x.packed()?, &cells.coordinates, &rates, turned))
    }
}
