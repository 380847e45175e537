//! Reading and checking the data of a run.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use rand::prelude::*;
use rand::rngs::ChaCha8Rng;

use super::crop::Columns;
use super::sampler::Sampler;
use super::store::StoreBuilder;
use super::variants::Original;
use super::{Batches, Event, Source, Trainer};
use crate::blocks::{Blocks, taking_part};
use crate::error::{bail, ensure};
use crate::excluded::Excluded;
use crate::experience::Experience;
use crate::labels::{NO_CLASS, classes_of, group_of, labels_by_code, labels_of};
use crate::{Error, PointCloud, Result, synthetic};

pub type Progress<'a> = dyn FnMut(Event) -> ControlFlow<()> + 'a;

impl<'a> Trainer<'a> {
    /// Prepares the training data, and makes sure that the `validation` data will be usable when its time comes.
    ///
    /// Crops pick a class by its place in `class_order`. With `all_points`, none is [`Excluded`].
    pub(super) fn load(
        &self,
        validation: &[Source],
        class_order: &[usize],
        all_points: bool,
        progress: &mut Progress,
    ) -> Result<Batches<'a>> {
        let config = &self.config;
        // The run's own disk has room, where the temporary folder may be memory.
        let folder = self.folder.as_ref().map(std::path::absolute).transpose()?;
        let scratch = folder.and_then(|folder| folder.ancestors().find(|path| path.is_dir()).map(Path::to_owned));
        let columns = Arc::new(Columns::new(config, &self.target_quantities()));
        let builder = StoreBuilder::new(config, columns.all, &scratch.unwrap_or_else(std::env::temp_dir))?;
        // Those of a model that is fine-tuned may be about its own data.
        let inherited = self.start.map_or(&[][..], |model| &model.config().label_groups);
        let mut unused: Vec<_> = config.label_groups.iter().filter(|group| !inherited.contains(group)).collect();
        let mut report = |source: &Source, cloud: &PointCloud, progress: &mut Progress| {
            let group = group_of(cloud, config)?;
            unused.retain(|unused| Some(*unused) != group);
            progress(Event::Loaded { source, cloud }).continue_value().ok_or(Error::Interrupted)
        };

        let mut has_scored_points = false;
        for source in validation {
            source.with(self, |cloud| {
                let excluded = Excluded::new(cloud, config, config.segmenting.all_points);
                has_scored_points |=
                    excluded.others(classes_of(cloud, config)?.into_iter()).any(|class| class != NO_CLASS);
                Blocks::new(cloud, config, &excluded)?;
                report(source, cloud, progress)
            })?;
        }
        let can_score = validation.is_empty() || has_scored_points;
        ensure!(can_score, "no point of the validation data has a label that belongs to one of the classes");
        let mut rng = ChaCha8Rng::seed_from_u64(!config.training.seed);
        let mut loading = Loading { trainer: self, builder, experience: None };
        for source in &self.train {
            source.with(self, |cloud| {
                loading.add_given(cloud, all_points, &mut rng, progress)?;
                report(source, cloud, progress)
            })?;
        }
        if let Some(group) = unused.first().filter(|_| validation.len() == self.validation.len()) {
            bail!("no file or cloud belongs to the label group `{}`, whose files are {:?}", group.name, group.files);
        }
        for _ in 0..config.augmentation.landscapes {
            let cloud = synthetic::landscape(rng.random());
            loading.add_made(&cloud, &labels_by_code(&cloud.fields()[0], config), progress)?;
        }
        let Loading { builder, experience, .. } = loading;
        // Part of a standard set may lack a class, which its submissions need all the same.
        let may_lack_classes = self.train.iter().all(|source| matches!(source, Source::Scan(_)));
        let (store, augmenters) = (builder.finish(class_order, may_lack_classes)?, self.augmenters.clone());
        let (rank, members) = (self.rank(), self.members());
        Batches::new(self, Sampler { store, config: config.clone(), columns, augmenters, rank, members }, experience)
    }
}

/// The training data so far.
struct Loading<'a> {
    trainer: &'a Trainer<'a>,
    builder: StoreBuilder<'a>,
    experience: Option<Experience>,
}

impl Loading<'_> {
    /// Adds a cloud of the user's, and its variants.
    fn add_given(
        &mut self,
        cloud: &PointCloud,
        all_points: bool,
        rng: &mut impl Rng,
        progress: &mut Progress,
    ) -> Result<()> {
        let config = &self.trainer.config;
        let (labels, excluded) = (labels_of(cloud, config)?, Excluded::new(cloud, config, all_points));
        let odds = group_of(cloud, config)?.and_then(|group| group.odds).map_or(1.0, |odds| odds.get().into());
        // The cloud as it was flown is not to be drowned by its variants.
        let weight = odds * (1.0 + config.augmentation.variants as f64 / 4.0);
        let targets = self.add(cloud, &labels, &excluded, weight)?;
        let own = taking_part(cloud, &excluded)?.1.own;
        self.builder.record(cloud, own.into_iter().map(|point| labels[point as usize]), &targets);
        let variants = config.augmentation.variants * cloud.len().div_ceil(1_000_000);
        if variants > 0
            && let Some(original) = Original::new(cloud, &labels, config, &excluded)?
        {
            for _ in 0..variants {
                let (variant, labels) = original.vary(rng);
                self.add_made(&variant, &labels, progress)?;
            }
        }
        Ok(())
    }

    fn add_made(&mut self, cloud: &PointCloud, labels: &[u8], progress: &mut Progress) -> Result<()> {
        self.add(cloud, labels, &Excluded::default(), 1.0)?;
        progress(Event::Preparing).continue_value().ok_or(Error::Interrupted)
    }

    /// Returns the cloud's targets.
    fn add(&mut self, cloud: &PointCloud, labels: &[u8], excluded: &Excluded, weight: f64) -> Result<Vec<Vec<f32>>> {
        let (config, targets) = (&self.trainer.config, self.targets_of(cloud)?);
        self.builder.add(Blocks::new(cloud, config, excluded)?, labels, &targets, weight)?;
        self.experience = Experience::join(self.experience.take(), Experience::of(cloud, config, excluded));
        Ok(targets)
    }

    /// A row of each target for every point.
    fn targets_of(&self, cloud: &PointCloud) -> Result<Vec<Vec<f32>>> {
        let of_cloud = |(quantity, make): &super::Target| {
            let (values, name, channels) = (make(cloud)?, quantity.name(), quantity.channels());
            let (count, points) = (values.len(), cloud.len());
            ensure!(
                count == points * channels,
                "the target `{name}` has {count} values, not {channels} for each of {points} points"
            );
            Ok(values)
        };
        self.trainer.targets.iter().map(of_cloud).collect()
    }
}
