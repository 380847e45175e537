use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::points::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::cases;
use crate::common::{assert_error, check_gradients, on_each_device, random};

proptest! {
    #![proptest_config(cases(64))]

    #[test]
    fn the_inverse_holds_every_edge_with_its_attributes(rows in vec(vec(0..12u32, 0..9), 0..30)) {
        let mut edges: Vec<_> = (0..).zip(&rows).flat_map(|(row, points)| points.iter().map(move |&point| (point, row))).zip(0..).collect();
        edges.sort_unstable();
        let of_point = |point| edges.iter().filter(|edge| edge.0.0 == point).map(|edge| edge.0.1).collect();
        let want: Vec<Vec<u32>> = (0..12).map(of_point).collect();
        let origins: Vec<i16> = edges.iter().map(|edge| edge.1).collect();
        on_each_device(|device| {
            let list = NeighborList::from_rows(&rows, 12, device)?;
            assert_eq!(list.inverse()?.to_rows()?, want);
            let numbers = Tensor::from_iter(0..origins.len() as i16, device)?;
            assert_eq!(list.invert_attributes(&numbers)?.to_vec1::<i16>()?, origins);
            Ok(())
        })
        .unwrap();
    }
}

#[test]
fn the_inverse_is_computed_once_for_all_clones() -> Result<()> {
    let list = NeighborList::from_rows(&[[1, 0]], 2, &Device::Cpu)?;
    assert_eq!(list.clone().inverse()?.index().id(), list.inverse()?.index().id());
    Ok(())
}

#[test]
fn ragged_sums_keep_trailing_axes_and_have_a_gradient() -> Result<()> {
    on_each_device(|device| {
        let splits = Tensor::new(&[0i64, 2, 2, 3], device)?;
        let sums = reduce_subarrays_sum(&Tensor::new(&[[1, 10], [2, 20], [4, 40]], device)?, &splits)?;
        assert_eq!(sums.to_vec2::<i32>()?, [[3, 30], [0, 0], [4, 40]]);
        let of_nothing =
            reduce_subarrays_sum(&Tensor::zeros(0, DType::F32, device)?, &Tensor::new(&[0i64; 3], device)?)?;
        assert_eq!(of_nothing.to_vec1::<f32>()?, [0., 0.]);
        check_gradients(&[random(&[3, 2], 1, DType::F64, device)?], |x| reduce_subarrays_sum(&x[0], &splits))
    })
}

#[test]
fn integer_sums_are_exact_or_an_error() -> Result<()> {
    on_each_device(|device| {
        let all = Tensor::new(&[0u32, 3], device)?;
        let sum = |values: [i64; 3]| reduce_subarrays_sum(&Tensor::new(&values, device)?, &all)?.to_vec1::<i64>();
        assert_eq!(sum([i64::MAX, 5, -6])?, [i64::MAX - 1]);
        assert_eq!(sum([i64::MIN, -5, 5])?, [i64::MIN]);
        assert_error(sum([i64::MAX, 5, -4]), &["reduce_subarrays_sum", "i64"]);
        assert_error(reduce_subarrays_sum(&Tensor::new(&[i32::MIN, -1, 0], device)?, &all), &["range of i32"]);
        Ok(())
    })
}
