//! Layers, models, losses, optimizers and weight files for sparse networks.
//!
//! Layers take a [`VarBuilder`](candle_nn::VarBuilder) and use MinkowskiEngine's parameter names and shapes.
//! [`Parameters`] makes a seeded one for training, and [`Weights`] a strict one from a file.

mod draws;
mod layers;
mod models;
mod module;
mod names;
mod optim;
mod parameters;
mod role;
mod schedule;
mod sequential;
mod weights;

#[doc(hidden)]
pub mod atomic;
pub mod points;
pub mod spconv;

pub use layers::activation::Activation;
pub use layers::apply::Apply;
pub use layers::attention::{AttentionConfig, PatchAttention};
pub use layers::batch_norm::{BatchNorm, BatchNormConfig};
pub use layers::conv::{ChannelwiseConv, Conv, ConvConfig};
pub use layers::dense_conv::DenseConv;
pub use layers::dropout::Dropout;
pub use layers::group_norm::GroupNorm;
pub use layers::layer_norm::LayerNorm;
pub use layers::linear::Linear;
pub use layers::normed::{ConvNorm, LinearNorm};
pub use layers::pool::Pool;
pub use models::block::{BlockConfig, BlockKind, ResidualBlock, SqueezeExcite};
pub use models::minkunet::{MinkUNet, MinkUNetConfig};
pub use models::resnet::{ResNet, ResNetConfig};
pub use models::transformer;
pub use module::SparseModule;
pub use optim::{AdamW, AdamWConfig, GroupConfig, Sgd, SgdConfig, clip_gradient_norm};
pub use parameters::Parameters;
pub use schedule::Schedule;
pub use sequential::Sequential;
pub use weights::Weights;

/// Losses for classifying rows.
pub mod loss {
    pub use candle_minkowski_sparse_tensor::loss::{LossConfig, cross_entropy, focal, lovasz_softmax, soft_iou};
}
