//! Normals: where a cloud keeps them, and which feature channels hold them.

use std::array::from_fn;

use super::{Channels, Feature, per_point, placed};
use crate::carried::Origin;
use crate::names::find_name;
use crate::vector::{Vector, cross, dot};
use crate::{PointCloud, Result};

pub const COMPONENTS: [&str; 3] = ["nx", "ny", "nz"];
/// The name of a field that holds all three.
pub const ARRAY: &str = "normal";

/// For each vertex of a mesh, the sum of its faces' normals by their areas.
fn of_faces(cloud: &PointCloud) -> Option<Vec<Vector>> {
    let Origin::Ply(mesh) = &cloud.carried.origin else { return None };
    let (positions, mut sums) = (cloud.positions(), vec![[0.0; 3]; cloud.len()]);
    for face in mesh.faces()?.filter(|face| face.iter().all(|vertex| (0.0..cloud.len() as f64).contains(vertex))) {
        let edge =
            |corner: usize| from_fn(|axis| positions[face[corner] as usize][axis] - positions[face[0] as usize][axis]);
        for normal in (2..face.len()).map(|corner| cross(edge(corner - 1), edge(corner))) {
            face.iter()
                .for_each(|&vertex| sums[vertex as usize] = from_fn(|axis| sums[vertex as usize][axis] + normal[axis]));
        }
    }
    Some(sums)
}

fn unit(normal: Vector) -> Vector {
    normal.map(|value| value / dot(normal, normal).sqrt())
}

/// The normals that the cloud has, or else those of its faces, at length 1.
pub fn given(cloud: &PointCloud) -> Result<Channels<'_>> {
    let has_none = cloud.field(ARRAY).is_none() && cloud.field(COMPONENTS[0]).is_none();
    if let Some(normals) = has_none.then(|| of_faces(cloud)).flatten() {
        return Ok(per_point(move |point| unit(normals[point])));
    }
    let named = |axis: usize| cloud.require(COMPONENTS[axis], "a `normal` without a `window`").map(|field| (field, 0));
    let columns = match cloud.field(ARRAY).filter(|field| field.width == 3) {
        Some(array) => [0, 1, 2].map(|axis| (array, axis)),
        None => [named(0)?, named(1)?, named(2)?],
    };
    Ok(per_point(move |point| unit(columns.map(|(field, column)| field.column_at(point, column)))))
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
