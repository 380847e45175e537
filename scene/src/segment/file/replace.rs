//! Which file an output may take the place of.

use std::path::Path;

use crate::error::{bail, ensure};
use crate::io::{self, Writer, kitti, las};
use crate::{Field, PointCloud, Prediction, Result, Units};

/// Which existing file an output may replace. An empty one always; the input, or a read-only file, never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Replace {
    /// One that holds the input's points, as an earlier output does.
    #[default]
    SamePoints,
    /// One that also holds the labels that they get now.
    SameLabels,
    /// Any.
    Anything,
}

/// The labels of an earlier output, for as long as they have to be compared with the new ones.
pub struct Earlier {
    labels: Option<Field>,
    /// The input's point in each of its rows.
    points: Vec<usize>,
}

impl Replace {
    /// Fails unless `output` is free for these `points` of the cloud.
    pub(super) fn check(
        self,
        output: &Path,
        cloud: &PointCloud,
        points: impl FnOnce() -> Vec<usize>,
        label_name: &str,
    ) -> Result<Option<Earlier>> {
        if self == Self::Anything || !output.metadata().is_ok_and(|file| file.len() > 0) {
            return Ok(None);
        }
        let Some(earlier) = Earlier::read(output, cloud, points(), label_name) else {
            bail!("this exists and does not hold the input's points: choose another name, or add --overwrite")
        };
        Ok((self == Self::SameLabels).then_some(earlier))
    }
}

impl Earlier {
    /// The file at `path`, if it holds these points of the cloud.
    fn read(path: &Path, cloud: &PointCloud, points: Vec<usize>, label_name: &str) -> Option<Self> {
        if Writer::of(path).ok()? == Writer::Label {
            let [labels, instances] = kitti::read_labels(path, points.len()).ok()?;
            // Instances are never ours, so these would be someone's ground truth.
            return instances.values().all(|instance| instance == 0.0).then_some(Self { labels: Some(labels), points });
        }
        let earlier = io::read_fields(path, &Some(Units::METRES).into(), Some(&[label_name])).ok()?;
        let same = |(a, b): (&f64, f64)| (a - b).abs() <= las::Grid::ROUNDING || !(a.is_finite() || b.is_finite());
        let own = points.iter().flat_map(|&point| cloud.positions()[point]);
        let holds_them = earlier.len() == points.len() && earlier.positions().as_flattened().iter().zip(own).all(same);
        holds_them.then(|| Self { labels: earlier.field(label_name).cloned(), points })
    }

    pub fn check_labels(&self, prediction: &Prediction) -> Result<()> {
        let codes: Vec<u16> = prediction.codes().collect();
        let new = self.points.iter().map(|&point| f64::from(codes[point]));
        let same = self.labels.as_ref().is_some_and(|labels| labels.values().eq(new));
        ensure!(same, "this exists, but was edited or made by another model: add --overwrite to replace it");
        Ok(())
    }
}
