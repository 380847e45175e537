//! Training curves and the confusion matrix.

use super::{Colour, FAINT, INK, LETTER_WIDTH, LINE_HEIGHT, PAPER, Picture, mix, text_width};
use crate::{Config, Confusion};

const BLUE: Colour = [36, 96, 190];
const CHART: [usize; 2] = [720, 440];
/// Room around a chart's plot: left, top, right and bottom.
const BORDER: [usize; 4] = [80, 50, 50, 50];

/// Values that are not negative, over the steps of a run.
pub(crate) struct Curve<'a> {
    pub title: &'a str,
    pub points: &'a [(usize, f64)],
}

impl Picture {
    /// The curves that have points, side by side.
    pub(crate) fn of_curves(curves: &[Curve]) -> Self {
        let charts: Vec<Self> = curves.iter().filter(|curve| !curve.points.is_empty()).map(chart).collect();
        let mut picture = Self::blank(CHART[0] * charts.len().max(1), CHART[1]);
        charts.iter().enumerate().for_each(|(index, chart)| picture.paste([index * CHART[0], 0], chart));
        picture
    }

    /// A row for each true class, with the percentage of its points that went to each class, and its IoU.
    pub fn of_confusion(confusion: &Confusion, config: &Config) -> Self {
        let classes = confusion.rows().len();
        let label = |class: &crate::config::Class| format!("{:>3} {:.24}", class.codes[0], class.name);
        let labels: Vec<String> = config.classes.iter().map(label).collect();
        let cell = [6 * LETTER_WIDTH, if classes > 12 { LINE_HEIGHT } else { 44 }];
        let left = labels.iter().map(|label| text_width(label)).max().unwrap_or(0) + 2 * LETTER_WIDTH;
        let top = 3 * LINE_HEIGHT;
        let title = "% of each true class (row) by predicted class";
        let width = (left + (classes + 1) * cell[0]).max(text_width(title)) + 3 * LETTER_WIDTH;
        let mut picture = Self::blank(width, top + classes * cell[1] + LINE_HEIGHT);
        picture.text([LETTER_WIDTH, LINE_HEIGHT / 2], title, INK);
        picture.text([left + classes * cell[0], 2 * LINE_HEIGHT], "   IoU", INK);

        for (class, ((row, iou), label)) in confusion.rows().iter().zip(confusion.iou()).zip(&labels).enumerate() {
            let (y, total) = (top + class * cell[1], (row.iter().sum::<u64>() + confusion.unclassed()[class]).max(1));
            let baseline = y + (cell[1] - 20) / 2;
            picture.text([0, baseline], label, INK);
            picture.text(
                [left + class * cell[0], 2 * LINE_HEIGHT],
                &format!("{:^6}", config.classes[class].codes[0]),
                INK,
            );
            picture.text(
                [left + classes * cell[0], baseline],
                &iou.map_or("     -".into(), |v| format!("{v:6.1}")),
                INK,
            );
            for (column, &count) in row.iter().enumerate() {
                let (x, share) = (left + column * cell[0], count as f64 / total as f64);
                picture.fill([x, y], cell.map(|side| side - 2), mix([244, 246, 250], BLUE, share.sqrt()));
                picture.text([x, baseline], &format!("{:5.1}", 100.0 * share), if share > 0.4 { PAPER } else { INK });
            }
        }
        picture
    }
}

fn chart(curve: &Curve) -> Picture {
    let [left, top, right, bottom] = BORDER;
    let [width, height] = [CHART[0] - left - right, CHART[1] - top - bottom];
    // Means over runs of steps show the trend of a noisy loss.
    let mean = |run: &[(usize, f64)]| (run[run.len() - 1].0, run.iter().map(|p| p.1).sum::<f64>() / run.len() as f64);
    let points: Vec<(usize, f64)> = curve.points.chunks(curve.points.len().div_ceil(200)).map(mean).collect();
    let (x_ticks, x_end) = ticks(points.iter().map(|point| point.0 as f64).fold(5.0, f64::max));
    let (y_ticks, y_end) = ticks(points.iter().map(|point| point.1).fold(1e-3, f64::max));
    let x_of = |step: f64| left as f64 + step / x_end * width as f64;
    let y_of = |value: f64| (top + height) as f64 - value.max(0.0) / y_end * height as f64;

    let mut picture = Picture::blank(CHART[0], CHART[1]);
    picture.text([left, LINE_HEIGHT / 2], curve.title, INK);
    for (value, label) in y_ticks {
        let y = y_of(value) as usize;
        picture.fill([left, y], [width, 1], FAINT);
        picture.text([left.saturating_sub(text_width(&label) + LETTER_WIDTH), y - 10], &label, INK);
    }
    for (step, label) in x_ticks {
        let x = x_of(step) as usize;
        picture.fill([x, top], [1, height], FAINT);
        picture.text([x.saturating_sub(text_width(&label) / 2), top + height + 10], &label, INK);
    }
    let places: Vec<[f64; 2]> = points.iter().map(|&(step, value)| [x_of(step as f64), y_of(value)]).collect();
    for pair in places.windows(2) {
        let length = (pair[1][0] - pair[0][0]).hypot(pair[1][1] - pair[0][1]).ceil().max(1.0);
        for share in (0..=length as usize).map(|k| k as f64 / length) {
            picture.fill([0, 1].map(|k| (pair[0][k] + (pair[1][k] - pair[0][k]) * share - 0.5) as usize), [2, 2], BLUE);
        }
    }
    if places.len() <= 50 {
        places.iter().for_each(|place| picture.fill(place.map(|value| (value - 3.0) as usize), [7, 7], BLUE));
    }
    picture
}

/// Round values from zero that cover `largest`, with their labels, and the last of them.
fn ticks(largest: f64) -> (Vec<(f64, String)>, f64) {
    let magnitude = 10f64.powf((largest / 5.0).log10().floor());
    let spacing = magnitude * [1.0, 2.0, 5.0].into_iter().find(|f| largest <= 6.0 * f * magnitude).unwrap_or(10.0);
    let (count, decimals) = ((largest / spacing).ceil(), (-spacing.log10()).ceil().max(0.0) as usize);
    let tick = |index: usize| (index as f64 * spacing, format!("{:.decimals$}", index as f64 * spacing));
    ((0..=count as usize).map(tick).collect(), count * spacing)
}
