//! What a model was trained on, so that it can say when a cloud is something else.

use serde::{Deserialize, Serialize};

use crate::config::Feature;
use crate::excluded::Excluded;
use crate::{Config, PointCloud};

/// The factor by which a density may lie outside those of training.
const TOLERANCE: f64 = 1.5;
const HECTARE: f64 = 1e4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Experience {
    /// The least and the most points.
    per_hectare: [u64; 2],
    /// The fields behind its features that always had different values.
    varied_fields: Vec<String>,
}

impl Experience {
    /// That of one cloud, unless it has too few points to tell.
    pub fn of(cloud: &PointCloud, config: &Config, excluded: &Excluded) -> Option<Self> {
        let varies = |name: &&str| {
            cloud.field(name).is_some_and(|field| {
                let mut values = excluded.others(field.values()).filter(|value| !value.is_nan());
                values.next().is_some_and(|first| values.any(|value| value != first))
            })
        };
        let varied_fields = config.features.iter().flat_map(Feature::fields).filter(varies).map(Into::into).collect();
        Some(Self { per_hectare: [(cloud.density()? * HECTARE).round() as u64; 2], varied_fields })
    }

    /// That of both.
    pub fn join(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        a.into_iter().chain(b).reduce(|mut a, b| {
            a.varied_fields.retain(|name| b.varied_fields.contains(name));
            Self { per_hectare: [a.per_hectare[0].min(b.per_hectare[0]), a.per_hectare[1].max(b.per_hectare[1])], ..a }
        })
    }

    /// A sentence on each way in which `cloud` lies outside it.
    pub fn doubts(&self, cloud: &Self) -> Vec<String> {
        let [[least, most], [density, _]] =
            [self, cloud].map(|own| own.per_hectare.map(|count| count as f64 / HECTARE));
        let unusual = (!(least / TOLERANCE..=most * TOLERANCE).contains(&density)).then(|| {
            format!("it has {density:.2} points per square metre, but the model has seen {least:.2} to {most:.2}")
        });
        let blank = self.varied_fields.iter().filter(|name| !cloud.varied_fields.contains(name));
        let blank = blank.map(|name| format!("its `{name:.100}` never varies, but did in all that the model has seen"));
        unusual.into_iter().chain(blank).collect()
    }
}
