//! Ops on one element at a time.

use candle_core::{DType, Result, Tensor};
use candle_minkowski_kernels::elementwise::{self, Function};

use crate::op::{Gradients, Inputs, Op, Output};

pub(crate) struct Activate(pub(crate) Function);

impl Op for Activate {
    const NAME: &'static str = "activation";
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        Ok((elementwise::activate(&inputs[0], self.0)?, ()))
    }

    fn backward(&self, inputs: Inputs, (): &(), output: Output) -> Result<Gradients> {
        Ok(vec![Some(elementwise::activation_gradient(output.gradient, &inputs[0], self.0)?)])
    }
}

pub(crate) struct Dropout {
    pub(crate) probability: f64,
    pub(crate) seed: u64,
}

impl Op for Dropout {
    const NAME: &'static str = "dropout";
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        Ok((elementwise::dropout(&inputs[0], 1, self.probability, self.seed)?, ()))
    }

    fn backward(&self, _: Inputs, (): &(), output: Output) -> Result<Gradients> {
        Ok(vec![Some(elementwise::dropout(output.gradient, 1, self.probability, self.seed)?)])
    }
}

/// To a type other than the input's.
pub(crate) struct Cast(pub(crate) DType);

impl Op for Cast {
    const NAME: &'static str = "to_dtype";
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        Ok((inputs[0].cast(self.0)?.to_tensor()?, ()))
    }

    fn backward(&self, _: Inputs, (): &(), output: Output) -> Result<Gradients> {
        Ok(vec![Some(output.gradient.to_tensor()?)])
    }
}
