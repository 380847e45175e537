//! Convolutions over neighbour lists.
//!
//! Each edge adds its source's features, scaled, to a few slots of its row's *patch*, and a row's result is the product
//! of its patch and the filter. The backward pass builds the patches of the gradient over the inverted list, once, and
//! gets both gradients from them.

use candle_core::{DType, Result, Tensor, bail};

use super::values;
use crate::check;
use crate::rows::cast;
pub use crate::types::points::conv::{CoordinateMapping, Edges, Geometry, Interpolation, Products, Slots};

/// The most slots of a filter: `f32` counts them exactly.
pub const MAX_SLOTS: usize = 1 << 24;

impl Edges {
    /// Builds the patches of `x`, `f32` or `f64`, and returns their products with the filters and with the partner.
    pub fn apply(&self, op: &str, x: &Tensor, products: Products) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let (_, channels) = check::matrix(op, "the features", x)?;
        values::real(op, "the features", x)?;
        let (rows, slots) = (self.lists.lists(), self.slots.count());
        let x = self.fitting(op, "the features", x, &[self.lists.sources, channels], x.dtype())?;
        let operand = |name, tensor: &Tensor, leading: &[usize]| {
            let columns = tensor.dims().last().copied().unwrap_or(0);
            self.fitting(op, name, tensor, &[leading, &[columns]].concat(), x.dtype())
        };
        let filters =
            products.filters.map(|filters| operand("the filters", filters, &[slots, channels])).transpose()?;
        let partner = products.partner.map(|partner| operand("the partner", partner, &[rows])).transpose()?;
        let products = Products { filters: filters.as_ref(), partner: partner.as_ref(), ..products };
        on_device!(x.device(), points::conv::apply(&self.checked(op, x.dtype())?, &x, products))
    }

    /// The form that the devices rely on: contiguous, of the right sizes, and with factors of `dtype`.
    fn checked(&self, op: &str, dtype: DType) -> Result<Self> {
        let (rows, sources, edges) = (self.lists.lists(), self.lists.sources, self.lists.index.elem_count());
        let (centres, neighbours) = if self.rows_are_centres { (rows, sources) } else { (sources, rows) };
        let factors = |name, tensor: &Option<Tensor>, len| {
            tensor.as_ref().map(|tensor| self.fitting(op, name, tensor, &[len], dtype)).transpose()
        };
        if !(1..=MAX_SLOTS).contains(&self.slots.count()) {
            bail!("{op}: a filter has 1 to {MAX_SLOTS} slots, not {}", self.slots.count())
        }
        let slots = match &self.slots {
            Slots::Named(slots, count) => {
                Slots::Named(self.fitting(op, "the kernel index", slots, &[edges], DType::U32)?, *count)
            }
            Slots::Spatial(geometry) => {
                values::real(op, "the positions", &geometry.centres)?;
                let positions =
                    |tensor, len| self.fitting(op, "the positions", tensor, &[len, 3], geometry.centres.dtype());
                let (each, axes) = check::matrix(op, "the extents", &geometry.extents)?;
                if !(each == 1 || each == centres) || !(axes == 1 || axes == 3) {
                    bail!("{op}: the shape of the extents must be [1 or {centres}, 1 or 3], not [{each}, {axes}]")
                }
                Slots::Spatial(Geometry {
                    centres: positions(&geometry.centres, centres)?,
                    neighbours: positions(&geometry.neighbours, neighbours)?,
                    extents: self.fitting(op, "the extents", &geometry.extents, &[each, axes], dtype)?,
                    ..*geometry
                })
            }
        };
        Ok(Self {
            lists: self.lists.clone(),
            rows_are_centres: self.rows_are_centres,
            edge_importance: factors("the neighbour importance", &self.edge_importance, edges)?,
            point_importance: factors("the point importance", &self.point_importance, neighbours)?,
            divisors: factors("the divisors", &self.divisors, centres)?,
            slots,
        })
    }

    /// `tensor` as contiguous `dtype`, if it has this shape and is on the list's device.
    fn fitting(&self, op: &str, name: &str, tensor: &Tensor, shape: &[usize], dtype: DType) -> Result<Tensor> {
        check::shape(op, name, tensor, shape)?;
        check::device(op, name, tensor, self.lists.device())?;
        cast(tensor, dtype)
    }
}
