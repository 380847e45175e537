//! What the network sees of each point. Only raw coordinates and normals change when a cloud is turned.

mod cells;
mod height;
mod normals;
mod pulses;
mod shape;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub(crate) use self::normals::normal_channels;
use crate::error::ensure;
use crate::excluded::Excluded;
use crate::field::full_colour;
use crate::names::{find_name, plain_name};
use crate::survey::{Frame, TERRAIN_CHANNELS};
use crate::{Field, PointCloud, Result};

/// One entry in a config's list of features. A window is the side of a square or cube around the point, in metres.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Feature {
    /// The number 1, for networks that go by occupancy alone.
    Constant {},
    /// `value * scale + offset` of any field, or of `x`, `y` or `z` in metres. Missing values become 0.
    Field {
        /// The field's name.
        field: String,
        /// The factor.
        #[serde(default = "one")]
        scale: f64,
        /// What is added afterwards.
        #[serde(default)]
        offset: f64,
    },
    /// `value * scale + offset` of each value of an array field, such as a descriptor.
    Array {
        /// The field's name.
        field: String,
        /// The number of values that it has per point.
        channels: usize,
        /// The factor.
        #[serde(default = "one")]
        scale: f64,
        /// What is added afterwards.
        #[serde(default)]
        offset: f64,
    },
    /// The intensity, brought to between 0 and 1 from a range of 1, 255 or 65,535, then `* scale + offset`.
    Intensity {
        /// The factor.
        #[serde(default = "one")]
        scale: f64,
        /// What is added afterwards.
        #[serde(default)]
        offset: f64,
    },
    /// Three values: the surface's normal, which turns with the points in augmentations and views.
    Normal {
        /// The side of a cube to estimate it in. Without one, it is read from `nx`, `ny` and `nz`, from `normal`, or
        /// from the faces of a PLY mesh.
        window: Option<f64>,
    },
    /// A field's rank among the values of its cloud, from -1 to 1, which makes sensors comparable.
    Rank {
        /// The field's name.
        field: String,
    },
    /// Three values: red, green and blue, brought to between 0 and 1, then `* scale + offset`.
    Colour {
        /// The factor.
        #[serde(default = "one")]
        scale: f64,
        /// What is added afterwards.
        #[serde(default)]
        offset: f64,
    },
    /// Three values: whether the point is its pulse's last return, whether it is the first, and how many there are.
    Returns {},
    /// The rank of the intensity, or 0 in a cloud without one.
    Brightness {},
    /// The three values of [`Returns`](Self::Returns) from -1 to 1, each 0 where the cloud does not tell.
    Echoes {},
    /// Twelve values that place a point in the landscape: its height over several estimates of the ground, which allow
    /// for slopes and outliers, and the ledges that lie between it and its surroundings, up to 120 m away.
    Terrain {},
    /// The height above the lowest point in each window, on a logarithmic scale.
    AboveLowest {
        /// One value is made for each.
        windows: Vec<f64>,
    },
    /// The height above what is left when objects narrower than each window are removed. Slopes stay, unlike above.
    AboveTerrain {
        /// One value is made for each.
        windows: Vec<f64>,
    },
    /// The depth below the highest point in each window, on a logarithmic scale.
    BelowHighest {
        /// One value is made for each.
        windows: Vec<f64>,
    },
    /// Three values about the plane that best fits the window: its roughness, its levelness, and the point's distance.
    Shape {
        /// The side of the cube.
        window: f64,
    },
}

fn one() -> f64 {
    1.0
}

impl Feature {
    /// The number of values that it gives the network.
    pub fn channels(&self) -> usize {
        match self {
            Self::Constant {} | Self::Field { .. } | Self::Intensity { .. } | Self::Rank { .. } => 1,
            Self::Brightness {} => 1,
            Self::Array { channels, .. } => *channels,
            Self::Terrain {} => TERRAIN_CHANNELS,
            Self::Colour { .. } | Self::Returns {} | Self::Echoes {} | Self::Shape { .. } | Self::Normal { .. } => 3,
            Self::AboveLowest { windows } | Self::AboveTerrain { windows } | Self::BelowHighest { windows } => {
                windows.len()
            }
        }
    }

    /// The fields that it reads.
    pub(crate) fn fields(&self) -> Vec<&str> {
        match self {
            Self::Field { field, .. } | Self::Array { field, .. } | Self::Rank { field } => vec![field],
            Self::Intensity { .. } | Self::Brightness {} => vec!["intensity"],
            Self::Normal { window: None } => [&normals::COMPONENTS[..], &[normals::ARRAY]].concat(),
            Self::Colour { .. } => vec!["red", "green", "blue"],
            Self::Returns {} | Self::Echoes {} => vec!["return_number", "number_of_returns"],
            _ => Vec::new(),
        }
    }

    /// Whether its values depend on the sensor and the light rather than on the geometry.
    pub(crate) fn is_radiometric(&self) -> bool {
        match self {
            Self::Field { field, .. } => axis_named(field).is_none(),
            other => {
                matches!(other, Self::Rank { .. } | Self::Brightness {} | Self::Intensity { .. } | Self::Colour { .. })
            }
        }
    }
}

/// Each feature with its first channel.
pub(crate) fn placed(features: &[Feature]) -> impl Iterator<Item = (usize, &Feature)> {
    features.iter().scan(0, |next, feature| Some((std::mem::replace(next, *next + feature.channels()), feature)))
}

fn axis_named(field: &str) -> Option<usize> {
    ["x", "y", "z"].iter().position(|&axis| axis == plain_name(field))
}

/// Some points of a cloud. Windows see only these.
pub(crate) struct Points<'a> {
    pub indices: &'a [u32],
    pub metres: &'a [[f64; 3]],
    /// The positions that windows are laid over.
    pub shape: &'a [[f64; 3]],
    pub frame: Option<&'a Frame>,
}

/// Some channels for some points.
type Channels<'a> = Box<dyn Fn(&Points) -> Vec<Vec<f32>> + Send + Sync + 'a>;

/// A list of features, tied to the fields and statistics of one cloud.
pub(crate) struct Extractor<'a> {
    features: Vec<Channels<'a>>,
}

impl<'a> Extractor<'a> {
    /// Fails if the cloud lacks a field that a feature needs.
    pub fn new(features: &'a [Feature], cloud: &'a PointCloud, excluded: &Excluded) -> Result<Self> {
        let is_read = |colour| features.iter().any(|feature| find_name(feature.fields().into_iter(), colour).is_some());
        ensure!(
            !(cloud.carried.is_painted && ["red", "green", "blue"].into_iter().any(is_read)),
            "its colours show its labels, and would give the network the answers. Name the scan's _vh_clean_2.ply \
             instead, which takes its labels from this file"
        );
        Ok(Self { features: features.iter().map(|feature| bind(feature, cloud, excluded)).collect::<Result<_>>()? })
    }

    /// A row of values for each of the points.
    pub fn rows(&self, points: &Points) -> Vec<f32> {
        let columns: Vec<Vec<f32>> = self.features.par_iter().flat_map_iter(|make| make(points)).collect();
        let mut rows = vec![0.0; points.indices.len() * columns.len()];
        rows.par_chunks_mut(columns.len()).enumerate().with_min_len(4096).for_each(|(point, row)| {
            for (value, column) in row.iter_mut().zip(&columns) {
                *value = if column[point].is_finite() { column[point] } else { 0.0 };
            }
        });
        rows
    }
}

fn bind<'a>(feature: &'a Feature, cloud: &'a PointCloud, excluded: &Excluded) -> Result<Channels<'a>> {
    let heights = |windows: &'a [f64], height: fn(&[[f64; 3]], f64) -> Vec<f32>| -> Channels<'a> {
        Box::new(move |points| windows.par_iter().map(|&window| height(points.shape, window)).collect())
    };
    Ok(match feature {
        Feature::Constant {} => per_point(|_| [1.0]),
        Feature::Field { field, scale, offset } => match axis_named(field) {
            Some(axis) => {
                Box::new(move |all| vec![all.metres.iter().map(|p| (p[axis] * scale + offset) as f32).collect()])
            }
            None => {
                let field = cloud.require(field, "the feature `field`")?;
                per_point(move |point| [field.at(point) * scale + offset])
            }
        },
        Feature::Array { field: name, channels, scale, offset } => {
            let field = cloud.require_any(name, "the feature `array`")?;
            ensure!(field.width == *channels, "`{name}` has {} values per point, not {channels}", field.width);
            let value = move |point: u32, column| (field.column_at(point as usize, column) * scale + offset) as f32;
            Box::new(move |points| {
                (0..*channels).map(|k| points.indices.iter().map(|&p| value(p, k)).collect()).collect()
            })
        }
        Feature::Intensity { scale, offset } => {
            let field = cloud.require("intensity", "the feature `intensity`")?;
            // The highest quantile rather than the maximum, which one stray value would set.
            let factor = match Ranks::of(field, excluded).0.last() {
                Some(..=2.0) if field.scalar.is_float() => *scale,
                Some(..=255.0) => scale / 255.0,
                _ => scale / 65535.0,
            };
            per_point(move |point| [field.at(point) * factor + offset])
        }
        Feature::Normal { window: None } => normals::given(cloud)?,
        Feature::Normal { window: Some(window) } => Box::new(|points| shape::normals(points.metres, *window)),
        Feature::Rank { field } => {
            let field = cloud.require(field, "the feature `rank`")?;
            ranked(field, excluded)
        }
        Feature::Brightness {} => match cloud.field("intensity") {
            Some(field) => ranked(field, excluded),
            None => per_point(|_| [0.0]),
        },
        Feature::Echoes {} => per_point(pulses::echoes(cloud, excluded)),
        Feature::Terrain {} => {
            Box::new(|points| points.frame.expect("the feature asks for a frame").channels(points.metres))
        }
        Feature::Colour { scale, offset } => {
            let named = |name| cloud.require(name, "the feature `colour`").cloned();
            let channels = match cloud.unpacked_colour() {
                Some(channels) => channels,
                None => [named("red")?, named("green")?, named("blue")?],
            };
            let factor = scale / full_colour(channels.each_ref());
            per_point(move |point| channels.each_ref().map(|channel| channel.at(point) * factor + offset))
        }
        Feature::Returns {} => {
            let number = cloud.require("return_number", "the feature `returns`")?;
            let count = cloud.require("number_of_returns", "the feature `returns`")?;
            per_point(move |point| {
                // Files that do not count returns have zeros, which stand for single ones.
                let (number, count) = (number.at(point).max(1.0), count.at(point).max(1.0));
                [f64::from(number >= count), f64::from(number == 1.0), count.min(5.0) / 2.5 - 1.0]
            })
        }
        Feature::AboveLowest { windows } => heights(windows, height::above_lowest),
        Feature::AboveTerrain { windows } => heights(windows, height::above_terrain),
        Feature::BelowHighest { windows } => heights(windows, height::below_highest),
        Feature::Shape { window } => Box::new(|points| shape::of_surroundings(points.shape, *window)),
    })
}

fn per_point<'a, const N: usize>(values: impl Fn(usize) -> [f64; N] + Send + Sync + 'a) -> Channels<'a> {
    Box::new(move |points| {
        (0..N).map(|k| points.indices.iter().map(|&p| values(p as usize)[k] as f32).collect()).collect()
    })
}

fn ranked<'a>(field: &'a Field, excluded: &Excluded) -> Channels<'a> {
    let ranks = Ranks::of(field, excluded);
    per_point(move |point| [ranks.rank(field.at(point))])
}

/// Evenly spaced quantiles of a field.
struct Ranks(Vec<f64>);

impl Ranks {
    fn of(field: &Field, excluded: &Excluded) -> Self {
        let mut sample: Vec<f64> =
            excluded.others(field.values()).step_by(1 + (field.points() >> 20)).filter(|v| !v.is_nan()).collect();
        sample.par_sort_unstable_by(f64::total_cmp);
        Self((0..1024).filter_map(|k| sample.get((2 * k + 1) * sample.len() / 2048).copied()).collect())
    }

    /// Equal values share the middle of their ranks, so a constant field gives 0.
    fn rank(&self, value: f64) -> f64 {
        let (below, up_to) = (self.0.partition_point(|&q| q < value), self.0.partition_point(|&q| q <= value));
        if value.is_nan() { 0.0 } else { (below + up_to) as f64 / self.0.len() as f64 - 1.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(feature: Feature, cloud: &PointCloud) -> Result<Vec<f32>> {
        let points: Vec<u32> = (0..cloud.len() as u32).collect();
        let points = Points { indices: &points, metres: cloud.positions(), shape: cloud.positions(), frame: None };
        Ok(Extractor::new(&[feature], cloud, &Excluded::default())?.rows(&points))
    }

    #[test]
    fn ranks_ignore_the_scale_of_a_sensor() -> Result<()> {
        let mut cloud = PointCloud::new(vec![[0.0; 3]; 4])?;
        for (values, expected) in [([10, 9000, 11, 12], [-0.75, 0.75, -0.25, 0.25]), ([7; 4], [0.0; 4])] {
            cloud.set_field(Field::new::<u16>("intensity", values))?;
            assert_eq!(rows(Feature::Rank { field: "intensity".into() }, &cloud)?, expected);
        }
        Ok(())
    }

    #[test]
    fn echoes_say_only_what_a_file_tells() -> Result<()> {
        let echoes = |numbers: [u8; 2], counts: [u8; 2]| {
            let mut cloud = PointCloud::new(vec![[0.0; 3]; 2])?;
            cloud.fields = vec![Field::new("return_number", numbers), Field::new("number_of_returns", counts)];
            rows(Feature::Echoes {}, &cloud)
        };
        assert_eq!(echoes([1, 3], [1, 4])?, [1.0, 1.0, -1.0, -1.0, -1.0, 1.0]);
        assert_eq!(echoes([1, 3], [0, 0])?, [0.0, 1.0, 0.0, 0.0, -1.0, 0.0]);
        assert_eq!(echoes([1, 1], [1, 1])?, [0.0; 6]);
        assert_eq!(rows(Feature::Echoes {}, &PointCloud::new(vec![[0.0; 3]])?)?, [0.0; 3]);
        Ok(())
    }

    #[test]
    fn intensity_is_the_same_on_any_scale() -> Result<()> {
        let mut cloud = PointCloud::new(vec![[0.0; 3]; 2])?;
        for full in [1f32, 255.0, 65535.0] {
            cloud.set_field(Field::new("intensity", [0.25 * full, 0.75 * full]))?;
            assert_eq!(rows(Feature::Intensity { scale: 4.0, offset: -1.0 }, &cloud)?, [0.0, 2.0]);
        }
        let mut cloud = PointCloud::new(vec![[0.0; 3]; 5000])?;
        cloud.set_field(Field::new("intensity", (0..5000).map(|point| if point == 9 { 300f32 } else { 0.5 })))?;
        assert_eq!(rows(Feature::Intensity { scale: 1.0, offset: 0.0 }, &cloud)?[0], 0.5);
        Ok(())
    }

    #[test]
    fn an_array_gives_all_its_values_or_none() -> Result<()> {
        let (mut cloud, field) = (PointCloud::new(vec![[0.0; 3]; 2])?, || String::from("code"));
        cloud.set_field(Field::array(field(), [[1u8, 2], [3, 4]]))?;
        let array = |channels| Feature::Array { field: field(), channels, scale: 2.0, offset: 0.0 };
        assert_eq!(rows(array(2), &cloud)?, [2.0, 4.0, 6.0, 8.0]);
        for wrong in
            [array(1), Feature::Field { field: field(), scale: 1.0, offset: 0.0 }, Feature::Rank { field: field() }]
        {
            assert!(rows(wrong, &cloud).unwrap_err().to_string().contains("has 2"));
        }
        Ok(())
    }

    #[test]
    fn colour_is_the_same_however_it_is_stored() -> Result<()> {
        let channels = |full: f64| [("Red", full), ("green", 0.0), ("B", full / 5.0)].map(|(n, v)| Field::new(n, [v]));
        let packed = vec![Field::new("rgb", [f32::from_bits(0x00ff_0033)])];
        for fields in [channels(1.0).into(), channels(255.0).into(), channels(65535.0).into(), packed] {
            let mut cloud = PointCloud::new(vec![[0.0; 3]])?;
            cloud.fields = fields;
            assert_eq!(rows(Feature::Colour { scale: 1.0, offset: 0.0 }, &cloud)?, [1.0, 0.0, 0.2]);
        }
        Ok(())
    }
}
