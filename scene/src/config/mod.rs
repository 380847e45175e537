//! What to learn and how: the contents of a config file.

mod check;
mod network;
mod parts;
mod presets;
mod sections;

use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize};
use toml::{Table, Value};

pub use self::network::{Block, Network, NetworkKind, Stage};
pub use self::parts::{Elastic, LabelGroup, ParameterGroup, Quantity};
pub use self::presets::Preset;
pub use self::sections::{Augmentation, Optimizer, Schedule, Segmenting, Survey, Training};
use crate::datasets::Dataset;
use crate::error::{InFile, bail, ensure};
pub use crate::features::Feature;
use crate::{Error, Result};

/// The newest layout of configs that this release reads, and the one that it writes.
const FORMAT: i64 = 2;

/// Classes, features, network and schedule. Every length is in metres.
///
/// ```
/// use candle_minkowski_scene::{Config, Preset};
///
/// let config = Config::preset(Preset::Aerial).merged_with("voxel_size = 0.25\ntraining.steps = 100")?;
/// assert_eq!((config.voxel_size, config.training.steps, config.classes.len()), (0.25, 100, 5));
/// assert!(config.merged_with("voxelsize = 0.25").is_err());
/// # Ok::<(), candle_minkowski_scene::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    #[serde(default = "newest_format", deserialize_with = "migrated")]
    format: i64,
    /// The edge of a voxel.
    pub voxel_size: f64,
    /// The field that holds the labels. `classification` and `label` stand for each other.
    #[serde(default = "usual_label_field")]
    pub label_field: String,
    /// The standard data set that the `minkowski` command expects under `--data`.
    pub dataset: Option<Dataset>,
    /// What is told apart, in the order of the network's outputs.
    pub classes: Vec<Class>,
    /// The files in which some codes mean another class, or one of several.
    #[serde(default)]
    pub label_groups: Vec<LabelGroup>,
    /// What the network gives after the class scores. Training them takes a [loss](crate::Trainer::loss).
    #[serde(default)]
    pub heads: Vec<Quantity>,
    /// What the network sees of each point, in the order of its inputs.
    pub features: Vec<Feature>,
    /// How airborne clouds are prepared.
    #[serde(default)]
    pub survey: Survey,
    /// The shape of the stock network.
    #[serde(default)]
    pub network: Network,
    /// How training crops are varied.
    #[serde(default)]
    pub augmentation: Augmentation,
    /// Batches, loss and schedule.
    #[serde(default)]
    pub training: Training,
    /// How large clouds are cut up for labelling.
    #[serde(default)]
    pub segmenting: Segmenting,
}

/// Each format has only added keys, whose defaults change nothing. So a config that has been read is of the newest.
fn newest_format() -> i64 {
    FORMAT
}

fn migrated<'de, D: Deserializer<'de>>(format: D) -> Result<i64, D::Error> {
    i64::deserialize(format).map(|_| FORMAT)
}

fn usual_label_field() -> String {
    "classification".into()
}

/// One class, and the label codes that stand for it in files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Class {
    /// Its name in scores and legends.
    pub name: String,
    /// Every code that is read as this class. The first is the one written.
    pub codes: Vec<u16>,
    /// Red, green and blue in pictures, instead of a colour from the built-in palette.
    pub colour: Option<[u8; 3]>,
    /// Its weight in the cross-entropy, instead of 1.
    pub weight: Option<f32>,
}

impl Class {
    /// A class with the usual colour and weight.
    pub fn new(name: impl Into<String>, codes: impl Into<Vec<u16>>) -> Self {
        Self { name: name.into(), codes: codes.into(), colour: None, weight: None }
    }
}

impl Config {
    /// A config whose other sections have their defaults, which suit airborne lidar.
    pub fn new(voxel_size: f64, classes: Vec<Class>, features: Vec<Feature>) -> Self {
        Self {
            format: FORMAT,
            voxel_size,
            label_field: usual_label_field(),
            dataset: None,
            classes,
            label_groups: Vec::new(),
            heads: Vec::new(),
            features,
            survey: Survey::default(),
            network: Network::default(),
            augmentation: Augmentation::default(),
            training: Training::default(),
            segmenting: Segmenting::default(),
        }
    }

    /// The settings of a preset.
    pub fn preset(preset: Preset) -> Self {
        Self::from_toml(preset.toml()).expect("presets are valid")
    }

    /// Parses and checks the text of a config file.
    pub fn from_toml(text: &str) -> Result<Self> {
        parse_table(text)?;
        toml::from_str::<Self>(text).map_err(describe)?.checked()
    }

    /// Reads and checks a config file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        crate::io::read_text(path).and_then(|text| Self::from_toml(&text)).in_file(path)
    }

    /// This config with the keys that `text` sets replaced. Lists are replaced as a whole.
    pub fn merged_with(&self, text: &str) -> Result<Self> {
        let mut table = self.to_table()?;
        for (key, value) in parse_table(text)? {
            match (table.get_mut(&key), value) {
                (Some(Value::Table(section)), Value::Table(changes)) => section.extend(changes),
                (_, value) => drop(table.insert(key, value)),
            }
        }
        table.try_into::<Self>().map_err(describe)?.checked()
    }

    /// Like [`Self::merged_with`], for the text of a file.
    pub fn merged_with_file(&self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        crate::io::read_text(path).and_then(|text| self.merged_with(&text)).in_file(path)
    }

    /// The text of a config file with every setting spelled out.
    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self).map_err(Error::invalid)
    }

    /// The number of values per point that the network is given: those of the features, and, if
    /// [`Network::point_channels`] is not 0, the height of the point within its voxel.
    pub fn input_channels(&self) -> usize {
        self.feature_channels() + usize::from(self.network.point_channels > 0)
    }

    /// The number of values per point that the network gives: a score per class, then the [`heads`](Self::heads).
    pub fn output_channels(&self) -> usize {
        self.classes.len() + self.heads.iter().map(Quantity::channels).sum::<usize>()
    }

    /// Whether clouds are taken to be land that is seen from above.
    pub(crate) fn is_for_surveys(&self) -> bool {
        self.survey != Survey::default() || self.features.contains(&Feature::Terrain {})
    }

    /// What a code stands for: the class that is written with it, or else what LAS calls it in a survey.
    pub fn name_of(&self, code: u16) -> &str {
        let (class, standard) =
            (self.class_of(code).map(|class| &self.classes[class]), crate::codes::standard_name(code));
        let written = class.filter(|class| class.codes[0] == code).map(|class| class.name.as_str());
        let listed = class.map(|class| class.name.as_str());
        written.or(standard.filter(|_| self.is_for_surveys())).or(listed).unwrap_or("unnamed")
    }

    /// The class that lists this code.
    pub(crate) fn class_of(&self, code: u16) -> Option<usize> {
        self.classes.iter().position(|class| class.codes.contains(&code))
    }

    pub(crate) fn feature_channels(&self) -> usize {
        self.features.iter().map(Feature::channels).sum()
    }

    /// The first setting, as `section.key`, in which two configs differ.
    pub(crate) fn first_difference(&self, other: &Self) -> Result<Option<String>> {
        let theirs = other.to_table()?;
        let difference = self.to_table()?.into_iter().find(|(key, value)| theirs.get(key) != Some(value));
        Ok(difference.map(|(key, value)| {
            let mut inner = value.as_table().into_iter().flatten();
            match inner.find(|(name, value)| theirs[&key].get(name) != Some(value)) {
                Some((name, _)) => format!("{key}.{name}"),
                None => key,
            }
        }))
    }

    fn to_table(&self) -> Result<Table> {
        Table::try_from(self).map_err(Error::invalid)
    }

    fn checked(self) -> Result<Self> {
        self.check().map(|()| self)
    }
}

/// Looks at the format first, so that a newer file is not blamed for keys that this release does not know.
fn parse_table(text: &str) -> Result<Table> {
    let table: Table = text.parse().map_err(describe)?;
    match table.get("format") {
        None => {}
        Some(&Value::Integer(format @ 1..)) => ensure!(
            format <= FORMAT,
            "this config has format {format}, and this release reads up to {FORMAT}: upgrade candle-minkowski"
        ),
        Some(_) => bail!("`format` must be a whole number from 1"),
    }
    Ok(table)
}

/// In one line, without the excerpt that `toml` draws.
fn describe(error: toml::de::Error) -> Error {
    let full = error.to_string();
    Error::Invalid(match full.lines().next().and_then(|first| first.strip_prefix("TOML parse error at ")) {
        Some(place) => format!("{place}: {:.1000}", error.message()),
        None => format!("{:.1000}", full.trim_end().replace("\nin `", " in `")),
    })
}
