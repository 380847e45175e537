//! The two passes of a step, which holds only the places of its tensors among the branch's inputs.

use std::sync::Arc;

use candle_core::{Result, Tensor, bail};
use candle_minkowski_kernels::View;
use candle_minkowski_kernels::attention::{self, Attended, Rotation};
use candle_minkowski_kernels::curves::{Cells, Patches};
use candle_minkowski_kernels::elementwise::{self, Function};
use candle_minkowski_kernels::layer_norm::LayerNorm;
use candle_minkowski_kernels::norm::Epilogue;

use super::chain::{Operands, named};
use super::product::Product;
use super::step::Step;
use crate::Mode;
use crate::op::{Gradients, Inputs};

/// Below this many values, a result is not worth computing twice.
const LARGE: usize = 1 << 22;
/// From this many channels on, a product takes too long for the memory that repeating it saves.
const WIDE: usize = 192;

/// A [`Step`].
pub(super) enum Placed {
    Product(Box<Product>, Option<Arc<str>>),
    LayerNorm { weight: usize, bias: usize, eps: f64 },
    Gelu,
    Rotate(Rotation, Arc<Cells>),
    Attend { patches: Patches, heads: usize, table: Option<usize> },
    DropRows { probability: f64, seed: u64 },
}

/// The result of a step.
#[derive(Clone)]
pub(super) struct Kept {
    pub(super) output: Tensor,
    divisors: Option<Tensor>,
}

/// What the backward pass of a step is given.
pub(super) struct Back<'a> {
    /// If it [reads](Placed::reads_input) that.
    pub(super) input: Option<View<'a>>,
    pub(super) kept: Option<&'a Kept>,
    pub(super) gradient: View<'a>,
    /// For the gradient of the input.
    pub(super) addend: Option<View<'a>>,
}

fn plus(x: Tensor, addend: Option<View>) -> Result<Tensor> {
    match addend {
        Some(_) => Epilogue { residual: addend, ..Epilogue::default() }.apply(&View::temporary(x)),
        None => Ok(x),
    }
}

impl Placed {
    pub(super) fn new(step: &Step, mode: &Mode, to: &mut Operands) -> Result<Self> {
        Ok(match step.clone() {
            Step::Product(map, filter) => Self::Product(Box::new(Product::new(&map, &filter, mode, to)), filter.name),
            Step::LayerNorm { weight, bias, eps } => {
                Self::LayerNorm { weight: to.add(&weight), bias: to.add(&bias), eps }
            }
            Step::Gelu => Self::Gelu,
            Step::Rotate(rotation, cells) => Self::Rotate(rotation, cells),
            Step::Attend { patches, heads, table } => {
                Self::Attend { patches, heads, table: table.map(|table| to.add(&table)) }
            }
            Step::DropRows { probability: probability @ 0.0..=1.0, seed } => Self::DropRows { probability, seed },
            Step::DropRows { probability, .. } => {
                bail!("drop_path: the probability must be from 0 to 1, not {probability}")
            }
        })
    }

    pub(super) fn is_product(&self) -> bool {
        matches!(self, Self::Product(..))
    }

    pub(super) fn is_gelu(&self) -> bool {
        matches!(self, Self::Gelu)
    }

    pub(super) fn reads_input(&self) -> bool {
        !matches!(self, Self::Rotate(..) | Self::DropRows { .. })
    }

    pub(super) fn reads_output(&self) -> bool {
        matches!(self, Self::Attend { .. })
    }

    /// Whether its result for `x` had better be kept than computed again. A large, widening linear layer of few
    /// channels had not.
    pub(super) fn is_dear(&self, inputs: Inputs, x: &View) -> Result<bool> {
        let Self::Product(product, _) = self else { return Ok(self.reads_output()) };
        let (offsets, channels, columns) = product.dims(inputs)?;
        Ok(offsets > 1 || columns <= channels || channels >= WIDE || x.dim(0)? * columns < LARGE)
    }

    fn timed<R>(&self, mode: &Mode, pass: &str, x: &View, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let (kind, name) = match self {
            Self::Product(_, name) => ("conv", name.as_deref()),
            Self::LayerNorm { .. } => ("layer_norm", None),
            Self::Gelu => ("activation", None),
            Self::Rotate(..) => ("rope", None),
            Self::Attend { .. } => ("attention", None),
            Self::DropRows { .. } => ("drop_path", None),
        };
        named(name, mode.timed(|| format!("{}{pass}", name.unwrap_or(kind)), x.device(), work))
    }

    /// The `epilogue` has a residual, or for a product an activation.
    pub(super) fn forward(&self, mode: &Mode, inputs: Inputs, x: &View, mut epilogue: Epilogue) -> Result<Kept> {
        self.timed(mode, "", x, || {
            let mut divisors = None;
            let output = match *self {
                Self::Product(ref product, _) => {
                    product.forward(&mode.context, inputs, x, std::mem::take(&mut epilogue))?
                }
                Self::LayerNorm { weight, bias, eps } => {
                    let norm = LayerNorm { weight: inputs[weight].clone(), bias: inputs[bias].clone(), eps };
                    norm.apply(x, epilogue.residual.take().as_ref())?
                }
                Self::Gelu => elementwise::activate(x, Function::Gelu)?,
                Self::Rotate(rotation, ref cells) => rotation.apply(x, cells, false)?,
                Self::Attend { ref patches, heads, table } => {
                    let attended = attention::attend(patches, x, heads, table.map(|at| &inputs.views[at]))?;
                    divisors = Some(attended.divisors);
                    attended.output
                }
                Self::DropRows { probability, seed } => elementwise::dropout(x, x.dim(1)?, probability, seed)?,
            };
            Ok(Kept { output: plus(output, epilogue.residual)?, divisors })
        })
    }

    /// Enters the gradients of the step's parameters, and returns that of its input if it is `wanted`.
    pub(super) fn backward(
        &self,
        mode: &Mode,
        inputs: Inputs,
        Back { input, kept, gradient, mut addend }: Back,
        wanted: bool,
        gradients: &mut Gradients,
    ) -> Result<Option<Tensor>> {
        self.timed(mode, " (backward)", &gradient, || {
            let before = match (self, input, kept) {
                (Self::Product(product, _), Some(x), _) => {
                    product.parameter_gradients(&mode.context, inputs, &x, &gradient, gradients)?;
                    drop(x);
                    return wanted
                        .then(|| product.input_gradient(&mode.context, inputs, &gradient, addend))
                        .transpose();
                }
                (&Self::LayerNorm { weight, bias, eps }, Some(x), _) => {
                    let norm = LayerNorm { weight: inputs[weight].clone(), bias: inputs[bias].clone(), eps };
                    let (before, sums) = norm.gradients(&x, &gradient, addend.take().as_ref())?;
                    (gradients[bias], gradients[weight]) = (Some(sums.get(0)?), Some(sums.get(1)?));
                    before
                }
                (Self::Gelu, Some(x), _) => elementwise::activation_gradient(&gradient, &x, Function::Gelu)?,
                (Self::Rotate(rotation, cells), ..) => rotation.apply(&gradient, cells, true)?,
                (Self::Attend { patches, heads, table }, Some(x), Some(Kept { output, divisors: Some(divisors) })) => {
                    let attended = Attended { output: output.clone(), divisors: divisors.clone() };
                    let values = table.map(|at| &inputs.views[at]);
                    let (before, of_table) = attention::gradients(patches, &x, *heads, values, &attended, &gradient)?;
                    table.iter().for_each(|&at| gradients[at] = of_table.clone());
                    before
                }
                (&Self::DropRows { probability, seed }, ..) => {
                    elementwise::dropout(&gradient, gradient.dim(1)?, probability, seed)?
                }
                _ => bail!("a step of a branch lacks what its gradient needs"),
            };
            plus(before, addend).map(Some)
        })
    }
}
