//! The parts of point transformers.

use candle_core::{Device, Result, Tensor};
use candle_minkowski::nn::AttentionConfig;
use candle_minkowski::nn::transformer::*;
use candle_minkowski::prelude::*;
use candle_minkowski::*;

use super::trial::values;
use super::{Check, Trial, exact, plain};

pub(super) const CHECKS: &[Check] = &[
    plain("layer_norm", |t| {
        let (weight, bias) = (t.variable(&[37], t.dtype)?, t.variable(&[37], t.dtype)?);
        Ok(t.sparse(37)?.layer_norm(&weight, &bias, 1e-5)?.features().clone())
    }),
    plain("drop_path", |t| Ok(t.sparse(5)?.drop_path(0.5, 3)?.features().clone())),
    plain("grid_pool and unpool", |t| {
        let x = t.sparse(9)?;
        let y = x.grid_unpool_add(&x.grid_pool(Pooling::Max, 3)?)?;
        t.features(y)
    }),
    plain("rope", |t| Ok(t.sparse(36)?.rotate_by_position(2, 100.0)?.features().clone())),
    plain("attention", |t| attention(t, Curve::Hilbert, [2, 16], 70, false)),
    plain("attention, odd heads", |t| attention(t, Curve::ZTransposed, [1, 19], 7, false)),
    plain("attention, wide heads", |t| attention(t, Curve::Z, [1, 40], 33, false)),
    plain("attention with a table", |t| attention(t, Curve::HilbertTransposed, [3, 4], 40, true)),
    exact("ptv3", |t| network(t, TransformerKind::Ptv3Legacy, [Mixing::Both; 2])),
    exact("litept", |t| network(t, TransformerKind::LitePt, [Mixing::Conv, Mixing::Attention])),
];

/// Voxels that are not negative, far enough from the origin for long positions.
fn voxels(t: &mut Trial, channels: usize) -> Result<SparseTensor> {
    let given = t.coordinates()?.to_device(&Device::Cpu)?;
    let moved = given.broadcast_add(&Tensor::new(&[0, 5000, 1000, 200], &Device::Cpu)?)?;
    SparseTensor::new(t.variable(&[t.voxels, channels], t.dtype)?, &moved.to_device(t.device)?)
}

fn attention(t: &mut Trial, curve: Curve, [heads, width]: [usize; 2], patch: usize, has_table: bool) -> Result<Tensor> {
    let (x, table) = (voxels(t, 3 * heads * width)?, has_table.then(|| t.variable(&[15, heads], t.dtype)).transpose()?);
    let order = x.curve_order(curve, 13)?;
    t.extras.push(values(&order.positions()?)?);
    Ok(x.attention(&order.patches(patch)?, heads, table.as_ref())?.features().clone())
}

/// In evaluation, since a bias before a training norm has a gradient of zero, of which no relative error can be taken.
fn network(t: &mut Trial, kind: TransformerKind, mixings: [Mixing; 2]) -> Result<Tensor> {
    let [fine, coarse] = mixings.map(|mixing| StageConfig { blocks: 2, channels: 6, heads: 1, mixing });
    let mut config = TransformerConfig::new(kind, vec![fine, coarse], vec![fine]);
    config.attention = AttentionConfig::new(16).rope((kind == TransformerKind::LitePt).then_some(100.0));
    let net = PointTransformer::new(3, 5, &config, t.parameters.builder(t.dtype, t.device))?;
    Ok(net.forward_t(&voxels(t, 3)?, false)?.features().clone())
}
