//! The plane that best fits the surroundings of each point.

use rayon::prelude::*;

use super::cells::Cells;
use crate::vector::{Vector, cross, dot};

type Matrix = [Vector; 3];

/// Roughness, levelness and the point's own distance above the plane.
pub fn of_surroundings(positions: &[Vector], window: f64) -> Vec<Vec<f32>> {
    of_planes(positions, window, |plane, point| {
        // Scaled by the normal's z, which makes it independent of the way that an upright plane faces.
        let (distance, up) = (dot(plane.normal, point) - dot(plane.normal, plane.centre), plane.normal[2]);
        [(plane.thickness + 0.01).ln() + 2.0, 2.0 * up - 1.0, (10.0 * distance * up).asinh() / 2.0]
    })
}

/// The plane's normal, which never points down.
pub fn normals(positions: &[Vector], window: f64) -> Vec<Vec<f32>> {
    of_planes(positions, window, |plane, _| plane.normal)
}

/// Three channels from each point and the plane through the 3 x 3 x 3 cells around it, or zeros if there is none.
fn of_planes(positions: &[Vector], window: f64, values: fn(&Plane, Vector) -> Vector) -> Vec<Vec<f32>> {
    let size = window / 3.0;
    let cells = Cells::<3>::new(positions, size);
    // In cells, from the corner of the point's own, because squares of survey coordinates would lose the detail.
    let local = |point: usize| {
        let key = cells.keys[cells.of_point[point] as usize];
        [0, 1, 2].map(|axis| positions[point][axis] / size - key[axis] as f64)
    };
    let mut moments = vec![Moments::default(); cells.keys.len()];
    for (point, &cell) in cells.of_point.iter().enumerate() {
        moments[cell as usize].add(&Moments { count: 1.0, ..Moments::default() }, local(point));
    }
    let fit = |&key: &[i64; 3]| {
        let mut total = Moments::default();
        for cell in cells.around(key, 1) {
            total.add(&moments[cell], [0, 1, 2].map(|axis| (cells.keys[cell][axis] - key[axis]) as f64));
        }
        total.plane()
    };
    let planes: Vec<Option<Plane>> = cells.keys.par_iter().map(fit).collect();

    let of_point = |(point, &cell): (usize, &u32)| {
        planes[cell as usize].as_ref().map_or([0.0; 3], |plane| values(plane, local(point)).map(|value| value as f32))
    };
    let rows: Vec<[f32; 3]> = cells.of_point.par_iter().enumerate().map(of_point).collect();
    (0..3).map(|channel| rows.iter().map(|row| row[channel]).collect()).collect()
}

#[derive(Clone, Default)]
struct Moments {
    count: f64,
    sum: Vector,
    products: Matrix,
}

struct Plane {
    centre: Vector,
    /// Of length 1, and never pointing down.
    normal: Vector,
    /// The standard deviation along the normal.
    thickness: f64,
}

impl Moments {
    /// Adds the points of `other`, moved by `shift`.
    fn add(&mut self, other: &Self, shift: Vector) {
        self.count += other.count;
        for i in 0..3 {
            let moved = other.sum[i] + other.count * shift[i];
            self.sum[i] += moved;
            for j in 0..3 {
                self.products[i][j] += other.products[i][j] + moved * shift[j] + shift[i] * other.sum[j];
            }
        }
    }

    /// `None` for points that are too few, or too close to a line, to define a plane.
    fn plane(&self) -> Option<Plane> {
        let centre = self.sum.map(|sum| sum / self.count);
        let mut matrix = [0, 1, 2].map(|i| [0, 1, 2].map(|j| self.products[i][j] / self.count - centre[i] * centre[j]));
        let variance = smallest_eigenvalue(&matrix);
        (0..3).for_each(|i| matrix[i][i] -= variance);
        // The rows now span the plane. The largest cross product is the best conditioned.
        let crosses = [0, 1, 2].map(|i| cross(matrix[i], matrix[(i + 1) % 3]));
        let normal = crosses.into_iter().max_by(|&a, &b| dot(a, a).total_cmp(&dot(b, b)))?;
        let length = dot(normal, normal).sqrt().copysign(normal[2]);
        let plane = Plane { centre, normal: normal.map(|value| value / length), thickness: variance.max(0.0).sqrt() };
        (self.count >= 4.0 && length.abs() > 1e-9).then_some(plane)
    }
}

/// Of a symmetric matrix, by the trigonometric solution of its characteristic cubic.
fn smallest_eigenvalue(matrix: &Matrix) -> f64 {
    let mean = (matrix[0][0] + matrix[1][1] + matrix[2][2]) / 3.0;
    let mut centred = *matrix;
    (0..3).for_each(|i| centred[i][i] -= mean);
    let spread = (centred.iter().map(|&row| dot(row, row)).sum::<f64>() / 6.0).sqrt();
    if spread < 1e-12 {
        return mean;
    }
    let half_determinant = dot(centred[0], cross(centred[1], centred[2])) / (2.0 * spread.powi(3));
    mean + 2.0 * spread * ((half_determinant.clamp(-1.0, 1.0).acos() + std::f64::consts::TAU) / 3.0).cos()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_far_away_roof_is_smooth_and_as_steep_as_it_is() {
        let on_roof = |k: usize| (0.1 * (k % 30) as f64, 0.1 * (k / 30) as f64);
        let roof: Vec<[f64; 3]> = (0..900).map(on_roof).map(|(x, y)| [7e5 + x, 6e6 + y, 0.75 * x]).collect();
        let channels = super::of_surroundings(&roof, 1.0);
        let expected = [0.01f32.ln() + 2.0, 2.0 * 0.8 - 1.0, 0.0];
        for (channel, expected) in channels.iter().zip(expected) {
            assert!((channel[465] - expected).abs() < 1e-3, "{} is not {expected}", channel[465]);
        }
    }
}
