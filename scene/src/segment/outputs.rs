//! An output of the network, gathered over blocks and views.

use candle_core::{DType, Device, Tensor};

use super::view::View;
use crate::Result;
use crate::config::Quantity;
use crate::error::ensure;

pub struct Kept<'a> {
    pub quantity: &'a Quantity,
    /// The mean over the views so far, in a row per point of the cloud.
    rows: Vec<f32>,
}

impl<'a> Kept<'a> {
    pub fn new(quantity: &'a Quantity, points: usize) -> Result<Self> {
        let (mut rows, len, name) = (Vec::new(), points * quantity.channels(), quantity.name());
        ensure!(rows.try_reserve_exact(len).is_ok(), "there is no memory for the output `{name}` of {points} points");
        rows.resize(len, f32::NAN);
        Ok(Self { quantity, rows })
    }

    /// Takes the first rows of `values` for these `points`, as seen in a view that `earlier` others came before.
    pub fn add(&mut self, points: &[u32], values: &Tensor, view: &View, earlier: usize) -> Result<()> {
        let (channels, back) = (self.quantity.channels(), view.inverse());
        let mut values = values.to_dtype(DType::F32)?.flatten_all()?.to_vec1::<f32>()?;
        for (&point, row) in points.iter().zip(values.chunks_exact_mut(channels)) {
            if self.quantity.is_vector() {
                back.turn(row, [0, 1]);
            }
            for (mean, &value) in self.rows[point as usize * channels..].iter_mut().zip(&*row) {
                *mean = if earlier == 0 { value } else { *mean + (value - *mean) / (earlier + 1) as f32 };
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(String, Tensor)> {
        let shape = (self.rows.len() / self.quantity.channels(), self.quantity.channels());
        Ok((self.quantity.name().into(), Tensor::from_vec(self.rows, shape, &Device::Cpu)?))
    }
}
