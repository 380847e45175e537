//! Predictions as the benchmarks' servers take them.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::{Dataset, Scan};
use crate::config::Class;
use crate::error::{InFile, bail};
use crate::io::write_atomically;
use crate::{Prediction, Result};

/// What nuScenes wants said about a method. Whoever pre-trained on other data has to change `use_external`.
const METHOD: &str = r#"{"meta": {"use_camera": false, "use_lidar": true, "use_radar": false, "use_map": false, "use_external": false}}"#;

impl Scan {
    /// Writes a prediction for this scan into the folder of a submission, and returns its file.
    ///
    /// | Data set | File | Holds for each point |
    /// | --- | --- | --- |
    /// | SemanticKITTI | `sequences/11/predictions/000000.label` | Its code as `u32` |
    /// | nuScenes | `lidarseg/test/TOKEN_lidarseg.bin`, beside `test/submission.json` | Its class from 1 to 16 as `u8` |
    /// | The others | `NAME.txt` | Its code, on a line |
    pub fn submit(&self, prediction: &Prediction, folder: impl AsRef<Path>) -> Result<PathBuf> {
        let (folder, name, split) = (folder.as_ref(), self.name(), self.split.name());
        let numbers = self.dataset.numbers(&prediction.config.classes)?;
        // A benchmark has no number for a point without a position.
        let numbers = prediction.classes().map(|class| numbers[class.unwrap_or(0)]);
        let (file, bytes): (String, Vec<u8>) = match self.dataset {
            Dataset::SemanticKitti => {
                let bytes = numbers.flat_map(|code| u32::from(code).to_le_bytes());
                (format!("sequences/{}.label", name.replace('/', "/predictions/")), bytes.collect())
            }
            Dataset::NuScenes => {
                let method = folder.join(split).join("submission.json");
                (!method.exists()).then(|| write(&method, METHOD.as_bytes())).transpose()?;
                (format!("lidarseg/{split}/{name}_lidarseg.bin"), numbers.map(|class| class as u8).collect())
            }
            _ => (format!("{name}.txt"), numbers.flat_map(|code| format!("{code}\n").into_bytes()).collect()),
        };
        let file = folder.join(file);
        write(&file, &bytes).map(|()| file)
    }
}

impl Dataset {
    /// What the benchmark calls each of a model's classes.
    fn numbers(self, classes: &[Class]) -> Result<Vec<u16>> {
        let official = self.official();
        let number = |class: &Class| {
            let (name, code) = (&class.name, class.codes[0]);
            let Some(official) = &official else { return Ok(code) };
            match official.classes.iter().position(|own| own.codes.contains(&code)) {
                Some(index) if self == Self::NuScenes => Ok(index as u16 + 1),
                Some(index) => Ok(official.classes[index].codes[0]),
                None => bail!("the class `{name}` has the code {code}, which {self:?} does not score"),
            }
        };
        classes.iter().map(number).collect()
    }
}

fn write(file: &Path, bytes: &[u8]) -> Result<()> {
    file.parent().map(std::fs::create_dir_all).transpose().in_file(file)?;
    write_atomically(file, |output| Ok(output.write_all(bytes)?))
}
