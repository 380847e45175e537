//! Labelling and scoring files.

mod replace;
mod rules;
mod tiles;

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

pub use self::replace::Replace;
pub use self::rules::CodeRules;
pub use self::tiles::Tiles;
use super::{Segmenter, Wishes};
use crate::carried::Role;
use crate::cloud::is_usable;
use crate::codes::GROUND;
use crate::error::{InFile, ensure};
use crate::io::{self, ReadOptions, Reader, Writer, las};
use crate::labels::{NO_CLASS, written_codes};
use crate::names::{free_name, plain_name};
use crate::{Config, Field, PointCloud, Prediction, Result, Units, excluded};

const CONFIDENCE: &str = "confidence";
const HEIGHT: &str = "height_above_ground";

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
    /// Add a field `height_above_ground`, over the points of code 2 and in the unit of z. It is NaN where there are none.
    pub height: bool,
    /// Which codes are kept, written and renumbered.
    pub codes: CodeRules,
    /// The files around the input, which has to be one of them.
    pub tiles: Option<Arc<Tiles>>,
    /// Which existing file the output may replace.
    pub replace: Replace,
}

impl Config {
    /// Reads a file, free to leave out the fields that neither the features nor the labels need. That takes far less
    /// memory than [`io::read`] on a large LAS or LAZ tile. The `options` may be just the `Option<Units>`.
    pub fn read_cloud(&self, path: impl AsRef<Path>, options: impl Into<ReadOptions>) -> Result<PointCloud> {
        let mut wanted: Vec<&str> = self.features.iter().flat_map(|feature| feature.fields()).collect();
        wanted.extend([&self.label_field, excluded::FIELDS[0], excluded::FIELDS[1]]);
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
        let (highest, holder) = match original.as_ref().map(las::Original::highest_class) {
            Some(highest) if highest < u8::MAX => (highest.into(), "the input's LAS point format"),
            _ => (if writer.is_las() { u8::MAX.into() } else { u16::MAX }, "LAS"),
        };
        options.codes.check(self.config(), highest, holder).in_file(output)?;
        let has_ground =
            self.config().classes.iter().any(|class| class.codes[0] == GROUND) || options.codes.keep.contains(&GROUND);
        ensure!(has_ground || !options.height, "heights need ground, but the model has no class of code {GROUND}");
        // Before the input, so that only one whole tile is in memory at a time.
        let (loans, mut notes) =
            options.tiles.as_ref().map(|tiles| tiles.around(input, self.config())).unwrap_or_default();
        let reading = ReadOptions { units: options.units, columns: options.columns.clone() };
        let mut cloud = match streamed || writer == Writer::Label {
            true => self.config().read_cloud(input, reading)?,
            false => io::read_with(input, &reading)?,
        };

        let label_name = self.label_name(&cloud, writer);
        let wanted = [(CONFIDENCE, options.confidence), (HEIGHT, options.height)]
            .into_iter()
            .filter(|&(_, is_wanted)| is_wanted);
        let mut extra: Vec<Field> =
            wanted.map(|(name, _)| Field::new::<f32>(added_name(name, &mut cloud), [])).collect();
        let mut grid = None;
        if let Some(original) = &mut original {
            original.check_room(&extra).in_file(input)?;
        } else if writer.is_las() {
            las::check_fields(&cloud, extra.len()).in_file(input)?;
            grid = Some(las::Grid::covering(&cloud).in_file(input)?);
        }
        let written = || grid.map_or_else(|| (0..cloud.len()).collect(), |grid| grid.held(&cloud));
        let earlier_name = if writer.is_las() { "classification" } else { &label_name };
        let earlier = options.replace.check(output, &cloud, written, earlier_name).in_file(output)?;

        let label = |cloud: &PointCloud| {
            let earlier = cloud
                .field(earlier_name)
                .filter(|old| writer.is_las() || writer == Writer::Label || old.name == label_name);
            ensure!(
                earlier.is_some() || options.codes.keep.is_empty(),
                "it has no field `{earlier_name}`, so there are no codes to keep"
            );
            let mut prediction =
                self.predict(cloud, &Wishes { earlier, keep: &options.codes.keep, heights: options.height }, progress)?;
            options.codes.apply(&mut prediction, earlier);
            Ok(prediction)
        };
        let mut prediction = cloud.with_borrowed(&loans, label).in_file(input)?;
        earlier.map_or(Ok(()), |earlier| earlier.check_labels(&prediction)).in_file(output)?;
        let heights = prediction.heights.take();
        let columns = [
            (options.confidence.then_some(&prediction.confidence), 1.0),
            (heights.as_ref(), cloud.metres_per_unit()?[2]),
        ];
        for (field, (values, unit)) in
            extra.iter_mut().zip(columns.into_iter().filter_map(|(values, unit)| Some((values?, unit))))
        {
            values.iter().for_each(|&value| field.push(f64::from(value) / unit));
        }
        notes.extend(note_on_unlabelled(&cloud, self.config())?);
        if let Some(original) = original {
            notes.extend(original.notes());
            let (codes, compress) = (Vec::from_iter(prediction.codes().map(|code| code as u8)), writer == Writer::Laz);
            io::write_atomically(output, |file| original.relabel(file, compress, &codes, &extra))?;
        } else {
            let labels = prediction.to_field(&label_name);
            let old_type = cloud.fields().iter().find(|old| old.name == label_name).map(Field::scalar);
            cloud.set_field(labels.narrowed(old_type.as_slice()).unwrap_or(labels))?;
            extra.into_iter().try_for_each(|field| cloud.set_field(field))?;
            notes.extend(io::write_noting(output, &cloud)?);
        }
        cloud.carried.notes.extend(notes);
        Ok((cloud, prediction))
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
    ensure!(
        !((options.confidence || options.height) && writer == Writer::Label),
        "a .label file cannot hold confidence or heights"
    );
    io::check_destination(output).map(|()| writer)
}

fn added_name(usual: &str, cloud: &mut PointCloud) -> String {
    let names = cloud.names_in_file().unwrap_or_default();
    let name = free_name(usual, |name| names.iter().any(|taken| plain_name(taken) == plain_name(name)));
    if name != usual {
        cloud.carried.notes.push(format!("it has a field `{usual}` already, so the model's is `{name}`"));
    }
    name
}

fn note_on_unlabelled(cloud: &PointCloud, config: &Config) -> Result<Option<String>> {
    let (scale, code) = (cloud.metres_per_unit()?, written_codes(config)[usize::from(NO_CLASS)]);
    let count = cloud.positions().iter().filter(|position| !is_usable(position, scale)).count();
    Ok((count > 0).then(|| format!("{count} points have no usable position, and get the code {code} of no class")))
}
