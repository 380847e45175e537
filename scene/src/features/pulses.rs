//! Where a point came among the returns of its pulse, as far as its file tells.

use crate::excluded::Excluded;
use crate::{Field, PointCloud};

/// Whether a point is the last return, whether it is the first, and how many there are.
pub fn echoes<'a>(cloud: &'a PointCloud, excluded: &Excluded) -> impl Fn(usize) -> [f64; 3] + use<'a> {
    // Converters fill these fields with ones or zeros, which says nothing about what a pulse went through.
    let [numbers, counts] = ["return_number", "number_of_returns"]
        .map(|name| cloud.field(name).filter(|field| excluded.others(field.values()).any(|value| value > 1.0)));
    let sign = |is_so: bool| if is_so { 1.0 } else { -1.0 };
    move |point| {
        let number = stated(numbers, point).or_else(|| stated(counts, point).map(|_| 1.0));
        let count = stated(counts, point);
        [
            number.zip(count).map_or(0.0, |(number, count)| sign(number >= count)),
            number.map_or(0.0, |number| sign(number == 1.0)),
            count.map_or(0.0, |count| (count.min(4.0) - 2.5) / 1.5),
        ]
    }
}

fn stated(field: Option<&Field>, point: usize) -> Option<f64> {
    field.map(|field| field.at(point)).filter(|&value| value >= 1.0)
}
