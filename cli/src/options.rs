//! Arguments that several commands share.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device};
use candle_minkowski_scene::{self as scene, Model, Segmenter, Units};
use clap::ValueEnum;

/// Where the work runs.
#[derive(clap::Args)]
#[command(next_help_heading = "Compute")]
pub struct Compute {
    /// CPU threads to use [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// cpu, cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: DeviceName,
}

impl Compute {
    /// `main` applies this before any pool starts.
    pub fn threads(&self) -> Option<usize> {
        self.threads.map(usize::from)
    }

    pub fn device(&self) -> Result<Device> {
        self.device_of_rank(0)
    }

    /// A plain `cuda` gives each process on a machine a GPU of its own.
    pub fn device_of_rank(&self, local_rank: usize) -> Result<Device> {
        let DeviceName::Cuda(ordinal) = self.device else { return Ok(Device::Cpu) };
        ensure!(cfg!(feature = "cuda"), "this build has no CUDA support: rebuild it with `--features cuda`");
        let ordinal = ordinal.unwrap_or(local_rank);
        Device::new_cuda(ordinal).with_context(|| format!("cannot use cuda:{ordinal}"))
    }
}

#[derive(Clone, Copy)]
enum DeviceName {
    Cpu,
    Cuda(Option<usize>),
}

impl FromStr for DeviceName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match (name, name.strip_prefix("cuda:").map(str::parse)) {
            ("cpu", _) => Ok(Self::Cpu),
            ("cuda", _) => Ok(Self::Cuda(None)),
            (_, Some(Ok(ordinal))) => Ok(Self::Cuda(Some(ordinal))),
            _ => Err("expected cpu, cuda or cuda:N"),
        }
    }
}

/// The number format of a network's arithmetic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Precision {
    #[default]
    F32,
    Tf32,
    Bf16,
    F16,
    Int8,
}

impl Precision {
    /// The type of features and weights.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bf16 => DType::BF16,
            Self::F16 => DType::F16,
            Self::F32 | Self::Tf32 | Self::Int8 => DType::F32,
        }
    }

    /// What to pass to a module's `set_precision`.
    pub fn products(self) -> candle_minkowski::Precision {
        match self {
            Self::Tf32 => candle_minkowski::Precision::Tf32,
            Self::Int8 => candle_minkowski::Precision::Int8,
            Self::F32 | Self::Bf16 | Self::F16 => candle_minkowski::Precision::Native,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Preset {
    /// Airborne lidar
    Aerial,
    /// Lidar sweeps from a car
    Driving,
    /// Coloured scans of rooms (untuned)
    Indoor,
}

impl From<Preset> for scene::Preset {
    fn from(preset: Preset) -> Self {
        match preset {
            Preset::Aerial => Self::Aerial,
            Preset::Driving => Self::Driving,
            Preset::Indoor => Self::Indoor,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum UnitName {
    #[value(aliases = ["metres", "meters"])]
    M,
    Cm,
    Mm,
    #[value(alias = "feet")]
    Ft,
    UsFt,
}

impl From<UnitName> for Units {
    fn from(name: UnitName) -> Self {
        match name {
            UnitName::M => Self::METRES,
            UnitName::Cm => Self::uniform(0.01),
            UnitName::Mm => Self::uniform(0.001),
            UnitName::Ft => Self::FEET,
            UnitName::UsFt => Self::US_SURVEY_FEET,
        }
    }
}

/// Which model labels the points, and how.
#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct Inference {
    /// A model file from `train` or `import` [default: the built-in aerial model]
    #[arg(long, value_name = "FILE")]
    pub model: Option<PathBuf>,
    /// The number format of the network's arithmetic
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
    /// Average over this many turned views [default: the model's]
    #[arg(long, value_name = "N")]
    views: Option<usize>,
    /// The most points that are labelled at a time [default: the model's]
    #[arg(long, value_name = "N")]
    block_points: Option<usize>,
    /// How far each block sees beyond its own points [default: the model's]
    #[arg(long, value_name = "METRES")]
    margin: Option<f64>,
    /// The unit of the coordinates, whatever the files state
    #[arg(long, value_enum)]
    units: Option<UnitName>,
}

impl Inference {
    pub fn segmenter(&self, device: &Device) -> Result<Segmenter> {
        let model = self.model.as_ref().map_or_else(Model::built_in, Model::read)?;
        let name = || self.model.as_ref().map_or("the built-in model".into(), |path| path.display().to_string());
        let mut segmenter = Segmenter::new(&model, self.precision.dtype(), device).with_context(name)?;
        segmenter.set_precision(self.precision.products())?;
        let mut settings = model.config().segmenting.clone();
        settings.views = self.views.unwrap_or(settings.views);
        settings.block_points = self.block_points.unwrap_or(settings.block_points);
        settings.margin = self.margin.unwrap_or(settings.margin);
        segmenter.set_segmenting(settings)?;
        Ok(segmenter)
    }

    pub fn units(&self) -> Option<Units> {
        self.units.map(Units::from)
    }
}
