//! How far a surface stands above its surroundings by abrupt steps alone. A roof does from every side, however wide it
//! is. A terrace does from one side, and a hill from none.

use super::raster::Raster;

/// The first of each two opposite directions.
const AXES: [[isize; 2]; 4] = [[1, 0], [0, 1], [1, 1], [1, -1]];
/// A step is abrupt if it is higher than this many metres, and this many for each metre across.
const STEP: [f32; 2] = [0.5, 0.6];
/// Metres from which a walk counts as a climb.
const CLIMB: f32 = 1.0;
/// Metres per metre by which a step is forgotten.
const FADING: f32 = 0.025;

/// In metres, for walks that reach each cell from eight directions.
pub struct Ledges {
    /// The number of walks that had to climb at all.
    pub sides: Raster,
    pub least: Raster,
    /// The most that both of two opposite walks climbed.
    pub both_sides: Raster,
}

impl Ledges {
    pub fn of(surface: &Raster, cell: f32) -> Self {
        let filled = |value| Raster::filled(surface.size, value);
        let all = Self { sides: filled(0.0), least: filled(f32::MAX), both_sides: filled(0.0) };
        AXES.into_iter().fold(all, |all, [dx, dy]| {
            let (forth, back) = rayon::join(|| climbed(surface, cell, [dx, dy]), || climbed(surface, cell, [-dx, -dy]));
            let both = forth.zip(&back, f32::min);
            Self {
                sides: all
                    .sides
                    .zip(&forth.zip(&back, |a, b| f32::from(a > CLIMB) + f32::from(b > CLIMB)), |sum, part| sum + part),
                least: all.least.zip(&both, f32::min),
                both_sides: all.both_sides.zip(&both, f32::max),
            }
        })
    }
}

/// The height of a walker above the place where it left the ground.
fn climbed(surface: &Raster, cell: f32, [dx, dy]: [isize; 2]) -> Raster {
    let [columns, rows] = surface.size.map(|side| side as isize);
    let is_inside = |&[x, y]: &[isize; 2]| (0..columns).contains(&x) && (0..rows).contains(&y);
    let cells = (0..rows).flat_map(|y| (0..columns).map(move |x| [x, y]));
    let (mut heights, stride) = (Raster::filled(surface.size, 0.0), cell * (dx as f32).hypot(dy as f32));
    for start in cells.filter(|[x, y]| !is_inside(&[x - dx, y - dy])) {
        let (mut last, mut gone, mut steps, mut ground) = (f32::NAN, 0.0, 0.0f32, 0.0);
        for [x, y] in std::iter::successors(Some(start), |[x, y]| Some([x + dx, y + dy]).filter(is_inside)) {
            let z = surface.get(x, y);
            gone += stride;
            if z.is_nan() {
                continue;
            }
            let abrupt = if (z - last).abs() > STEP[0] + STEP[1] * gone { z - last } else { 0.0 };
            steps += abrupt - FADING * gone;
            let height = steps.min(z - ground);
            if height < STEP[0] {
                (steps, ground) = (0.0, z);
            } else {
                heights.values[(y * columns + x) as usize] = height;
            }
            (last, gone) = (z, 0.0);
        }
    }
    heights
}
