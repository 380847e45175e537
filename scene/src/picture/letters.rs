//! Text as pixels: Latin letters in Noto Sans Mono, and other scripts in the coarser Unifont.

use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};
use unicode_bidi::{Level, ParagraphBidiInfo};

pub const LETTER_WIDTH: usize = get_raster_width(FontWeight::Regular, RasterHeight::Size20);
const UNIFONT_HEIGHT: usize = 16;
/// Puts both fonts on one baseline.
const UNIFONT_DROP: usize = 1;

pub fn text_width(text: &str) -> usize {
    draw(text, |_, _| {})
}

/// Calls `ink` with each pixel of a line and the share of it that is covered. Returns the width.
pub fn draw(text: &str, mut ink: impl FnMut([usize; 2], f64)) -> usize {
    let mut left = 0;
    for letter in left_to_right(text).chars() {
        if let Some(glyph) = get_raster(letter, FontWeight::Regular, RasterHeight::Size20) {
            for (y, row) in glyph.rows().enumerate() {
                row.iter().enumerate().for_each(|(x, &cover)| ink([left + x, y], f64::from(cover) / 255.0));
            }
            left += LETTER_WIDTH;
        } else if let Some(glyph) = unifont::get_glyph(letter).or(unifont::get_glyph(char::REPLACEMENT_CHARACTER)) {
            for (x, y) in (0..glyph.get_width()).flat_map(|x| (0..UNIFONT_HEIGHT).map(move |y| (x, y))) {
                ink([left + x, UNIFONT_DROP + y], glyph.get_pixel(x, y).into());
            }
            left += glyph.get_width();
        }
    }
    left
}

fn left_to_right(text: &str) -> std::borrow::Cow<'_, str> {
    if text.is_ascii() {
        text.into()
    } else {
        ParagraphBidiInfo::new(text, Some(Level::ltr())).reorder_line(0..text.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pixels(text: &str) -> Vec<[usize; 2]> {
        let mut pixels = Vec::new();
        draw(text, |place, cover| pixels.extend((cover > 0.5).then_some(place)));
        pixels
    }

    #[test]
    fn every_script_has_letters_of_its_own() {
        let drawn = ["?", "\u{fffd}", "ö", "ж", "з", "δ", "地", "面", "나", "ק", "ع"].map(pixels);
        assert!(drawn.iter().all(|letter| !letter.is_empty() && drawn.iter().filter(|&d| d == letter).count() == 1));
        assert_eq!(text_width("a地"), LETTER_WIDTH + 16);
        assert!(pixels("אב").starts_with(&pixels("ב")));
    }
}
