//! Labelling and scoring files.

mod replace;

use std::ops::ControlFlow;
use std::path::Path;

pub use self::replace::Replace;
use super::Segmenter;
use crate::carried::Role;
use crate::error::{InFile, ensure};
use crate::io::{self, ReadOptions, Reader, Writer, las};
use crate::labels::{NO_CLASS, written_codes};
use crate::names::{free_name, plain_name};
use crate::{Config, Field, PointCloud, Prediction, Result, Units};

const CONFIDENCE: &str = "confidence";

/// Choices for [`Segmenter::segment_file`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FileOptions {
    /// The units of the input, whatever it states itself.
    pub units: Option<Units>,
    /// The names of the input's columns, as in [`ReadOptions`].
    pub columns: Vec<String>,
    /// Add a field `confidence`, with the probability of each point's class. It gets a number if the input has one.
    pub confidence: bool,
    /// Which existing file the output may replace.
    pub replace: Replace,
}

impl Config {
    /// Reads a file, free to leave out the fields that neither the features nor the labels need. That takes far less
    /// memory than [`io::read`] on a large LAS or LAZ tile. The `options` may be just the `Option<Units>`.
    pub fn read_cloud(&self, path: impl AsRef<Path>, options: impl Into<ReadOptions>) -> Result<PointCloud> {
        let mut wanted: Vec<&str> = self.features.iter().flat_map(|feature| feature.fields()).collect();
        wanted.push(&self.label_field);
        io::read_fields(path.as_ref(), &options.into(), Some(&wanted))
    }
}

impl Segmenter {
    /// Labels `input` and writes it to `output`, with every point in order and every field that the format can hold.
    /// From LAS or LAZ to either, nothing but the classification changes.
    ///
    /// An output that cannot be written, or that would replace a file that it [may not](Replace), is refused before the
    /// work starts. Returns the points, whose [notes](PointCloud::notes) name what the output could not hold, and what
    /// was made of them.
    pub fn segment_file(
        &self,
        input: impl AsRef<Path>,
        output: impl AsRef<Path>,
        options: &FileOptions,
        progress: impl FnMut(usize, usize) -> ControlFlow<()>,
    ) -> Result<(PointCloud, Prediction)> {
        let (input, output) = (input.as_ref(), output.as_ref());
        let writer = check_output(input, output, options).in_file(output)?;
        let streamed = writer.is_las() && matches!(Reader::of(input), Ok(Reader::Las));
        let mut original = streamed.then(|| las::Original::open(input)).transpose().in_file(input)?;
        if writer.is_las() {
            self.check_codes(original.as_ref().map_or(u8::MAX, las::Original::highest_class)).in_file(output)?;
        }
        let reading = ReadOptions { units: options.units, columns: options.columns.clone() };
        let mut cloud = match streamed || writer == Writer::Label {
            true => self.config().read_cloud(input, reading)?,
            false => io::read_with(input, &reading)?,
        };

        let label_name = self.label_name(&cloud, writer);
        let confidence = options.confidence.then(|| Field::new::<f32>(confidence_name(&mut cloud), []));
        let mut grid = None;
        if let (Some(original), Some(confidence)) = (&mut original, &confidence) {
            original.check_room(confidence).in_file(input)?;
        } else if writer.is_las() && !streamed {
            las::check_fields(&cloud, options.confidence.into()).in_file(input)?;
            grid = Some(las::Grid::covering(&cloud).in_file(input)?);
        }
        let written = || grid.map_or_else(|| (0..cloud.len()).collect(), |grid| grid.held(&cloud));
        let earlier_name = if writer.is_las() { "classification" } else { &label_name };
        let earlier = options.replace.check(output, &cloud, written, earlier_name).in_file(output)?;

        let prediction = self.segment_with_progress(&cloud, progress).in_file(input)?;
        earlier.map_or(Ok(()), |earlier| earlier.check_labels(&prediction)).in_file(output)?;
        let confidence = confidence.map(|empty| Field::new(empty.name, prediction.confidence().iter().copied()));
        let mut notes = Vec::from_iter(note_on_unlabelled(&prediction));
        if let Some(original) = original {
            notes.extend(original.notes());
            let (codes, compress) = (Vec::from_iter(prediction.codes().map(|code| code as u8)), writer == Writer::Laz);
            io::write_atomically(output, |file| original.relabel(file, compress, &codes, confidence.as_ref()))?;
        } else {
            let labels = prediction.to_field(&label_name);
            let old_type = cloud.fields().iter().find(|old| old.name == label_name).map(Field::scalar);
            cloud.set_field(labels.narrowed(old_type.as_slice()).unwrap_or(labels))?;
            confidence.map(|field| cloud.set_field(field)).transpose()?;
            notes.extend(io::write_noting(output, &cloud)?);
        }
        cloud.carried.notes.extend(notes);
        Ok((cloud, prediction))
    }

    fn check_codes(&self, highest: u8) -> Result<()> {
        for class in &self.config().classes {
            let (name, code) = (&class.name, class.codes[0]);
            let holder = if highest < u8::MAX { "the input's LAS point format" } else { "LAS" };
            ensure!(code <= highest.into(), "the class `{name}` has code {code}, but {holder} ends at {highest}");
        }
        Ok(())
    }

    /// The name of the labels that the prediction replaces, or else a new one.
    fn label_name(&self, cloud: &PointCloud, writer: Writer) -> String {
        // `segment` is read as the labels if there are no others, but may as well number objects, so it is kept.
        let replaced = |name| cloud.field(name).filter(|old| old.name() == name || plain_name(old.name()) != "segment");
        let name = match self.config().label_field.as_str() {
            _ if writer.is_las() || writer == Writer::Label => "classification",
            "classification" if replaced("classification").is_none() => "label",
            name => name,
        };
        let columns = if writer == Writer::Csv { cloud.carried.columns() } else { &[] };
        let has_words = |name: &str| columns.iter().any(|c| c.name == name && matches!(c.role, Role::Words(_)));
        replaced(name).map_or_else(|| free_name(name, has_words), |old| old.name.clone())
    }
}

fn check_output(input: &Path, output: &Path, options: &FileOptions) -> Result<Writer> {
    let writer = Writer::of(output)?;
    ensure!(
        !io::would_overwrite(output, input),
        "the output would overwrite the input or its labels: choose another name"
    );
    ensure!(!(options.confidence && writer == Writer::Label), "a .label file cannot hold confidence");
    io::check_destination(output).map(|()| writer)
}

fn confidence_name(cloud: &mut PointCloud) -> String {
    let names = cloud.names_in_file().unwrap_or_default();
    let name = free_name(CONFIDENCE, |name| names.iter().any(|taken| plain_name(taken) == plain_name(name)));
    if name != CONFIDENCE {
        cloud.carried.notes.push(format!("it has a field `{CONFIDENCE}` already, so the model's is `{name}`"));
    }
    name
}

fn note_on_unlabelled(prediction: &Prediction) -> Option<String> {
    let count = prediction.classes().filter(Option::is_none).count();
    let code = written_codes(&prediction.config)[usize::from(NO_CLASS)];
    (count > 0).then(|| format!("{count} points have no usable position, and get the code {code} of no class"))
}
