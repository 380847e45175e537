//! Reading and checking the data of a run.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use super::crop::Columns;
use super::sampler::Sampler;
use super::store::StoreBuilder;
use super::{Batches, Event, Source, Trainer};
use crate::blocks::Blocks;
use crate::error::{bail, ensure};
use crate::labels::{NO_CLASS, classes_of, group_of};
use crate::{Error, PointCloud, Result};

pub type Progress<'a> = dyn FnMut(Event) -> ControlFlow<()> + 'a;

impl<'a> Trainer<'a> {
    /// Prepares the training data, and makes sure that the `validation` data will be usable when its time comes.
    ///
    /// Crops pick a class by its place in `class_order`.
    pub(super) fn load(
        &self,
        validation: &[Source],
        class_order: &[usize],
        progress: &mut Progress,
    ) -> Result<Batches<'a>> {
        let config = &self.config;
        // The run's own disk has room, where the temporary folder may be memory.
        let folder = self.folder.as_ref().map(std::path::absolute).transpose()?;
        let scratch = folder.and_then(|folder| folder.ancestors().find(|path| path.is_dir()).map(Path::to_owned));
        let columns = Arc::new(Columns::new(config, &self.target_quantities()));
        let mut builder = StoreBuilder::new(config, columns.all, &scratch.unwrap_or_else(std::env::temp_dir))?;
        // Those of a model that is fine-tuned may be about its own data.
        let inherited = self.start.map_or(&[][..], |model| &model.config().label_groups);
        let mut unused: Vec<_> = config.label_groups.iter().filter(|group| !inherited.contains(group)).collect();
        let mut report = |source: &Source, cloud: &PointCloud| {
            let group = group_of(cloud, config)?;
            unused.retain(|unused| Some(*unused) != group);
            progress(Event::Loaded { source, cloud }).continue_value().ok_or(Error::Interrupted)
        };

        let mut has_scored_points = false;
        for source in validation {
            source.with(self, |cloud| {
                has_scored_points |= classes_of(cloud, config)?.iter().any(|&class| class != NO_CLASS);
                Blocks::new(cloud, config)?;
                report(source, cloud)
            })?;
        }
        let can_score = validation.is_empty() || has_scored_points;
        ensure!(can_score, "no point of the validation data has a label that belongs to one of the classes");
        for source in &self.train {
            source.with(self, |cloud| {
                builder.add(cloud, &self.targets_of(cloud)?).and_then(|()| report(source, cloud))
            })?;
        }
        if let Some(group) = unused.first().filter(|_| validation.len() == self.validation.len()) {
            bail!("no file or cloud belongs to the label group `{}`, whose files are {:?}", group.name, group.files);
        }
        // Part of a standard set may lack a class, which its submissions need all the same.
        let may_lack_classes = self.train.iter().all(|source| matches!(source, Source::Scan(_)));
        let (store, augmenters) = (builder.finish(class_order, may_lack_classes)?, self.augmenters.clone());
        let (rank, members) = (self.rank(), self.members());
        Batches::new(self, Sampler { store, config: config.clone(), columns, augmenters, rank, members })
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
        self.targets.iter().map(of_cloud).collect()
    }
}
