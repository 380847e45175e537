//! The entries of a config's lists: heads, groups of labels, groups of parameters and distortions.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

/// Numbers for each point beyond its class: a head of the network, or a target for one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Quantity {
    /// Values that stay as they are when a cloud is moved.
    Values {
        /// What it is asked for by.
        name: String,
        /// The number of values.
        channels: usize,
    },
    /// The way from the point to some place, in metres, which turns and stretches with the cloud.
    Vector {
        /// What it is asked for by.
        name: String,
    },
}

impl Quantity {
    /// [`Values`](Self::Values).
    pub fn values(name: impl Into<String>, channels: usize) -> Self {
        Self::Values { name: name.into(), channels }
    }

    /// A [`Vector`](Self::Vector).
    pub fn vector(name: impl Into<String>) -> Self {
        Self::Vector { name: name.into() }
    }

    /// What it is asked for by.
    pub fn name(&self) -> &str {
        let (Self::Values { name, .. } | Self::Vector { name }) = self;
        name
    }

    /// The number of values per point.
    pub fn channels(&self) -> usize {
        match self {
            Self::Values { channels, .. } => *channels,
            Self::Vector { .. } => 3,
        }
    }

    pub(crate) fn is_vector(&self) -> bool {
        matches!(self, Self::Vector { .. })
    }

    /// Each quantity with its first column, in rows that hold them all from column `first` on.
    pub(crate) fn placed(all: &[Self], first: usize) -> impl Iterator<Item = (usize, &Self)> {
        all.iter().scan(first, |next, quantity| Some((std::mem::replace(next, *next + quantity.channels()), quantity)))
    }
}

/// What some codes mean in one producer's files. Their other codes mean what [`Config::classes`](super::Config) says.
///
/// ```
/// use candle_minkowski_scene::config::LabelGroup;
///
/// let dutch = LabelGroup::new("dutch").files(["ahn/*.laz"]).code(1, ["high_vegetation", "other"]).ignore(26);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LabelGroup {
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) files: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) odds: Option<NonZeroU16>,
    /// The keys of TOML are text.
    #[serde(default)]
    pub(crate) codes: BTreeMap<String, Vec<String>>,
}

impl LabelGroup {
    /// A group that changes nothing yet. A cloud joins it by [its name](crate::PointCloud::set_label_group).
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), files: Vec::new(), odds: None, codes: BTreeMap::new() }
    }

    /// Training draws crops from its clouds this many times as often as it would otherwise.
    pub fn odds(self, odds: NonZeroU16) -> Self {
        Self { odds: Some(odds), ..self }
    }

    /// Files also join it if the end of their path, or of a folder above them, matches one of these patterns.
    pub fn files(self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { files: patterns.into_iter().map(Into::into).collect(), ..self }
    }

    /// A point with this code has one of these classes.
    pub fn code(mut self, code: u16, classes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.codes.insert(code.to_string(), classes.into_iter().map(Into::into).collect());
        self
    }

    /// A point with this code counts for nothing.
    pub fn ignore(self, code: u16) -> Self {
        self.code(code, Vec::<String>::new())
    }
}

/// Parts of the network with their own learning rate or weight decay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ParameterGroup {
    /// The parts, as in [`Training::frozen`](super::Training::frozen).
    pub parts: Vec<String>,
    /// Their learning rate over that of the rest.
    pub rate_factor: Option<f64>,
    /// Their weight decay.
    pub weight_decay: Option<f64>,
}

impl ParameterGroup {
    /// These parts, with nothing changed yet.
    pub fn new(parts: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { parts: parts.into_iter().map(Into::into).collect(), rate_factor: None, weight_decay: None }
    }
}

/// A smooth random bending of space.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Elastic {
    /// The distance between places that move independently.
    pub spacing: f64,
    /// The most that a place moves along each axis.
    pub shift: f64,
}

impl Elastic {
    /// Both are in metres.
    pub fn new(spacing: f64, shift: f64) -> Self {
        Self { spacing, shift }
    }
}
