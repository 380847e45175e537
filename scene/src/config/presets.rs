//! The configs that come with the crate.

use super::Config;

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
            Self::Aerial => joined!("format_1/aerial"),
            Self::Driving => joined!("format_1/driving"),
            Self::Indoor => joined!("format_1/indoor"),
            _ => return None,
        };
        Config::from_toml(text).ok()
    }
}
