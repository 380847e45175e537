//! A labelled cloud from above and at an angle.

use hashbrown::HashMap;

use super::{Colour, FAINT, INK, LINE_HEIGHT, PAPER, Picture, class_colours, mix, text_width};
use crate::cloud::is_finite;
use crate::codes::{HIGH_NOISE, LOW_NOISE};
use crate::error::ensure;
use crate::labels::{NO_CLASS, classes_of};
use crate::{PointCloud, Prediction, Result, limits};

const PANEL_HEIGHT: usize = 560;
const ABOVE_WIDTH: usize = 560;
const ANGLED_WIDTH: usize = 900;
const GAP: usize = 20;
const WIDTH: usize = ABOVE_WIDTH + ANGLED_WIDTH + 3 * GAP;
/// Panels are drawn at this many times their size and then averaged down.
const OVERSAMPLING: usize = 2;
const RIGHT: Colour = [205, 208, 212];
const WRONG: Colour = [226, 20, 110];
const NOISE: Colour = [170, 40, 200];
const UNSCORED: Colour = [150, 180, 215];

impl Picture {
    /// The predicted classes of a cloud from above and at an angle, with a legend.
    pub fn of_prediction(cloud: &PointCloud, prediction: &Prediction) -> Result<Self> {
        Ok(stack(&[class_row(&View::new(cloud, prediction)?, prediction)]))
    }

    /// Like [`Self::of_prediction`], with a second row that shows where it differs from the cloud's labels.
    pub fn of_errors(cloud: &PointCloud, prediction: &Prediction) -> Result<Self> {
        let (view, truth) = (View::new(cloud, prediction)?, classes_of(cloud, &prediction.config)?);
        let colour = |point: usize| match truth[point] {
            class if class == NO_CLASS || prediction.classes[point] == NO_CLASS => UNSCORED,
            class if class == prediction.classes[point] => RIGHT,
            _ => WRONG,
        };
        let mut legend = vec![("right", RIGHT), ("wrong", WRONG)];
        legend.extend(
            (truth.contains(&NO_CLASS) || prediction.classes.contains(&NO_CLASS)).then_some(("not scored", UNSCORED)),
        );
        Ok(stack(&[class_row(&view, prediction), view.row(&colour, &legend)]))
    }
}

fn class_row(view: &View, prediction: &Prediction) -> Picture {
    let (config, class_colours) = (&prediction.config, class_colours(&prediction.config));
    let class_of: HashMap<u16, u8> = prediction.codes().zip(prediction.classes.iter().copied()).collect();
    let colour_of =
        |code: u16| match config.class_of(code).or((class_of[&code] != NO_CLASS).then_some(class_of[&code].into())) {
            _ if config.class_of(code).is_none() && [LOW_NOISE, HIGH_NOISE].contains(&code) => NOISE,
            // A class's further codes are darker.
            Some(class) if config.classes[class].codes[1..].contains(&code) => mix(class_colours[class], INK, 0.25),
            Some(class) => class_colours[class],
            None => FAINT,
        };
    let tally = prediction.tally();
    let colours: HashMap<u16, Colour> = tally.iter().map(|&(code, ..)| (code, colour_of(code))).collect();
    let names: Vec<String> =
        tally.iter().take(limits::CLASSES).map(|(code, name, _)| format!("{code} {name}")).collect();
    let legend = names.iter().zip(&tally).map(|(name, (code, ..))| (name.as_str(), colours[code]));
    view.row(&|point| colours[&prediction.codes[point]], &legend.collect::<Vec<_>>())
}

fn stack(rows: &[Picture]) -> Picture {
    let pixels: Vec<Colour> = rows.iter().flat_map(|row| &row.pixels).copied().collect();
    Picture { width: WIDTH, height: pixels.len() / WIDTH, pixels }
}

struct View<'a> {
    positions: &'a [[f64; 3]],
    scale: [f64; 3],
}

/// The directions of right, up and towards the viewer.
type Camera = [[f64; 3]; 3];

/// A camera that is turned about z by `azimuth` and looks down by `pitch`, both in degrees.
fn camera(azimuth: f64, pitch: f64) -> Camera {
    let ((sin, cos), (rise, run)) = (azimuth.to_radians().sin_cos(), pitch.to_radians().sin_cos());
    [[cos, sin, 0.0], [-sin * rise, cos * rise, run], [sin * run, -cos * run, rise]]
}

impl<'a> View<'a> {
    fn new(cloud: &'a PointCloud, prediction: &Prediction) -> Result<Self> {
        let (points, predicted) = (cloud.len(), prediction.classes.len());
        ensure!(points == predicted, "the prediction has {predicted} points and the cloud has {points}");
        Ok(Self { positions: cloud.positions(), scale: cloud.metres_per_unit()? })
    }

    fn row(&self, colour: &dyn Fn(usize) -> Colour, legend: &[(&str, Colour)]) -> Picture {
        let mut cursor = [GAP, PANEL_HEIGHT + 2 * GAP];
        let mut places = Vec::new();
        for (name, _) in legend {
            let width = LINE_HEIGHT + text_width(name) + GAP;
            if cursor[0] > GAP && cursor[0] + width > WIDTH {
                cursor = [GAP, cursor[1] + LINE_HEIGHT];
            }
            places.push(cursor);
            cursor[0] += width;
        }
        let mut row = Picture::blank(WIDTH, cursor[1] + LINE_HEIGHT + GAP / 2);
        row.paste([GAP, GAP], &self.panel(ABOVE_WIDTH, camera(0.0, 90.0), colour));
        row.paste([ABOVE_WIDTH + 2 * GAP, GAP], &self.panel(ANGLED_WIDTH, camera(30.0, 32.0), colour));
        for (&(name, colour), [x, y]) in legend.iter().zip(places) {
            row.fill([x, y + 1], [18, 18], colour);
            row.text([x + LINE_HEIGHT, y], name, INK);
        }
        row
    }

    /// Every `step`-th finite point in the camera's frame, with its index.
    fn projected(&self, camera: Camera, step: usize) -> impl Iterator<Item = (usize, [f64; 3])> {
        let project = move |p: &[f64; 3]| camera.map(|axis| (0..3).map(|k| axis[k] * p[k] * self.scale[k]).sum());
        self.positions.iter().enumerate().step_by(step).filter(|(_, p)| is_finite(p)).map(move |(k, p)| (k, project(p)))
    }

    fn panel(&self, width: usize, camera: Camera, colour: &dyn Fn(usize) -> Colour) -> Picture {
        let size = [width * OVERSAMPLING, PANEL_HEIGHT * OVERSAMPLING];
        let sample: Vec<[f64; 3]> =
            self.projected(camera, 1 + self.positions.len() / 200_000).map(|(_, p)| p).collect();
        let frame = [0, 1].map(|axis| range_without_outliers(sample.iter().map(|p| p[axis]).collect()));
        let zoom = [0, 1].map(|axis| size[axis] as f64 / (frame[axis][1] - frame[axis][0]).max(1e-6));
        let zoom = 0.98 * zoom[0].min(zoom[1]);
        // Dots grow until they about cover the panel, so that surfaces look closed.
        let dot = (1.6 * ((size[0] * size[1]) as f64 / self.positions.len() as f64).sqrt()).clamp(2.0, 9.0) as usize;

        let mut nearest = vec![(f64::NEG_INFINITY, PAPER); size[0] * size[1]];
        for (point, [right, up, depth]) in self.projected(camera, 1) {
            let x = (size[0] - dot) as f64 / 2.0 + (right - frame[0][0].midpoint(frame[0][1])) * zoom;
            let y = (size[1] - dot) as f64 / 2.0 - (up - frame[1][0].midpoint(frame[1][1])) * zoom;
            if (0.0..(size[0] - dot) as f64).contains(&x) && (0.0..(size[1] - dot) as f64).contains(&y) {
                let entry = (depth * zoom, colour(point));
                for row in y as usize..y as usize + dot {
                    let covered = nearest[row * size[0] + x as usize..][..dot].iter_mut();
                    covered.filter(|old| old.0 < entry.0).for_each(|old| *old = entry);
                }
            }
        }
        shade_and_shrink(&nearest, size, dot)
    }
}

/// The range of the values, less those that lie far outside the bulk.
fn range_without_outliers(mut values: Vec<f64>) -> [f64; 2] {
    values.sort_unstable_by(f64::total_cmp);
    let Some(last) = values.len().checked_sub(1) else { return [0.0, 1.0] };
    let (low, high) = (values[last / 100], values[last - last / 100]);
    let slack = 0.15 * (high - low);
    [values[0].max(low - slack), values[last].min(high + slack)]
}

/// Eye-dome lighting: a pixel darkens by how much nearer its neighbours are, which shows shape without normals.
fn shade_and_shrink(nearest: &[(f64, Colour)], [width, height]: [usize; 2], reach: usize) -> Picture {
    let shaded = |x: usize, y: usize| {
        let (depth, colour) = nearest[y * width + x];
        let (left, right) = (x.saturating_sub(reach), (x + reach).min(width - 1));
        let (top, bottom) = (y.saturating_sub(reach), (y + reach).min(height - 1));
        let rise = |(x, y): (usize, usize)| ((nearest[y * width + x].0 - depth) / reach as f64).max(0.0).ln_1p();
        let shadow: f64 = [(left, y), (right, y), (x, top), (x, bottom)].map(rise).iter().sum();
        if depth.is_finite() { mix(colour, [0; 3], 0.6 * (1.0 - (-0.16 * shadow).exp())) } else { PAPER }
    };
    let mut picture = Picture::blank(width / OVERSAMPLING, PANEL_HEIGHT);
    for (index, pixel) in picture.pixels.iter_mut().enumerate() {
        let (x, y) = (index % picture.width * OVERSAMPLING, index / picture.width * OVERSAMPLING);
        let parts: [Colour; OVERSAMPLING * OVERSAMPLING] =
            std::array::from_fn(|k| shaded(x + k % OVERSAMPLING, y + k / OVERSAMPLING));
        *pixel = [0, 1, 2].map(|k| (parts.iter().map(|part| usize::from(part[k])).sum::<usize>() / parts.len()) as u8);
    }
    picture
}
