//! Normals: where a cloud keeps them, and which feature channels hold them.

use super::{Channels, Feature, per_point, placed};
use crate::names::find_name;
use crate::vector::dot;
use crate::{PointCloud, Result};

pub const COMPONENTS: [&str; 3] = ["nx", "ny", "nz"];
/// The name of a field that holds all three.
pub const ARRAY: &str = "normal";

/// The normals that the cloud has, at length 1.
pub fn given(cloud: &PointCloud) -> Result<Channels<'_>> {
    let named = |axis: usize| cloud.require(COMPONENTS[axis], "a `normal` without a `window`").map(|field| (field, 0));
    let columns = match cloud.field(ARRAY).filter(|field| field.width == 3) {
        Some(array) => [0, 1, 2].map(|axis| (array, axis)),
        None => [named(0)?, named(1)?, named(2)?],
    };
    Ok(per_point(move |point| {
        let normal = columns.map(|(field, column)| field.column_at(point, column));
        normal.map(|value| value / dot(normal, normal).sqrt())
    }))
}

/// The channels of x, y and z of each normal, also of one that a config lists as three plain fields or as an array.
pub fn normal_channels(features: &[Feature]) -> Vec<[usize; 3]> {
    let is_named = |field: &str, name| find_name([field].into_iter(), name).is_some();
    let component = |name| {
        placed(features).find_map(|(channel, feature)| match feature {
            Feature::Field { field, scale, offset: 0.0 } if is_named(field, name) => Some((channel, *scale)),
            _ => None,
        })
    };
    let listed = match COMPONENTS.map(component) {
        [Some(x), Some(y), Some(z)] if x.1 == y.1 && y.1 == z.1 => Some([x.0, y.0, z.0]),
        _ => None,
    };
    let whole = placed(features).filter(|(_, feature)| match feature {
        Feature::Array { field, channels: 3, offset: 0.0, .. } => is_named(field, ARRAY),
        other => matches!(other, Feature::Normal { .. }),
    });
    whole.map(|(first, _)| [first, first + 1, first + 2]).chain(listed).collect()
}
