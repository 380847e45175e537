//! The points that their producer has ruled out: withheld ones, and noise.

use crate::carried::Origin;
use crate::codes::{HIGH_NOISE, LOW_NOISE};
use crate::{Config, Field, PointCloud};

/// The fields that say so.
pub const FIELDS: [&str; 2] = ["withheld", "classification"];

/// Points that take no part in segmenting, training or scoring.
#[derive(Clone, Debug, Default)]
pub struct Excluded(Vec<bool>);

impl Excluded {
    /// With `all_points`, none. The codes 7 and 18 are noise in LAS files and in surveys, unless a class lists them.
    pub fn new(cloud: &PointCloud, config: &Config, all_points: bool) -> Self {
        let [withheld, codes] = FIELDS.map(|name| cloud.field(name).filter(|_| !all_points));
        let is_standard = matches!(cloud.carried.origin, Origin::Las(_)) || config.is_for_surveys();
        let noise = [LOW_NOISE, HIGH_NOISE].into_iter().filter(|&code| is_standard && config.class_of(code).is_none());
        let noise: Vec<f64> = noise.map(f64::from).collect();
        let mut marks = vec![false; cloud.len()];
        let mut mark = |field: Option<&Field>, is_marked: &dyn Fn(f64) -> bool| {
            let values = field.into_iter().flat_map(Field::values);
            marks.iter_mut().zip(values).for_each(|(mark, value)| *mark |= is_marked(value));
        };
        mark(withheld, &|flag| flag > 0.0);
        mark(codes, &|code| noise.contains(&code));
        Self(if marks.contains(&true) { marks } else { Vec::new() })
    }

    pub fn contains(&self, point: usize) -> bool {
        self.0.get(point) == Some(&true)
    }

    /// Of a value for each point, those of the points that take part.
    pub fn others<T>(&self, values: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        values.enumerate().filter(|&(point, _)| !self.contains(point)).map(|(_, value)| value)
    }
}
