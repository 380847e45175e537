//! Between the codes in files and the indices of classes.

use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::codes::code_of;
use crate::config::{Config, LabelGroup};
use crate::error::{bail, ensure};
use crate::{Error, Field, PointCloud, Result};

/// The class index of a point that has none.
pub const NO_CLASS: u8 = u8::MAX;

/// The label of every point: the index of its class, or the number of classes plus that of its [set](label_sets).
pub fn labels_of(cloud: &PointCloud, config: &Config) -> Result<Vec<u8>> {
    let mut label_of_code = class_of_each_code(config);
    if let Some(group) = group_of(cloud, config)? {
        let sets = label_sets(config)?;
        for (code, classes) in group.meanings(config)? {
            let set = sets.iter().position(|set| *set == classes).map(|set| config.classes.len() + set);
            label_of_code[usize::from(code)] = set.or(classes.first().copied()).map_or(NO_CLASS, |label| label as u8);
        }
    }
    Ok(looked_up(cloud.require(&config.label_field, "reading labels")?, &label_of_code))
}

/// The class that lists each of these codes.
pub fn labels_by_code(codes: &Field, config: &Config) -> Vec<u8> {
    looked_up(codes, &class_of_each_code(config))
}

fn class_of_each_code(config: &Config) -> Vec<u8> {
    let mut classes = vec![NO_CLASS; 1 << 16];
    for (index, class) in config.classes.iter().enumerate() {
        class.codes.iter().for_each(|&code| classes[usize::from(code)] = index as u8);
    }
    classes
}

fn looked_up(codes: &Field, label_of_code: &[u8]) -> Vec<u8> {
    codes.values().map(|value| code_of(value).map_or(NO_CLASS, |code| label_of_code[usize::from(code)])).collect()
}

/// The class of every point whose label leaves no doubt.
pub fn classes_of(cloud: &PointCloud, config: &Config) -> Result<Vec<u8>> {
    let sure = |label: u8| if usize::from(label) < config.classes.len() { label } else { NO_CLASS };
    Ok(labels_of(cloud, config)?.into_iter().map(sure).collect())
}

/// The distinct sets of several classes that codes stand for.
pub fn label_sets(config: &Config) -> Result<Vec<Vec<usize>>> {
    let mut sets = Vec::new();
    for group in &config.label_groups {
        sets.extend(group.meanings(config)?.into_iter().map(|(_, classes)| classes).filter(|set| set.len() > 1));
    }
    sets.sort();
    sets.dedup();
    let (count, most) = (config.classes.len() + sets.len(), crate::limits::CLASSES);
    ensure!(count <= most, "{count} classes and sets of classes are more than the limit of {most}");
    Ok(sets)
}

/// The group that the cloud names, or else the first that takes its file.
pub fn group_of<'a>(cloud: &PointCloud, config: &'a Config) -> Result<Option<&'a LabelGroup>> {
    if let Some(name) = &cloud.carried.label_group {
        let named = config.label_groups.iter().find(|group| group.name == *name);
        ensure!(named.is_some(), "the config has no label group `{name}`");
        return Ok(named);
    }
    let Some(path) = &cloud.carried.path else { return Ok(None) };
    config
        .label_groups
        .iter()
        .find_map(|group| group.takes(path).map(|taken| taken.then_some(group)).transpose())
        .transpose()
}

impl LabelGroup {
    /// Each code, with its classes in ascending order.
    fn meanings(&self, config: &Config) -> Result<Vec<(u16, Vec<usize>)>> {
        let group = &self.name;
        let class = |name: &String| match config.classes.iter().position(|class| class.name == *name) {
            Some(index) => Ok(index),
            None => bail!("the label group `{group}` names `{name}`, which is not a class"),
        };
        let meaning = |(code, names): (&String, &Vec<String>)| {
            let Ok(code) = code.parse() else { bail!("the label group `{group}` has `{code}` for a code") };
            let classes = names.iter().map(class).collect::<Result<std::collections::BTreeSet<_>>>()?;
            Ok((code, classes.into_iter().collect()))
        };
        self.codes.iter().map(meaning).collect()
    }

    /// `path` is absolute. Fails on a pattern that is malformed.
    pub(crate) fn takes(&self, path: &Path) -> Result<bool> {
        // A folder that the path only passes through is not above the file.
        let path = path.components().fold(PathBuf::new(), |path, part| match part {
            Component::ParentDir => path.parent().unwrap_or(&path).to_owned(),
            part => path.join(part),
        });
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        self.files.iter().try_fold(false, |taken, text| {
            let end = text.trim_start_matches("./").trim_end_matches('/');
            let pattern = Pattern::new(&if Path::new(end).is_absolute() { end.into() } else { format!("**/{end}") });
            let pattern = pattern.map_err(|error| Error::Invalid(format!("the pattern `{text}`: {}", error.msg)))?;
            Ok(taken || path.ancestors().any(|path| pattern.matches_path_with(path, options)))
        })
    }
}

/// The code that is written for each class index. [`NO_CLASS`] gets the smallest code that no class has.
pub fn written_codes(config: &Config) -> [u16; 256] {
    let taken: hashbrown::HashSet<u16> = config.classes.iter().flat_map(|class| &class.codes).copied().collect();
    let spare = (0..=u16::MAX).find(|code| !taken.contains(code)).unwrap_or(0);
    std::array::from_fn(|index| config.classes.get(index).map_or(spare, |class| class.codes[0]))
}

impl Config {
    /// Fails, and says why, unless the cloud has the field that holds the labels.
    pub fn check_labels(&self, cloud: &PointCloud) -> Result<()> {
        cloud.require(&self.label_field, "scoring").map(drop)
    }
}
