//! Scores of predicted classes against true ones.

use crate::error::ensure;
use crate::labels::{NO_CLASS, classes_of};
use crate::{Config, PointCloud, Prediction, Result};

/// How many points of each true class were given each class. Scores are in percent.
///
/// Points whose label stands for no class or for several, and points that were not labelled, are not counted.
///
/// ```
/// # use candle_core::{DType, Device};
/// # use candle_minkowski_scene::*;
/// # let mut config = synthetic::config();
/// # config.training.steps = 1;
/// let town = synthetic::town(1, 2);
/// # let model = Trainer::new(config).train_on([&town]).run(|_| std::ops::ControlFlow::Continue(()))?;
/// let prediction = Segmenter::new(&model, DType::F32, &Device::Cpu)?.segment(&town)?;
/// let mut confusion = Confusion::new(model.config());
/// confusion.add(&town, &prediction)?;
/// assert_eq!(confusion.points(), town.len() as u64);
/// # Ok::<(), candle_minkowski_scene::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Confusion {
    rows: Vec<Vec<u64>>,
    unclassed: Vec<u64>,
}

impl Confusion {
    /// An empty matrix for the classes of a config.
    pub fn new(config: &Config) -> Self {
        let unclassed = vec![0; config.classes.len()];
        Self { rows: vec![unclassed.clone(); unclassed.len()], unclassed }
    }

    /// Counts a prediction against the labels of its cloud.
    pub fn add(&mut self, cloud: &PointCloud, prediction: &Prediction) -> Result<()> {
        let truth = classes_of(cloud, &prediction.config)?;
        let (points, classes) = (prediction.classes.len(), prediction.config.classes.len());
        ensure!(truth.len() == points, "the prediction has {points} points and the cloud has {}", truth.len());
        ensure!(classes == self.rows.len(), "the prediction has {classes} classes, not {}", self.rows.len());
        for (&truth, &predicted) in truth.iter().zip(&prediction.classes) {
            if truth != NO_CLASS && predicted != NO_CLASS {
                self.count(truth.into(), Some(predicted.into()), 1);
            }
        }
        Ok(())
    }

    pub(crate) fn count(&mut self, truth: usize, predicted: Option<usize>, points: u64) {
        *predicted.map_or(&mut self.unclassed[truth], |predicted| &mut self.rows[truth][predicted]) += points;
    }

    /// For each true class, the points that another labelling gave a code of no class. They count as wrong.
    pub fn unclassed(&self) -> &[u64] {
        &self.unclassed
    }

    /// A row for each true class, with a count for each predicted class.
    pub fn rows(&self) -> &[Vec<u64>] {
        &self.rows
    }

    /// The number of points counted.
    pub fn points(&self) -> u64 {
        self.rows.iter().flatten().chain(&self.unclassed).sum()
    }

    /// The intersection over union of each class. `None` for a class that neither occurs nor was predicted.
    pub fn iou(&self) -> Vec<Option<f64>> {
        let iou = |(class, row): (usize, &Vec<u64>)| {
            let predicted: u64 = self.rows.iter().map(|row| row[class]).sum();
            percent(row[class], row.iter().sum::<u64>() + self.unclassed[class] + predicted - row[class])
        };
        self.rows.iter().enumerate().map(iou).collect()
    }

    /// The plain mean of the classes' IoUs. `None` if no point was counted.
    pub fn miou(&self) -> Option<f64> {
        let scores: Vec<f64> = self.iou().into_iter().flatten().collect();
        (!scores.is_empty()).then(|| scores.iter().sum::<f64>() / scores.len() as f64)
    }

    /// The share of points that got their true class. `None` if no point was counted.
    pub fn accuracy(&self) -> Option<f64> {
        percent(self.rows.iter().enumerate().map(|(class, row)| row[class]).sum(), self.points())
    }
}

fn percent(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| 100.0 * part as f64 / whole as f64)
}

#[cfg(test)]
mod tests {
    use super::Confusion;

    #[test]
    fn a_class_that_never_appears_is_left_out_of_the_mean() {
        let confusion = Confusion { rows: vec![vec![6, 2, 0], vec![0, 2, 0], vec![0, 0, 0]], unclassed: vec![0; 3] };
        assert_eq!(confusion.iou(), [Some(75.0), Some(50.0), None]);
        assert_eq!((confusion.miou(), confusion.accuracy()), (Some(62.5), Some(80.0)));
        assert_eq!(Confusion { rows: vec![vec![0; 2]; 2], unclassed: vec![0; 2] }.miou(), None);
    }
}
