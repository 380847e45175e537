//! Scoring one labelling of some points against another, with no model.

use std::collections::BTreeMap;

use rayon::prelude::*;

use crate::cloud::is_finite;
use crate::codes::{code_of, standard_name};
use crate::config::Class;
use crate::error::{bail, ensure};
use crate::excluded::Excluded;
use crate::{Config, Confusion, PointCloud, Result, limits};

/// How far another program may have moved a point by writing it on a centimetre grid.
const TOLERANCE: f64 = 0.011;

/// How the codes of labelled clouds compare with those of reference clouds.
///
/// ```
/// use candle_minkowski_scene::{Agreement, synthetic};
///
/// let (mut agreement, town) = (Agreement::by_code(), synthetic::town(1, 2));
/// agreement.add(&town, &town)?;
/// let (_config, confusion) = agreement.scores()?;
/// assert_eq!(confusion.accuracy(), Some(100.0));
/// # Ok::<(), candle_minkowski_scene::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Agreement {
    config: Config,
    /// By the reference's code, then the other.
    counts: BTreeMap<(u16, Option<u16>), u64>,
}

impl Agreement {
    /// Each code of the references is a class.
    pub fn by_code() -> Self {
        Self::in_classes(Config::new(1.0, Vec::new(), Vec::new()))
    }

    /// Codes count as the classes that list them.
    pub fn in_classes(config: Config) -> Self {
        Self { config, counts: BTreeMap::new() }
    }

    /// Also scores the points that a reference has withheld or marked as noise.
    pub fn all_points(mut self, all_points: bool) -> Self {
        self.config.segmenting.all_points = all_points;
        self
    }

    /// What says which fields of a file are needed, as in [`Config::read_cloud`].
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Counts two clouds that hold the same points, in any order.
    pub fn add(&mut self, labelled: &PointCloud, reference: &PointCloud) -> Result<()> {
        let field = &self.config.label_field;
        let (given, truth) = (labelled.require(field, "scoring")?, reference.require(field, "the reference")?);
        let excluded = Excluded::new(reference, &self.config, self.config.segmenting.all_points);
        for (own, theirs) in pairs(labelled, reference)?.filter(|&(_, theirs)| !excluded.contains(theirs)) {
            if let Some(code) = code_of(truth.at(theirs)) {
                *self.counts.entry((code, code_of(given.at(own)))).or_default() += 1;
            }
        }
        Ok(())
    }

    /// The classes, and the matrix over them.
    pub fn scores(&self) -> Result<(Config, Confusion)> {
        let mut config = self.config.clone();
        if config.classes.is_empty() {
            let mut codes: Vec<u16> = self.counts.keys().map(|&(code, _)| code).collect();
            codes.dedup();
            let (count, most) = (codes.len(), limits::CLASSES);
            ensure!(count <= most, "the reference has {count} different codes; the limit is {most}");
            // Beyond the standard's range, the codes are someone's own.
            let is_standard = codes.iter().all(|&code| code <= 22 || (64..=255).contains(&code));
            let name = |code| standard_name(code).filter(|_| is_standard).map_or(format!("code_{code}"), Into::into);
            config.classes = codes.iter().map(|&code| Class::new(name(code), [code])).collect();
        }
        let mut confusion = Confusion::new(&config);
        for (&(truth, given), &count) in &self.counts {
            if let Some(truth) = config.class_of(truth) {
                confusion.count(truth, given.and_then(|code| config.class_of(code)), count);
            }
        }
        Ok((config, confusion))
    }
}

/// The row of each finite point in both clouds.
fn pairs(labelled: &PointCloud, reference: &PointCloud) -> Result<impl Iterator<Item = (usize, usize)> + use<>> {
    let clouds = [labelled.positions(), reference.positions()];
    let mut rows = clouds.map(|all| Vec::from_iter((0..all.len() as u32).filter(|&row| is_finite(&all[row as usize]))));
    let [own, theirs] = rows.each_ref().map(Vec::len);
    ensure!(own == theirs, "it has {own} points and the reference has {theirs}, so they are not the same points");
    let first_astray = |[own, theirs]: &[Vec<u32>; 2]| {
        let both = own.iter().zip(theirs).map(|(&a, &b)| [clouds[0][a as usize], clouds[1][b as usize]]);
        both.into_iter().find(|[a, b]| (0..3).any(|axis| (a[axis] - b[axis]).abs() > TOLERANCE))
    };
    if first_astray(&rows).is_some() {
        for (rows, all) in rows.iter_mut().zip(clouds) {
            rows.par_sort_unstable_by_key(|&row| {
                (all[row as usize].map(|value| (1e3 * value + 0.25).floor() as i64), row)
            });
        }
    }
    if let Some([own, theirs]) = first_astray(&rows) {
        bail!("it and the reference are not the same points: where it has the position {own:?}, that has {theirs:?}");
    }
    let [own, theirs] = rows;
    Ok(own.into_iter().zip(theirs).map(|(own, theirs)| (own as usize, theirs as usize)))
}
