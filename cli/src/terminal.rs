//! Progress bars, messages and tables.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Once;

use candle_minkowski_scene::{Config, Confusion, Event, PointCloud, Prediction, Source, Step, Transfer, Units};
use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};

use crate::interrupt;

/// A line on standard error.
pub fn note(message: impl Display) {
    note_lines(printable(message));
}

/// Text of our own on standard error. If that is closed the work goes on, where `eprintln!` would panic.
pub fn note_lines(text: impl Display) {
    // One write, so that the lines of several processes do not mix.
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Spells out what a terminal would obey, since the names of files and fields may hold anything.
pub fn printable(text: impl Display) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.to_string().chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Names a file that is the result of a command, on standard output.
pub fn wrote(path: &Path) -> io::Result<()> {
    writeln!(io::stdout(), "wrote {}", printable(path.display()))
}

pub fn is_broken_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// The LAZ decoder may panic on a damaged file. That becomes an error which names the file, and needs no second report.
pub fn silence_caught_panics() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let in_decoder = |file: &Path| file.iter().any(|part| part.to_string_lossy().starts_with("laz-"));
        if !panic.location().is_some_and(|location| in_decoder(location.file().as_ref())) {
            report(panic);
        }
    }));
}

/// Passes on what the library noted about a file.
pub fn note_remarks(path: &Path, cloud: &PointCloud) {
    cloud.notes().iter().for_each(|remark| note(format_args!("note: {}: {remark}", path.display())));
}

/// Also says so when coordinates are converted, and the first time that metres are assumed.
pub fn note_input(path: &Path, cloud: &PointCloud) {
    static ASSUMED: Once = Once::new();
    note_remarks(path, cloud);
    let (path, units) = (path.display(), cloud.units());
    match units {
        Units::METRES => {}
        Units::Unstated => ASSUMED.call_once(|| {
            note(format_args!("note: {path} states no unit; such files are taken to be in metres (see --units)"));
        }),
        _ => note(format_args!("note: {path} is in {units}; the network sees it in metres")),
    }
}

/// One line on what a file turned out to hold.
pub fn summarise(path: &Path, cloud: &PointCloud, prediction: &Prediction) {
    let share = |(code, name, count): (u16, &str, usize)| match 100.0 * count as f64 / cloud.len() as f64 {
        ..0.05 => format!("; {code} {name} {}", HumanCount(count as u64)),
        share => format!("; {code} {name} {share:.1}%"),
    };
    let density = cloud.density().map_or(String::new(), |density| format!(", {density:.2} per square metre"));
    let shares: String = prediction.tally().into_iter().map(share).collect();
    note(format_args!("{}: {} points{density}{shares}", path.display(), HumanCount(cloud.len() as u64)));
}

pub fn warn(path: &Path, prediction: &Prediction) {
    for warning in prediction.warnings() {
        note(format_args!("warning: {}: {warning}: check its labels", path.display()));
    }
}

fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
    ProgressBar::new(0).with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}

/// A callback that shows how far the labelling of a file is.
pub fn labelling(name: impl Display) -> impl FnMut(usize, usize) -> ControlFlow<()> {
    let bar = bar("{prefix} [{bar:30}] {human_pos}/{human_len} points, {eta} left").with_prefix(printable(name));
    move |done, points| {
        bar.set_length(points as u64);
        bar.set_position(done as u64);
        interrupt::flow()
    }
}

/// A bar over the scans of a data set.
pub fn counting(action: &'static str, scans: usize) -> ProgressBar {
    let bar = bar("{prefix} [{bar:30}] {human_pos}/{human_len} scans, {eta} left").with_prefix(action);
    bar.set_length(scans as u64);
    bar
}

/// Shows a training run: as a bar on a terminal, and as a line now and then in a log.
pub struct TrainingDisplay {
    bar: ProgressBar,
    steps: usize,
    classes: Vec<String>,
    scans_read: usize,
    /// Smoothed over the last steps.
    loss: Option<f64>,
}

impl TrainingDisplay {
    pub fn new(config: &Config) -> Self {
        let bar = bar("training [{bar:30}] step {pos}/{len}, loss {msg}, {eta} left");
        bar.set_length(config.training.steps as u64);
        let classes = config.classes.iter().map(|class| class.name.clone()).collect();
        Self { bar, steps: config.training.steps, classes, scans_read: 0, loss: None }
    }

    pub fn show(&mut self, event: Event) {
        match event {
            Event::Loaded { source: Source::File(path), cloud, .. } => {
                note(format_args!("read {}: {} points", path.display(), HumanCount(cloud.len() as u64)));
                note_input(path, cloud);
            }
            Event::Loaded { source: Source::Scan(scan), cloud, .. } => {
                note_remarks(scan.path(), cloud);
                self.scans_read += 1;
                if self.scans_read.is_multiple_of(500) {
                    note(format_args!("read {} scans", self.scans_read));
                }
            }
            Event::FineTuning(Transfer { kept_classes, new_classes, fresh, .. }) => {
                note_list("classes carried over", kept_classes);
                note_list("classes that start afresh", new_classes);
                let mut layers: Vec<_> = fresh.iter().filter_map(|tensor| tensor.split('.').next()).collect();
                layers.dedup();
                note_list("layers that start afresh", layers);
            }
            Event::Started { done, class_points, parameters, frozen, .. } => {
                let lacking = self.classes.iter().zip(class_points).filter(|(_, points)| **points == 0);
                note_list("note: classes without training points", lacking.map(|(name, _)| name));
                if frozen > 0 {
                    note(format_args!("keeping {} values frozen", HumanCount(frozen as u64)));
                }
                let (parameters, points) = (HumanCount(parameters as u64), HumanCount(class_points.iter().sum()));
                note(format_args!("training {parameters} parameters on {points} labelled points"));
                self.bar.set_position(done as u64);
                self.bar.reset_eta();
            }
            Event::Step(step) => self.step(step),
            Event::NotDrawn(error) => self.bar.suspend(|| note(format_args!("note: not drawn: {error}"))),
            _ => {}
        }
    }

    fn step(&mut self, step: &Step) {
        let loss = *self.loss.insert(self.loss.map_or(step.loss, |loss| 0.95 * loss + 0.05 * step.loss));
        self.bar.set_message(format!("{loss:.3}"));
        self.bar.set_position(step.step as u64);
        let (number, steps) = (step.step, self.steps);
        if self.bar.is_hidden() && number.is_multiple_of(steps.div_ceil(20)) {
            note(format_args!("step {number}/{steps}, loss {loss:.3}, {:#} left", HumanDuration(self.bar.eta())));
        }
        if let Some(miou) = step.miou {
            self.bar.suspend(|| note(format_args!("step {number}: validation mIoU {miou:.1}")));
        }
    }
}

fn note_list(title: &str, names: impl IntoIterator<Item: Display>) {
    let names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    if !names.is_empty() {
        note(format_args!("{title}: {}", names.join(", ")));
    }
}

/// The confusion matrix with each class's IoU, then the accuracy, and the mIoU last.
pub fn print_scores(confusion: &Confusion, config: &Config) -> io::Result<()> {
    let percent = |score: Option<f64>| score.map_or("-".into(), |score| format!("{score:.1}"));
    let names: Vec<&str> = config.classes.iter().map(|class| class.name.as_str()).collect();
    let corner = "true \\ predicted";
    let first = names.iter().map(|name| name.chars().count()).fold(corner.len(), usize::max);
    let digits = confusion.rows().iter().flatten().max().map_or(1, |count| count.to_string().len());
    let cell = |text: &dyn Display, name: &str| format!("  {text:>0$}", digits.max(name.chars().count()));

    let mut out = io::stdout().lock();
    writeln!(out, "{corner:first$}    IoU{}", names.iter().map(|name| cell(name, name)).collect::<String>())?;
    for ((name, row), iou) in names.iter().zip(confusion.rows()).zip(confusion.iou()) {
        let counts: String = row.iter().zip(&names).map(|(count, name)| cell(count, name)).collect();
        writeln!(out, "{name:first$}  {:>5}{counts}", percent(iou))?;
    }
    match confusion.unclassed().iter().sum() {
        0 => {}
        count => writeln!(out, "{} points have a code of no class, and count as wrong", HumanCount(count))?,
    }
    writeln!(out, "accuracy {}\nmIoU {}", percent(confusion.accuracy()), percent(confusion.miou()))
}
