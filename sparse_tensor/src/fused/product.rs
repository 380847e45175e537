//! The product of a link, whole or as one convolution for each group of channels.

use std::sync::Arc;

use candle_core::{Result, Tensor, bail};
use candle_minkowski_coordinate_map::KernelMap;
use candle_minkowski_kernels::conv::{Constant, Kernel};
use candle_minkowski_kernels::norm::{Epilogue, column_sums};
use candle_minkowski_kernels::{Context, Out, View, rows};

use super::chain::Operands;
use crate::filter::Stored;
use crate::op::{Gradients, Inputs};
use crate::{Convolution, Filter, Mode};

pub(super) struct Product {
    convolution: Convolution,
    pub(super) kernel: KernelAt,
    /// The order in which the axes of a kernel among the inputs are read, if not as they are stored.
    axes: Option<Vec<usize>>,
    bias: Option<usize>,
    /// More than 1 only for a kernel among the inputs.
    pub(super) groups: usize,
    /// A kernel among the inputs, if it was packed ahead for this pass.
    pub(super) packed: Option<Constant>,
}

pub(super) enum KernelAt {
    Input(usize),
    Constant(Arc<Constant>),
}

impl Product {
    pub(super) fn new(map: &KernelMap, filter: &Filter, mode: &Mode, to: &mut Operands) -> Self {
        Self {
            convolution: Convolution { map: map.clone(), precision: filter.precision_in(mode) },
            kernel: match &filter.kernel {
                Stored::Live(kernel) => {
                    KernelAt::Input(to.add(filter.origin.as_ref().map_or(kernel, |origin| &origin.0)))
                }
                Stored::Constant { packed, .. } => KernelAt::Constant(packed.clone()),
            },
            axes: filter.origin.as_ref().map(|origin| origin.1.clone()),
            bias: filter.bias().map(|bias| to.add(bias)),
            groups: filter.groups,
            packed: None,
        }
    }

    /// The kernel that an input holds.
    pub(super) fn arranged<'a>(&self, stored: &View<'a>) -> Result<View<'a>> {
        match &self.axes {
            Some(axes) => stored.to_tensor()?.permute(&axes[..]).map(View::from),
            None => Ok(stored.clone()),
        }
    }

    /// The gradient of an input from that of its kernel.
    fn as_stored(&self, gradient: Tensor, stored: &View) -> Result<Tensor> {
        let Some(axes) = &self.axes else { return Ok(gradient) };
        let mut back = Vec::from_iter(0..axes.len());
        back.sort_by_key(|&place| axes[place]);
        rows::packed(&gradient.reshape(self.arranged(stored)?.dims())?.permute(back)?)
    }

    /// The offsets, input channels and output channels of the kernel.
    pub(super) fn dims(&self, inputs: Inputs) -> Result<(usize, usize, usize)> {
        match &self.kernel {
            KernelAt::Input(at) => Kernel::Live(&self.arranged(&inputs[*at])?).dims(),
            KernelAt::Constant(constant) => Kernel::Constant(constant).dims(),
        }
    }

    /// The product with its bias, through the rest of the `epilogue`.
    pub(super) fn forward(&self, context: &Context, inputs: Inputs, x: &View, epilogue: Epilogue) -> Result<Tensor> {
        let epilogue = Epilogue { bias: self.bias.map(|at| inputs[at].clone()), ..epilogue };
        self.multiply(inputs, x, &epilogue, |x, kernel, epilogue| {
            self.convolution.forward(context, x, kernel, epilogue, Out::fresh())?.to_tensor()
        })
    }

    pub(super) fn input_gradient(
        &self,
        context: &Context,
        inputs: Inputs,
        gradient: &View,
        addend: Option<View>,
    ) -> Result<Tensor> {
        self.multiply(
            inputs,
            gradient,
            &Epilogue { residual: addend, ..Epilogue::default() },
            |gradient, kernel, epilogue| {
                self.convolution
                    .input_gradient(context, gradient, kernel, epilogue.residual.clone(), Out::fresh())?
                    .to_tensor()
            },
        )
    }

    /// Enters the gradients of the kernel and the bias.
    pub(super) fn parameter_gradients(
        &self,
        context: &Context,
        inputs: Inputs,
        x: &View,
        gradient: &View,
        gradients: &mut Gradients,
    ) -> Result<()> {
        if let KernelAt::Input(at) = self.kernel {
            gradients[at] =
                inputs.if_wanted(at, || self.as_stored(self.kernel_gradient(context, x, gradient)?, &inputs[at]))?;
        }
        if let Some(at) = self.bias {
            gradients[at] = inputs.if_wanted(at, || column_sums(gradient))?;
        }
        Ok(())
    }

    fn kernel_gradient(&self, context: &Context, x: &View, gradient: &View) -> Result<Tensor> {
        let whole = |x: &View, gradient: &View| {
            self.convolution.kernel_gradient(context, x, gradient, Out::fresh())?.to_tensor()
        };
        if self.groups == 1 {
            return whole(x, gradient);
        }
        self.side_by_side(x, gradient, |x, gradient| whole(x, gradient)?.flatten_to(1))
    }

    fn multiply(
        &self,
        inputs: Inputs,
        x: &View,
        epilogue: &Epilogue,
        multiply: impl Fn(&View, Kernel, &Epilogue) -> Result<Tensor>,
    ) -> Result<Tensor> {
        match &self.kernel {
            KernelAt::Constant(constant) => multiply(x, Kernel::Constant(constant), epilogue),
            KernelAt::Input(at) if self.groups == 1 => multiply(
                x,
                self.packed.as_ref().map_or(Kernel::Live(&self.arranged(&inputs[*at])?), Kernel::Constant),
                epilogue,
            ),
            KernelAt::Input(at) => {
                let of_group = |x: &View, kernel: &View| multiply(x, Kernel::Live(kernel), &Epilogue::default());
                epilogue.apply(&self.side_by_side(x, &self.arranged(&inputs[*at])?, of_group)?.into())
            }
        }
    }

    /// Joins the matrices that `work` makes of each group's part of the last axis of `x` and of `other`.
    fn side_by_side(&self, x: &View, other: &View, work: impl Fn(&View, &View) -> Result<Tensor>) -> Result<Tensor> {
        let (x, other, groups) = (x.to_tensor()?, other.to_tensor()?, self.groups);
        if !x.dim(1)?.is_multiple_of(groups) {
            bail!("conv: {} channels cannot be cut into {groups} groups", x.dim(1)?)
        }
        let part = |whole: &Tensor, group: usize| {
            let width = whole.dims()[whole.rank() - 1] / groups;
            whole.narrow(whole.rank() - 1, group * width, width).map(View::from)
        };
        let parts = (0..groups).map(|group| work(&part(&x, group)?, &part(&other, group)?));
        rows::concat_columns(&parts.collect::<Result<Vec<_>>>()?)
    }
}
