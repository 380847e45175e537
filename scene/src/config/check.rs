//! What a config has to satisfy beyond its types.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::path::Path;

use candle_minkowski::nn::transformer::StageConfig;

use super::{Block, Config, Feature, NetworkKind, Quantity};
use crate::error::{bail, ensure};
use crate::labels::label_sets;
use crate::{Result, limits};

/// From a tenth of a millimetre to ten kilometres.
const LENGTHS: RangeInclusive<f64> = 1e-4..=1e4;
const FACTORS: RangeInclusive<f64> = -1e12..=1e12;

impl Config {
    /// Fails with the name of the first setting that is out of range or at odds with another.
    ///
    /// Everything that takes a config calls this, so it is needed only to hear of a mistake early.
    pub fn check(&self) -> Result<()> {
        within("voxel_size", self.voxel_size, LENGTHS)?;
        self.check_classes()?;
        self.check_label_groups()?;
        Quantity::check_all("head", &self.heads)?;
        within("the number of features", self.features.len(), 1..=limits::FEATURES)?;
        self.features.iter().try_for_each(|feature| self.check_feature(feature))?;

        within("survey.full_density", self.survey.full_density, 0.0..=1e6)?;

        let network = &self.network;
        within("network.point_channels", network.point_channels, 0..=limits::CHANNELS)?;
        within("network.stem_channels", network.stem_channels, 1..=limits::CHANNELS)?;
        within("network.stem_kernel", network.stem_kernel, 1..=7)?;
        network.layers.iter().try_for_each(|&blocks| within("network.layers", blocks, 1..=limits::BLOCKS))?;
        network.planes.iter().try_for_each(|&channels| within("network.planes", channels, 1..=limits::CHANNELS))?;
        self.check_transformer()?;

        let augmentation = &self.augmentation;
        within("augmentation.stretch", augmentation.stretch, 0.0..=0.9)?;
        within("augmentation.tilt", augmentation.tilt, 0.0..=1.0)?;
        within("augmentation.thinning", augmentation.thinning, 0.0..=0.99)?;
        within("augmentation.fading", augmentation.fading, 0.0..=1.0)?;
        within("augmentation.colour_jitter", augmentation.colour_jitter, 0.0..=1.0)?;
        within("augmentation.mix3d", augmentation.mix3d, 0.0..=1.0)?;
        within("augmentation.laser_mix", augmentation.laser_mix, 0.0..=1.0)?;
        within("augmentation.variants", augmentation.variants, 0..=limits::COPIES)?;
        within("augmentation.landscapes", augmentation.landscapes, 0..=limits::COPIES)?;
        within("the number of augmentation.elastic", augmentation.elastic.len(), 0..=limits::FEATURES)?;
        for elastic in &augmentation.elastic {
            within("an elastic spacing", elastic.spacing, LENGTHS)?;
            within("an elastic shift", elastic.shift, 0.0..=elastic.spacing)?;
        }

        let training = &self.training;
        within("training.steps", training.steps, 1..=1_000_000_000)?;
        within("training.batch", training.batch, 1..=limits::BATCH)?;
        within("training.crop_size", training.crop_size, LENGTHS)?;
        ensure!(training.crop_size >= 4.0 * self.voxel_size, "training.crop_size must be at least 4 voxels");
        within("training.crop_points", training.crop_points, 16..=100_000_000)?;
        within("training.learning_rate", training.learning_rate, 0.0..=f64::MAX)?;
        within("training.weight_decay", training.weight_decay, 0.0..=100.0)?;
        within("training.warmup", training.warmup, 0.0..=1.0)?;
        within("training.iou_weight", training.iou_weight, 0.0..=1e6)?;
        within("training.entropy_weight", training.entropy_weight, 0.0..=1e6)?;
        within("training.lovasz_weight", training.lovasz_weight, 0.0..=1e6)?;
        within("training.label_smoothing", training.label_smoothing, 0.0..=1.0)?;
        within("training.focal_gamma", training.focal_gamma, 0.0..=100.0)?;
        within("training.accumulate", training.accumulate, 1..=limits::BATCH)?;
        within("training.clip", training.clip, 0.0..=1e12)?;
        within("training.average", training.average, 0.0..=0.999_999)?;
        for group in &training.groups {
            within("a group's rate_factor", group.rate_factor.unwrap_or(1.0), 0.0..=1e6)?;
            within("a group's weight_decay", group.weight_decay.unwrap_or(0.0), 0.0..=100.0)?;
        }
        // TOML's integers are signed.
        within("training.seed", training.seed, 0..=i64::MAX as u64)?;
        within("training.checkpoint_every", training.checkpoint_every, 0..=1_000_000_000)?;
        within("training.validate_every", training.validate_every, 0..=1_000_000_000)?;

        let tolerance = self.segmenting.ground_tolerance;
        ensure!((0.0..=10.0).contains(&tolerance), "segmenting.ground_tolerance must be from 0 to 10, not {tolerance}");
        match self.segmenting.vegetation_breaks[..] {
            [] => {}
            [low, high] if 0.0 <= low && low <= high => {}
            ref other => bail!("segmenting.vegetation_breaks must be none or two ascending heights, not {other:?}"),
        }
        within("segmenting.block_points", self.segmenting.block_points, 1000..=limits::POINTS)?;
        within("segmenting.margin", self.segmenting.margin, 0.0..=*LENGTHS.end())?;
        within("segmenting.views", self.segmenting.views, 1..=limits::VIEWS)
    }

    fn check_transformer(&self) -> Result<()> {
        let network = &self.network;
        ensure!(
            network.kind != NetworkKind::SpUNet || network.block == Block::Basic,
            "SpUNet needs network.block = \"basic\""
        );
        let Some(shape) = network.transformer() else {
            let has_stages = !network.encoder.is_empty() || !network.decoder.is_empty();
            ensure!(!has_stages, "network.encoder and network.decoder need network.kind = \"ptv3\" or \"litept\"");
            return Ok(());
        };
        within("network.patch", network.patch, 1..=limits::PATCH)?;
        within("network.drop_path", network.drop_path, 0.0..=0.99)?;
        let (down, up) = (shape.encoder.len(), shape.decoder.len());
        within("the number of stages in network.encoder", down, 2..=limits::STAGES)?;
        ensure!(up + 1 == down, "network.decoder needs one stage less than the {down} of network.encoder, not {up}");
        let (unit, least_heads) = if network.kind == NetworkKind::LitePt { (6, 0) } else { (1, 1) };
        for &StageConfig { blocks, channels, heads, .. } in shape.encoder.iter().chain(&shape.decoder) {
            within("a stage's blocks", blocks, 0..=limits::BLOCKS)?;
            within("a stage's channels", channels, 1..=limits::CHANNELS)?;
            within("a stage's heads", heads, least_heads..=channels)?;
            let splits = heads == 0 || channels.is_multiple_of(unit * heads);
            ensure!(
                splits,
                "a stage's {channels} channels must be a multiple of {} for its {heads} heads",
                unit * heads
            );
        }
        Ok(())
    }

    fn check_classes(&self) -> Result<()> {
        within("the number of classes", self.classes.len(), 2..=limits::CLASSES)?;
        let (mut names, mut owners) = (HashSet::new(), HashMap::new());
        for class in &self.classes {
            let name = &class.name;
            let printable = !name.trim().is_empty() && name.len() <= 200 && !name.contains(char::is_control);
            ensure!(printable, "the class name {name:.200?} must be 1 to 200 bytes of printable text");
            ensure!(names.insert(name), "two classes are named `{name}`");
            ensure!(!class.codes.is_empty(), "the class `{name}` has no codes");
            within("a class's weight", class.weight.unwrap_or(1.0), 1e-6..=1e6)?;
            for code in &class.codes {
                if let Some(other) = owners.insert(code, name) {
                    bail!("the code {code} is listed for both `{other}` and `{name}`");
                }
            }
        }
        Ok(())
    }

    fn check_label_groups(&self) -> Result<()> {
        let mut names = HashSet::new();
        for group in &self.label_groups {
            ensure!(names.insert(&group.name), "two label groups are named `{}`", group.name);
            group.takes(Path::new("/"))?;
        }
        label_sets(self).map(drop)
    }

    fn check_feature(&self, feature: &Feature) -> Result<()> {
        let is_label = |field: &&str| crate::names::find_name([*field].into_iter(), &self.label_field).is_some();
        if let Some(field) = feature.fields().into_iter().find(is_label) {
            bail!("the feature field `{field}` is the label itself");
        }
        match feature {
            Feature::AboveLowest { windows }
            | Feature::AboveTerrain { windows }
            | Feature::BelowHighest { windows } => {
                within("the number of a feature's windows", windows.len(), 1..=16)?;
                windows.iter().try_for_each(|&window| within("a feature's window", window, LENGTHS))
            }
            Feature::Shape { window } => within("a feature's window", *window, LENGTHS),
            Feature::Normal { window } => within("a feature's window", window.unwrap_or(1.0), LENGTHS),
            Feature::Field { scale, offset, .. }
            | Feature::Array { scale, offset, .. }
            | Feature::Intensity { scale, offset }
            | Feature::Colour { scale, offset } => {
                within("a feature's channels", feature.channels(), 1..=limits::CHANNELS)?;
                within("a feature's scale", *scale, FACTORS).and(within("a feature's offset", *offset, FACTORS))
            }
            Feature::Constant {} | Feature::Rank { .. } | Feature::Returns {} => Ok(()),
            Feature::Brightness {} | Feature::Echoes {} | Feature::Terrain {} => Ok(()),
        }
    }
}

impl Quantity {
    /// `kind` is what they are, for the message.
    pub(crate) fn check_all(kind: &str, all: &[Self]) -> Result<()> {
        within(&format!("the number of {kind}s"), all.len(), 0..=limits::FEATURES)?;
        let mut names = HashSet::from([crate::segment::LOGITS, crate::segment::EMBEDDING]);
        for (name, channels) in all.iter().map(|quantity| (quantity.name(), quantity.channels())) {
            let is_word = !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
            ensure!(is_word, "the name of a {kind} must be letters, digits and underscores, not {name:.200?}");
            ensure!(names.insert(name), "the name `{name}` is taken, so a {kind} cannot have it");
            within(&format!("the channels of the {kind} `{name}`"), channels, 1..=limits::CHANNELS)?;
        }
        Ok(())
    }
}

fn within<T: PartialOrd + Debug>(name: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    ensure!(range.contains(&value), "{name} must be from {:?} to {:?}, not {value:?}", range.start(), range.end());
    Ok(())
}
