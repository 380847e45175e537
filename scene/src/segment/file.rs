//! Labelling and scoring files.

use std::ops::ControlFlow;
use std::path::Path;

use super::Segmenter;
use crate::error::{InFile, ensure};
use crate::field::plain_name;
use crate::io::{self, Format, las};
use crate::{Config, Field, PointCloud, Prediction, Result, Units};

/// Choices for [`Segmenter::segment_file`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FileOptions {
    /// The units of the input, whatever it states itself.
    pub units: Option<Units>,
    /// Add a field `confidence`, with the probability of each point's class.
    pub confidence: bool,
}

impl Config {
    /// Reads a file, free to leave out the fields that neither the features nor the labels need. That takes far less
    /// memory than [`io::read`] on a large LAS or LAZ tile.
    pub fn read_cloud(&self, path: impl AsRef<Path>, units: Option<Units>) -> Result<PointCloud> {
        let mut wanted: Vec<&str> = self.features.iter().flat_map(|feature| feature.fields()).collect();
        wanted.push(&self.label_field);
        io::read_fields(path.as_ref(), Some(&wanted)).map(|cloud| in_units(cloud, units))
    }
}

fn in_units(mut cloud: PointCloud, units: Option<Units>) -> PointCloud {
    cloud.set_units(units.unwrap_or(cloud.units()));
    cloud
}

impl Segmenter {
    /// Labels `input` and writes it to `output`, with every point in order and every field that the format can hold.
    /// From LAS or LAZ to either, nothing but the classification changes.
    ///
    /// What the output cannot hold is refused before the work starts, and so is an output that is the input. Any other
    /// file at `output` is replaced, once the new one is complete. Returns the points and what was made of them.
    pub fn segment_file(
        &self,
        input: impl AsRef<Path>,
        output: impl AsRef<Path>,
        options: &FileOptions,
        progress: impl FnMut(usize, usize) -> ControlFlow<()>,
    ) -> Result<(PointCloud, Prediction)> {
        let (input, output) = (input.as_ref(), output.as_ref());
        let format = self.check_output(input, output, options).in_file(output)?;
        let streamed = format.is_las() && Format::of(input).is_some_and(Format::is_las);
        let mut cloud = match streamed || format == Format::Label {
            true => self.config().read_cloud(input, options.units)?,
            false => in_units(io::read(input)?, options.units),
        };
        if format.is_las() && !streamed {
            las::check_positions(&cloud).in_file(input)?;
        }

        let prediction = self.segment_with_progress(&cloud, progress).in_file(input)?;
        let confidence = options.confidence.then(|| Field::new("confidence", prediction.confidence().iter().copied()));
        if streamed {
            let codes: Vec<u8> = prediction.codes().map(|code| code as u8).collect();
            let compress = format == Format::Laz;
            io::write_atomically(output, |file| las::relabel(input, file, compress, &codes, confidence.as_ref()))?;
        } else {
            cloud.set_field(self.label_field(&cloud, &prediction, format))?;
            confidence.map(|field| cloud.set_field(field)).transpose()?;
            io::write(output, &cloud)?;
        }
        Ok((cloud, prediction))
    }

    fn check_output(&self, input: &Path, output: &Path, options: &FileOptions) -> Result<Format> {
        let format = Format::of_output(output)?;
        ensure!(
            !io::would_overwrite(output, input),
            "the output would overwrite the input or its labels: choose another name"
        );
        ensure!(!(options.confidence && format == Format::Label), "a .label file cannot hold confidence");
        if format.is_las() {
            let from_las = Format::of(input).is_some_and(Format::is_las);
            let highest = if from_las { las::highest_class(input)? } else { u8::MAX };
            for class in &self.config().classes {
                let (name, code) = (&class.name, class.codes[0]);
                let holder = if highest < u8::MAX { "the input's LAS point format" } else { "LAS" };
                ensure!(code <= highest.into(), "the class `{name}` has code {code}, but {holder} ends at {highest}");
            }
        }
        io::check_destination(output).map(|()| format)
    }

    /// The prediction under the name, and if possible in the type, of the labels that it replaces.
    fn label_field(&self, cloud: &PointCloud, prediction: &Prediction, format: Format) -> Field {
        // `segment` is read as the labels if there are no others, but may as well number objects, so it is kept.
        let replaced = |name| cloud.field(name).filter(|old| old.name() == name || plain_name(old.name()) != "segment");
        let name = match self.config().label_field.as_str() {
            _ if format.is_las() || format == Format::Label => "classification",
            "classification" if replaced("classification").is_none() => "label",
            name => name,
        };
        match replaced(name) {
            Some(old) => {
                let new = prediction.to_field(old.name());
                new.narrowed(&[old.scalar()]).unwrap_or(new)
            }
            None => prediction.to_field(name),
        }
    }
}
