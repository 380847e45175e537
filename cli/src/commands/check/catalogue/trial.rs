//! The inputs of a check, and its results.

use std::hash::{DefaultHasher, Hash, Hasher};

use candle_core::{Context, DType, Device, Result, Tensor, Var};
use candle_minkowski::nn::Parameters;
use candle_minkowski::{Features, Precision, SparseTensor};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::Check;

/// One run of a check. Its inputs are the same in every format and on every device.
pub struct Trial<'a> {
    pub(super) voxels: usize,
    pub(super) dtype: DType,
    pub(super) precision: Precision,
    pub(super) device: &'a Device,
    rng: ChaCha8Rng,
    /// The inputs that the op has asked for.
    pub variables: Vec<Tensor>,
    /// Stands in for those, if it is not empty.
    pub given: &'a [Tensor],
    /// The variables of the op's layers.
    pub(super) parameters: Parameters,
    /// Results beside the output and the gradients, such as coordinates.
    pub(super) extras: Vec<Vec<f64>>,
}

impl<'a> Trial<'a> {
    pub fn new(voxels: usize, dtype: DType, precision: Precision, device: &'a Device) -> Self {
        Self {
            voxels,
            dtype,
            precision,
            device,
            rng: ChaCha8Rng::seed_from_u64(0),
            variables: Vec::new(),
            given: &[],
            parameters: Parameters::new(0),
            extras: Vec::new(),
        }
    }

    /// The output, the gradient of each variable, and the extras.
    pub fn run(mut self, check: &Check) -> Result<Vec<Vec<f64>>> {
        let output = (check.op)(&mut self)?;
        let mut results = vec![values(&output)?];
        if output.track_op() {
            // candle cannot start a backward pass from an empty tensor on a GPU, hence one more element.
            let weighted = (&output * self.constant(output.dims(), output.dtype())?)?.flatten_all()?;
            let gradients = Tensor::cat(&[weighted, Tensor::zeros(1, output.dtype(), self.device)?], 0)?.backward()?;
            for variable in self.variables.iter().chain(self.parameters.trainable().iter().map(Var::as_tensor)) {
                results.push(values(gradients.get(variable).context("a gradient is missing")?)?);
            }
        }
        results.append(&mut self.extras);
        Ok(results)
    }

    /// Multiples of 1/64 from -1 to 1 but not 0, which every format holds exactly.
    pub(super) fn constant(&mut self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let draw = |_| f32::from(self.rng.random_range(1..=64i8)) / if self.rng.random() { 64.0 } else { -64.0 };
        Tensor::from_iter((0..shape.iter().product()).map(draw), &Device::Cpu)?
            .reshape(shape)?
            .to_dtype(dtype)?
            .to_device(self.device)
    }

    pub(super) fn variable(&mut self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let drawn = Var::from_tensor(&self.constant(shape, dtype)?)?.into_inner();
        let variable = self.given.get(self.variables.len()).cloned().unwrap_or(drawn);
        self.variables.push(variable.clone());
        Ok(variable)
    }

    /// Points in three batch items, in a box around the origin with about three cells per point.
    pub(super) fn positions(&mut self) -> Result<Tensor> {
        let side = (self.voxels as f32).cbrt();
        let draw = |at: usize| {
            if at.is_multiple_of(4) {
                f32::from(self.rng.random_range(0..3u8) * 2)
            } else {
                self.rng.random_range(-0.5..0.5) * side
            }
        };
        Tensor::from_iter((0..4 * self.voxels).map(draw), self.device)?.reshape((self.voxels, 4))
    }

    pub(super) fn coordinates(&mut self) -> Result<Tensor> {
        self.positions()?.to_device(&Device::Cpu)?.floor()?.to_dtype(DType::I32)?.to_device(self.device)
    }

    pub(super) fn sparse(&mut self, channels: usize) -> Result<SparseTensor> {
        SparseTensor::new(self.variable(&[self.voxels, channels], self.dtype)?, &self.coordinates()?)
    }

    /// The features of a result, whose coordinates must come in the CPU's order.
    pub(super) fn features(&mut self, result: SparseTensor) -> Result<Tensor> {
        let mut hasher = DefaultHasher::new();
        result.coordinates()?.to_device(&Device::Cpu)?.to_vec2::<i32>()?.hash(&mut hasher);
        self.extras.push((0..64).map(|bit| (hasher.finish() >> bit & 1) as f64).collect());
        Ok(result.features().clone())
    }
}

pub(super) fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.detach().to_device(&Device::Cpu)?.to_dtype(DType::F64)?.flatten_all()?.to_vec1()
}
