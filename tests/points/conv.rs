use candle_core::{DType, Device, Result, Tensor, Var};
use candle_minkowski::points::*;
use rand::RngExt;

use crate::common::{assert_close, check_gradients, on_each_device, random, rng, values};
use crate::{on_threads, positions, random_points};

/// Unsorted rows of up to `longest` points, some repeated, and a slot below `slots` per edge.
fn random_edges(
    rows: usize,
    points: u32,
    longest: usize,
    slots: u32,
    device: &Device,
) -> Result<(NeighborList, Tensor)> {
    let mut rng = rng(5);
    let mut row = |_| (0..rng.random_range(0..=longest)).map(|_| rng.random_range(0..points)).collect::<Vec<_>>();
    let list = NeighborList::from_rows(&(0..rows).map(&mut row).collect::<Vec<_>>(), points as usize, device)?;
    let kernel_index = Tensor::from_iter((0..list.num_edges()).map(|_| rng.random_range(0..slots)), device)?;
    Ok((list, kernel_index))
}

/// The result, and both gradients of its product with random values.
fn with_gradients(
    x: &Tensor,
    filters: &Tensor,
    op: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<[Tensor; 3]> {
    let (x, filters) = (Var::from_tensor(x)?, Var::from_tensor(filters)?);
    let out = op(&x, &filters)?;
    let gradients = (&out * random(out.dims(), 9, out.dtype(), out.device())?)?.backward()?;
    Ok([&out, gradients.get(&x).unwrap(), gradients.get(&filters).unwrap()].map(Tensor::detach))
}

#[test]
fn all_four_have_the_right_gradients() -> Result<()> {
    let samplings = [
        FilterSampling::default().align_corners(true),
        FilterSampling::default()
            .coordinate_mapping(CoordinateMapping::BallToCubeVolumePreserving)
            .interpolation(Interpolation::LinearBorder)
            .offset([0.2, -0.1, 0.3]),
        FilterSampling::default()
            .coordinate_mapping(CoordinateMapping::Identity)
            .interpolation(Interpolation::NearestNeighbor),
    ];
    on_each_device(|device| {
        let ((list, slots), noise) =
            (random_edges(7, 9, 11, 6, device)?, |shape: &[usize], seed| random(shape, seed, DType::F64, device));
        let (inputs, outputs) = (random_points(9, 1, DType::F64, device)?, random_points(7, 2, DType::F64, device)?);
        let operands = [noise(&[9, 3], 3)?, noise(&[2, 1, 3, 3, 2], 4)?];
        for (transposed, centres, neighbours) in [(false, 7, 9), (true, 9, 7)] {
            let neighborhood = Neighborhood::new(&list)
                .neighbor_importance(&(noise(&[list.num_edges()], 5)? + 1.5)?)
                .point_importance(&noise(&[neighbours], 6)?);
            let options = ConvOptions::default().normalize(true);
            let sparse = if transposed { sparse_conv_transpose } else { sparse_conv };
            check_gradients(&operands, |x| sparse(&x[0], &x[1], &neighborhood, &slots, &options))?;
            for sampling in samplings {
                let placement =
                    Placement::new(&inputs, &outputs, &(noise(&[centres, 3], 7)? + 3.0)?).sampling(sampling);
                let continuous = if transposed { continuous_conv_transpose } else { continuous_conv };
                check_gradients(&operands, |x| continuous(&x[0], &x[1], &neighborhood, &placement, &options))?;
            }
        }
        Ok(())
    })
}

/// Enough rows for several tiles and spans, and channel counts that leave a remainder at every vector width.
#[test]
fn sparse_conv_agrees_with_candles_dense_ops() -> Result<()> {
    let cpu = &Device::Cpu;
    on_each_device(|device| {
        let rows = if device.is_cpu() { 1300 } else { 70 };
        for (from, to) in [(1, 1), (43, 5), (8, 75)] {
            let (x, filters) = (random(&[60, from], 1, DType::F32, cpu)?, random(&[4, from, to], 2, DType::F32, cpu)?);
            let (list, slots) = random_edges(rows, 60, 6, 4, cpu)?;
            let owners = list.to_rows()?.into_iter().zip(0u32..).flat_map(|(points, row)| vec![row; points.len()]);
            let owners = Tensor::from_iter(owners, cpu)?;
            let want = with_gradients(&x, &filters, |x, filters| {
                let products =
                    x.index_select(list.index(), 0)?.unsqueeze(1)?.matmul(&filters.index_select(&slots, 0)?)?;
                Tensor::zeros((rows, to), DType::F32, cpu)?.index_add(&owners, &products.squeeze(1)?, 0)
            })?;
            let (list, slots) = random_edges(rows, 60, 6, 4, device)?;
            let got = with_gradients(&x.to_device(device)?, &filters.to_device(device)?, |x, filters| {
                sparse_conv(x, filters, &Neighborhood::new(&list), &slots, &ConvOptions::default())
            })?;
            got.iter().zip(&want).try_for_each(|(got, want)| assert_close(got, want, 1e-5))?;
        }
        Ok(())
    })
}

#[test]
fn neither_threads_nor_the_memory_limit_change_a_bit() -> Result<()> {
    let run = |device: &Device, memory| {
        let (points, (list, _)) =
            (random_points(9000, 1, DType::F32, device)?, random_edges(9000, 9000, 8, 1, device)?);
        let (x, filters) =
            (random(&[9000, 2], 2, DType::F32, device)?, random(&[2, 2, 2, 2, 3], 3, DType::F32, device)?);
        let (placement, options) =
            (Placement::new(&points, &points, 3.0), ConvOptions::default().max_temp_memory(memory));
        with_gradients(&x, &filters, |x, filters| {
            continuous_conv(x, filters, &Neighborhood::new(&list), &placement, &options)
        })
    };
    let on_cpu = run(&Device::Cpu, usize::MAX)?;
    on_each_device(|device| {
        let (roomy, tight) = (on_threads(3, || run(device, usize::MAX))?, on_threads(1, || run(device, 0))?);
        for ((roomy, tight), on_cpu) in roomy.iter().zip(&tight).zip(&on_cpu) {
            assert!(values(roomy)? == values(tight)?);
            assert_close(roomy, on_cpu, 1e-5)?;
        }
        Ok(())
    })
}

#[test]
fn half_features_are_summed_in_f32() -> Result<()> {
    on_each_device(|device| {
        let (list, slots) = random_edges(20, 30, 40, 3, device)?;
        let op = |x: &Tensor, filters: &Tensor| {
            sparse_conv(x, filters, &Neighborhood::new(&list), &slots, &ConvOptions::default())
        };
        let filters = random(&[3, 4, 5], 2, DType::F32, device)?;
        for dtype in [DType::F16, DType::BF16] {
            let x = random(&[30, 4], 1, dtype, device)?;
            let [out, of_x, of_filters] = with_gradients(&x, &filters, op)?;
            assert_eq!([out.dtype(), of_x.dtype(), of_filters.dtype()], [dtype, dtype, DType::F32]);
            assert_eq!(values(&out)?, values(&op(&x.to_dtype(DType::F32)?, &filters)?.to_dtype(dtype)?)?);
        }
        Ok(())
    })
}

#[test]
fn positions_keep_their_precision_and_may_be_far_outside_the_filter() -> Result<()> {
    on_each_device(|device| {
        let inputs = Points::new(&positions(&[[1e9 + 0.25, 0., 0.], [-1e300, 0., 0.]], DType::F64, device)?)?;
        let outputs = Points::new(&positions(&[[1e9, 0., 0.]; 2], DType::F64, device)?)?;
        let placement = Placement::new(&inputs, &outputs, 2.0).sampling(FilterSampling::default().align_corners(true));
        let neighborhood = Neighborhood::new(&NeighborList::from_rows(&[[0], [1]], 2, device)?);
        let (x, ramp) =
            (Tensor::ones((2, 1), DType::F32, device)?, Tensor::new(&[-1f32, 1.], device)?.reshape((1, 1, 2, 1, 1))?);
        assert_eq!(
            values(&continuous_conv(&x, &ramp, &neighborhood, &placement, &ConvOptions::default())?)?,
            [0.25, -1.0]
        );
        Ok(())
    })
}

#[test]
fn empty_sides_give_zeros_of_the_right_shape() -> Result<()> {
    on_each_device(|device| {
        for (inputs, outputs, from, to) in [(0, 0, 2, 3), (0, 4, 2, 3), (4, 0, 2, 3), (4, 4, 0, 3), (4, 4, 2, 0)] {
            let list = NeighborList::from_rows(&vec![[0; 0]; outputs], inputs, device)?;
            let ends = (random_points(inputs, 1, DType::F32, device)?, random_points(outputs, 2, DType::F32, device)?);
            let (x, filters) =
                (random(&[inputs, from], 3, DType::F32, device)?, random(&[2, 2, 2, from, to], 4, DType::F32, device)?);
            for op in [continuous_conv, continuous_conv_transpose] {
                let options = ConvOptions::default().normalize(true);
                let out =
                    op(&x, &filters, &Neighborhood::new(&list), &Placement::new(&ends.0, &ends.1, 1.0), &options)?;
                assert_eq!((out.dims(), values(&out)?), (&[outputs, to][..], vec![0.0; outputs * to]));
            }
        }
        Ok(())
    })
}
