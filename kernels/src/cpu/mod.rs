//! The CPU kernels. Their arguments have been checked and are contiguous.

pub(crate) mod activation;
pub(crate) mod attention;
pub(crate) mod channelwise;
pub(crate) mod conv;
pub(crate) mod coordinates;
pub(crate) mod curves;
pub(crate) mod dense;
pub(crate) mod elementwise;
pub(crate) mod layer_norm;
pub(crate) mod lists;
pub(crate) mod loss;
pub(crate) mod norm;
pub(crate) mod optim;
pub(crate) mod points;
pub(crate) mod rows;

pub(crate) mod aligned;
pub(crate) mod context;
pub(crate) mod float;
pub(crate) mod lanes;
pub(crate) mod memory;
pub(crate) mod spares;
pub(crate) mod tasks;
pub(crate) mod team;

mod gelu;
mod helpers;
mod polynomials;
