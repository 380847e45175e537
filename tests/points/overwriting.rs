//! candle lets anyone write to any tensor: to one that an op was given, and to one that it handed out.

use candle_core::{DType, Result, Tensor, Var};
use candle_minkowski::points::*;

use crate::common::{assert_error, on_each_device, random, values};
use crate::random_points;

fn overwrite(tensor: &Tensor, value: f64) -> Result<()> {
    let filler = Tensor::new(value, &candle_core::Device::Cpu)?.to_dtype(tensor.dtype())?;
    tensor.slice_set(&filler.broadcast_as(tensor.shape())?.contiguous()?.to_device(tensor.device())?, 0, 0)
}

#[test]
fn points_and_their_table_stay_as_they_were_checked() -> Result<()> {
    on_each_device(|device| {
        let results = |spoil: bool| {
            let buffer = Var::from_tensor(&random(&[90, 3], 1, DType::F32, device)?)?;
            let (points, config) = (&Points::new(&buffer.detach())?, &SearchConfig::default());
            let table = SpatialHashTable::new(points, 0.3, &HashTableConfig::default().size_factor(1.0))?;
            if spoil {
                buffer.set(&buffer.zeros_like()?)?;
                assert_eq!(values(points.positions())?, values(&random(&[90, 3], 1, DType::F32, device)?)?);
                overwrite(points.positions(), f64::NAN)?;
                overwrite(table.buckets().index(), 4e9)?;
                overwrite(table.buckets().row_splits(), 4e9)?;
            }
            let (x, filters) = (random(&[90, 2], 2, DType::F32, device)?, random(&[2; 5], 3, DType::F32, device)?);
            let nearest = knn_search(points, points, 4, config)?.list;
            let placement = Placement::new(points, points, 1.0);
            let outputs = [
                continuous_conv(&x, &filters, &Neighborhood::new(&nearest), &placement, &ConvOptions::default())?,
                table.fixed_radius_search(points, points, 0.3, config)?.list.index().clone(),
                voxel_pooling(&x, points, 0.5, &VoxelPoolingConfig::default())?.features,
                points.translated([1.0; 3])?.positions().clone(),
            ];
            outputs.iter().map(values).collect::<Result<Vec<_>>>()
        };
        assert_eq!(results(true)?, results(false)?);
        Ok(())
    })
}

#[test]
fn refilled_arguments_change_no_result_and_no_pending_gradient() -> Result<()> {
    on_each_device(|device| {
        let results = |spoil: bool| {
            let spoil = |tensors: &[&Tensor]| tensors.iter().filter(|_| spoil).try_for_each(|t| overwrite(t, 1.0));
            let noise = |shape: &[usize], seed| random(shape, seed, DType::F32, device);
            let (index, splits) = (Tensor::new(&[2u32, 0, 1, 2], device)?, Tensor::new(&[0u32, 2, 2, 4], device)?);
            let (per_edge, per_point, extents) = (noise(&[4], 1)?, noise(&[3], 2)?, (noise(&[3], 3)? + 3.0)?);
            let (list, points) = (NeighborList::new(&index, &splits, 3)?, random_points(3, 4, DType::F32, device)?);
            let edges = Neighborhood::new(&list).neighbor_importance(&per_edge).point_importance(&per_point);
            let placement = Placement::new(&points, &points, &extents);
            spoil(&[&index, &splits, &per_edge, &per_point, &extents, &list.to_tensors(DType::U32)?.0])?;

            let (x, filters) = (Var::from_tensor(&noise(&[3, 2], 5)?)?, Var::from_tensor(&noise(&[2; 5], 6)?)?);
            let (slots, runs) = (Tensor::new(&[7u32, 0, 3, 5], device)?, Tensor::new(&[0u32, 0, 2, 3], device)?);
            let pooled = voxel_pooling(&x, &points, 0.1, &VoxelPoolingConfig::default())?;
            let outputs = [
                continuous_conv(&x, &filters, &edges, &placement, &ConvOptions::default())?,
                sparse_conv(&x, &filters, &edges, &slots, &ConvOptions::default())?,
                reduce_subarrays_sum(&x, &runs)?,
                pooled.features,
            ];
            spoil(&[&slots, &runs, &pooled.voxel_of_point])?;
            let with_gradient = |output: &Tensor| {
                let gradients = (output * noise(&[3, 2], 7)?)?.backward()?;
                Ok([values(output)?, values(gradients.get(&x).unwrap())?])
            };
            outputs.iter().map(with_gradient).collect::<Result<Vec<_>>>()
        };
        assert_eq!(results(true)?, results(false)?);
        Ok(())
    })
}

/// A list shows its own memory, which is too large to keep twice. So no kernel may trust it.
#[test]
fn a_list_that_is_overwritten_leads_no_kernel_out_of_bounds() -> Result<()> {
    on_each_device(|device| {
        let (x, filters) = (Var::ones((3, 1), DType::F32, device)?, Tensor::ones((1, 1, 1), DType::F32, device)?);
        for spoil_splits in [false, true] {
            let list = NeighborList::from_rows(&[[2, 0], [1, 2]], 3, device)?;
            overwrite(if spoil_splits { list.row_splits() } else { list.index() }, 4e9)?;
            let slots = Tensor::zeros(4, DType::U8, device)?;
            let out = sparse_conv(&x, &filters, &Neighborhood::new(&list), &slots, &ConvOptions::default())?;
            assert_eq!(values(&out)?, [0.0; 2]);
            if spoil_splits {
                assert_error(list.to_rows(), &["to_rows", "row splits"]);
            } else {
                assert_eq!(values(out.backward()?.get(&x).unwrap())?, [0.0; 3]);
            }
        }
        Ok(())
    })
}
