//! The configs that come with the crate.

use super::{Config, NetworkKind};
use crate::Result;
use crate::datasets::Dataset;

/// A config that comes with the crate. Those of the standard data sets are untuned, and sized for a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// Airborne lidar: ground, low and high vegetation, building, other.
    Aerial,
    /// Lidar sweeps from a car, in eight of SemanticKITTI's classes.
    Driving,
    /// Coloured scans of rooms: the same as [`ScanNet`](Self::ScanNet).
    Indoor,
    /// ScanNet v2, in 20 classes.
    ScanNet,
    /// ScanNet v2, in 200 classes.
    ScanNet200,
    /// S3DIS, in 13 classes.
    S3dis,
    /// SemanticKITTI, in 19 classes.
    SemanticKitti,
    /// nuScenes lidarseg, in 16 classes.
    NuScenes,
}

macro_rules! joined {
    ($($file:literal),+) => {
        concat!($(include_str!(concat!("../../presets/", $file, ".toml"))),+)
    };
}

impl Preset {
    /// The preset as a commented config file.
    pub fn toml(self) -> &'static str {
        match self {
            Self::Aerial => joined!("aerial"),
            Self::Driving => joined!("driving"),
            Self::Indoor | Self::ScanNet => joined!("classes/scannet", "rooms"),
            Self::ScanNet200 => joined!("classes/scannet200", "rooms"),
            Self::S3dis => joined!("classes/s3dis", "rooms"),
            Self::SemanticKitti => joined!("classes/semantic-kitti", "sweeps"),
            Self::NuScenes => joined!("classes/nuscenes", "sweeps"),
        }
    }

    /// What a preset that has changed was in format 1, so that a run which was stopped then can be resumed.
    #[doc(hidden)]
    pub fn in_format_1(self) -> Option<Config> {
        let text = match self {
            Self::Driving => joined!("format_1/driving"),
            Self::Indoor => joined!("format_1/indoor"),
            _ => return None,
        };
        Config::from_toml(text).ok()
    }
}

impl Config {
    /// This config with another kind of network, in its released size if that is a transformer.
    ///
    /// That of a standard data set also gets the features, blocks and recipe that Pointcept has for it, so that
    /// released weights see what they were trained on. `legacy` is [`Network::legacy`](super::Network::legacy), and
    /// brings the colours of Pointcept v1.5.1 with it. The released SpUNets always have those.
    pub fn with_network(&self, kind: NetworkKind, legacy: Option<bool>) -> Result<Self> {
        let mut config = self.clone();
        (config.network.kind, config.network.legacy) = (kind, legacy);
        if config.network.transformer().is_none() {
            (config.network.encoder, config.network.decoder) = Default::default();
        }
        let Some(dataset) = config.dataset.filter(|_| config.network.is_pointcepts()) else { return config.checked() };
        let is_room = matches!(dataset, Dataset::ScanNet | Dataset::ScanNet200 | Dataset::S3dis);
        let changes = [
            (is_room, joined!("pointcept/rooms")),
            (!is_room, joined!("pointcept/sweeps")),
            (is_room && (legacy == Some(true) || kind == NetworkKind::SpUNet), joined!("pointcept/legacy-colours")),
            (config.network.transformer().is_some(), joined!("pointcept/transformers")),
            (
                kind == NetworkKind::Ptv3 && dataset == Dataset::S3dis,
                "network = { patch = 128, relative_positions = true }",
            ),
            (kind == NetworkKind::LitePt && is_room, "training.clip = 1.0"),
        ];
        changes
            .into_iter()
            .filter(|(applies, _)| *applies)
            .try_fold(config, |config, (_, text)| config.merged_with(text))
    }
}
