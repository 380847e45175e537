//! Tells one set of training data from another, so that a run is not resumed on the wrong files.

use serde::{Deserialize, Serialize};

use crate::config::Feature;
use crate::{Config, PointCloud};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Fingerprint {
    /// Of the positions and classes.
    #[serde(rename = "data")]
    points: u64,
    /// Of the values that features are made from and of the targets, if there are any and the checkpoint recorded them. The features'
    /// own last bits may differ between machines, which need not stop a resume.
    #[serde(default)]
    fields: Option<u64>,
}

impl Fingerprint {
    pub fn add_point(&mut self, position: [f64; 3], class: u8) {
        self.points = position.map(f64::to_bits).into_iter().chain([class.into()]).fold(self.points, mix);
    }

    pub fn add_fields(&mut self, cloud: &PointCloud, config: &Config) {
        for feature in &config.features {
            let packed = matches!(feature, Feature::Colour { .. }).then(|| cloud.unpacked_colour()).flatten();
            let named = feature.fields().into_iter().filter_map(|name| cloud.field(name));
            for field in packed.iter().flatten().chain(named) {
                self.add_values(field.all_values());
            }
        }
    }

    pub fn add_values(&mut self, values: impl Iterator<Item = f64>) {
        values.for_each(|value| self.fields = Some(mix(self.fields.unwrap_or(0), value.to_bits())));
    }

    /// Whether a run that saved this may go on with `data`.
    pub fn matches(self, data: Self) -> bool {
        self.points == data.points && self.fields.is_none_or(|fields| Some(fields) == data.fields)
    }

    pub fn digest(self) -> u64 {
        self.fields.into_iter().fold(self.points, mix)
    }
}

fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(5) ^ word).wrapping_mul(0x0100_0000_01b3)
}
