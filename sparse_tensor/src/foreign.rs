//! Running ops for another framework's autograd, on its memory.

use candle_core::{DType, Device, Result, Tensor};
pub use candle_minkowski_kernels::OpenMp;
use candle_minkowski_kernels::check;
pub use candle_minkowski_kernels::loan::{Dlpack, gpu_of};
use candle_minkowski_kernels::loan::{Loan, hand_over};
use candle_minkowski_kernels::rows;
use parking_lot::Mutex;

use crate::autograd::{apply, backward};
use crate::op::{Gradients, Inputs, Op, Output};

/// What `query` makes of borrowed tensors. Its results are copies, and row numbers among them become `i64`.
pub fn query<R>(
    given: Vec<Dlpack>,
    device: &Device,
    query: impl FnOnce(&[Tensor]) -> Result<(Vec<Tensor>, R)>,
) -> Result<(Vec<Dlpack>, R)> {
    let loans = given.into_iter().map(|given| Loan::new(given, device, false)).collect::<Result<Vec<_>>>()?;
    let (results, rest) = query(&Vec::from_iter(loans.iter().map(|loan| loan.tensor().clone())))?;
    let own = |result: &Tensor| {
        if result.dtype() == DType::U32 { rows::cast(result, DType::I64) } else { rows::copy(result) }
    };
    Ok((hand_over(&results.iter().map(own).collect::<Result<Vec<_>>>()?, &loans)?, rest))
}

/// The backward pass of an op whose forward pass has run. It holds the memory of neither the inputs nor the output.
pub struct Pullback {
    inputs: Vec<Tensor>,
    /// The lock keeps two passes from lending memory to the same inputs.
    output: Mutex<Tensor>,
}

/// The output of `op` on borrowed tensors, each with whether its gradient is wanted.
pub fn forward<R>(
    given: Vec<(Dlpack, bool)>,
    device: &Device,
    op: impl FnOnce(&[Tensor]) -> Result<(Tensor, R)>,
) -> Result<(Dlpack, R, Pullback)> {
    let loans =
        given.into_iter().map(|(given, wanted)| Loan::new(given, device, wanted)).collect::<Result<Vec<_>>>()?;
    let inputs: Vec<_> = loans.iter().map(|loan| loan.tensor().clone()).collect();
    let (output, rest) = op(&inputs)?;
    let result = hand_over(std::slice::from_ref(&output), &loans)?.remove(0);
    Ok((result, rest, Pullback { inputs, output: Mutex::new(output) }))
}

impl Pullback {
    /// The wanted gradients. `saved` has the first inputs again: as many as the backward pass reads.
    pub fn gradients(&self, saved: Vec<Dlpack>, gradient: Dlpack) -> Result<Vec<Option<Dlpack>>> {
        let output = self.output.lock();
        let again = saved.into_iter().zip(&self.inputs).map(|(saved, input)| Loan::again(saved, input));
        let mut loans = again.collect::<Result<Vec<_>>>()?;
        loans.push(Loan::new(gradient, output.device(), false)?);
        let gradients = backward(&apply(Seed(loans[loans.len() - 1].tensor().clone()), &[&output])?)?;
        let found: Vec<_> =
            self.inputs.iter().map(|input| gradients.get(input).filter(|_| input.is_variable())).collect();
        let mut results = hand_over(&Vec::from_iter(found.iter().flatten().copied().cloned()), &loans)?.into_iter();
        Ok(found.iter().map(|gradient| gradient.and_then(|_| results.next())).collect())
    }
}

/// A scalar whose gradient for its input is the given one.
struct Seed(Tensor);

impl Op for Seed {
    const NAME: &'static str = "backward";
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        check::alike(Self::NAME, "the gradient", &self.0, &inputs[0])?;
        Ok((Tensor::zeros((), DType::F32, self.0.device())?, ()))
    }

    fn backward(&self, _: Inputs, (): &(), _: Output) -> Result<Gradients> {
        Ok(vec![Some(self.0.clone())])
    }
}
