//! From the network's classes to the codes that surveyors deliver: ground, vegetation by its height, and noise.

use hashbrown::{HashMap, HashSet};

use crate::blocks::taking_part;
use crate::codes::{GROUND, HIGH_NOISE, LOW_NOISE, OTHER, VEGETATION};
use crate::excluded::Excluded;
use crate::labels::NO_CLASS;
use crate::regions::Metres;
use crate::survey::{District, Districts, Surface};
use crate::{Config, PointCloud, Prediction, Result};

/// Metres above the ground: below the first lies noise, above the second noise if it is alone, and above the third
/// nothing but buildings.
const NOISE_HEIGHTS: [f32; 3] = [-1.5, 35.0, 130.0];
/// The side of the cubes in which a point looks for company, in metres at full density.
const COMPANY_REACH: f64 = 4.0;
/// Metres by which the ground is less certain for each unit of a district's scale.
const DOUBT: f64 = 0.25;
/// A district of fewer points than this, with nothing around it, is no land at all.
const FEWEST_POINTS: usize = 10;

/// The classes that are one to the network's user, because their heights tell them apart.
pub fn banded_classes(config: &Config) -> Vec<usize> {
    if config.segmenting.vegetation_breaks.is_empty() { Vec::new() } else { vegetation_classes(config) }
}

fn vegetation_classes(config: &Config) -> Vec<usize> {
    let is_vegetation = |&class: &usize| config.classes[class].codes.iter().all(|code| VEGETATION.contains(code));
    (0..config.classes.len()).filter(is_vegetation).collect()
}

/// Does what the config asks. With `keeps_heights`, the prediction gets them.
pub fn finish(prediction: &mut Prediction, cloud: &PointCloud, excluded: &Excluded, keeps_heights: bool) -> Result<()> {
    let config = prediction.config.clone();
    let (settings, banded) = (&config.segmenting, banded_classes(&config));
    if banded.is_empty() && !settings.mark_noise && settings.ground_tolerance == 0.0 && !keeps_heights {
        return Ok(());
    }
    let (metres, all) = taking_part(cloud, excluded)?;
    let (points, other, vegetation) = (all.own.len(), config.class_of(OTHER), vegetation_classes(&config));
    prediction.heights = keeps_heights.then(|| vec![f32::NAN; prediction.codes.len()]);
    for district in Districts::new(metres, all, &config) {
        let own = &district.region.own;
        let surface = Surface::new(metres, &district, |point| prediction.codes.get(point as usize) == Some(&GROUND));
        let height_of = |position| surface.as_ref().map_or(f32::NAN, |surface| surface.height_of(position));
        let heights: Vec<f32> = metres.of(own).map(height_of).collect();
        let crowd = Crowd::new(metres, &district, &heights);
        let is_astray = own.len() + district.region.context.len() < FEWEST_POINTS && points > 100 * FEWEST_POINTS;
        let noise = |class: usize, position, height: f32| {
            let (is_other, is_loose) = (Some(class) == other, Some(class) == other || vegetation.contains(&class));
            let is_pit = || surface.as_ref().is_some_and(|surface| surface.is_pit(position));
            let is_low = is_astray || (height < NOISE_HEIGHTS[0] && (is_loose || is_pit()));
            let code = is_low
                .then_some(LOW_NOISE)
                .or((is_loose && crowd.is_above(position, height, is_other)).then_some(HIGH_NOISE));
            code.filter(|_| settings.mark_noise).map(|code| (other.unwrap_or(class), code))
        };
        let tolerance = (DOUBT * (district.scale - 1.0)).min(settings.ground_tolerance) as f32;
        let ground = |height: f32| config.class_of(GROUND).filter(|_| height.abs() < tolerance).zip(Some(GROUND));
        let band = |class: usize, height: f32| {
            let code = VEGETATION[settings.vegetation_breaks.iter().filter(|&&from| f64::from(height) >= from).count()];
            let can_tell = banded.contains(&class) && !height.is_nan();
            config.class_of(code).filter(|class| can_tell && banded.contains(class)).map(|class| (class, code))
        };
        for (&point, height) in own.iter().zip(heights) {
            let (index, class) = (point as usize, prediction.classes[point as usize]);
            prediction.heights.iter_mut().for_each(|heights| heights[index] = height);
            if class != NO_CLASS
                && let Some((class, code)) = noise(class.into(), metres.at(point), height)
                    .or_else(|| ground(height))
                    .or_else(|| band(class.into(), height))
            {
                (prediction.classes[index], prediction.codes[index]) = (class as u8, code);
            }
        }
    }
    Ok(())
}

/// Where the points are that lie high above the ground.
struct Crowd {
    side: f64,
    counts: HashMap<[i64; 3], usize>,
}

impl Crowd {
    fn new(metres: Metres, district: &District, heights: &[f32]) -> Self {
        let mut crowd = Self { side: COMPANY_REACH * district.scale, counts: HashMap::new() };
        let (from, mut seen) = (NOISE_HEIGHTS[1] - 2.0 * crowd.side as f32, HashSet::new());
        for (position, _) in metres.of(&district.region.own).zip(heights).filter(|&(_, &height)| height > from.max(5.0))
        {
            let cube = crowd.cube(position);
            let count = crowd.counts.entry(cube).or_default();
            *count += usize::from(*count < FEWEST_POINTS && seen.insert(position.map(f64::to_bits)));
        }
        crowd
    }

    fn cube(&self, position: [f64; 3]) -> [i64; 3] {
        position.map(|value| (value / self.side).floor() as i64)
    }

    /// Whether a point lies above all that stands on the ground. Masts and wires are taller than trees, but not alone.
    fn is_above(&self, position: [f64; 3], height: f32, is_other: bool) -> bool {
        let company = || {
            let [x, y, z] = self.cube(position);
            (0..27).filter_map(|k| self.counts.get(&[x + k % 3 - 1, y + k / 3 % 3 - 1, z + k / 9 - 1])).sum::<usize>()
        };
        (height > NOISE_HEIGHTS[2] && !is_other) || (height > NOISE_HEIGHTS[1] && company() <= 3)
    }
}
