//! Between the codes in files and the indices of classes.

use crate::config::Config;
use crate::{PointCloud, Result};

/// The class index of a point that has none.
pub const NO_CLASS: u8 = u8::MAX;

/// The class of every point of a labelled cloud.
pub fn classes_of(cloud: &PointCloud, config: &Config) -> Result<Vec<u8>> {
    let mut class_of_code = vec![NO_CLASS; 1 << 16];
    for (index, class) in config.classes.iter().enumerate() {
        class.codes.iter().for_each(|&code| class_of_code[usize::from(code)] = index as u8);
    }
    let class = |code: f64| if f64::from(code as u16) == code { class_of_code[code as usize] } else { NO_CLASS };
    Ok(cloud.require(&config.label_field, "reading labels")?.values().map(class).collect())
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
