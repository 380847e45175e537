//! Pictures of labelled clouds and of scores.

mod charts;
mod letters;
mod view;

use std::io::Write;
use std::path::Path;

pub(crate) use self::charts::Curve;
use self::letters::{LETTER_WIDTH, text_width};
use crate::{Config, Error, Result};

type Colour = [u8; 3];

const PAPER: Colour = [255, 255, 255];
const INK: Colour = [40, 44, 52];
const FAINT: Colour = [222, 224, 228];
const LINE_HEIGHT: usize = 26;

/// An RGB image. Drawing needs no fonts or graphics libraries on the machine.
///
/// ```
/// # use candle_core::{DType, Device};
/// # use candle_minkowski_scene::*;
/// # let mut config = synthetic::config();
/// # config.training.steps = 1;
/// let town = synthetic::town(1, 2);
/// # let model = Trainer::new(config).train_on([&town]).run(|_| std::ops::ControlFlow::Continue(()))?;
/// let prediction = Segmenter::new(&model, DType::F32, &Device::Cpu)?.segment(&town)?;
/// Picture::of_errors(&town, &prediction)?.write(tempfile::tempdir()?.path().join("errors.png"))?;
/// # Ok::<(), candle_minkowski_scene::Error>(())
/// ```
#[derive(Clone)]
pub struct Picture {
    width: usize,
    height: usize,
    pixels: Vec<Colour>,
}

impl std::fmt::Debug for Picture {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Picture({} x {})", self.width, self.height)
    }
}

impl Picture {
    /// Writes a PNG file, whole or not at all.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let encode = |output: &mut Vec<u8>| {
            let mut encoder = png::Encoder::new(output, self.width as u32, self.height as u32);
            encoder.set_color(png::ColorType::Rgb);
            encoder.write_header()?.write_image_data(self.pixels.as_flattened())
        };
        let mut bytes = Vec::new();
        encode(&mut bytes).map_err(Error::invalid)?;
        crate::io::write_atomically(path.as_ref(), |output| Ok(output.write_all(&bytes)?))
    }

    fn blank(width: usize, height: usize) -> Self {
        Self { width, height, pixels: vec![PAPER; width * height] }
    }

    fn pixel(&mut self, x: usize, y: usize) -> Option<&mut Colour> {
        self.pixels.get_mut(y * self.width + x).filter(|_| x < self.width)
    }

    fn fill(&mut self, [left, top]: [usize; 2], [width, height]: [usize; 2], colour: Colour) {
        for index in 0..width * height {
            if let Some(pixel) = self.pixel(left + index % width, top + index / width) {
                *pixel = colour;
            }
        }
    }

    fn paste(&mut self, [left, top]: [usize; 2], other: &Self) {
        for (index, &colour) in other.pixels.iter().enumerate() {
            self.fill([left + index % other.width, top + index / other.width], [1, 1], colour);
        }
    }

    fn text(&mut self, [left, top]: [usize; 2], text: &str, colour: Colour) {
        letters::draw(text, |[x, y], cover| {
            if let Some(pixel) = self.pixel(left + x, top + y) {
                *pixel = mix(*pixel, colour, cover);
            }
        });
    }
}

fn mix(from: Colour, to: Colour, share: f64) -> Colour {
    [0, 1, 2].map(|k| (f64::from(from[k]) * (1.0 - share) + f64::from(to[k]) * share).round() as u8)
}

/// The colour of each class: its own, or a hue that lies a golden angle from the one before.
fn class_colours(config: &Config) -> Vec<Colour> {
    let spread = |index: usize| {
        let (hue, lightness) = (2.39996 * index as f64, [150.0, 110.0, 175.0][index % 3]);
        [0.0, 2.094, 4.189].map(|phase: f64| (lightness + 80.0 * (hue - phase).cos()) as u8)
    };
    config.classes.iter().enumerate().map(|(index, class)| class.colour.unwrap_or_else(|| spread(index))).collect()
}
