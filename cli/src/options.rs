//! Arguments that several commands share.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device};
use candle_minkowski_scene::io::ReadOptions;
use candle_minkowski_scene::{self as scene, Model, Segmenter, Units};
use clap::ValueEnum;

/// Where the work runs.
#[derive(clap::Args)]
#[command(next_help_heading = "Compute")]
pub struct Compute {
    /// The most CPU threads to use [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// cpu, cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: DeviceName,
}

/// The size of every pool: what was asked for, up to the cores that this process may use. Threads beyond those, as in
/// a container with a CPU limit, only spin. `main` applies this before any pool starts.
pub fn threads(compute: Option<&Compute>) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let inherited = || std::env::var("RAYON_NUM_THREADS").ok()?.parse().ok().filter(|&threads| threads > 0);
    compute.and_then(|compute| compute.threads).map(usize::from).or_else(inherited).map_or(cores, |n| n.min(cores))
}

impl Compute {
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
    /// Coloured scans of rooms: the same as scannet
    Indoor,
    /// ScanNet v2 in 20 classes (untuned)
    Scannet,
    /// ScanNet v2 in 200 classes (untuned)
    Scannet200,
    /// S3DIS in 13 classes (untuned)
    S3dis,
    /// SemanticKITTI in 19 classes (untuned)
    #[value(alias = "semantickitti")]
    SemanticKitti,
    /// nuScenes lidarseg in 16 classes (untuned)
    Nuscenes,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Network {
    /// MinkowskiEngine's MinkUNet
    Minkunet,
    /// Pointcept's SpUNet
    Spunet,
    /// Point Transformer V3 to train; an import needs one of the next two
    Ptv3,
    /// That of Pointcept v1.5.1, which the released weights are for
    Ptv3Legacy,
    /// That of later versions
    Ptv3Current,
    /// LitePT
    Litept,
}

impl Network {
    /// `config` with this network, and with Pointcept's inputs if it is of a standard data set.
    fn put_in(self, config: scene::Config) -> scene::Result<scene::Config> {
        use scene::config::NetworkKind::*;
        let (kind, legacy) = match self {
            Self::Minkunet => (MinkUNet, None),
            Self::Spunet => (SpUNet, None),
            Self::Ptv3 => (Ptv3, None),
            Self::Ptv3Legacy => (Ptv3, Some(true)),
            Self::Ptv3Current => (Ptv3, Some(false)),
            Self::Litept => (LitePt, None),
        };
        config.with_network(kind, legacy)
    }
}

impl Preset {
    pub fn config(self, network: Option<Network>) -> scene::Result<scene::Config> {
        network.into_iter().try_fold(scene::Config::preset(self.into()), |config, network| network.put_in(config))
    }
}

impl From<Preset> for scene::Preset {
    fn from(preset: Preset) -> Self {
        match preset {
            Preset::Aerial => Self::Aerial,
            Preset::Driving => Self::Driving,
            Preset::Indoor => Self::Indoor,
            Preset::Scannet => Self::ScanNet,
            Preset::Scannet200 => Self::ScanNet200,
            Preset::S3dis => Self::S3dis,
            Preset::SemanticKitti => Self::SemanticKitti,
            Preset::Nuscenes => Self::NuScenes,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Split {
    Train,
    Val,
    Test,
}

impl From<Split> for scene::datasets::Split {
    fn from(split: Split) -> Self {
        match split {
            Split::Train => Self::Train,
            Split::Val => Self::Val,
            Split::Test => Self::Test,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum UnitName {
    #[value(aliases = ["metres", "meters"])]
    M,
    Cm,
    Mm,
    Km,
    #[value(alias = "feet")]
    Ft,
    UsFt,
    In,
    Yd,
}

impl From<UnitName> for Units {
    fn from(name: UnitName) -> Self {
        match name {
            UnitName::M => Self::METRES,
            UnitName::Cm => Self::uniform(0.01),
            UnitName::Mm => Self::uniform(0.001),
            UnitName::Ft => Self::FEET,
            UnitName::UsFt => Self::US_SURVEY_FEET,
            UnitName::Km => Self::uniform(1000.0),
            UnitName::In => Self::uniform(0.0254),
            UnitName::Yd => Self::uniform(0.9144),
        }
    }
}

/// What the user knows about the point files.
#[derive(clap::Args)]
#[command(next_help_heading = "Point files")]
pub struct Reading {
    /// The unit of the coordinates, whatever the files state
    #[arg(long, value_enum)]
    units: Option<UnitName>,
    /// The name of every column of text, .bin and plain NumPy files, as in id,x,y,z,intensity
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    columns: Vec<String>,
}

impl Reading {
    pub fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::from(self.units.map(Units::from));
        options.columns = self.columns.iter().map(|name| name.trim().to_owned()).collect();
        options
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
    pub precision: Precision,
    /// Average over this many turned views [default: the model's]
    #[arg(long, value_name = "N")]
    views: Option<usize>,
    /// The most points that are labelled at a time [default: the model's]
    #[arg(long, value_name = "N")]
    block_points: Option<usize>,
    /// How far each block sees beyond its own points [default: the model's]
    #[arg(long, value_name = "METRES")]
    margin: Option<f64>,
    /// The heights at which vegetation goes from code 3 to 4, and to 5 [default: the model's; 0.5,1.5 for the built-in]
    #[arg(long, value_name = "METRES,METRES", value_parser = two_heights)]
    vegetation_breaks: Option<[f64; 2]>,
    /// Also take withheld points and those of code 7 or 18, which otherwise take no part and keep their codes
    #[arg(long)]
    pub all_points: bool,
}

fn two_heights(text: &str) -> Result<[f64; 2]> {
    let (low, high) = text.split_once(',').context("expected two heights, as in 0.5,2")?;
    Ok([low.trim().parse()?, high.trim().parse()?])
}

impl Inference {
    pub fn model(&self) -> Result<Model> {
        Ok(self.model.as_ref().map_or_else(Model::built_in, Model::read)?)
    }

    pub fn segmenter(&self, model: &Model, device: &Device) -> Result<Segmenter> {
        let name = || self.model.as_ref().map_or("the built-in model".into(), |path| path.display().to_string());
        let mut segmenter = Segmenter::new(model, self.precision.dtype(), device).with_context(name)?;
        segmenter.set_precision(self.precision.products())?;
        let mut settings = model.config().segmenting.clone();
        settings.views = self.views.unwrap_or(settings.views);
        settings.block_points = self.block_points.unwrap_or(settings.block_points);
        settings.margin = self.margin.unwrap_or(settings.margin);
        settings.vegetation_breaks = self.vegetation_breaks.map_or(settings.vegetation_breaks, Vec::from);
        settings.all_points |= self.all_points;
        segmenter.set_segmenting(settings)?;
        Ok(segmenter)
    }
}
