//! A chain as an op: of each tensor that may have a gradient, it holds only the place among its inputs. Input 0 is the features.

use std::sync::Arc;

use candle_core::{Error, Result, Tensor, bail};
use candle_minkowski_kernels::View;
use candle_minkowski_kernels::conv::Constant;
use candle_minkowski_kernels::norm::{Epilogue, Fused, Norm, Running};

use super::product::{KernelAt, Product};
use super::stage::{Shortcut, Stage, Statistics, Update};
use crate::Mode;
use crate::op::Inputs;

pub(super) struct Chain {
    pub(super) mode: Mode,
    pub(super) links: Vec<Link>,
    pub(super) bypass: Bypass,
}

/// A [`Shortcut`].
pub(super) enum Bypass {
    None,
    Input(usize),
    Projected(Box<Link>),
}

/// A [`Stage`].
pub(super) struct Link {
    /// The name of the layer, if it has one.
    name: Option<Arc<str>>,
    pub(super) product: Option<Product>,
    pub(super) norm: Option<Normalization>,
    pub(super) activation: Option<Fused>,
    pub(super) repeated: bool,
}

pub(super) struct Normalization {
    pub(super) mean: usize,
    pub(super) variance: usize,
    eps: f64,
    pub(super) affine: Option<[usize; 2]>,
    pub(super) by_batch: bool,
    /// The statistics that follow those of the batch.
    pub(super) running: Option<Running>,
}

/// What a norm saw.
pub(super) struct Kept {
    /// `None` if no gradient is wanted, or if the link's product is to be repeated.
    pub(super) input: Option<Tensor>,
    /// The statistics that were used.
    pub(super) mean: Tensor,
    pub(super) variance: Tensor,
    /// The rows of the whole batch, if the statistics came from it.
    pub(super) batch_rows: Option<usize>,
}

/// The inputs of a chain, as it is built.
#[derive(Default)]
pub(super) struct Operands(pub(super) Vec<Tensor>);

impl Operands {
    pub(super) fn add(&mut self, tensor: &Tensor) -> usize {
        self.0.push(tensor.clone());
        self.0.len() - 1
    }
}

impl Chain {
    pub(super) fn new(
        mode: Mode,
        x: &Tensor,
        stages: &[Stage],
        shortcut: &Shortcut,
        to: &mut Operands,
    ) -> Result<Self> {
        let Some((_, inner)) = stages.split_last() else { bail!("a fused op needs a stage") };
        if inner.iter().chain(shortcut.projection()).any(|stage| stage.norm.is_none()) {
            bail!("only the last stage of a fused op can do without a norm")
        }
        if shortcut.projection().is_some_and(|stage| stage.activation.is_some()) {
            bail!("the shortcut of a fused op cannot have an activation")
        }
        let is_alone = |stage: &Stage| stage.norm.is_some() && inner.is_empty() && matches!(shortcut, Shortcut::None);
        if stages.iter().any(|stage| stage.activation == Some(Fused::Gelu) && !is_alone(stage)) {
            bail!("a fused op takes a GELU only after its one norm, without a shortcut")
        }
        let input = to.add(x);
        let mut links = stages.iter().map(|stage| Link::new(stage, &mode, to)).collect::<Result<Vec<_>>>()?;
        links[..inner.len()].iter_mut().for_each(|link| link.repeated = false);
        let bypass = match shortcut {
            Shortcut::None => Bypass::None,
            Shortcut::Input => Bypass::Input(input),
            Shortcut::Given(tensor) => Bypass::Input(to.add(tensor)),
            Shortcut::Projected(stage) => Bypass::Projected(Box::new(Link::new(stage, &mode, to)?)),
        };
        Ok(Self { mode, links, bypass })
    }

    /// Packs the live kernels of all links at once, where the device gains by that.
    pub(super) fn pack_kernels(&mut self, operands: &[Tensor], has_gradient: bool) -> Result<()> {
        let projection = if let Bypass::Projected(link) = &mut self.bypass { Some(&mut **link) } else { None };
        let products = self.links.iter_mut().chain(projection).filter_map(|link| link.product.as_mut());
        let live = products.filter_map(|product| match product.kernel {
            KernelAt::Input(at) if product.groups == 1 => Some((
                product.arranged(&(&operands[at]).into()).and_then(|kernel| kernel.to_tensor()),
                &mut product.packed,
            )),
            _ => None,
        });
        let (kernels, places): (Vec<_>, Vec<_>) = live.unzip();
        let kernels = kernels.into_iter().collect::<Result<Vec<_>>>()?;
        let packed = Constant::for_pass(&Vec::from_iter(&kernels), &operands[0], has_gradient)?;
        packed.into_iter().flatten().zip(places).for_each(|(packed, place)| *place = Some(packed));
        Ok(())
    }

    /// Runs one link's `work`, enters it in the profile, and puts the name of the layer in front of an error.
    pub(super) fn in_link<R>(&self, link: &Link, pass: &str, x: &View, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let kind = match (&link.product, &link.norm) {
            (Some(_), _) => "conv",
            (None, Some(_)) => "batch_norm",
            (None, None) => "activation",
        };
        let name = link.name.as_deref();
        named(name, self.mode.timed(|| format!("{}{pass}", name.unwrap_or(kind)), x.device(), work))
    }

    /// The link's product of `x` with its bias, or else `x` itself, through `epilogue`.
    pub(super) fn product(&self, link: &Link, inputs: Inputs, x: &View, epilogue: Epilogue) -> Result<Tensor> {
        let Some(product) = &link.product else { return epilogue.apply(x) };
        product.forward(&self.mode.context, inputs, x, epilogue)
    }
}

/// Puts the name of a layer in front of an error.
pub(super) fn named<R>(name: Option<&str>, result: Result<R>) -> Result<R> {
    result.map_err(|error| match name {
        Some(name) => Error::msg(format!("{name}: {error}")),
        None => error,
    })
}

impl Link {
    pub(super) fn slope(&self) -> Option<f64> {
        self.activation?.slope()
    }

    fn new(stage: &Stage, mode: &Mode, to: &mut Operands) -> Result<Self> {
        if let Some(slope) =
            stage.activation.and_then(Fused::slope).filter(|slope| !(0.0..f64::INFINITY).contains(slope))
        {
            bail!("leaky_relu: the slope must be finite and not negative, not {slope}")
        }
        let product = stage.product.as_ref().map(|(map, filter)| Product::new(map, filter, mode, to));
        let norm = stage.norm.as_ref().map(|norm| Normalization {
            mean: to.add(&norm.mean.detach()),
            variance: to.add(&norm.variance.detach()),
            eps: norm.eps,
            affine: norm.affine.as_ref().map(|(weight, bias)| [to.add(weight), to.add(bias)]),
            by_batch: !matches!(norm.statistics, Statistics::Running),
            running: match norm.statistics.clone() {
                Statistics::Tracked(Update { momentum, steps }) => {
                    Some(Running { mean: norm.mean.clone(), variance: norm.variance.clone(), steps, momentum })
                }
                Statistics::Running | Statistics::Batch => None,
            },
        });
        let name = stage.product.as_ref().and_then(|(_, filter)| filter.name.clone());
        Ok(Self { name, product, norm, activation: stage.activation, repeated: stage.repeated })
    }
}

impl Normalization {
    /// The norm by the statistics that were `kept`, or else by the running ones.
    pub(super) fn by<'a>(&self, kept: Option<&Kept>, inputs: Inputs<'a>) -> Norm<'a> {
        let (mean, variance) = match kept {
            Some(kept) => ((&kept.mean).into(), (&kept.variance).into()),
            None => (inputs[self.mean].clone(), inputs[self.variance].clone()),
        };
        let [weight, bias] = [0, 1].map(|which| self.affine.map(|at| inputs[at[which]].clone()));
        Norm { mean, variance, eps: self.eps, weight, bias }
    }
}
